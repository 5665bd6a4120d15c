//! What the registry knows of a built-in environment, and the usual ways to open one.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use mage_env::python::{Adapted, Standard};
use mage_env::{Bridge, Env};
use mage_population::GameKind;

use crate::error::Result;
use crate::recipe::{Key, Recipe};

pub(crate) type Made = std::result::Result<Box<dyn Env>, mage_env::Error>;
pub(crate) type MakeEnv = Arc<dyn Fn() -> Made + Send + Sync>;
type Open = fn(&Recipe) -> Result<Opened>;
/// Named values of the last episode's reward, given the number of episodes.
type ExactByEpisodes = dyn Fn(u32) -> Vec<(&'static str, f64)> + Send + Sync;

pub(crate) struct Builtin {
    /// Its value of `env.name`.
    pub name: &'static str,
    /// The text of the preset of that name.
    pub preset: &'static str,
    pub hosting: Hosting,
    /// Its own keys, given their prefix.
    pub keys: fn(&str) -> Vec<Key>,
    /// The shared keys that it reads, beside those that its hosting does.
    pub uses: &'static [&'static str],
    /// The keys that may not be left empty.
    pub requires: &'static [&'static str],
    /// Whether task 0 of each split has its longest prompt, which a sample of tasks could miss.
    pub has_longest_first: bool,
    /// A sentence to show beside its figures, if generated tasks stand in for missing data.
    pub stand_in: fn(&Recipe) -> Option<&'static str>,
}

/// Where an environment runs, and how to open it.
#[derive(Clone, Copy)]
pub(crate) enum Hosting {
    /// In this process, for one player.
    Native(Open),
    /// In this process, as one of `mage-population`'s games.
    Game(fn(&Recipe) -> GameKind),
    /// In a Python package of games, which has bots of its own.
    GamePackage(Open),
    /// In a Python package or a server, behind a standard interface.
    Standard(Open),
    /// In the user's own program.
    Program(Open),
}

impl Builtin {
    /// An environment with no keys.
    pub const fn new(name: &'static str, preset: &'static str, hosting: Hosting) -> Self {
        let keys = |_: &str| Vec::new();
        Self {
            name,
            preset,
            hosting,
            keys,
            uses: &[],
            requires: &[],
            has_longest_first: false,
            stand_in: |_| None,
        }
    }

    pub fn open(&self, recipe: &Recipe) -> Result<Opened> {
        match self.hosting {
            Hosting::Game(game) => {
                let game = game(recipe);
                Ok(Opened::new(move || Ok(mage_population::arena(game))))
            }
            Hosting::Native(open)
            | Hosting::GamePackage(open)
            | Hosting::Standard(open)
            | Hosting::Program(open) => open(recipe),
        }
    }

    /// Whether it reads the shared key `name`.
    pub fn uses(&self, name: &str) -> bool {
        let by_hosting = match (name, self.hosting) {
            (_, Hosting::Native(_)) => false,
            ("population.seat" | "population.opponents", own) => {
                !matches!(own, Hosting::Standard(_))
            }
            (_, Hosting::Game(_)) => false,
            ("env.workers" | "env.timeout", _) => true,
            ("env.python" | "env.turns", own) => !matches!(own, Hosting::Program(_)),
            ("env.options", own) => !matches!(own, Hosting::GamePackage(_)),
            _ => false,
        };
        by_hosting || self.uses.contains(&name) || self.requires.contains(&name)
    }
}

/// A built-in environment that is ready to play.
pub(crate) struct Opened {
    pub make: MakeEnv,
    /// They hold only if every episode is played to its end.
    pub exact: Option<Arc<ExactByEpisodes>>,
    /// Its child processes, if it has any.
    pub bridge: Option<Arc<Bridge>>,
}

impl Opened {
    pub(super) fn new(make: impl Fn() -> Made + Send + Sync + 'static) -> Self {
        Self { make: Arc::new(make), exact: None, bridge: None }
    }

    /// Each instance is a copy of `env`.
    pub(super) fn copies(env: impl Env + Clone + Sync + 'static) -> Self {
        Self::new(move || Ok(Box::new(env.clone())))
    }

    pub(super) fn with_exact(
        self,
        exact: impl Fn(u32) -> Vec<(&'static str, f64)> + Send + Sync + 'static,
    ) -> Self {
        Self { exact: Some(Arc::new(exact)), ..self }
    }

    /// Starts `env.workers` copies of `command`, which speak the bridge protocol.
    pub(super) fn children(recipe: &Recipe, command: &[OsString]) -> Result<Self> {
        let timeout = Duration::from_secs_f64(recipe.env.timeout);
        let bridge = Arc::new(Bridge::start(command, recipe.env.workers, timeout)?.restarting());
        Ok(Self { bridge: Some(bridge.clone()), ..Self::new(move || Ok(bridge.env())) })
    }

    /// Starts the adapter for `standard`, on the environment whose id or address is `target`.
    pub(super) fn adapted(recipe: &Recipe, standard: Standard, target: &str) -> Result<Self> {
        let mut adapted = Adapted::new(standard, target);
        adapted.python = recipe.env.python.clone();
        adapted.options = recipe.env.options.clone();
        adapted.turns = recipe.env.turns;
        adapted.teacher = recipe.warm_start.teacher;
        Self::children(recipe, &adapted.command())
    }
}
