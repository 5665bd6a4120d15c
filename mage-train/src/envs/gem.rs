//! GEM's environments.

use mage_env::python::Standard;

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::Recipe;

const PRESET: &str = include_str!("../../presets/gem.toml");

pub(super) const ENV: Builtin =
    Builtin { requires: &["env.id"], ..Builtin::new("gem", PRESET, Hosting::Standard(open)) };

fn open(recipe: &Recipe) -> Result<Opened> {
    Opened::adapted(recipe, Standard::Gem, &recipe.env.id)
}
