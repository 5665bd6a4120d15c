//! A small room with a hidden goal.

use mage_env::Darkroom;

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::Recipe;

const PRESET: &str = include_str!("../../presets/darkroom.toml");

pub(super) const ENV: Builtin = Builtin::new("darkroom", PRESET, Hosting::Native(open));

fn open(_: &Recipe) -> Result<Opened> {
    Ok(Opened::copies(Darkroom::default()).with_exact(Darkroom::exact_values))
}
