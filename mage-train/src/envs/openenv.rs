//! An OpenEnv server's environment.

use mage_env::python::Standard;

use super::builtin::{Builtin, Hosting, Opened};
use crate::error::Result;
use crate::recipe::{Form, Recipe, Section};

const PRESET: &str = "\
# An OpenEnv server's environment, with a tiny model. Set env.url. Needs `pip install websockets`.
env.name = 'openenv'";

pub(super) const ENV: Builtin = Builtin {
    keys: Keys::keys,
    requires: &["env.url"],
    ..Builtin::new("openenv", PRESET, Hosting::Standard(open))
};

section! {
    Keys {
        /// openenv: the server's address, such as http://127.0.0.1:8000
        url: String = "" => form(Form::Address).local(),
    }
}

fn open(recipe: &Recipe) -> Result<Opened> {
    Opened::adapted(recipe, Standard::OpenEnv, &recipe.env.own.get::<Keys>().url)
}
