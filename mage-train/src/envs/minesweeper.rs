//! MineSweeper.

use mage_env::Minesweeper;

use super::builtin::{Builtin, Hosting, Opened};

const PRESET: &str = include_str!("../../presets/minesweeper.toml");

pub(super) const ENV: Builtin = Builtin::new(
    "minesweeper",
    PRESET,
    Hosting::Native(|_| Ok(Opened::new(|| Ok(Box::new(Minesweeper::new()))))),
);
