//! What the registry knows of a built-in method.

use super::method::Parts;
use crate::recipe::{Key, Recipe};

pub(crate) struct BuiltinMethod {
    /// Its value of `train.method`.
    pub name: &'static str,
    /// The parts that it puts in place of MAGE's, just as a program does through `Config`.
    pub parts: fn(&Recipe) -> Parts,
    /// Its own keys, given their prefix.
    pub keys: fn(&str) -> Vec<Key>,
    /// The shared keys that it reads.
    pub uses: &'static [&'static str],
    /// The preset of its name, which trains it on a task that shows its effect.
    pub preset: Option<&'static str>,
}

impl BuiltinMethod {
    /// A method with no keys and no preset.
    pub const fn new(name: &'static str, parts: fn(&Recipe) -> Parts) -> Self {
        Self { name, parts, keys: |_| Vec::new(), uses: &[], preset: None }
    }
}
