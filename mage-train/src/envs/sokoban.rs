//! Sokoban.

use mage_env::Sokoban;

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::{Recipe, Section};

const PRESET: &str = include_str!("../../presets/sokoban.toml");

pub(super) const ENV: Builtin =
    Builtin { keys: Keys::keys, ..Builtin::new("sokoban", PRESET, Hosting::Native(open)) };

section! {
    Keys {
        /// sokoban: boxes in a level.
        boxes: usize = 2_usize => within(1.0, 3.0),
    }
}

fn open(recipe: &Recipe) -> Result<Opened> {
    let Keys { boxes } = recipe.env.own.get();
    Ok(Opened::new(move || Ok(Box::new(Sokoban::new(boxes)?))))
}
