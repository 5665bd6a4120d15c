//! Gymnasium's environments, with MiniGrid's and BabyAI's.

use mage_env::python::Standard;

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::Recipe;

const PRESET: &str = "\
# One of Gymnasium's environments or MiniGrid's, with a tiny model. Set env.id. Needs `pip install gymnasium`.
env.name = 'gymnasium'";

pub(super) const ENV: Builtin =
    Builtin { requires: &["env.id"], ..Builtin::new("gymnasium", PRESET, Hosting::Standard(open)) };

fn open(recipe: &Recipe) -> Result<Opened> {
    Opened::adapted(recipe, Standard::Gymnasium, &recipe.env.id)
}
