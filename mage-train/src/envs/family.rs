//! Generated tasks in plain English.

use mage_env::{Family, Structure};

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::{Recipe, Section};

const PRESET: &str = include_str!("../../presets/family.toml");

pub(super) const ENV: Builtin =
    Builtin { keys: Keys::keys, ..Builtin::new("family", PRESET, Hosting::Native(open)) };

section! {
    Keys {
        /// family: what is hidden. elimination | told | excluded | lookup | noisy | drift | advice |
        /// liar | order | combination
        structure: Structure = Structure::Elimination => one_of(&[
            "elimination", "told", "excluded", "lookup", "noisy", "drift", "advice", "liar", "order", "combination"
        ]),
        /// family: the most options that a task has. Each structure has a range of its own.
        most_options: usize = 8_usize => within(2.0, 8.0),
    }
}

fn open(recipe: &Recipe) -> Result<Opened> {
    let keys: Keys = recipe.env.own.get();
    let family = Family::new(keys.structure).with_most_options(keys.most_options);
    Ok(Opened::copies(family.clone()).with_exact(move |episodes| family.exact_values(episodes)))
}
