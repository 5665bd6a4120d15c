//! Any program that speaks the bridge protocol.

use std::ffi::OsString;

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::Recipe;

const PRESET: &str = "\
# Any program as the environment, with a tiny model: the defaults. Set env.command.
env.name = 'process'";

pub(super) const ENV: Builtin = Builtin {
    requires: &["env.command"],
    ..Builtin::new("process", PRESET, Hosting::Program(open))
};

fn open(recipe: &Recipe) -> Result<Opened> {
    Opened::children(recipe, &Vec::from_iter(recipe.env.command.iter().map(OsString::from)))
}
