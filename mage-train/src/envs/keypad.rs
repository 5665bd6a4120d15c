//! A code to enter, with a sparse reward.

use mage_env::Keypad;

use super::builtin::{Builtin, Hosting, Opened};

const PRESET: &str = include_str!("../../presets/keypad.toml");

pub(super) const ENV: Builtin = Builtin::new(
    "keypad",
    PRESET,
    Hosting::Native(|_| Ok(Opened::new(|| Ok(Box::new(Keypad::default()))))),
);
