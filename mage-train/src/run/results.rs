//! The test that ends a run: the trained agent beside its controls and its own start.

use serde::{Deserialize, Serialize};

use super::{Event, Run, Session, files};
use crate::error::Result;
use crate::{Agent, Config, Control, Evaluation, MetaEpisode, Report, Verdict};

const FILE: &str = "results.json";
/// The name of the trained agent's own test.
pub(super) const TESTING: &str = "testing";

/// A run's `results.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Results {
    /// The update whose weights were tested.
    pub update: u32,
    /// The trained agent, unless the run made no update.
    pub trained: Option<Report>,
    /// The same with another task's memory, if it has a memory.
    pub shuffled: Option<Report>,
    /// The same with its memory blanked, if it has a memory.
    pub blank: Option<Report>,
    /// The agent as RL began.
    pub start: Option<Report>,
    /// What those come to, unless the run made no update or is of the first release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// The first meta-episode of the test. The file does not keep it.
    #[serde(skip)]
    pub sample: Option<MetaEpisode>,
}

impl Run {
    /// Tests the `trained` agent, also under both controls, and then the one that `start` loads:
    /// the policy as RL began. The results are saved, unless `eval.tasks` is 0 and there are none.
    pub fn test<A: Agent>(
        &self,
        session: &mut Session<'_>,
        mut trained: A,
        start: impl FnOnce() -> Result<A>,
    ) -> Result<Results> {
        let config = &self.config;
        let mut results = Results { update: config.recipe.train.updates, ..Results::default() };
        if config.recipe.eval.tasks == 0 {
            return Ok(results);
        }
        let sample = &mut results.sample;
        if results.update > 0 {
            results.trained = Some(session.test(config, &mut trained, None, TESTING, sample)?);
            [results.shuffled, results.blank] = session.controls(config, &mut trained)?;
            drop(trained);
            trained = start()?;
        }
        results.start =
            Some(session.test(config, &mut trained, None, "testing the start", sample)?);
        if session.team.rank() == 0 {
            results.verdict = Verdict::of(config, &results, &self.metrics()?);
            files::write_json(&self.dir, FILE, &results)?;
        }
        Ok(results)
    }

    /// What [`test`](Self::test) last saved, if it has run.
    pub fn results(&self) -> Result<Option<Results>> {
        files::read_json(&self.dir.join(FILE))
    }
}

impl Session<'_> {
    /// Plays `config`'s test tasks, and keeps the first meta-episode if there is no `sample` yet.
    pub(super) fn test(
        &mut self,
        config: &Config,
        agent: &mut dyn Agent,
        control: Option<Control>,
        what: &str,
        sample: &mut Option<MetaEpisode>,
    ) -> Result<Report> {
        let evaluation = Evaluation { control, stop: Some(self.stop), ..Evaluation::test(config) };
        let trainer = self.trainer(config);
        let report = trainer.evaluate_agent(agent, &evaluation, &mut |played| {
            sample.get_or_insert_with(|| played.clone());
            self.observer.observe(Event::Testing {
                what,
                done: played.task + 1,
                tasks: evaluation.tasks,
            });
            Ok(())
        })?;
        // Training has told of faults, and a control meets the same ones as its test.
        if report.dropped > 0 && what == TESTING {
            self.warn(trainer.fault_warning());
        }
        Ok(report)
    }

    /// The test with a shuffled memory and with a blank one, if there is a memory.
    pub(super) fn controls(
        &mut self,
        config: &Config,
        agent: &mut dyn Agent,
    ) -> Result<[Option<Report>; 2]> {
        if !config.has_memory() {
            return Ok([None, None]);
        }
        let shuffled = self.test(
            config,
            agent,
            Some(Control::Shuffled),
            "testing, memory shuffled",
            &mut None,
        )?;
        let blank =
            self.test(config, agent, Some(Control::Blank), "testing, memory blanked", &mut None)?;
        Ok([Some(shuffled), Some(blank)])
    }
}
