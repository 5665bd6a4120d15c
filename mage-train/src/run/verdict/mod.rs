//! What a run's tests come to, in words.

mod advice;
mod mix;

use std::collections::BTreeMap;
use std::fmt;

use mage_population::statistics::{Bounds, Interval};
use serde::{Deserialize, Serialize};

use self::advice::{fewer_cuts, losses, remedies};
use super::Results;
use crate::plan::Plan;
use crate::report::{Metrics, Report};

/// Below this share of the room, an agent that adapts is still told what may hold it back.
const MOST_ROOM: f64 = 0.9;

/// The kinds of [`Verdict`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finding {
    /// The agent beats its start and both controls, and passes the best reward without memory if
    /// that is known.
    Adapts,
    /// It adapts, but is level with its start. The warm start or the pretrained model did the work.
    AdaptedAlready,
    /// It beats its start, but not both controls.
    IgnoresMemory,
    /// It beats its start and both controls, but does not pass the best reward without memory.
    BelowNoMemory,
    /// It beats its start, and has no memory to test.
    Learns,
    /// It does not yet adapt, and both its validation and its training rose to the end.
    StillImproving,
    /// It is level with its start, and does not adapt.
    DidNotLearn,
    /// Its start beats it.
    BelowStart,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Adapts => "adapts",
            Self::AdaptedAlready => "adapts, as it did before RL",
            Self::IgnoresMemory => "learns but ignores its memory",
            Self::BelowNoMemory => "uses its memory, but does no better than is possible without",
            Self::Learns => "learns, and has no memory",
            Self::StillImproving => "is still improving",
            Self::DidNotLearn => "did not learn",
            Self::BelowStart => "ends below its start",
        })
    }
}

/// What a run achieved, on what evidence, and what to try next. It displays as a few sentences.
///
/// Each difference is in the [score](Report::score). To beat another is to lead it by more than the interval.
///
/// A mix has one for each environment. Its own is of those that it trained on: the weakest finding,
/// and as each difference the share of their tasks in which the agent leads, less that in which it trails.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The kind of result.
    pub finding: Finding,
    /// The trained agent's lead over the agent as RL began, task by task.
    pub over_start: Interval,
    /// Its lead over itself with another task's memory.
    pub over_shuffled: Option<Interval>,
    /// Its lead over itself with its memory blanked.
    pub over_blank: Option<Interval>,
    /// Its lead over itself with notes that its start wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub over_untrained: Option<Interval>,
    /// The lowest and the highest possible lead, at which an interval is cut off.
    #[serde(default)]
    pub bounds: Bounds,
    /// Where a limit cut far more of the start's responses, a sentence that says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caveat: Option<String>,
    /// The share that it takes of the room from `no_memory` to `best_adaptive`, if both are known.
    pub room: Option<f64>,
    /// Where it ends below its start, the update whose checkpoint to use instead: the best in
    /// validation, or 0 for the start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub better_checkpoint: Option<u32>,
    /// What to try, the likeliest first.
    pub advice: Vec<String>,
    /// In a mix, each environment's own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub by_environment: BTreeMap<String, Verdict>,
    /// Whether it is of an environment of a mix that the run did not train in.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held_out: bool,
}

impl Verdict {
    /// `None` unless `results` were just measured, of a run that made an update. `best` is the update
    /// that did best in validation, if any was validated.
    pub(crate) fn of(
        plan: &Plan,
        results: &Results,
        metrics: &[Metrics],
        best: Option<u32>,
    ) -> Option<Self> {
        let better = best.filter(|&update| update != results.update).unwrap_or(0);
        if plan.is_mix() {
            return Self::of_mix(plan, results, metrics, best);
        }
        let trained = results.trained.as_ref()?;
        let start = results.start.as_ref()?;
        let over = |other: &Report| Interval::paired(&trained.scores, &other.scores);
        let over_start = over(start)?;
        let [over_shuffled, over_blank] =
            [&results.shuffled, &results.blank].map(|control| control.as_ref().and_then(over));

        let controls =
            [&results.shuffled, &results.blank, &results.untrained].into_iter().flatten();
        let controls = controls.map(Report::score_bounds).fold(Bounds::SHARE, Bounds::or);

        let stop_on_win = plan.recipe.meta.stop_on_win;
        let score = trained.score();
        let known = trained.reference.unwrap_or_default();
        let (floor, best) = if stop_on_win {
            (None, known.winnable)
        } else {
            (known.no_memory, known.best_adaptive)
        };
        let uses_memory = [over_shuffled, over_blank].iter().flatten().all(|lead| lead.is_gain());
        let adapts =
            plan.has_memory() && uses_memory && floor.is_none_or(|floor| score.mean > floor);
        let has_room = best.is_none_or(|best| score.mean + score.ci95 < best);
        let rises = has_room && is_rising(metrics, stop_on_win);
        let finding = match over_start.is_gain() {
            true if adapts => Finding::Adapts,
            true if !plan.has_memory() => Finding::Learns,
            false if -over_start.mean > over_start.ci95 => Finding::BelowStart,
            false if adapts => Finding::AdaptedAlready,
            _ if rises => Finding::StillImproving,
            false => Finding::DidNotLearn,
            true if uses_memory => Finding::BelowNoMemory,
            true => Finding::IgnoresMemory,
        };
        let room = trained.room;

        let mut advice =
            Vec::from_iter(rises.then(|| "train for longer, with a higher train.updates".into()));
        match finding {
            // Only what was lost in the test can be told of an environment that was not trained on.
            _ if metrics.is_empty() => advice.extend(losses(plan, trained)),
            Finding::Adapts | Finding::Learns if room.is_none_or(|room| room >= MOST_ROOM) => {}
            Finding::Adapts | Finding::Learns => advice.extend(losses(plan, trained)),
            Finding::BelowStart => {
                advice = vec![format!(
                    "a lower train.learning_rate than {}, or a higher loss.action.kl",
                    plan.get("train.learning_rate").unwrap_or_default()
                )];
            }
            Finding::AdaptedAlready if !has_room => {}
            Finding::AdaptedAlready if best.is_none() => {
                advice
                    .push("set eval.reference, to see whether RL had anything left to gain".into());
            }
            _ => {
                advice.splice(..0, losses(plan, trained));
                advice.extend(remedies(plan, finding, start, metrics));
            }
        }
        Some(Self {
            finding,
            over_start,
            over_shuffled,
            over_blank,
            over_untrained: results.untrained.as_ref().and_then(over),
            bounds: trained.score_bounds().or(start.score_bounds()).or(controls).of_lead(),
            caveat: fewer_cuts(start, trained).filter(|_| over_start.is_gain()),
            room,
            better_checkpoint: (finding == Finding::BelowStart).then_some(better),
            advice,
            by_environment: BTreeMap::new(),
            held_out: trained.held_out,
        })
    }
}

impl Verdict {
    fn name_better_checkpoint(&self, f: &mut fmt::Formatter<'_>, gap: char) -> fmt::Result {
        match self.better_checkpoint {
            Some(0) => {
                write!(f, "{gap}The start is the better checkpoint: use --checkpoint start.")
            }
            Some(update) => {
                write!(f, "{gap}Update {update} did best in validation: use --checkpoint best.")
            }
            None => Ok(()),
        }
    }
}

/// Whether the last validation beats the latest one before the run's last sixth, and training's
/// reward was higher in that sixth than in the one before.
fn is_rising(metrics: &[Metrics], stop_on_win: bool) -> bool {
    let latest = |lines: &[Metrics]| {
        lines.iter().rev().find_map(|line| Some(line.validation.as_ref()?.score_under(stop_on_win)))
    };
    let (early, late) = metrics.split_at(metrics.len() * 5 / 6);
    let reward = |lines: &[Metrics]| {
        Interval::of(lines.iter().filter_map(|line| line.rewards.last().copied()))
    };
    let before = &early[early.len().saturating_sub(late.len())..];
    let trains_better =
        reward(before).zip(reward(late)).is_none_or(|(before, late)| late.mean > before.mean);
    let both = latest(early).zip(latest(late));
    trains_better
        && both.is_some_and(|(early, late)| late.mean - early.mean > late.ci95.hypot(early.ci95))
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.by_environment.is_empty() {
            return self.list(f);
        }
        writeln!(f, "Verdict: the agent {}.", self.finding)?;
        write!(f, "Task by task, it gains {} over its start", self.over_start.within(self.bounds))?;
        if let Some((shuffled, blank)) = self.over_shuffled.zip(self.over_blank) {
            let [shuffled, blank] = [shuffled, blank].map(|lead| lead.within(self.bounds));
            write!(f, ", {shuffled} over another task's memory, and {blank} over none")?;
        }
        f.write_str(".")?;
        self.caveat.iter().try_for_each(|caveat| write!(f, "\n{caveat}"))?;
        self.name_better_checkpoint(f, '\n')?;
        if let Some(lead) = self.over_untrained.map(|lead| lead.within(self.bounds)) {
            write!(f, "\nIts own notes gain {lead} over those that its start writes.")?;
        }
        match self.room {
            // Lucky tasks can lift a score past the best.
            Some(room) if room >= 1.0 => {
                f.write_str("\nIt takes all of the room that memory gives.")?
            }
            Some(room) if room > 0.0 => {
                write!(f, "\nIt takes {:.0}% of the room that memory gives.", 100.0 * room)?
            }
            Some(_) => f.write_str("\nIt does not pass the best without memory.")?,
            None => {}
        }
        self.advice.iter().try_for_each(|advice| write!(f, "\nTo try: {advice}."))
    }
}
