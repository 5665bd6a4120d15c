//! The test that ends a run: the trained agent beside its controls and its own start.

use mage_env::Split;
use mage_policy::{Device, Policy};
use serde::{Deserialize, Serialize};

use super::{Run, Verdict};
use crate::agent::Agent;
use crate::config::Config;
use crate::data::MetaEpisode;
use crate::error::Result;
use crate::eval::{Control, Evaluation};
use crate::folder::{Stage, files};
use crate::names::Checkpoint;
use crate::report::Report;
use crate::session::{Event, Session};
use crate::trainer::Trainer;

const FILE: &str = "results.json";
/// The first tasks of a test, whose meta-episodes are kept.
const SAMPLES: usize = 4;

/// A run's `results.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Results {
    /// The update whose weights were tested.
    pub update: u32,
    /// The trained agent, unless the run made no update.
    pub trained: Option<Report>,
    /// The trained agent with another task's memory, if it has a memory.
    pub shuffled: Option<Report>,
    /// The trained agent with its memory blanked, if it has a memory.
    pub blank: Option<Report>,
    /// The trained agent with notes that its start wrote, if it is an adapter that no script taught.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub untrained: Option<Report>,
    /// With that, both writers' notes on the first few tasks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<NotePair>,
    /// The agent as RL began.
    pub start: Option<Report>,
    /// What those come to, unless the run made no update. Stored results may lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// The first meta-episode of the test. The file does not keep it.
    #[serde(skip)]
    pub sample: Option<MetaEpisode>,
}

impl Results {
    /// The results of the environment `name` in a mix.
    pub fn of_environment(&self, name: &str) -> Self {
        let own = |all: &Option<Report>| all.as_ref()?.by_environment.get(name).cloned();
        Self {
            update: self.update,
            trained: own(&self.trained),
            shuffled: own(&self.shuffled),
            blank: own(&self.blank),
            untrained: own(&self.untrained),
            start: own(&self.start),
            verdict: self.verdict.as_ref().and_then(|all| all.by_environment.get(name).cloned()),
            ..Self::default()
        }
    }
}

/// Two notes on the first episode of one test task.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NotePair {
    /// The episode's last observation.
    pub seen: String,
    /// What the agent wrote as RL began.
    pub before: String,
    /// What it writes now.
    pub after: String,
}

impl NotePair {
    /// `None` unless both played the same first episode. A missing note is empty.
    fn of(before: &MetaEpisode, after: &MetaEpisode) -> Option<Self> {
        let before = before.episodes.first()?;
        let after = after.episodes.first().filter(|after| after.steps == before.steps)?;
        Some(Self {
            seen: after.observation().text.clone(),
            before: before.note.clone().unwrap_or_default(),
            after: after.note.clone().unwrap_or_default(),
        })
    }
}

/// One test's figures, and its first few meta-episodes.
pub(super) struct Sampled {
    pub report: Report,
    samples: Vec<MetaEpisode>,
}

impl Run {
    /// Tests the `trained` agent, also under the controls, and then the one that `start` loads: the
    /// policy as RL began. The results are saved, unless `eval.tasks` is 0 and there are none.
    pub fn test<A: Agent>(
        &self,
        session: &mut Session<'_>,
        trained: A,
        start: impl FnOnce() -> Result<A>,
    ) -> Result<Results> {
        let config = self.config();
        let update = config.recipe.train.updates;
        if config.recipe.eval.tasks == 0 {
            return Ok(Results { update, ..Results::default() });
        }
        let trained = (self.config_at(Checkpoint::Last)?, trained);
        let start = || Ok((self.config_at(Checkpoint::Update(0))?, start()?));
        let mut results =
            self.examine(session, Split::Test, update, trained, start, &mut |_| Ok(()))?;
        if self.ranks.rank() == 0 {
            let best = self.folder.checkpoints.latest(&mut drop)?.and_then(|state| state.best);
            results.verdict =
                Verdict::of(config, &results, &self.metrics()?, best.map(|own| own.update));
            files::write_json(self.dir(), FILE, &results)?;
        }
        Ok(results)
    }

    /// [Tests](Self::test) one checkpoint on the tasks of `split`, under a `config` from
    /// [`config_on`](Self::config_on). Nothing is saved. `each` is shown the trained agent's own play.
    pub fn test_on(
        &self,
        session: &mut Session<'_>,
        (config, split): (&Config, Split),
        (checkpoint, device): (Checkpoint, Device),
        each: &mut dyn FnMut(&MetaEpisode) -> Result<()>,
    ) -> Result<Results> {
        let settings = config.playing_settings(device);
        let update = match self.folder.state(checkpoint, &mut drop)?.stage {
            Stage::Update(update) => update,
            Stage::WarmStep(_) => 0,
        };
        let trained = (
            self.recalling(config, checkpoint)?,
            self.load(checkpoint, &settings, session.observer)?,
        );
        let first = Checkpoint::Update(0);
        let start = || Ok((self.recalling(config, first)?, self.load(first, &settings, &mut ())?));
        let mut results = self.examine(session, split, update.max(1), trained, start, each)?;
        let Results { trained, shuffled, blank, untrained, start, .. } = &mut results;
        for report in [trained, shuffled, blank, untrained, start].into_iter().flatten() {
            self.mark_held_out(config, report);
        }
        results.verdict = Verdict::of(config, &results, &[], None);
        Ok(Results { update, ..results })
    }

    /// In a `report` on the mix of `config`, marks as held out whatever this run did not train in.
    pub fn mark_held_out(&self, config: &Config, report: &mut Report) {
        if report.by_environment.is_empty() {
            return;
        }
        let mut all = std::mem::take(&mut report.by_environment);
        for entry in config.environments() {
            if let Some(own) = entry.name().and_then(|name| all.get_mut(name)) {
                own.held_out = !self.config.trained().any(|env| env.has_environment_of(entry));
            }
        }
        *report = Report::of_mix(all);
    }

    /// Each agent comes with its configuration. With no `update`, the trained one is the start.
    fn examine<A: Agent>(
        &self,
        session: &mut Session<'_>,
        split: Split,
        update: u32,
        (mut config, mut agent): (Config, A),
        start: impl FnOnce() -> Result<(Config, A)>,
        each: &mut dyn FnMut(&MetaEpisode) -> Result<()>,
    ) -> Result<Results> {
        let mut results = Results { update, ..Results::default() };
        let test = Evaluation { split, run: Some(self.dir()), ..Evaluation::test(&config) };
        if update > 0 {
            let trainer = &self.trainer(&config, session.world);
            let own = session.test_as(trainer, &mut agent, test, "testing", each)?;
            [results.shuffled, results.blank] = session.controls(trainer, &mut agent, test)?;
            if self.has_untaught_writer(&config, &mut agent) {
                let control = Evaluation { control: Some(Control::Untrained), ..test };
                let untrained = session.test(trainer, &mut agent, control)?;
                let pairs = untrained.samples.iter().zip(&own.samples);
                results.notes = pairs.filter_map(|(old, new)| NotePair::of(old, new)).collect();
                results.untrained = Some(untrained.report);
            }
            session.warn(trainer.fault_warning());
            results.trained = Some(own.report);
            results.sample = own.samples.into_iter().next();
            drop(agent);
            (config, agent) = start()?;
        }
        let trainer = &self.trainer(&config, session.world);
        let start =
            session.test_as(trainer, &mut agent, test, "testing the start", &mut |_| Ok(()))?;
        results.start = Some(start.report);
        results.sample = results.sample.or(start.samples.into_iter().next());
        Ok(results)
    }

    /// Whether the start wrote notes that no script taught it, and can share `trained`'s base.
    fn has_untaught_writer(&self, config: &Config, trained: &mut dyn Agent) -> bool {
        let start = self.folder.checkpoints.path(Stage::Update(0));
        config.writes_notes()
            && self.config().has_untaught_notes()
            && trained
                .policy()
                .and_then(Policy::adapters)
                .is_some_and(|own| own.shares_base_with(&start))
    }

    /// What [`test`](Self::test) last saved, if it has run.
    pub fn results(&self) -> Result<Option<Results>> {
        files::read_json(&self.dir().join(FILE))
    }
}

impl Session<'_> {
    /// Plays a test, under the name of its control.
    pub(super) fn test(
        &mut self,
        trainer: &Trainer,
        agent: &mut dyn Agent,
        evaluation: Evaluation<'_>,
    ) -> Result<Sampled> {
        let what = match evaluation.control {
            None => "testing",
            Some(Control::Shuffled) => "testing, memory shuffled",
            Some(Control::Blank) => "testing, memory blanked",
            Some(Control::Untrained) => "testing, with the start's notes",
        };
        self.test_as(trainer, agent, evaluation, what, &mut |_| Ok(()))
    }

    fn test_as(
        &mut self,
        trainer: &Trainer,
        agent: &mut dyn Agent,
        evaluation: Evaluation<'_>,
        what: &str,
        each: &mut dyn FnMut(&MetaEpisode) -> Result<()>,
    ) -> Result<Sampled> {
        let evaluation = Evaluation { stop: Some(self.stop), ..evaluation };
        let mut samples = Vec::new();
        self.observer.observe(Event::Testing { what, done: 0, tasks: evaluation.tasks });
        let report = trainer.evaluate_agent(agent, &evaluation, &mut |played| {
            if samples.len() < SAMPLES {
                samples.push(played.clone());
            }
            let within = played.environment.as_ref().map(|name| format!("{what}, in {name}"));
            self.observer.observe(Event::Testing {
                what: within.as_deref().unwrap_or(what),
                done: played.task + 1,
                tasks: evaluation.tasks,
            });
            each(played)
        })?;
        Ok(Sampled { report, samples })
    }

    /// The test with a shuffled memory and with a blank one, if there is a memory.
    pub(super) fn controls(
        &mut self,
        trainer: &Trainer,
        agent: &mut dyn Agent,
        test: Evaluation<'_>,
    ) -> Result<[Option<Report>; 2]> {
        if !trainer.plan.has_memory() {
            return Ok([None, None]);
        }
        let mut under = |control| {
            let evaluation = Evaluation { control: Some(control), ..test };
            self.test(trainer, agent, evaluation).map(|outcome| Some(outcome.report))
        };
        Ok([under(Control::Shuffled)?, under(Control::Blank)?])
    }
}
