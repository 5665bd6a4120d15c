//! `mage eval`.

use mage_train::{Control, Error, Evaluation, Trainer, World};

use crate::agent::Chosen;
use crate::output::Whole;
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
    let chosen = Chosen::new(&args.source, &overrides, args.checkpoint)?;
    if let Some(path) = args.transcripts.as_ref().filter(|path| path.is_file()) {
        return Err(Error::Input(format!(
            "{} already exists: choose another file",
            path.display()
        )));
    }
    let (config, mut progress) = (&chosen.config, Progress::default());
    let world = World::of(config)?;
    let mut agent = chosen.load(&args.backend.name, Some(&world), &mut progress)?;

    let mut evaluation = Evaluation::test(config);
    evaluation.stop = Some(input::stop_flag()?);
    evaluation.control = args.memory_control.map(|control| match control {
        args::Control::Blank => Control::Blank,
        args::Control::Shuffled => Control::Shuffled,
    });
    if args.validation {
        evaluation.split = mage_env::Split::Validation;
    }
    let mut transcripts = args.transcripts.as_deref().map(Whole::create).transpose()?;
    let trainer = Trainer::new(config, &world);
    let report = trainer.evaluate_agent(&mut *agent, &evaluation, &mut |played| {
        progress.advance(
            "testing",
            u64::from(played.task) + 1,
            evaluation.tasks.into(),
            String::new,
        );
        let line = || serde_json::to_string(played).map_err(Error::failed);
        transcripts.as_mut().map_or(Ok(()), |file| file.write(&(line()? + "\n")))
    })?;
    transcripts.map(Whole::finish).transpose()?;
    progress.finish();
    if let Some(warning) = trainer.fault_warning() {
        output::note(&format!("warning: {warning}"));
    }
    output::show(&if args.json {
        serde_json::json!(report).to_string()
    } else {
        tables::report(&report)
    })
}
