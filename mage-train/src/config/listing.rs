//! A configuration as commented TOML.

use std::fmt::Write;

use super::Config;
use super::mix::MIX;
use crate::recipe::{KEYS, Key, Scope};

impl Config {
    /// Every key with its value and a comment, as a file that gives this configuration back.
    pub fn to_toml(&self) -> String {
        self.list(|_| true)
    }

    /// The same without the keys that have no effect here and that nobody set, such as another
    /// environment's. A comment names them.
    pub fn to_brief_toml(&self) -> String {
        self.list(|key| self.uses(key) || self.is_chosen(&key.name))
    }

    /// Whether `key` has any effect here.
    pub(crate) fn uses(&self, key: &Key) -> bool {
        let is_left_to_entries = self.is_mix() && key.scope() == Scope::Environment;
        (key.applies)(&self.recipe) && !is_left_to_entries
    }

    fn list(&self, is_shown: impl Fn(&Key) -> bool) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        for keys in KEYS.chunk_by(|a, b| a.split().0 == b.split().0) {
            let (shown, others): (Vec<&Key>, Vec<&Key>) =
                keys.iter().partition(|key| is_shown(key));
            let (section, _) = keys[0].split();
            if !section.is_empty() {
                let _ = writeln!(text, "\n[{section}]");
            }
            for key in shown.into_iter().filter(|key| !(self.is_mix() && key.name == MIX)) {
                let about = key.about.join("\n# ");
                let _ = writeln!(text, "# {about}\n{} = {}", key.split().1, self.value(key));
            }
            if !others.is_empty() {
                let names: Vec<&str> = others.iter().map(|key| key.split().1).collect();
                let _ = writeln!(text, "# Unused here (see --all): {}", names.join(", "));
            }
        }
        for entry in self.layer.entries[MIX].value.as_array().into_iter().flatten() {
            text.push_str("\n[[mix]]\n");
            for (key, value) in entry.as_table().into_iter().flatten() {
                let _ = writeln!(text, "{key} = {value}");
            }
        }
        text
    }
}
