//! A plan as commented TOML.

use std::fmt::Write;

use super::Plan;
use crate::layers::KEYS;
use crate::recipe::{Key, MIX};

impl Plan {
    /// Every key with its value and a comment, as a file that gives this plan back.
    pub fn to_toml(&self) -> String {
        self.list(|_| true, false)
    }

    /// The keys that have an effect here or that the user set, each with the origin of its value.
    pub fn to_explained_toml(&self) -> String {
        self.list(|key| self.uses(key) || self.origin(&key.name).is_chosen(), true)
    }

    pub(crate) fn list(&self, is_shown: impl Fn(&Key) -> bool, with_origins: bool) -> String {
        let shown = KEYS.iter().filter(|key| is_shown(key) && !(self.is_mix() && key.name == MIX));
        let mut text = String::new();
        let mut section = "";
        // Writing to a string cannot fail.
        for key in shown {
            if section != key.split().0 {
                section = key.split().0;
                let _ = writeln!(text, "\n[{section}]");
            }
            let _ = write!(
                text,
                "# {}\n{} = {}",
                key.about.join("\n# "),
                key.split().1,
                self.value(key)
            );
            let origin = self.origin(&key.name).to_string().replace(char::is_control, " ");
            let _ = if with_origins { writeln!(text, "  # {origin}") } else { writeln!(text) };
        }
        for entry in self.values[MIX].value.as_array().into_iter().flatten() {
            text.push_str("\n[[mix]]\n");
            for (key, value) in entry.as_table().into_iter().flatten() {
                let _ = writeln!(text, "{key} = {value}");
            }
        }
        text
    }
}
