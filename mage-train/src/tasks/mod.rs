//! Where a run's tasks and opponents come from, and what is known of them exactly.

mod builtin;
mod priorities;

use std::collections::BTreeMap;
use std::io::{Read, Write};

use mage_env::{Env, Opening, Reset, Split, Step, conformance, seed};
use mage_population::{Matchup, Pool};

pub(crate) use self::builtin::names;
pub(crate) use self::priorities::{Meeting, Priorities};
use crate::error::Result;
use crate::{Config, Error};

type Made = std::result::Result<Box<dyn Env>, mage_env::Error>;
type Exact = dyn Fn(&Config) -> Vec<(String, f64)> + Send + Sync;

/// Makes as many instances of one environment as are wanted.
pub struct World {
    make: Box<dyn Fn() -> Made + Send + Sync>,
    exact: Option<Box<Exact>>,
}

impl World {
    /// An environment of your own. Configure it as `process`, which assumes nothing about it. Its
    /// own keys go in `env.options`, which [`Config::options`] reads.
    pub fn new(make: impl Fn() -> Made + Send + Sync + 'static) -> Self {
        Self { make: Box::new(make), exact: None }
    }

    /// The environment that `config` names. Child processes last as long as the world does.
    pub fn of(config: &Config) -> Result<Self> {
        if !config.recipe.env.options.is_empty() {
            let cause = "only an environment written in Rust reads it. A child takes arguments";
            return Err(config.error("env.options", cause));
        }
        builtin::world(config)
    }

    /// Adds named values of the last episode's reward, such as the best possible, which every
    /// [`Report`](crate::Report) then carries.
    pub fn with_exact(
        self,
        exact: impl Fn(&Config) -> Vec<(String, f64)> + Send + Sync + 'static,
    ) -> Self {
        Self { exact: Some(Box::new(exact)), ..self }
    }

    /// The game's values against `pool`, then this world's own, then those of `eval.reference`.
    pub(crate) fn exact(
        &self,
        config: &Config,
        pool: Option<&Pool>,
    ) -> Result<BTreeMap<String, f64>> {
        let (meta, mut all) = (&config.recipe.meta, BTreeMap::new());
        if let Some((game, pool)) = config.game().zip(pool) {
            let values = game.exact_values(pool, meta.episodes, meta.stop_on_win)?;
            all.extend(values.into_iter().map(|(name, value)| (name.into(), value)));
        }
        all.extend(self.exact.iter().flat_map(|exact| exact(config)));
        all.extend(config.recipe.eval.reference.clone());
        all.retain(|_, value| value.is_finite());
        Ok(all)
    }

    /// Runs [`conformance::check`] on an episode of each of `tasks` tasks from each split.
    pub fn check(&self, config: &Config, tasks: u32) -> Result<()> {
        let mut instances = vec![self.seated(config)?, self.seated(config)?];
        let request = |(split, task): (Split, u32)| {
            let mut request = Reset::new(split, task);
            request.seed = task.into();
            request.episode = if task % 2 == 0 { 1 } else { config.recipe.meta.episodes };
            request
        };
        let splits = [Split::Train, Split::Validation, Split::Test];
        let requests =
            splits.into_iter().flat_map(|split| (0..tasks).map(move |task| (split, task)));
        conformance::check(|| instances.pop().expect("the check makes two"), requests.map(request))
            .map_err(|violation| Error::Failed(violation.to_string()))
    }

    /// A new instance.
    pub fn env(&self) -> Made {
        (self.make)()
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
