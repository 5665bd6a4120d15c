//! Where a run's environments come from.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::time::Duration;

use mage_env::python::{AlfWorld, TextArena};
use mage_env::{Bridge, Env, Minesweeper, Opening, Reset, Sokoban, Split, Step, seed};
use mage_population::{Matchup, Pool};

use crate::Config;
use crate::error::Result;

type Made = std::result::Result<Box<dyn Env>, mage_env::Error>;

/// Makes as many instances of one environment as are wanted.
pub struct World(Box<dyn Fn() -> Made + Send + Sync>);

impl World {
    /// An environment of your own. Configure it as `process`, which assumes nothing about it.
    pub fn new(make: impl Fn() -> Made + Send + Sync + 'static) -> Self {
        Self(Box::new(make))
    }

    /// The environment that `config` names. Child processes last as long as the world does.
    pub fn of(config: &Config) -> Result<Self> {
        let env = &config.values.env;
        let needed = |key: &str, missing: bool| {
            if missing {
                Err(config.error(key, format!("{} needs it set", env.name)))
            } else {
                Ok(())
            }
        };
        let bridged = |command: Vec<OsString>| {
            let bridge =
                Bridge::start(&command, env.workers, Duration::from_secs_f64(env.timeout))?;
            Ok(Self::new(move || Ok(bridge.env())))
        };
        if let Some(game) = config.game() {
            return Ok(Self::new(move || Ok(mage_population::arena(game))));
        }
        match env.name.as_str() {
            "sokoban" => {
                let boxes = env.boxes;
                Ok(Self::new(move || Ok(Box::new(Sokoban::new(boxes)?))))
            }
            "minesweeper" => Ok(Self::new(|| Ok(Box::new(Minesweeper::new())))),
            #[cfg(feature = "webshop")]
            "webshop" => {
                needed("env.data", env.data.as_os_str().is_empty())?;
                let shop = mage_env::WebShop::load(&env.data)?;
                Ok(Self::new(move || Ok(Box::new(shop.clone()))))
            }
            "alfworld" => {
                needed("env.data", env.data.as_os_str().is_empty())?;
                let mut alfworld = AlfWorld::new(&env.data);
                alfworld.python = env.python.clone();
                alfworld.train_split = env.train_split.clone();
                alfworld.test_split = env.test_split.clone();
                alfworld.expert = config.values.warm_start.teacher;
                bridged(alfworld.command())
            }
            "textarena" => {
                needed("env.game", env.game.is_empty())?;
                let mut arena = TextArena::new(&env.game);
                arena.python = env.python.clone();
                bridged(arena.command())
            }
            "process" => {
                needed("env.command", env.command.is_empty())?;
                bridged(env.command.iter().map(OsString::from).collect())
            }
            name => Err(config.error(
                "env.name",
                format!("it is not compiled in: build with `--features {name}`"),
            )),
        }
    }

    /// A new instance.
    pub fn env(&self) -> Made {
        self.0()
    }

    /// A new instance in which a reset that names no opponent or seat gets its task's draw from
    /// `config`'s population.
    pub fn seated(&self, config: &Config) -> Result<Box<dyn Env>> {
        Ok(Box::new(Seated { env: self.env()?, pool: config.pool()? }))
    }

    /// Answers the bridge protocol until `requests` ends, with instances like [`World::seated`]'s.
    pub fn serve(&self, config: &Config, requests: impl Read, replies: impl Write) -> Result<()> {
        let pool = config.pool()?;
        let make = || Ok(Box::new(Seated { env: self.env()?, pool: pool.clone() }) as Box<dyn Env>);
        Ok(mage_env::serve(make, requests, replies)?)
    }
}

/// An environment that fills in a missing opponent and seat.
struct Seated {
    env: Box<dyn Env>,
    pool: Option<Pool>,
}

impl Env for Seated {
    fn reset(&mut self, request: &Reset) -> std::result::Result<Opening, mage_env::Error> {
        let mut request = request.clone();
        if let Some(pool) = &self.pool {
            let drawn = matchup(pool, request.split, request.task);
            request.opponent.get_or_insert(drawn.opponent);
            request.seat.get_or_insert(drawn.seat);
        }
        self.env.reset(&request)
    }

    fn step(&mut self, action: &str) -> std::result::Result<Step, mage_env::Error> {
        self.env.step(action)
    }

    fn teacher(&mut self) -> Option<String> {
        self.env.teacher()
    }
}

/// A task's own opponent and seat. No run's seed enters, so every run meets the same ones.
pub(crate) fn matchup(pool: &Pool, split: Split, task: u32) -> Matchup {
    pool.draw(&mut seed::rng("matchup", &[split as u64, task.into()]))
}
