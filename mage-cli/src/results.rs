//! The test that ends a run: the trained agent beside its controls and its own start.

use std::fmt;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use mage_policy::{Device, Model};
use mage_train::{Checkpoint, Control, Error, Evaluation, Report, Run, Team, Trainer, World};
use serde::{Deserialize, Serialize};

use crate::progress::Progress;
use crate::{Result, output, tables};

const FILE: &str = "results.json";

/// A run's `results.json`.
#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    /// The update whose weights were tested.
    pub update: u64,
    trained: Option<Report>,
    shuffled: Option<Report>,
    blank: Option<Report>,
    start: Option<Report>,
    /// One of the trained agent's meta-episodes.
    #[serde(skip)]
    sample: Option<String>,
}

impl Results {
    pub fn measure(
        run: &Run,
        team: &Team,
        world: &World,
        mut model: Model,
        device: Device,
        stop: &AtomicBool,
        progress: &mut Progress,
    ) -> Result<Self> {
        let config = run.config();
        let update = config.get("train.updates").and_then(|n| n.parse().ok()).unwrap_or(0);
        let (mut results, mut evaluation) =
            (Self { update, ..Self::default() }, Evaluation::test(config));
        // A rank that stopped by itself would leave the others waiting.
        evaluation.stop = Some(stop).filter(|_| team.size() == 1);
        if evaluation.tasks == 0 {
            return Ok(results);
        }
        let trainer = Trainer::new(config, world).with_team(team);
        let mut test = |phase: &str, model: &mut Model, control, progress: &mut Progress| {
            evaluation.control = control;
            let report = trainer.evaluate(model, &evaluation, &mut |played| {
                results.sample.get_or_insert_with(|| tables::transcript(played));
                progress.count(phase, played, &evaluation);
                Ok(())
            })?;
            Ok::<_, Error>(Some(report))
        };

        if update > 0 {
            results.trained = test("testing", &mut model, None, progress)?;
            if config.has_memory() {
                let (shuffled, blank) = (Some(Control::Shuffled), Some(Control::Blank));
                results.shuffled =
                    test("testing, memory shuffled", &mut model, shuffled, progress)?;
                results.blank = test("testing, memory blanked", &mut model, blank, progress)?;
            }
            drop(model);
            let start = run.blueprint(Checkpoint::Update(0), progress)?;
            model = Model::load(start, &config.playing_settings(device))?;
        }
        results.start = test("testing the start", &mut model, None, progress)?;
        Ok(results)
    }

    /// A run that was not tested keeps whatever results it had.
    pub fn save(&self, run: &Path) -> Result<()> {
        match self.start {
            Some(_) => output::replace(&run.join(FILE), &serde_json::json!(self).to_string()),
            None => Ok(()),
        }
    }

    pub fn load(run: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(run.join(FILE)).ok()?).ok()
    }

    pub fn rows(&self) -> impl Iterator<Item = (&'static str, &Report)> {
        let all = [
            ("trained", &self.trained),
            ("  with another task's memory", &self.shuffled),
            ("  with its memory blanked", &self.blank),
            ("as RL began", &self.start),
        ];
        all.into_iter().filter_map(|(name, report)| Some((name, report.as_ref()?)))
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((_, first)) = self.rows().next() else { return Ok(()) };
        write!(
            f,
            "Reward on {} test tasks, with 95% intervals:\n\n{}{}\n{}\n\n",
            first.all.tasks,
            tables::by_episode("", self.rows().map(|(name, report)| (name, &report.all))),
            tables::references(first.reference),
            self.sample.as_deref().unwrap_or_default(),
        )
    }
}
