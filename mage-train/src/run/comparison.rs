//! Training and testing every variant of an experiment with every seed.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use mage_env::seed;
use mage_policy::Device;
use serde::{Deserialize, Serialize};

use super::inputs::Inputs;
use super::{Event, Observer, Run, Session, files, loading};
use crate::error::Result;
use crate::recipe::KEYS;
use crate::team::ALONE;
use crate::{
    Config, Control, EpisodeFigures, Estimate, Evaluation, Experiment, Report, Trainer, World,
};

/// Sizes that may be left to the device, and then may have been anything.
const PLANNED: [&str; 2] = ["policy.micro_batch", "policy.cache_tokens"];

/// One variant under one test.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Row {
    /// The variant's name.
    pub variant: String,
    /// The test's name. Empty if the experiment has no tests.
    pub test: String,
    /// One for each seed.
    pub runs: Vec<Tested>,
}

/// One run under one test.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tested {
    /// Its seed.
    pub seed: u64,
    /// Its folder.
    pub folder: String,
    /// Its figures.
    pub report: Report,
    /// The same with another task's memory, if it has a memory.
    pub shuffled: Option<Report>,
    /// The same with its memory blanked, if it has a memory.
    pub blank: Option<Report>,
}

impl Row {
    /// The reward in the episode at `index` under `control`, over the seeds that played it.
    pub fn reward(&self, index: usize, control: Option<Control>) -> Option<Estimate> {
        self.over_seeds(index, control, |figures| (figures.played > 0).then_some(figures.reward))
    }

    /// The share of tasks won by the episode at `index` under `control`, over the seeds.
    pub fn pass(&self, index: usize, control: Option<Control>) -> Option<Estimate> {
        self.over_seeds(index, control, |figures| Some(figures.pass))
    }

    /// A task's reward in all its episodes together, over the seeds.
    pub fn total(&self) -> Option<Estimate> {
        let totals = self.runs.iter().filter_map(|run| Some(run.report.all.total?.mean));
        Estimate::of(&totals.collect::<Vec<_>>())
    }

    /// Its lead over `other` in the last episode's reward, seed by seed. Runs of one seed share
    /// their first weights and their tasks, so that luck cancels.
    pub fn lead_over(&self, other: &Self) -> Option<Estimate> {
        let last = |run: &Tested| {
            run.report.all.episodes.last().filter(|last| last.played > 0).map(|last| last.reward)
        };
        let lead = |run: &Tested| {
            Some(last(run)? - last(other.runs.iter().find(|theirs| theirs.seed == run.seed)?)?)
        };
        Estimate::of(&self.runs.iter().filter_map(lead).collect::<Vec<_>>())
    }

    fn over_seeds(
        &self,
        index: usize,
        control: Option<Control>,
        of: fn(&EpisodeFigures) -> Option<f64>,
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
        Estimate::of(&self.runs.iter().filter_map(value).collect::<Vec<_>>())
    }
}

impl Experiment {
    /// Trains and tests every variant with every seed, with the memory controls, and gives a row for
    /// each variant and test. The runs are folders in `dir`. One that is already there is used
    /// again if it differs only in its `eval` keys, and the files that it read have not changed.
    pub fn run(
        &self,
        dir: &Path,
        device: &Device,
        stop: &AtomicBool,
        observer: &mut dyn Observer,
    ) -> Result<Vec<Row>> {
        let mut bench = Bench { shelf: Shelf::read(dir), dir, device, stop, observer };
        for (variant, config) in self.variants() {
            bench
                .check(self.runs(config)?)
                .map_err(|error| error.within(format!("the variant `{variant}`")))?;
        }
        let mut rows: Vec<Row> = Vec::new();
        for (variant, config) in self.variants() {
            let first = rows.len();
            for (seed, config) in self.runs(config)? {
                let config = Run::settled(&config.on_device(device)?)?;
                let mut tests = self.tests(&config)?;
                if tests.is_empty() {
                    tests.push(("", config.clone()));
                }
                if rows.len() == first {
                    rows.extend(tests.iter().map(|(test, _)| Row {
                        variant: variant.into(),
                        test: (*test).into(),
                        runs: Vec::new(),
                    }));
                }
                let tested = bench.test(variant, seed, &config, &tests)?;
                rows[first..]
                    .iter_mut()
                    .zip(tested)
                    .for_each(|(row, tested)| row.runs.push(tested));
            }
        }
        Ok(rows)
    }
}

struct Bench<'a> {
    shelf: Shelf,
    dir: &'a Path,
    device: &'a Device,
    stop: &'a AtomicBool,
    observer: &'a mut dyn Observer,
}

impl Bench<'_> {
    /// Finds what would stop a variant at its start, if it has a run to make.
    fn check(&mut self, runs: Vec<(u64, Config)>) -> Result<()> {
        for (_, config) in runs {
            let config = Run::settled(&config.on_device(self.device)?)?;
            if self.shelf.find(&config).is_none() {
                let world = World::of(&config)?;
                let trainer = Trainer::new(&config, &world);
                world.check_opponents(&config)?;
                trainer.rehearse(None, true)?;
                let blueprint = trainer.blueprint(self.observer)?;
                return loading::plan(&blueprint, &config, self.device.clone(), &mut ()).map(drop);
            }
        }
        Ok(())
    }

    /// One run's figures under each of `tests`. Unless they are on file, it is trained first.
    fn test(
        &mut self,
        variant: &str,
        seed: u64,
        config: &Config,
        tests: &[(&str, Config)],
    ) -> Result<Vec<Tested>> {
        let mut run = match self.shelf.find(config) {
            Some(dir) => Run::open(dir)?,
            None => Run::new(&Run::vacant_folder(self.dir, &format!("{variant}-{seed}")), config)?,
        };
        let dir = run.dir.clone();
        let name = |test: &Config| {
            format!("test-{:016x}.json", seed::derive(&values(test, |_| true), &[]))
        };
        let folder = dir.display().to_string();
        let on_file = |test: &Config| {
            let tested: Tested = files::read_json(&dir.join(name(test))).ok()??;
            Some(Tested { folder: folder.clone(), ..tested })
        };
        let mut all: Vec<_> = tests.iter().map(|(_, test)| on_file(test)).collect();
        let (label, is_done) = (format!("{variant}, seed {seed}"), all.iter().all(Option::is_some));
        self.observer.observe(Event::Run { label: &label, dir: &dir, is_done });
        if !is_done {
            let (world, is_new) = (World::of(config)?, !run.exists);
            let mut model = run.train(&world, self.device.clone(), self.stop, self.observer)?;
            if is_new {
                self.shelf.add(run);
            }
            let mut session =
                Session { world: &world, team: &ALONE, stop: self.stop, observer: self.observer };
            for ((_, test), place) in
                tests.iter().zip(&mut all).filter(|(_, place)| place.is_none())
            {
                let report = session.test(test, &mut model, Evaluation::test(test))?.report;
                let [shuffled, blank] = session.controls(test, &mut model)?;
                let tested =
                    place.insert(Tested { seed, folder: folder.clone(), report, shuffled, blank });
                files::write_json(&dir, &name(test), tested)?;
            }
        }
        Ok(all.into_iter().flatten().collect())
    }
}

/// The runs in a folder, by the keys that bear on their weights.
#[derive(Default)]
struct Shelf(HashMap<String, Vec<(PathBuf, Config, Inputs)>>);

impl Shelf {
    fn read(dir: &Path) -> Self {
        let mut folders: Vec<_> =
            fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        folders.sort();
        let mut shelf = Self::default();
        folders.iter().filter_map(|dir| Run::open(dir).ok()).for_each(|run| shelf.add(run));
        shelf
    }

    fn add(&mut self, run: Run) {
        if let Ok(inputs) = Inputs::recorded(&run.dir) {
            self.0
                .entry(Self::identity(&run.config))
                .or_default()
                .push((run.dir, run.config, inputs));
        }
    }

    fn find(&self, config: &Config) -> Option<&Path> {
        let (alike, now) = (self.0.get(&Self::identity(config))?, Inputs::of(config));
        let sized = |theirs: &Config, key| {
            config.get(key).as_deref() == Some("0") || config.get(key) == theirs.get(key)
        };
        let suits = |(_, theirs, inputs): &&(_, Config, Inputs)| {
            inputs.always_were(&now) && PLANNED.iter().all(|key| sized(theirs, key))
        };
        alike.iter().find(suits).map(|(dir, ..)| dir.as_path())
    }

    fn identity(config: &Config) -> String {
        values(config, |key| !key.starts_with("eval.") && !PLANNED.contains(&key))
    }
}

/// The values of the keys that are `wanted`, as one text.
fn values(config: &Config, wanted: impl Fn(&str) -> bool) -> String {
    KEYS.iter()
        .filter(|key| wanted(&key.name))
        .map(|key| format!("{}\n", config.value(key)))
        .collect()
}
