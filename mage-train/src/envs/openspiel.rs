//! OpenSpiel's games for two players.

use mage_env::python::OpenSpiel;

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::Recipe;

const PRESET: &str = include_str!("../../presets/openspiel.toml");

pub(super) const ENV: Builtin = Builtin {
    requires: &["env.game", "population.opponents"],
    ..Builtin::new("openspiel", PRESET, Hosting::GamePackage(open))
};

fn open(recipe: &Recipe) -> Result<Opened> {
    let env = &recipe.env;
    let mut spiel = OpenSpiel::new(&env.game);
    spiel.python = env.python.clone();
    spiel.turns = if env.turns == 0 { spiel.turns } else { env.turns };
    Opened::children(recipe, &spiel.command())
}
