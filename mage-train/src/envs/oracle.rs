//! Six boxes, and advice that has a price.

use mage_env::Oracle;

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::{Recipe, Section};

const PRESET: &str = include_str!("../../presets/oracle.toml");

pub(super) const ENV: Builtin =
    Builtin { keys: Keys::keys, ..Builtin::new("oracle", PRESET, Hosting::Native(open)) };

section! {
    Keys {
        /// oracle: what it costs to ask.
        price: f64 = 1.5 => within(0.0, 1e6),
    }
}

fn open(recipe: &Recipe) -> Result<Opened> {
    let Keys { price } = recipe.env.own.get();
    Ok(Opened::copies(Oracle::new(price)).with_exact(Oracle::exact_values))
}
