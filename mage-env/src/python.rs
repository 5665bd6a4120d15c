//! Commands for [`Bridge::start`](crate::Bridge::start) that run the Python adapters.
//!
//! The sources are compiled in and travel as arguments, so nothing is read from a checkout or
//! written to disk. Only the environment's own package must be installed.
//!
//! ```no_run
//! use std::time::Duration;
//! use mage_env::{Bridge, python::TextArena};
//!
//! let mut arena = TextArena::new("GuessTheNumber-v0");
//! arena.python = ".venv/bin/python".into();
//! let bridge = Bridge::start(&arena.command(), 4, Duration::from_secs(60))?;
//! # Ok::<(), mage_env::Error>(())
//! ```

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

/// The source of `mage_bridge.py`, the module that makes a Python class into a bridge process.
pub const MODULE: &str = include_str!("../python/mage_bridge.py");

const LAUNCHER: &str = include_str!("../python/launcher.py");
const INTERPRETER: &str = "python3";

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
        let mut command = launch(&self.python, &[], include_str!("../python/textarena_adapter.py"));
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
        let mut command = launch(&self.python, &[], include_str!("../python/openspiel_adapter.py"));
        command.extend([flag("game", &self.game), flag("turns", self.turns.to_string())]);
        command
    }
}

/// A package that many environments follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standard {
    /// Gymnasium, with text or discrete spaces. MiniGrid and BabyAI are described in words.
    Gymnasium,
    /// GEM, from the package `gem-llm`.
    Gem,
    /// A server of OpenEnv's.
    OpenEnv,
}

/// An environment that follows a [`Standard`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adapted {
    /// The interpreter. By default `python3`.
    pub python: PathBuf,
    /// Whose it is.
    pub standard: Standard,
    /// Its id, or its server's address.
    pub target: String,
    /// The arguments that make it or, for a server, that reset it.
    pub options: Map<String, Value>,
    /// The turns in an episode. By default 0, which is its own limit or else 50.
    pub turns: u32,
    /// Whether BabyAI's bot acts as the teacher. By default there is none.
    pub teacher: bool,
}

impl Adapted {
    /// The default settings for `target`.
    pub fn new(standard: Standard, target: impl Into<String>) -> Self {
        let python = INTERPRETER.into();
        Self {
            python,
            standard,
            target: target.into(),
            options: Map::new(),
            turns: 0,
            teacher: false,
        }
    }

    /// The program and its arguments.
    pub fn command(&self) -> Vec<OsString> {
        let adapter = match self.standard {
            Standard::Gymnasium => include_str!("../python/mage_standards/gymnasium.py"),
            Standard::Gem => include_str!("../python/mage_standards/gem.py"),
            Standard::OpenEnv => include_str!("../python/mage_standards/openenv.py"),
        };
        let modules = [
            ["mage_standards", include_str!("../python/mage_standards/__init__.py")],
            ["mage_standards.words", include_str!("../python/mage_standards/words.py")],
            ["mage_standards.toy_text", include_str!("../python/mage_standards/toy_text.py")],
            ["mage_standards.minigrid", include_str!("../python/mage_standards/minigrid.py")],
        ];
        let mut command = launch(&self.python, modules.as_flattened(), adapter);
        command.extend([
            flag("target", &self.target),
            flag("options", Value::from(self.options.clone()).to_string()),
            flag("turns", self.turns.to_string()),
        ]);
        command.extend(self.teacher.then(|| "--teacher".into()));
        command
    }
}

/// `modules` has the name and then the source of each that `adapter` imports.
fn launch(python: &Path, modules: &[&str], adapter: &str) -> Vec<OsString> {
    let words =
        [&["-c", LAUNCHER, "mage_bridge", MODULE], modules, &["__main__", adapter]].concat();
    [python.into()].into_iter().chain(words.into_iter().map(Into::into)).collect()
}

/// One argument, so that a value that starts with a dash is not read as a flag.
fn flag(name: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(value);
    flag
}
