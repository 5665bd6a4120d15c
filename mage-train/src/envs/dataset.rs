//! Prompts in a file, whose answers a Python function scores.

use std::path::PathBuf;

use mage_env::python::Dataset;

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::{Form, Recipe, Section};

const PRESET: &str = include_str!("../../presets/dataset.toml");

pub(super) const ENV: Builtin = Builtin {
    keys: Keys::keys,
    uses: &["env.python"],
    requires: &["env.data", "env.reward"],
    has_longest_first: true,
    ..Builtin::new("dataset", PRESET, Hosting::Program(open))
};

section! {
    Keys {
        /// dataset: a Python file with a function `reward`, or FILE:NAME for another function.
        reward: PathBuf = "" => form(Form::Path).local().basic(),
    }
}

fn open(recipe: &Recipe) -> Result<Opened> {
    let mut dataset = Dataset::new(&recipe.env.data, recipe.env.own.get::<Keys>().reward);
    dataset.python = recipe.env.python.clone();
    Opened::children(recipe, &dataset.command())
}
