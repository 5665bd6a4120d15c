//! A row of an experiment's table: one variant under one test, over the seeds.

use mage_population::statistics::{Estimate, Interval};
use serde::{Deserialize, Serialize, Serializer};

use crate::eval::Control;
use crate::names::public_name;
use crate::plan::Plan;
use crate::report::{EpisodeFigures, Report};

/// One variant under one test.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Row {
    /// The variant's name.
    pub variant: String,
    /// The test's name, and in a mix the environment's. Empty if there is neither.
    pub test: String,
    /// One for each seed.
    pub runs: Vec<Tested>,
    /// The plan of its first seed's test.
    pub(super) config: Plan,
}

/// One run under one test.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tested {
    /// Its seed.
    pub seed: u64,
    /// Its folder. A file keeps only the last part of an absolute path.
    #[serde(serialize_with = "publicly")]
    pub folder: String,
    /// Its figures.
    pub report: Report,
    /// Its figures with another task's memory, if it has a memory.
    pub shuffled: Option<Report>,
    /// Its figures with its memory blanked, if it has a memory.
    pub blank: Option<Report>,
}

fn publicly<S: Serializer>(folder: &str, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&public_name(folder))
}

/// Each interval covers both the seeds and the test's tasks.
impl Row {
    /// Itself or, for a mix, a row for each environment.
    pub(super) fn by_environment(self) -> Vec<Self> {
        let row = |config: &Plan| {
            let Some(name) = config.name() else { return self.clone() };
            let own = |report: &Report| report.by_environment.get(name).cloned();
            let of_run = |run: &Tested| {
                let [shuffled, blank] = [&run.shuffled, &run.blank].map(|all| own(all.as_ref()?));
                Some(Tested {
                    report: own(&run.report)?,
                    shuffled,
                    blank,
                    folder: run.folder.clone(),
                    ..*run
                })
            };
            let test =
                if self.test.is_empty() { name.into() } else { format!("{}, {name}", self.test) };
            let runs = self.runs.iter().filter_map(of_run).collect();
            Self { variant: self.variant.clone(), test, runs, config: config.clone() }
        };
        self.config.environments().iter().map(row).collect()
    }

    /// The reward in the episode at `index` under `control`, over the seeds that played it.
    pub fn reward(&self, index: usize, control: Option<Control>) -> Option<Estimate> {
        self.over_seeds(index, control, |figures| {
            (figures.played > 0).then_some((figures.reward, figures.reward_ci95))
        })
    }

    /// The share of tasks won by the episode at `index` under `control`, over the seeds.
    pub fn pass(&self, index: usize, control: Option<Control>) -> Option<Estimate> {
        self.over_seeds(index, control, |figures| {
            (!figures.pass.is_nan()).then_some((figures.pass, figures.pass_ci95))
        })
    }

    /// A task's reward in all its episodes together, over the seeds.
    pub fn total(&self) -> Option<Estimate> {
        let totals = self.runs.iter().filter_map(|run| run.report.all.total);
        estimate(totals.map(|total| (total.mean, total.ci95)))
    }

    /// Its lead over `other`, seed by seed and task by task, if they took the same test. It is in the
    /// [score](crate::Report::score).
    pub fn lead_over(&self, other: &Self) -> Option<Estimate> {
        let by_task = |run: &Tested| -> Option<Vec<f64>> {
            let theirs = other.runs.iter().find(|theirs| theirs.seed == run.seed)?;
            Some(run.report.scores.iter().zip(&theirs.report.scores).map(|(a, b)| a - b).collect())
        };
        let has_same_test = self.config.has_test_of(&other.config);
        let leads: Vec<Vec<f64>> =
            self.runs.iter().filter_map(by_task).filter(|_| has_same_test).collect();
        let tasks = leads.iter().map(Vec::len).min()?;
        let over_seeds =
            |task: usize| leads.iter().map(|lead| lead[task]).sum::<f64>() / leads.len() as f64;
        let margin = Interval::of((0..tasks).map(over_seeds))?.ci95;
        estimate(leads.iter().map(|lead| (lead.iter().sum::<f64>() / lead.len() as f64, margin)))
    }

    fn over_seeds(
        &self,
        index: usize,
        control: Option<Control>,
        of: fn(&EpisodeFigures) -> Option<(f64, f64)>,
    ) -> Option<Estimate> {
        let value = |run: &Tested| {
            let report = match control {
                None => &run.report,
                Some(Control::Shuffled) => run.shuffled.as_ref()?,
                Some(Control::Blank) => run.blank.as_ref()?,
                Some(Control::Untrained) => return None,
            };
            of(report.all.episodes.get(index)?)
        };
        estimate(self.runs.iter().filter_map(value))
    }
}

/// From each seed's mean, and the margin that its tasks give.
fn estimate(seeds: impl Iterator<Item = (f64, f64)>) -> Option<Estimate> {
    let (means, margins): (Vec<f64>, Vec<f64>) = seeds.unzip();
    Some(Estimate::of(&means)?.with_tasks(margins.iter().sum::<f64>() / margins.len() as f64))
}
