//! Commands for [`Bridge::start`](crate::Bridge::start) that run the Python adapters.
//!
//! The sources are compiled in, and the bridge writes them to a temporary folder, so nothing is read
//! from a checkout. Only the environment's own package must be installed.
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
pub const MODULE: &str = include_str!("../python/mage_bridge/__init__.py");

macro_rules! sources {
    ($($path:literal),*) => { &[$(($path, include_str!(concat!("../python/", $path)))),*] };
}

/// The adapters' files, by their paths.
pub(crate) const ADAPTERS: &[(&str, &str)] = sources![
    "mage_standards/__init__.py",
    "mage_standards/dataset.py",
    "mage_standards/gem.py",
    "mage_standards/gymnasium.py",
    "mage_standards/minigrid.py",
    "mage_standards/openenv.py",
    "mage_standards/prompts.py",
    "mage_standards/questions.py",
    "mage_standards/toy_text.py",
    "mage_standards/words.py",
    "mage_standards/wrappers.py",
    "openspiel_adapter.py",
    "roshambo_family.py",
    "textarena_adapter.py"
];

/// The variable in which a child is told the folder of those files.
pub(crate) const FOLDER: &str = "MAGE_MODULES";
pub(crate) const INTERPRETER: &str = "python3";

/// One of the games in the `textarena` package.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TextArena {
    /// The Python interpreter to run. By default `python3`.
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

    /// The command line that runs this environment, for [`Bridge::start`](crate::Bridge::start).
    pub fn command(&self) -> Vec<OsString> {
        let mut command = launch(&self.python, "textarena_adapter");
        command.extend([flag("game", &self.game), flag("turns", self.turns.to_string())]);
        command.extend(self.two_players.then(|| "--two-players".into()));
        command
    }
}

/// One of the two-player games in the `open_spiel` package, with its bots as opponents.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenSpiel {
    /// The Python interpreter to run. By default `python3`.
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

    /// The command line that runs this environment, for [`Bridge::start`](crate::Bridge::start).
    pub fn command(&self) -> Vec<OsString> {
        let mut command = launch(&self.python, "openspiel_adapter");
        command.extend([flag("game", &self.game), flag("turns", self.turns.to_string())]);
        command
    }
}

/// A standard Python interface that many environments implement.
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
    /// The Python interpreter to run. By default `python3`.
    pub python: PathBuf,
    /// The interface that the environment implements.
    pub standard: Standard,
    /// The environment's id, or its server's address.
    pub target: String,
    /// The keyword arguments that make the environment or, for a server, that reset it.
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

    /// The command line that runs this environment, for [`Bridge::start`](crate::Bridge::start).
    pub fn command(&self) -> Vec<OsString> {
        let adapter = match self.standard {
            Standard::Gymnasium => "mage_standards.gymnasium",
            Standard::Gem => "mage_standards.gem",
            Standard::OpenEnv => "mage_standards.openenv",
        };
        let mut command = launch(&self.python, adapter);
        command.extend([
            flag("target", &self.target),
            flag("options", Value::from(self.options.clone()).to_string()),
            flag("turns", self.turns.to_string()),
        ]);
        command.extend(self.teacher.then(|| "--teacher".into()));
        command
    }
}

/// Prompts in a JSONL file, whose answers a Python function scores.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dataset {
    /// The Python interpreter to run. By default `python3`.
    pub python: PathBuf,
    /// The file, in which each line has a `prompt`.
    pub data: PathBuf,
    /// A Python file with a function `reward`, or `FILE:NAME` for another function.
    pub reward: PathBuf,
}

impl Dataset {
    /// The default settings for these files.
    pub fn new(data: impl Into<PathBuf>, reward: impl Into<PathBuf>) -> Self {
        Self { python: INTERPRETER.into(), data: data.into(), reward: reward.into() }
    }

    /// The command line that runs this environment, for [`Bridge::start`](crate::Bridge::start).
    pub fn command(&self) -> Vec<OsString> {
        let mut command = launch(&self.python, "mage_standards.dataset");
        command.extend([flag("data", &self.data), flag("reward", &self.reward)]);
        command
    }
}

/// Runs the module `adapter`. With `-c` the working folder leads the path, where a stray `random.py`
/// would shadow the real one, so the adapters' folder takes its place.
fn launch(python: &Path, adapter: &str) -> Vec<OsString> {
    let script = format!(
        "import os, sys; sys.path[:] = [os.environ['{FOLDER}'], *filter(None, sys.path)]; \
         import mage_bridge, runpy; runpy.run_module('{adapter}', None, '__main__', True)"
    );
    vec![python.into(), "-c".into(), script.into()]
}

/// One argument, so that a value that starts with a dash is not read as a flag.
fn flag(name: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(value);
    flag
}
