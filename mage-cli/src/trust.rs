//! Consent to the programs, code, files and servers that a run's folder names, since it may be someone else's.

use std::env;
use std::fs::{self, File};
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::PathBuf;

use mage_train::{Config, Error, Reach, Run};

use crate::{Result, args, output};

/// Holds a line for each that this user has trained with, or has agreed to.
fn list() -> Option<PathBuf> {
    let own = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    Some(own.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("mage/trusted"))
}

fn unlisted(mut all: Vec<Reach>) -> Vec<Reach> {
    let listed = list().and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
    all.retain(|reach| listed.lines().all(|line| line != reach.to_string()));
    all
}

/// Takes all that `config` reaches to be the user's own. If that cannot be written, they are asked later.
pub fn remember(config: &Config) {
    record(config.reach());
}

fn record(all: Vec<Reach>) {
    let lines: String = unlisted(all).iter().map(|reach| format!("{reach}\n")).collect();
    let Some(path) = list().filter(|_| !lines.is_empty()) else { return };
    let mut options = File::options();
    // A program's arguments may hold a secret.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let _ = fs::create_dir_all(path.parent().unwrap_or(&path))
        .and_then(|()| options.create(true).append(true).open(&path)?.write_all(lines.as_bytes()));
}

impl args::Trust {
    /// Asks about what `playing` reaches only because `run`'s folder says so.
    pub fn check(&self, run: &Run, playing: &Config) -> Result<()> {
        self.check_reach(run, playing.received_reach(false))
    }

    /// Asks about those of `received` that are new to this user.
    pub fn check_reach(&self, run: &Run, received: Vec<Reach>) -> Result<()> {
        let unknown = unlisted(received);
        if unknown.is_empty() {
            return Ok(());
        }
        let wants: String = unknown.iter().map(|reach| format!("\n  {reach}")).collect();
        let key = match unknown.iter().any(|reach| matches!(reach, Reach::Server(_))) {
            true => "\nA server may be sent the key in OPENAI_API_KEY.",
            false => "",
        };
        let request = format!("{} would:{wants}{key}", run.dir().display());
        if !self.is_given && !agrees(&request) {
            return Err(Error::Input(format!("{request}\nIf you agree to that, add --trust")));
        }
        record(unknown);
        Ok(())
    }
}

fn agrees(request: &str) -> bool {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return false;
    }
    output::alarm(&format!("{request}\nDo you agree? [y/N]"));
    let mut answer = String::new();
    let _ = io::stdin().lock().take(100).read_line(&mut answer);
    ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}
