//! `mage compare`: trains and tests every variant of an experiment with every seed.

mod table;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use mage_env::seed;
use mage_policy::{Device, Model};
use mage_train::{Config, Error, Evaluation, Experiment, Report, Run, Trainer, World};

use self::table::{Row, Table};
use crate::progress::Progress;
use crate::report::{self, Entry};
use crate::train::fresh_folder;
use crate::{Result, args, input, output};

pub fn run(args: &args::Compare) -> Result<()> {
    input::refuse_ranks("compare")?;
    let experiment = Experiment::file(&args.experiment, &args.overrides.set)?;
    let name = args.experiment.file_stem().unwrap_or_default().to_string_lossy();
    let bench = Bench {
        runs: args.out.join("runs"),
        device: args.backend.name.parse()?,
        stop: input::stop_flag()?,
    };
    let (mut rows, mut entries) = (Vec::new(), Vec::new());
    for (variant, config) in experiment.variants() {
        let first = rows.len();
        for (seed, config) in experiment.runs(config)? {
            let label = format!("{variant}, seed {seed}");
            let mut run = bench.find(&config, &format!("{variant}-{seed}"))?;
            let mut tests = experiment.tests(run.config())?;
            if tests.is_empty() {
                tests.push(("", run.config().clone()));
            }
            let mut model = None;
            for (index, (test, config)) in tests.iter().enumerate() {
                if rows.len() == first + index {
                    rows.push(Row::new(variant, test));
                }
                let report = bench.test(&label, &mut run, config, &mut model)?;
                rows[first + index].add(seed, run.dir(), report);
            }
            if model.is_none() {
                output::note(&format!("{label}: already done, in {}.", run.dir().display()));
            }
            entries.push(Entry { dir: run.dir().into(), name: label, group: variant.into() });
        }
    }

    let (table, path) = (Table(rows), |end: &str| args.out.join(format!("{name}.{end}")));
    output::replace(&path("txt"), &table.text())?;
    output::replace(&path("md"), &table.markdown())?;
    output::replace(&path("csv"), &table.csv()?)?;
    output::replace(&path("json"), &table.json())?;
    report::write(&path("html"), &name, &entries, Some(table.cells()))?;
    output::note(&format!("Written: {}", path("{txt,md,csv,json,html}").display()));
    output::show(&if args.json { table.json() } else { table.text() })
}

/// The runs that every experiment with one output folder shares.
struct Bench {
    runs: PathBuf,
    device: Device,
    stop: &'static AtomicBool,
}

impl Bench {
    /// The run that has exactly this configuration, finished or not, or else a new one.
    fn find(&self, config: &Config, name: &str) -> Result<Run> {
        let new = Run::new(&fresh_folder(&self.runs, name), config)?;
        let folders = fs::read_dir(&self.runs).into_iter().flatten().flatten();
        let mut folders: Vec<PathBuf> = folders.map(|entry| entry.path()).collect();
        folders.sort();
        let wanted = new.config().to_toml();
        // A size that is left to the device may have been anything.
        let planned = ["policy.micro_batch", "policy.cache_tokens"].into_iter();
        let planned = planned.filter(|key| new.config().get(key).as_deref() == Some("0"));
        let planned: Vec<String> = planned.map(|key| format!("{key}=0")).collect();
        let suits = |run: &Run| run.config().with(&planned).is_ok_and(|c| c.to_toml() == wanted);
        let mut runs = folders.iter().filter_map(|dir| Run::open(dir).ok());
        Ok(runs.find(suits).unwrap_or(new))
    }

    /// `run`'s figures under `config`. Unless they are on file, this finishes its training first.
    fn test(
        &self,
        label: &str,
        run: &mut Run,
        config: &Config,
        model: &mut Option<(World, Model)>,
    ) -> Result<Report> {
        let key = seed::derive(&config.to_toml(), &[]);
        let path = run.dir().join(format!("test-{key:016x}.json"));
        if let Some(report) = read(&path) {
            return Ok(report);
        }
        let mut progress = Progress::default();
        let (world, model) = match model {
            Some(trained) => trained,
            None => {
                output::note(&format!("{label}: on {}, in {}.", self.device, run.dir().display()));
                let world = World::of(run.config())?;
                let trained = run.train(&world, self.device.clone(), self.stop, &mut progress)?;
                report::of_run(run.dir())?;
                model.insert((world, trained))
            }
        };
        let mut evaluation = Evaluation::test(config);
        evaluation.stop = Some(self.stop);
        let report = Trainer::new(config, world).evaluate(model, &evaluation, &mut |played| {
            progress.count("testing", played, &evaluation);
            Ok::<_, Error>(())
        })?;
        output::replace(&path, &serde_json::json!(report).to_string())?;
        Ok(report)
    }
}

fn read(path: &Path) -> Option<Report> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
