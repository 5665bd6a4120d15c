//! What the user gives beside flags: a configuration, a run, a launcher, and Ctrl-C.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use mage_train::{Config, Error, Job, Plan, Run};

use crate::{Result, output};

/// Raised once the user wants the work to stop.
pub static STOP: AtomicBool = AtomicBool::new(false);

/// A preset by its name, or a file by its path.
pub fn config(source: Option<&str>, overrides: &[String]) -> Result<Config> {
    let Some(source) = source else { return Config::new(overrides) };
    let path = Path::new(source);
    let looks_like_path =
        path.exists() || path.extension().is_some() || path.components().count() > 1;
    if is_preset(source) || !looks_like_path {
        Config::preset(source, overrides)
    } else {
        Config::file(path, overrides)
    }
}

/// The run that `source` names, unless it names a preset or a file.
pub fn run(source: &str) -> Result<Option<Run>> {
    let dir = Path::new(source);
    (Run::is_in(dir) || (dir.is_dir() && !is_preset(source))).then(|| Run::open(dir)).transpose()
}

/// The configuration with which `run`'s agent plays: in its own environment, or `on` another.
pub fn playing(run: &Run, on: Option<&str>, overrides: &[String]) -> Result<Config> {
    let Some(on) = on else { return run.config_with(overrides) };
    let is_named = |own: &&Plan| own.entry().is_some_and(|entry| entry.name == on);
    let entry = run.config().environments().iter().find(is_named);
    match entry {
        Some(entry) => run.config_on(entry, overrides),
        None => run.config_on(&config(Some(on), &[])?, overrides),
    }
}

/// The error for `--on` with a `source` that is no run.
pub fn needs_run(source: &str) -> Error {
    Error::Input(format!("--on needs a run, and {source} is not one"))
}

fn is_preset(source: &str) -> bool {
    mage_train::presets().any(|(name, _)| name.eq_ignore_ascii_case(source))
}

/// Several ranks of `command` would each do all of its work, into the same files.
pub fn refuse_ranks(command: &str) -> Result<()> {
    let job = Job::join()?;
    let size = job.ranks().size();
    job.leave();
    match size {
        1 => Ok(()),
        _ => {
            Err(Error::Input(format!("`mage {command}` runs as one process, not as {size} ranks")))
        }
    }
}

/// A flag that Ctrl-C and SIGTERM raise. A second signal ends the process at once.
pub fn stop_flag() -> Result<&'static AtomicBool> {
    let handler = || {
        if STOP.swap(true, Ordering::Relaxed) {
            std::process::exit(130);
        }
        output::note("\nStopping after this step. Interrupt again to stop at once.");
    };
    ctrlc::set_handler(handler)
        .map_err(|error| Error::Failed(format!("cannot catch Ctrl-C: {error}")))?;
    Ok(&STOP)
}
