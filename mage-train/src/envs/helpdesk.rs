//! Eight faults whose fixes hold from task to task.

use mage_env::Helpdesk;

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::{Recipe, Section};

const PRESET: &str = include_str!("../../presets/helpdesk.toml");

pub(super) const ENV: Builtin =
    Builtin { keys: Keys::keys, ..Builtin::new("helpdesk", PRESET, Hosting::Native(open)) };

section! {
    Keys {
        /// helpdesk: how often a wrong fix works, and the right one fails.
        flukes: f64 = 0.1 => within(0.0, 0.5),
    }
}

fn open(recipe: &Recipe) -> Result<Opened> {
    let desk = Helpdesk::new(recipe.env.own.get::<Keys>().flukes);
    Ok(Opened::copies(desk.clone()).with_exact(move |_| desk.exact_values()))
}
