//! `mage train`.

use std::fs;
use std::path::{Path, PathBuf};

use mage_policy::{Backend, Device};
use mage_train::{Checkpoint, Concurrent, Error, Job, Ranks, Results, Run, Served, Session, World};
use serde_json::json;

use crate::progress::Progress;
use crate::{Result, args, check, host, input, output, report, tables, trust};

pub fn run(args: args::Train) -> Result<()> {
    let job = Job::join()?;
    let ranks = job.ranks();
    if ranks.rank() > 0 {
        output::mute();
    }
    let result = train(args, ranks);
    match &result {
        Ok(()) | Err(Error::Interrupted) => job.leave(),
        // Dropping the job ends it at once, so the cause is told first.
        Err(error) if ranks.size() > 1 => {
            output::alarm(&format!("error in rank {}: {error}", ranks.rank()));
        }
        Err(_) => {}
    }
    result
}

fn train(args: args::Train, ranks: Ranks) -> Result<()> {
    let mut overrides = args.overrides.set;
    overrides.extend(args.seed.map(|seed| format!("seed={seed}")));
    let device = own_device(&args.backend.name, ranks)?;
    let is_new = args.resume.is_none();
    let mut _claimed = None;
    let run = match args.resume {
        Some(dir) => {
            let mut run = Run::open(&dir)?;
            let config = run.config().with(&overrides)?;
            args.trust.check_reach(&run, config.received_reach(true))?;
            let config = host::equip_run(&run, &config)?;
            run.reconfigure(|_| Ok(config))?;
            if args.accept_changes {
                run.accept_changes();
            }
            run
        }
        None => {
            let config = input::config(args.source.as_deref(), &overrides)?.on_device(&device)?;
            let config = host::equip(&config)?;
            let own = config.recipe().parts.get("environment").cloned();
            let source = own.or(args.source).or(config.get("env.name")).unwrap_or_default();
            let name = Path::new(&source).file_stem().unwrap_or_default().to_string_lossy();
            let dir = match args.out {
                Some(dir) => dir,
                None => _claimed.insert(Claimed::new(&name, ranks)?).dir.clone(),
            };
            if Run::is_in(&dir) {
                let dir = dir.display();
                return Err(Error::Input(format!(
                    "{dir} already holds a run: choose another folder, or continue it with --resume"
                )));
            }
            Run::new(&dir, &config)?
        }
    };
    let mut run = run.with_ranks(ranks);
    let world = World::of(run.config())?;
    trust::remember(run.config());
    if is_new {
        check::briefly(run.config(), &world)?;
    }
    let stop = input::stop_flag()?;
    let dir = run.dir().to_owned();
    let mut progress = Progress::default();
    host::host().inspect(|host| host.tell(&json!({"type": "run", "text": dir.to_string_lossy()})));
    let like = if ranks.size() > 1 { format!("{} ranks like ", ranks.size()) } else { "".into() };
    output::note(&format!("Training on {like}{device}, into {}.", dir.display()));
    run.config().stand_in().into_iter().for_each(output::note);

    let mut session = Session::new(&world);
    session.stop = stop;
    session.observer = &mut progress;
    let result = train_and_test(&mut run, &mut session, device);
    progress.finish();
    if ranks.rank() > 0 {
        return result.map(drop);
    }
    if result.is_err() && run.metrics().is_ok_and(|metrics| !metrics.is_empty()) {
        // The cause that follows matters more than a report that cannot be written.
        let _ = report::of_run(&dir);
    }
    if matches!(result, Err(Error::Interrupted)) && host::host().is_none() {
        let word = output::shell_word(&dir.to_string_lossy());
        output::note(&format!("The run is saved. Continue it with: mage train --resume {word}"));
    }
    let results = tables::results(&result?);
    let page = report::of_run(&dir)?;
    output::show(&format!("{results}The run is in {}. Open {}.", dir.display(), page.display()))
}

/// A new folder in `runs`, which is given back if nothing was written to it.
struct Claimed {
    dir: PathBuf,
    had_parent: bool,
}

impl Claimed {
    const PARENT: &str = "runs";

    fn new(name: &str, ranks: Ranks) -> Result<Self> {
        let had_parent = Path::new(Self::PARENT).exists();
        Ok(Self { dir: Run::claim_folder(Self::PARENT.as_ref(), name, ranks)?, had_parent })
    }
}

impl Drop for Claimed {
    fn drop(&mut self) {
        // Each fails on a folder that holds anything.
        if fs::remove_dir(&self.dir).is_ok() && !self.had_parent {
            let _ = fs::remove_dir(Self::PARENT);
        }
    }
}

fn train_and_test(run: &mut Run, session: &mut Session<'_>, device: Device) -> Result<Results> {
    if run.config().is_served() {
        let served = Concurrent::new(Served::new(run.config())?);
        run.train_with(session, |_| Ok(served.clone()))?;
        return run.test(session, served.clone(), || Ok(served));
    }
    let model = run.train(session.world, device.clone(), session.stop, session.observer)?;
    let settings = run.config().playing_settings(device);
    run.test(session, model, || run.load(Checkpoint::Update(0), &settings, &mut ()))
}

/// Unless `backend` names one device, the ranks on a machine take its best kind of device in turn.
/// A rank says so if that is one that it shares, or an integrated one.
fn own_device(backend: &str, ranks: Ranks) -> Result<Device> {
    let mut device: Device = backend.parse()?;
    if !backend.contains(':') && ranks.local_rank() > 0 {
        let mut alike = device.backend.devices()?;
        alike.retain(|other| {
            (other.software, other.integrated) == (device.software, device.integrated)
        });
        device = alike.swap_remove(ranks.local_rank() % alike.len());
    }
    let rank = ranks.rank();
    let sharing = ranks.sharing(&device)?;
    if sharing > 1 && device.backend != Backend::Cpu {
        output::alarm(&format!(
            "warning: rank {rank} is one of {sharing} on {device}, and plans for its share of the memory"
        ));
        device.memory = device.memory.map(|bytes| bytes / sharing as u64);
    } else if device.integrated && ranks.size() > 1 {
        output::alarm(&format!("warning: rank {rank} is on {device}, and may slow the others"));
    }
    Ok(device)
}
