//! `mage eval`.

use mage_env::Split;
use mage_policy::Device;
use mage_train::{
    Control, Error, Evaluation, MetaEpisode, Report, Results, Run, Session, Trainer, World,
};
use serde_json::json;

use crate::agent::Chosen;
use crate::output::Whole;
use crate::progress::Progress;
use crate::report::evaluations;
use crate::{Result, args, check, host, input, output, tables};

pub fn run(mut args: args::Eval) -> Result<()> {
    input::refuse_ranks("eval")?;
    // A host's class is the run's own environment only if it plays as that did.
    let run = if host::has_environment() { input::run(&args.source)? } else { None };
    if let Some(is_own) = run.as_ref().and_then(host::plays_as) {
        args.on = (!is_own).then(|| "process".into());
    }
    let mut overrides = args.overrides.set.clone();
    overrides.extend(args.tasks.map(|tasks| format!("eval.tasks={tasks}")));
    overrides.extend(args.seat.as_ref().map(|seat| format!("eval.seat={seat}")));
    overrides.extend(args.exploitability.then(|| "eval.exploitability=true".into()));
    if !args.opponent.is_empty() {
        // A JSON list of strings is TOML too.
        overrides.push(format!("eval.opponents={}", json!(args.opponent)));
    }
    let device: Device = args.backend.name.parse()?;
    let mut chosen = Chosen::new(&args.source, args.on.as_deref(), &overrides, args.checkpoint)?;
    chosen.config = host::equip(&chosen.config.on_device(&device)?)?;
    if let Some(path) = args.transcripts.as_ref().filter(|path| path.is_file()) {
        return Err(Error::Input(format!(
            "{} already exists: choose another file",
            path.display()
        )));
    }
    if let Some(run) = &chosen.run {
        args.trust.check(run, &chosen.config)?;
    }
    let world = World::of(&chosen.config)?.with_device(device.clone());
    if host::has_environment() {
        check::briefly(&chosen.config, &world)?;
    }
    if (chosen.run.is_none() || args.on.is_some()) && args.player.is_none() {
        chosen.config = chosen.config.fitted(&world)?;
    }
    let config = &chosen.config;
    config.stand_in().into_iter().for_each(output::note);
    // Training's opponents are met only by the shuffled control's donors.
    let met = config.edit(|recipe| {
        recipe.population.early_opponents.clear();
        if !recipe.eval.opponents.is_empty() && args.memory_control.is_none() {
            recipe.population.opponents = recipe.eval.opponents.clone();
        }
    })?;
    Trainer::new(&met, &world).check_opponents()?;

    let mut transcripts = args.transcripts.as_deref().map(Whole::create).transpose()?;
    let mut finished = 0;
    let mut keep = |played: &MetaEpisode| {
        finished += 1;
        let line = || serde_json::to_string(played).map_err(Error::failed);
        transcripts.as_mut().map_or(Ok(()), |file| file.write(&(line()? + "\n")))
    };
    let wants_all = args.on.is_some() && args.memory_control.is_none();
    let shown = match chosen.run.as_ref().filter(|_| !config.is_served()) {
        Some(run) if wants_all => {
            output::note(&format!("Playing on {device}."));
            let mut progress = Progress::default();
            let mut session = Session::new(&world);
            session.stop = input::stop_flag()?;
            session.observer = &mut progress;
            let agent = (chosen.checkpoint, device);
            let results = run.test_on(&mut session, (config, split(&args)), agent, &mut keep);
            results.map(|all| {
                let own = all.trained.clone();
                (if args.json { with_controls(all) } else { tables::results(&all) }, own)
            })
        }
        _ => evaluate(&args, &chosen, &world, device, &mut keep).map(|mut report| {
            chosen.run.iter().for_each(|run| run.mark_held_out(config, &mut report));
            let text = if args.json { json!(report).to_string() } else { tables::report(&report) };
            (text, Some(report))
        }),
    };
    // What was played is kept, even if the rest could not be.
    let kept = transcripts.filter(|_| finished > 0).map(Whole::finish).transpose();
    if let (Err(_), Ok(Some(()))) = (&shown, &kept) {
        output::note(&format!("The transcripts hold the {finished} tasks that were finished."));
    }
    let (shown, report) = shown?;
    kept?;
    output::show(&shown)?;
    let is_the_runs_agent = args.player.is_none() && !config.is_served();
    if let Some((run, report)) = chosen.run.as_ref().zip(report).filter(|_| is_the_runs_agent) {
        let kept =
            evaluations::keep(run, chosen.checkpoint, &described(&args, &overrides), &report);
        output::warn(
            kept.err().map(|error| format!("the run's report lacks this result: {error}")),
        );
    }
    Ok(())
}

/// How an evaluation was made, as settings.
fn described(args: &args::Eval, overrides: &[String]) -> Vec<String> {
    let split = format!("{:?} tasks", split(args)).to_lowercase();
    let on = args.on.iter().map(|source| format!("on={source}"));
    let control = args.memory_control.iter().map(|own| format!("control={own:?}").to_lowercase());
    [split].into_iter().chain(on).chain(control).chain(overrides.iter().cloned()).collect()
}

fn split(args: &args::Eval) -> Split {
    match (args.validation, args.training) {
        (true, _) => Split::Validation,
        (_, true) => Split::Train,
        _ => Split::Test,
    }
}

/// One evaluation, under the control that was asked for.
fn evaluate(
    args: &args::Eval,
    chosen: &Chosen,
    world: &World,
    device: Device,
    keep: &mut dyn FnMut(&MetaEpisode) -> Result<()>,
) -> Result<Report> {
    let config = &chosen.config;
    let mut progress = Progress::default();
    let load = || chosen.load(device, Some(world), &mut progress);
    let mut agent = args.player.is_none().then(load).transpose()?;

    let mut evaluation = Evaluation::test(config);
    evaluation.split = split(args);
    evaluation.stop = Some(input::stop_flag()?);
    evaluation.control = args.memory_control.map(|control| match control {
        args::Control::Blank => Control::Blank,
        args::Control::Shuffled => Control::Shuffled,
        args::Control::Untrained => Control::Untrained,
    });
    evaluation.run = chosen.run.as_ref().map(Run::dir);
    let trainer = Trainer::new(config, world);
    let played =
        config.recipe().mix.iter().filter(|own| !own.held_out || evaluation.split == Split::Test);
    let tasks = u64::from(evaluation.tasks) * played.count().max(1) as u64;
    let mut finished = 0;
    progress.advance("testing", 0, tasks, String::new);
    let mut each = |played: &MetaEpisode| {
        finished += 1;
        progress.advance("testing", finished, tasks, String::new);
        keep(played)
    };
    let report = match (&mut agent, args.player.as_deref().unwrap_or_default()) {
        (Some(agent), _) => trainer.evaluate_agent(&mut **agent, &evaluation, &mut each),
        (None, name) => trainer.evaluate_script(name, &evaluation, &mut each),
    };
    progress.finish();
    report.inspect(|_| output::warn(trainer.fault_warning()))
}

/// The agent's own report, as any evaluation gives it, with the other tests and the verdict as more keys.
fn with_controls(results: Results) -> String {
    let Results { trained, shuffled, blank, untrained, start, verdict, .. } = results;
    let mut all = json!(trained);
    for (name, report) in
        [("shuffled", shuffled), ("blank", blank), ("untrained", untrained), ("start", start)]
    {
        all[name] = json!(report);
    }
    all["verdict"] = json!(verdict);
    all.to_string()
}
