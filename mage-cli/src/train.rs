//! `mage train`.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use mage_policy::{Device, Model};
use mage_train::{Checkpoint, Control, Error, Evaluation, Run, Trainer, World};

use crate::progress::Progress;
use crate::{Result, args, input, output, tables};

pub fn run(args: args::Train) -> Result<()> {
    let mut overrides = args.overrides.set;
    overrides.extend(args.seed.map(|seed| format!("seed={seed}")));
    let (dir, mut run) = match args.resume {
        Some(dir) => {
            let mut run = Run::open(&dir)?;
            run.amend(&overrides)?;
            (dir, run)
        }
        None => {
            let config = input::config(args.source.as_deref(), &overrides)?;
            let name = args.source.or(config.get("env.name")).unwrap_or_default();
            let dir = args.out.unwrap_or_else(|| fresh_folder(&name));
            let run = Run::new(&dir, &config)?;
            (dir, run)
        }
    };
    let device: Device = args.backend.name.parse()?;
    let (world, stop, mut progress) =
        (World::of(run.config())?, input::stop_flag()?, Progress::default());
    output::note(&format!("Training on {device}, into {}.", dir.display()));

    let result = run
        .train(&world, device.clone(), stop, &mut progress)
        .and_then(|model| test(&run, &world, model, device, stop, &mut progress));
    progress.finish();
    if matches!(result, Err(Error::Interrupted)) {
        output::note(&format!("The run is saved. Continue it with: mage train --resume {dir:?}"));
    }
    output::show(&format!("{}The run is in {}.", result?, dir.display()))
}

/// `runs/NAME`, or `runs/NAME-2` and so on where that is taken.
fn fresh_folder(source: &str) -> PathBuf {
    let name = Path::new(source).file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let numbered =
        |n: u64| Path::new("runs").join(if n == 1 { name.clone() } else { format!("{name}-{n}") });
    (1..).map(numbered).find(|dir| !dir.exists()).expect("some number is free")
}

/// The trained agent beside its controls and its own start, and one of its meta-episodes.
fn test(
    run: &Run,
    world: &World,
    mut model: Model,
    device: Device,
    stop: &AtomicBool,
    progress: &mut Progress,
) -> Result<String> {
    let config = run.config();
    let mut evaluation = Evaluation::test(config);
    evaluation.stop = Some(stop);
    if evaluation.tasks == 0 {
        return Ok(String::new());
    }
    let (trainer, mut rows, mut sample) = (Trainer::new(config, world), Vec::new(), None);
    let mut measure = |name: &'static str, model: &mut Model, control, progress: &mut Progress| {
        evaluation.control = control;
        let report = trainer.evaluate(model, &evaluation, &mut |played| {
            sample.get_or_insert_with(|| tables::transcript(played));
            progress.advance(
                &format!("testing: {}", name.trim()),
                u64::from(played.task) + 1,
                evaluation.tasks.into(),
                String::new,
            );
            Ok(())
        })?;
        rows.push((name, report));
        Ok::<_, Error>(())
    };

    if config.get("train.updates").is_some_and(|updates| updates != "0") {
        measure("trained", &mut model, None, progress)?;
        if config.has_memory() {
            measure("  with another task's memory", &mut model, Some(Control::Shuffled), progress)?;
            measure("  with its memory blanked", &mut model, Some(Control::Blank), progress)?;
        }
        drop(model);
        model =
            Model::load(run.blueprint(Checkpoint::Update(0), progress)?, &config.settings(device))?;
    }
    measure("as RL began", &mut model, None, progress)?;
    Ok(format!(
        "Reward on {} test tasks, with 95% intervals:\n\n{}{}\n{}\n\n",
        rows[0].1.all.tasks,
        tables::by_episode("", rows.iter().map(|(name, report)| (*name, &report.all))),
        tables::references(rows[0].1.reference),
        sample.unwrap_or_default(),
    ))
}
