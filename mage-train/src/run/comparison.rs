//! Training and testing every variant of an experiment with every seed.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use mage_env::seed;
use mage_policy::Device;
use serde::{Deserialize, Serialize};

use super::{Row, Run, Tested, capacity};
use crate::config::{Config, Experiment};
use crate::error::Result;
use crate::eval::Evaluation;
use crate::folder::{Inputs, files, test_opponents};
use crate::layers::KEYS;
use crate::names::Checkpoint;
use crate::opponents::SharedOpponents;
use crate::parts::Role;
use crate::plan::Plan;
use crate::ranks::Ranks;
use crate::session::{Event, Observer, Session};
use crate::trainer::Trainer;
use crate::world::World;

/// Sizes that may be left to the device, and then may have been anything.
const PLANNED: [&str; 2] = ["policy.micro_batch", "policy.cache_tokens"];

/// A test's file in its run's folder.
#[derive(Serialize, Deserialize)]
struct StoredTest {
    #[serde(flatten)]
    tested: Tested,
    /// Each task's, which a lead is worked out from.
    scores: Vec<f64>,
    /// Those scores in each environment of a mix.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    scores_by_environment: BTreeMap<String, Vec<f64>>,
}

impl Experiment {
    /// Trains and tests every variant with every seed, with the memory controls, and gives a row for
    /// each variant and test, and in a mix for each environment. The runs are folders in `dir`. One that is already there is used
    /// again if it differs only in its `eval` keys, and nothing that it depends on has changed.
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
                let (config, world) = bench.prepare(&config)?;
                let mut tests = self.tests(&config)?;
                if tests.is_empty() {
                    tests.push(("", config.clone()));
                }
                if rows.len() == first {
                    rows.extend(tests.iter().map(|(test, config)| Row {
                        variant: variant.into(),
                        test: (*test).into(),
                        runs: Vec::new(),
                        config: Plan::clone(config),
                    }));
                }
                let tested = bench.test(variant, seed, (&config, &world), &tests)?;
                rows[first..]
                    .iter_mut()
                    .zip(tested)
                    .for_each(|(row, tested)| row.runs.push(tested));
            }
        }
        Ok(rows.into_iter().flat_map(Row::by_environment).collect())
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
    /// `config` as its run records it, and its world.
    fn prepare(&self, config: &Config) -> Result<(Config, World)> {
        let config = config.on_device(self.device)?.for_run()?;
        let world = World::of(&config)?.with_device(self.device.clone());
        // Variants are compared task by task, so no probe may give one a shorter test.
        let config = config.with(&[format!("eval.tasks={}", config.recipe.eval.tasks)])?;
        Ok((config.fitted_for_training(&world)?, world))
    }

    /// Finds what would stop a variant at its start, if it has a run to make.
    fn check(&mut self, runs: Vec<(u64, Config)>) -> Result<()> {
        for (_, config) in runs {
            let (config, world) = self.prepare(&config)?;
            if self.shelf.find(&config, &world).is_none() {
                let opponents = SharedOpponents::default();
                opponents.lock().on_download = Some(self.observer.on_download());
                let trainer = Trainer::among(&config, &world, &opponents);
                trainer.check_opponents()?;
                trainer.rehearse(None, true)?;
                let blueprint = trainer.blueprint(self.observer)?;
                return capacity::plan(
                    &blueprint,
                    &config,
                    self.device.clone(),
                    Ranks::ALONE,
                    &mut (),
                )
                .map(drop);
            }
        }
        Ok(())
    }

    /// One run's figures under each of `tests`. Unless they are on file, it is trained first.
    fn test(
        &mut self,
        variant: &str,
        seed: u64,
        (config, world): (&Config, &World),
        tests: &[(&str, Config)],
    ) -> Result<Vec<Tested>> {
        let mut run = match self.shelf.find(config, world) {
            Some(dir) => {
                let mut run = Run::open(dir)?;
                run.set_plan(&run.config.with_program(config.program.clone())?);
                run
            }
            None => Run::new(&Run::vacant_folder(self.dir, &format!("{variant}-{seed}")), config)?,
        };
        let dir = run.dir().to_owned();
        let held_out = Inputs::of_held_out(config, world);
        let name = |test: &Config| {
            let opponents = test_opponents(test).into_iter().map(u64::from);
            let inputs = Vec::from_iter(opponents.chain(held_out.iter().copied()));
            format!("test-{:016x}.json", seed::derive(&values(test, |_| true), &inputs))
        };
        let folder = dir.display().to_string();
        let on_file = |test: &Config| {
            let StoredTest { mut tested, scores, mut scores_by_environment } =
                files::read_json(&dir.join(name(test))).ok()??;
            tested.report.scores = scores;
            for (name, own) in &mut tested.report.by_environment {
                own.scores = scores_by_environment.remove(name)?;
            }
            Some(Tested { folder: folder.clone(), ..tested })
        };
        let mut all: Vec<_> = tests.iter().map(|(_, test)| on_file(test)).collect();
        let label = format!("{variant}, seed {seed}");
        let is_done = all.iter().all(Option::is_some);
        self.observer.observe(Event::Run { label: &label, dir: &dir, is_done });
        if !is_done {
            let is_new = !run.exists;
            let mut model = run.train(world, self.device.clone(), self.stop, self.observer)?;
            if is_new {
                self.shelf.add(&run);
            }
            let mut session = Session { world, stop: self.stop, observer: self.observer };
            for ((_, test), place) in
                tests.iter().zip(&mut all).filter(|(_, place)| place.is_none())
            {
                let trainer = &run.trainer(&*run.recalling(test, Checkpoint::Last)?, world);
                let report = session.test(trainer, &mut model, Evaluation::test(test))?.report;
                let [shuffled, blank] =
                    session.controls(trainer, &mut model, Evaluation::test(test))?;
                let scores = report.scores.clone();
                let each = report.by_environment.iter();
                let scores_by_environment =
                    each.map(|(name, own)| (name.clone(), own.scores.clone())).collect();
                let tested = Tested { seed, folder: folder.clone(), report, shuffled, blank };
                let stored = StoredTest { tested, scores, scores_by_environment };
                files::write_json(&dir, &name(test), &stored)?;
                *place = Some(stored.tested);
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
        folders.iter().filter_map(|dir| Run::open(dir).ok()).for_each(|run| shelf.add(&run));
        shelf
    }

    fn add(&mut self, run: &Run) {
        if let Ok(inputs) = Inputs::recorded(run.dir()) {
            self.0.entry(Self::identity(run.config())).or_default().push((
                run.dir().into(),
                run.config().clone(),
                inputs,
            ));
        }
    }

    fn find(&self, config: &Config, world: &World) -> Option<&Path> {
        let alike = self.0.get(&Self::identity(config))?;
        let now = Inputs::of(config, world);
        let sized = |theirs: &Config, key| {
            config.get(key).as_deref() == Some("0") || config.get(key) == theirs.get(key)
        };
        let suits = |(_, theirs, inputs): &&(_, Config, Inputs)| {
            // Its own validation must call no server that this experiment does not.
            theirs.reach() == config.reach()
                && inputs.always_were(&now)
                // A program's own environment has no file, and its name says nothing of what it does.
                && (!config.has_part(Role::Environment) || inputs.plays_alike(&now).is_some())
                && PLANNED.iter().all(|key| sized(theirs, key))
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
