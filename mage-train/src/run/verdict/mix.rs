//! The verdict on a mix, from those on its environments.

use std::collections::BTreeMap;
use std::fmt;

use mage_population::statistics::{Bounds, Interval};

use super::{Finding, Results, Verdict};
use crate::plan::Plan;
use crate::report::{Metrics, Report};

impl Verdict {
    pub(super) fn of_mix(
        plan: &Plan,
        results: &Results,
        metrics: &[Metrics],
        best: Option<u32>,
    ) -> Option<Self> {
        let trained = results.trained.as_ref()?;
        let mut by_environment = BTreeMap::new();
        for own in plan.environments() {
            // A validation leaves out the entries that are held out.
            let Some(name) = own.name().filter(|name| trained.by_environment.contains_key(*name))
            else {
                continue;
            };
            let lines: Vec<_> =
                metrics.iter().filter_map(|line| line.of_environment(name)).collect();
            by_environment
                .insert(name.into(), Self::of(own, &results.of_environment(name), &lines, best)?);
        }
        // The whole is of those that the run trained in, if there are any.
        let held_out = by_environment.values().all(|own: &Self| own.held_out);
        let scores = |report: &Report| -> Vec<f64> {
            let all = report.by_environment.values().filter(|own| own.held_out == held_out);
            all.flat_map(|own| own.scores.clone()).collect()
        };
        let over = |other: &Option<Report>| {
            let pairs = scores(trained).into_iter().zip(scores(other.as_ref()?));
            Interval::of(
                pairs.map(|(ours, theirs)| f64::from(ours > theirs) - f64::from(ours < theirs)),
            )
        };
        let findings =
            by_environment.values().filter(|own| own.held_out == held_out).map(|own| own.finding);
        let finding = findings.max_by_key(|finding| finding.weakness())?;
        let better = by_environment
            .values()
            .filter(|own| !own.held_out)
            .find_map(|own| own.better_checkpoint);
        Some(Self {
            finding,
            better_checkpoint: better,
            over_start: over(&results.start)?,
            over_shuffled: over(&results.shuffled),
            over_blank: over(&results.blank),
            over_untrained: over(&results.untrained),
            bounds: Bounds::SHARE.of_lead(),
            caveat: None,
            room: trained.room,
            advice: Vec::new(),
            by_environment,
            held_out,
        })
    }

    /// A mix's, with a line for each environment.
    pub(super) fn list(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |held_out: bool| {
            let all = self.by_environment.values().filter(|own| own.held_out == held_out);
            let adapts =
                |own: &&Self| matches!(own.finding, Finding::Adapts | Finding::AdaptedAlready);
            (all.clone().filter(adapts).count(), all.count())
        };
        let (adapts, all) = count(self.held_out);
        let which = if self.held_out { "held out" } else { "that it trained in" };
        write!(f, "Verdict: the agent adapts in {adapts} of the {all} environments {which}")?;
        if let (false, (adapts, all @ 1..)) = (self.held_out, count(true)) {
            write!(f, ", and in {adapts} of the {all} held out")?;
        }
        f.write_str(".")?;
        for held_out in [false, true] {
            for (name, own) in
                self.by_environment.iter().filter(|(_, own)| own.held_out == held_out)
            {
                write!(
                    f,
                    "\nIn {name}{} it {}",
                    if held_out { ", held out," } else { "" },
                    own.finding
                )?;
                let lead = own.over_blank.map(|lead| lead.within(own.bounds));
                lead.iter().try_for_each(|lead| write!(f, ": {lead} over no memory"))?;
                own.room
                    .iter()
                    .try_for_each(|room| write!(f, ", and {:.0}% of the room", 100.0 * room))?;
                f.write_str(".")?;
                own.caveat.iter().try_for_each(|caveat| write!(f, " {caveat}"))?;
                own.name_better_checkpoint(f, ' ')?;
                own.advice.first().iter().try_for_each(|advice| write!(f, " To try: {advice}."))?;
            }
        }
        Ok(())
    }
}

impl Finding {
    fn weakness(self) -> u8 {
        match self {
            Self::Adapts => 0,
            Self::AdaptedAlready => 1,
            Self::Learns => 2,
            Self::BelowNoMemory => 3,
            Self::IgnoresMemory => 4,
            Self::StillImproving => 5,
            Self::DidNotLearn => 6,
            Self::BelowStart => 7,
        }
    }
}
