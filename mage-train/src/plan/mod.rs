//! What a run will do: every setting resolved and checked, with the method that they describe.

mod check;
mod derived;
mod listing;
mod mix;
mod opponents;
mod program;
mod reach;
mod transfer;

use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use toml::Value;

pub(crate) use self::program::Program;
pub use self::reach::Reach;
pub(crate) use self::transfer::LIMITS;
use crate::envs::{self, Builtin};
use crate::error::{Error, Result};
use crate::layers::{KEYS, Layer, Origin};
use crate::methods::{self, Method};
use crate::recipe::{Key, MixEntry, ModelKind, Recipe, Scope};

/// A resolved [`Config`](crate::Config), which dereferences to its plan. A plan never changes.
#[derive(Clone)]
pub struct Plan {
    pub(crate) recipe: Recipe,
    pub(crate) method: Method,
    /// Every key's value and origin.
    pub(crate) values: Arc<Layer>,
    pub(crate) program: Program,
    /// A plan for each entry of its mix.
    mix: Arc<[Plan]>,
    /// The entry that it stands for, in a mix.
    entry: Option<MixEntry>,
}

// A plan's parts are only ever read, so a panic leaves it whole.
impl std::panic::UnwindSafe for Plan {}
impl std::panic::RefUnwindSafe for Plan {}

impl AsRef<Self> for Plan {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.recipe.fmt(f)
    }
}

impl Plan {
    /// Checks `values`, which has every key, and puts the method together.
    pub(crate) fn new(values: Layer, program: Program) -> Result<Self> {
        let recipe = values.recipe()?;
        let built_in = (methods::named(&recipe.train.method).parts)(&recipe);
        let mut method = Method::new(&recipe, built_in, program.parts.clone());
        program.restore(&recipe, &mut method)?;
        let plan =
            Self { recipe, method, values: values.into(), program, mix: [].into(), entry: None };
        plan.check()?;
        Ok(Self { mix: plan.plan_entries()?.into(), ..plan })
    }

    /// Another plan, with the changes that `change` makes and no others.
    pub(crate) fn edited(&self, change: impl FnOnce(&mut Recipe)) -> Result<Self> {
        self.under(self.changes(change)?)
    }

    /// The values that `change` gives other than its own.
    pub(crate) fn changes(&self, change: impl FnOnce(&mut Recipe)) -> Result<Layer> {
        let mut recipe = self.recipe.clone();
        change(&mut recipe);
        self.values.changes_in(&recipe)
    }

    /// Another plan, whose values are `top`'s wherever that has one.
    fn under(&self, top: Layer) -> Result<Self> {
        let mut values = Layer::clone(&self.values);
        values.entries.extend(top.entries);
        Ok(Self { entry: self.entry.clone(), ..Self::new(values, self.program.clone())? })
    }

    /// The settings as types.
    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// The method that `train.method` names, with any parts of your own in their places.
    pub fn method(&self) -> Method {
        self.method.clone()
    }

    /// The kind of model that plays.
    pub fn model(&self) -> ModelKind {
        self.recipe.policy.kind()
    }

    /// The table `env.options`, as your own environment's type.
    pub fn options<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_value(self.recipe.env.options.clone().into())
            .map_err(|error| self.error("env.options", error))
    }

    /// The value of `key`, as `KEY=VALUE` would give it.
    pub fn get(&self, key: &str) -> Option<String> {
        let value = &self.values.entries.get(key)?.value;
        Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    pub(crate) fn value(&self, key: &Key) -> &Value {
        &self.values[&key.name].value
    }

    pub(crate) fn origin(&self, key: &str) -> &Origin {
        &self.values[key].origin
    }

    /// Whether the user has just given `key`, for the model that is to play.
    pub(crate) fn is_given(&self, key: &str) -> bool {
        self.origin(key).is_chosen() && !self.origin(key).is_stored()
    }

    /// An error in the value of `key`, which says where that came from.
    pub(crate) fn error(&self, key: &str, cause: impl fmt::Display) -> Error {
        Error::Input(format!("{}: `{key}`: {cause}", self.origin(key)))
    }

    /// The keys whose values differ from `other`'s.
    pub(crate) fn differences(&self, other: &Self) -> impl Iterator<Item = &'static Key> {
        KEYS.iter().filter(|key| self.value(key) != other.value(key))
    }

    /// The environment that `env.name` names.
    pub(crate) fn builtin(&self) -> &'static Builtin {
        envs::named(&self.recipe.env.name)
    }

    /// Whether `key` has any effect here.
    pub(crate) fn uses(&self, key: &Key) -> bool {
        let is_left_to_entries = self.is_mix() && key.scope() == Scope::Environment;
        (key.applies)(&self.recipe)
            && !is_left_to_entries
            && (!key.is_shared || self.reads(&key.name))
    }

    /// Whether its environment or its method says that it reads the key `name`.
    fn reads(&self, name: &str) -> bool {
        let (env, method) = (self.builtin(), methods::named(&self.recipe.train.method));
        let mut own = (env.keys)("env.").into_iter().chain((method.keys)("method."));
        env.uses(name) || method.uses.contains(&name) || own.any(|key| key.name == name)
    }
}
