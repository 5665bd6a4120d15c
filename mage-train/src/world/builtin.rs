//! The environments that `env.name` can name.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use mage_env::python::{Adapted, OpenSpiel, Standard, TextArena};
use mage_env::{
    AlfWorld, Bandit, Bridge, Darkroom, Env, Family, Helpdesk, Keypad, Minesweeper, Oracle,
    Sokoban, Witness,
};

use super::World;
use crate::config::Config;
use crate::error::Result;

type Open = fn(&Config) -> Result<World>;

/// `mage-population` has the built-in games.
const REGISTRY: &[(&str, Open)] = &[
    ("sokoban", sokoban),
    ("minesweeper", |_| Ok(World::new(|| Ok(Box::new(Minesweeper::new()))))),
    ("webshop", webshop),
    ("alfworld", alfworld),
    ("textarena", textarena),
    ("openspiel", openspiel),
    ("gymnasium", |config| adapted(config, Standard::Gymnasium, "env.id")),
    ("gem", |config| adapted(config, Standard::Gem, "env.id")),
    ("openenv", |config| adapted(config, Standard::OpenEnv, "env.url")),
    ("process", process),
    ("bandit", |_| Ok(solved(Bandit::default(), Bandit::exact_values))),
    ("darkroom", |_| Ok(solved(Darkroom::default(), Darkroom::exact_values))),
    ("oracle", |config| Ok(solved(Oracle::new(config.recipe.env.price), Oracle::exact_values))),
    ("witness", |_| Ok(solved(Witness::default(), Witness::exact_values))),
    ("helpdesk", helpdesk),
    ("keypad", |_| Ok(World::new(|| Ok(Box::new(Keypad::default()))))),
    ("family", family),
];

pub(super) fn world(config: &Config) -> Result<World> {
    if let Some(game) = config.game() {
        return Ok(World {
            is_named_game: true,
            may_block: false,
            ..World::new(move || Ok(mage_population::arena(game)))
        });
    }
    let found = REGISTRY.iter().find(|(name, _)| *name == config.recipe.env.name);
    let world = found.expect("every value of env.name is a game or is registered").1(config)?;
    Ok(World { may_block: world.bridge.is_some(), ..world })
}

/// A task with `exact` values for any number of episodes, if all of them are played.
fn solved(
    env: impl Env + Clone + Sync + 'static,
    exact: impl Fn(u32) -> Vec<(&'static str, f64)> + Send + Sync + 'static,
) -> World {
    World::new(move || Ok(Box::new(env.clone()))).with_exact(move |config| {
        let meta = &config.recipe.meta;
        let is_whole = !meta.stop_on_win && meta.turn_limit.is_zero();
        let values = if is_whole { exact(meta.episodes) } else { Vec::new() };
        values.into_iter().map(|(name, value)| (name.into(), value)).collect()
    })
}

fn family(config: &Config) -> Result<World> {
    let env = &config.recipe.env;
    let family = Family::new(env.structure).with_most_options(env.most_options);
    Ok(solved(family.clone(), move |episodes| family.exact_values(episodes)))
}

fn helpdesk(config: &Config) -> Result<World> {
    let desk = Helpdesk::new(config.recipe.env.flukes);
    Ok(solved(desk.clone(), move |_| desk.exact_values()))
}

fn sokoban(config: &Config) -> Result<World> {
    let boxes = config.recipe.env.boxes;
    Ok(World::new(move || Ok(Box::new(Sokoban::new(boxes)?))))
}

#[cfg(feature = "webshop")]
fn webshop(config: &Config) -> Result<World> {
    require(config, "env.data")?;
    let env = &config.recipe.env;
    let shop =
        mage_env::WebShop::load(&env.data)?.graded(env.graded).split_by_goal(env.split_by_goal);
    Ok(World::new(move || Ok(Box::new(shop.clone()))))
}

#[cfg(not(feature = "webshop"))]
fn webshop(config: &Config) -> Result<World> {
    Err(config.error("env.name", "it is not compiled in: turn on the Cargo feature `webshop`"))
}

fn alfworld(config: &Config) -> Result<World> {
    let env = &config.recipe.env;
    let [train, test] = env.alfworld_splits();
    let house = AlfWorld::load(&env.data, train, test)?;
    let house = if env.turns == 0 { house } else { house.with_turns(env.turns) };
    Ok(World::new(move || Ok(Box::new(house.clone()))))
}

fn textarena(config: &Config) -> Result<World> {
    require(config, "env.game")?;
    let env = &config.recipe.env;
    let mut arena = TextArena::new(&env.game);
    arena.python = env.python.clone();
    arena.turns = if env.turns == 0 { arena.turns } else { env.turns };
    arena.two_players = !config.recipe.population.opponents.is_empty();
    bridged(config, &arena.command())
}

fn openspiel(config: &Config) -> Result<World> {
    require(config, "env.game")?;
    require(config, "population.opponents")?;
    let env = &config.recipe.env;
    let mut spiel = OpenSpiel::new(&env.game);
    spiel.python = env.python.clone();
    spiel.turns = if env.turns == 0 { spiel.turns } else { env.turns };
    bridged(config, &spiel.command())
}

/// The key `target` says which of the `standard`'s environments it is.
fn adapted(config: &Config, standard: Standard, target: &str) -> Result<World> {
    require(config, target)?;
    let env = &config.recipe.env;
    let mut adapted = Adapted::new(standard, config.get(target).unwrap_or_default());
    adapted.python = env.python.clone();
    adapted.options = env.options.clone();
    adapted.turns = env.turns;
    adapted.teacher = config.recipe.warm_start.teacher;
    bridged(config, &adapted.command())
}

fn process(config: &Config) -> Result<World> {
    require(config, "env.command")?;
    bridged(config, &config.recipe.env.command.iter().map(OsString::from).collect::<Vec<_>>())
}

fn bridged(config: &Config, command: &[OsString]) -> Result<World> {
    let env = &config.recipe.env;
    let bridge =
        Bridge::start(command, env.workers, Duration::from_secs_f64(env.timeout))?.restarting();
    let bridge = Arc::new(bridge);
    Ok(World { bridge: Some(bridge.clone()), ..World::new(move || Ok(bridge.env())) })
}

fn require(config: &Config, key: &str) -> Result<()> {
    match config.get(key).as_deref() {
        Some("" | "[]") => {
            Err(config.error(key, format!("{} needs it set", config.recipe.env.name)))
        }
        _ => Ok(()),
    }
}
