//! TextArena's games.

use mage_env::python::TextArena;

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::Recipe;

const PRESET: &str = include_str!("../../presets/textarena.toml");

pub(super) const ENV: Builtin = Builtin {
    requires: &["env.game"],
    ..Builtin::new("textarena", PRESET, Hosting::GamePackage(open))
};

fn open(recipe: &Recipe) -> Result<Opened> {
    let env = &recipe.env;
    let mut arena = TextArena::new(&env.game);
    arena.python = env.python.clone();
    arena.turns = if env.turns == 0 { arena.turns } else { env.turns };
    arena.two_players = !recipe.population.opponents.is_empty();
    Opened::children(recipe, &arena.command())
}
