//! Kuhn poker.

use mage_population::GameKind;

use super::builtin::{Builtin, Hosting};
use crate::recipe::{Recipe, Section};

const PRESET: &str = include_str!("../../presets/kuhn.toml");

pub(super) const ENV: Builtin = Builtin {
    keys: Keys::keys,
    uses: &["eval.exploitability"],
    ..Builtin::new("kuhn", PRESET, Hosting::Game(game))
};

section! {
    Keys {
        /// kuhn: replay one deal in every episode.
        same_deal: bool = false,
    }
}

fn game(recipe: &Recipe) -> GameKind {
    GameKind::Kuhn { same_deal: recipe.env.own.get::<Keys>().same_deal }
}
