//! `mage eval`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use mage_policy::{Device, Model};
use mage_train::{Checkpoint, Control, Error, Evaluation, Trainer, World};

use crate::progress::Progress;
use crate::{Result, args, input, output, tables};

pub fn run(args: args::Eval) -> Result<()> {
    input::refuse_ranks("eval")?;
    let mut overrides = args.overrides.set;
    overrides.extend(args.tasks.map(|tasks| format!("eval.tasks={tasks}")));
    overrides.extend(args.seat.map(|seat| format!("eval.seat={seat}")));
    if !args.opponent.is_empty() {
        // A JSON list of strings is TOML too.
        overrides.push(format!("eval.opponents={}", serde_json::json!(args.opponent)));
    }
    let run = input::run(&args.source)?;
    let config = match &run {
        Some(run) => run.config().with(&overrides)?,
        None => input::config(Some(&args.source), &overrides)?,
    };
    match &run {
        Some(run) if run.config().get("policy.model") != config.get("policy.model") => {
            return Err(Error::Input(
                "a run is tested with its own model: to test another, name a preset instead".into(),
            ));
        }
        None if args.checkpoint.is_some() => {
            return Err(Error::Input(format!(
                "--checkpoint needs a run, and {} is not one",
                args.source
            )));
        }
        None => output::note(&format!(
            "{} is not a run, so its model is tested untrained.",
            args.source
        )),
        Some(_) => {}
    }

    let device: Device = args.backend.name.parse()?;
    let (world, mut progress) = (World::of(&config)?, Progress::default());
    let trainer = Trainer::new(&config, &world);
    let blueprint = match &run {
        Some(run) => run.blueprint(args.checkpoint.unwrap_or(Checkpoint::Last), &mut progress)?,
        None => trainer.blueprint(&mut progress)?,
    };
    output::note(&format!("Testing on {device}."));
    let mut model = Model::load(blueprint, &config.playing_settings(device))?;

    let mut evaluation = Evaluation::test(&config);
    evaluation.stop = Some(input::stop_flag()?);
    evaluation.control = args.memory_control.map(|control| match control {
        args::Control::Blank => Control::Blank,
        args::Control::Shuffled => Control::Shuffled,
    });
    if args.validation {
        evaluation.split = mage_env::Split::Validation;
    }
    let path = args.transcripts.as_deref();
    let cannot_write = |error: io::Error| {
        format!("cannot write {}: {error}", path.unwrap_or(Path::new("")).display())
    };
    if let Some(path) = path.filter(|path| path.is_file()) {
        return Err(Error::Input(format!(
            "{} already exists: choose another file",
            path.display()
        )));
    }
    let mut transcripts = path
        .map(File::create)
        .transpose()
        .map_err(|e| Error::Input(cannot_write(e)))?
        .map(BufWriter::new);
    let report = trainer.evaluate(&mut model, &evaluation, &mut |played| {
        progress.count("testing", played, &evaluation);
        let Some(file) = &mut transcripts else { return Ok(()) };
        serde_json::to_writer(&mut *file, played)
            .map_err(io::Error::from)
            .and_then(|()| writeln!(file))
            .map_err(|e| Error::Failed(cannot_write(e)))
    })?;
    transcripts
        .iter_mut()
        .try_for_each(Write::flush)
        .map_err(|e| Error::Failed(cannot_write(e)))?;
    progress.finish();
    output::show(&if args.json {
        serde_json::json!(report).to_string()
    } else {
        tables::report(&report)
    })
}
