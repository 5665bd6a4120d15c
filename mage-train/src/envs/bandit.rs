//! A bandit of five arms.

use mage_env::Bandit;

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::Recipe;

const PRESET: &str = include_str!("../../presets/bandit.toml");

pub(super) const ENV: Builtin = Builtin::new("bandit", PRESET, Hosting::Native(open));

fn open(_: &Recipe) -> Result<Opened> {
    Ok(Opened::copies(Bandit::default()).with_exact(Bandit::exact_values))
}
