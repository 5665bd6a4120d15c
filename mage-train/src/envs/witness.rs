//! Four facts, of which a note can hold one.

use mage_env::Witness;

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::Recipe;

const PRESET: &str = include_str!("../../presets/witness.toml");

pub(super) const ENV: Builtin = Builtin::new("witness", PRESET, Hosting::Native(open));

fn open(_: &Recipe) -> Result<Opened> {
    Ok(Opened::copies(Witness::default()).with_exact(Witness::exact_values))
}
