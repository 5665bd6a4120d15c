//! Commands for [`Bridge::start`](crate::Bridge::start) that run the Python adapters.
//!
//! The sources are compiled in and travel as arguments, so nothing is read from a checkout or
//! written to disk. Only the environment's own package must be installed.
//!
//! ```no_run
//! use std::time::Duration;
//! use mage_env::{Bridge, python::AlfWorld};
//!
//! let mut alfworld = AlfWorld::new("data/alfworld");
//! alfworld.python = ".venv/bin/python".into();
//! let bridge = Bridge::start(&alfworld.command(), 4, Duration::from_secs(60))?;
//! # Ok::<(), mage_env::Error>(())
//! ```

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// The source of `mage_bridge.py`, the module that makes a Python class into a bridge process.
pub const MODULE: &str = include_str!("../python/mage_bridge.py");

const LAUNCHER: &str = include_str!("../python/launcher.py");
const INTERPRETER: &str = "python3";

/// ALFWorld's household tasks, from the `alfworld` package.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AlfWorld {
    /// The interpreter. By default `python3`.
    pub python: PathBuf,
    /// The folder that `alfworld-download` fills.
    pub data: PathBuf,
    /// The games to train on, less a tenth that is kept for validation. By default `train`.
    pub train_split: String,
    /// The games to test on. By default `valid_seen`; `valid_unseen` is out of domain.
    pub test_split: String,
    /// The turns in an episode. By default the paper's 10.
    pub turns: u32,
    /// Whether ALFWorld's hand-coded expert acts as the teacher. By default there is none.
    pub expert: bool,
}

impl AlfWorld {
    /// The default settings, on the games in `data`.
    pub fn new(data: impl Into<PathBuf>) -> Self {
        Self {
            python: INTERPRETER.into(),
            data: data.into(),
            train_split: "train".into(),
            test_split: "valid_seen".into(),
            turns: 10,
            expert: false,
        }
    }

    /// The program and its arguments.
    pub fn command(&self) -> Vec<OsString> {
        let mut command = launch(&self.python, include_str!("../python/alfworld_adapter.py"));
        command.extend([
            flag("data", &self.data),
            flag("train-split", &self.train_split),
            flag("test-split", &self.test_split),
            flag("turns", self.turns.to_string()),
        ]);
        command.extend(self.expert.then(|| "--expert".into()));
        command
    }
}

/// One of the games in the `textarena` package.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TextArena {
    /// The interpreter. By default `python3`.
    pub python: PathBuf,
    /// The game's id, such as `GuessTheNumber-v0`.
    pub game: String,
    /// The turns after which an episode is cut short, with the credit that the game gives for its
    /// progress. By default 50.
    pub turns: u32,
    /// Whether it is played by two, each of whom has `turns`. By default it is for one.
    pub two_players: bool,
}

impl TextArena {
    /// The default settings for `game`.
    pub fn new(game: impl Into<String>) -> Self {
        Self { python: INTERPRETER.into(), game: game.into(), turns: 50, two_players: false }
    }

    /// The program and its arguments.
    pub fn command(&self) -> Vec<OsString> {
        let mut command = launch(&self.python, include_str!("../python/textarena_adapter.py"));
        command.extend([flag("game", &self.game), flag("turns", self.turns.to_string())]);
        command.extend(self.two_players.then(|| "--two-players".into()));
        command
    }
}

/// One of the two-player games in the `open_spiel` package, with its bots as opponents.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenSpiel {
    /// The interpreter. By default `python3`.
    pub python: PathBuf,
    /// The game's name with any parameters, such as `nim(pile_sizes=3;4)`; or `roshambo`.
    pub game: String,
    /// The throws in an episode of `roshambo`. By default 10.
    pub turns: u32,
}

impl OpenSpiel {
    /// The default settings for `game`.
    pub fn new(game: impl Into<String>) -> Self {
        Self { python: INTERPRETER.into(), game: game.into(), turns: 10 }
    }

    /// The program and its arguments.
    pub fn command(&self) -> Vec<OsString> {
        let mut command = launch(&self.python, include_str!("../python/openspiel_adapter.py"));
        command.extend([flag("game", &self.game), flag("turns", self.turns.to_string())]);
        command
    }
}

fn launch(python: &Path, adapter: &str) -> Vec<OsString> {
    vec![python.into(), "-c".into(), LAUNCHER.into(), MODULE.into(), adapter.into()]
}

/// One argument, so that a value that starts with a dash is not read as a flag.
fn flag(name: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(value);
    flag
}
