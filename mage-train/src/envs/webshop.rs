//! WebShop, which needs the Cargo feature `webshop`.

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::{Recipe, Section};

const PRESET: &str = include_str!("../../presets/webshop.toml");

pub(super) const ENV: Builtin = Builtin {
    keys: Keys::keys,
    uses: &["env.data"],
    requires: if cfg!(feature = "webshop") { &["env.data"] } else { &[] },
    ..Builtin::new("webshop", PRESET, Hosting::Native(open))
};

section! {
    Keys {
        /// webshop: pay 10 times a purchase's score, and not 10 for a score of 1 and otherwise 0.
        graded: bool = false,
        /// webshop: hold out goals, as the paper does, and not whole products.
        split_by_goal: bool = false,
    }
}

#[cfg(feature = "webshop")]
fn open(recipe: &Recipe) -> Result<Opened> {
    let keys: Keys = recipe.env.own.get();
    let shop = mage_env::WebShop::load(&recipe.env.data)?;
    Ok(Opened::copies(shop.graded(keys.graded).split_by_goal(keys.split_by_goal)))
}

#[cfg(not(feature = "webshop"))]
fn open(_: &Recipe) -> Result<Opened> {
    let cause = "webshop is not compiled in: turn on the Cargo feature `webshop`";
    Err(crate::error::Error::Input(cause.into()))
}
