//! What is known of each key, and the values that it takes.

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toml::Value;

use crate::names::{Address, Name, TINY};
use crate::parts::Role;

/// A struct whose fields are keys.
pub(crate) trait Section {
    fn keys(prefix: &str) -> Vec<Key>;
}

/// The keys that belong to one environment or one method, by their names within the section.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct OwnKeys(pub serde_json::Map<String, serde_json::Value>);

impl OwnKeys {
    /// One owner's keys, as its own struct.
    pub(crate) fn get<T: Section + DeserializeOwned>(&self) -> T {
        serde_json::from_value(self.0.clone().into())
            .expect("each value has been checked by its key")
    }
}

/// The registries have these keys.
impl Section for OwnKeys {
    fn keys(_: &str) -> Vec<Key> {
        Vec::new()
    }
}

pub(crate) struct Key {
    pub name: String,
    /// The lines of its help.
    pub about: Vec<&'static str>,
    pub default: Value,
    pub change: Change,
    /// Whether it has any effect on a run with these settings.
    pub applies: fn(&super::Recipe) -> bool,
    /// Whether it has an effect only where the environment or the method says that it reads it.
    pub is_shared: bool,
    /// Whether a newcomer should see it.
    pub is_basic: bool,
    /// Whether it describes the weights, and so is settled once there are any.
    pub of_model: bool,
    pub form: Form,
    /// The least and the most of a number. The limits are far above real use.
    range: (f64, f64),
}

/// What a resumed run may do to a key.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Fixed,
    Raisable,
    Free,
    /// Free, and it may differ between ranks too.
    Local,
}

/// What a key takes, where its default's type does not tell.
#[derive(PartialEq)]
pub(crate) enum Form {
    Plain,
    OneOf(Vec<&'static str>),
    Path,
    /// A file, or else a name on the `PATH`.
    Program,
    /// A program and its arguments.
    Command,
    /// A folder, or else a Hugging Face id.
    Model,
    /// The address of an environment's server.
    Address,
    /// A number, or two.
    Schedule,
    /// A number, or two, or `auto`.
    Clip,
    Words,
    Opponents,
    Table,
    Numbers,
    Parts,
    Mix,
}

impl Key {
    pub fn new<T: Serialize>(prefix: &str, name: &str, about: &[&'static str], default: T) -> Self {
        Self {
            name: format!("{prefix}{name}"),
            about: about.iter().map(|line| line.trim()).collect(),
            default: Value::try_from(default).expect("a default is valid TOML"),
            change: Change::Fixed,
            applies: |_| true,
            is_shared: false,
            is_basic: false,
            of_model: false,
            form: Form::Plain,
            range: (0.0, 1e8),
        }
    }

    /// A field of another crate's struct, which has its default.
    pub fn field<T: Default + Serialize>(prefix: &str, name: &str, about: &'static str) -> Self {
        let whole = Self::new(prefix, name, &[about], T::default());
        Self { default: whole.default[name].clone(), ..whole }
    }

    pub fn within(self, least: f64, most: f64) -> Self {
        Self { range: (least, most), ..self }
    }

    pub fn form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    pub fn one_of(self, words: &[&'static str]) -> Self {
        self.form(Form::OneOf(words.into()))
    }

    pub fn raisable(self) -> Self {
        Self { change: Change::Raisable, ..self }
    }

    pub fn free(self) -> Self {
        Self { change: Change::Free, ..self }
    }

    pub fn local(self) -> Self {
        Self { change: Change::Local, ..self }
    }

    pub fn only(self, applies: fn(&super::Recipe) -> bool) -> Self {
        Self { applies, ..self }
    }

    pub fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    pub fn basic(self) -> Self {
        Self { is_basic: true, ..self }
    }

    pub fn of_model(self) -> Self {
        Self { of_model: true, ..self }
    }

    /// Its section, and its own name there.
    pub fn split(&self) -> (&str, &str) {
        self.name.rsplit_once('.').unwrap_or(("", &self.name))
    }

    /// Makes the paths in `value` absolute, so that a run resumes from any folder. A model, a program
    /// or an argument is a path only if there is such a file in `dir`.
    pub fn anchor(&self, value: &mut Value, dir: &Path) {
        match (&self.form, value) {
            (Form::Command, Value::Array(words)) => {
                words.iter_mut().for_each(|word| self.anchor(word, dir));
            }
            (Form::Opponents, Value::Array(members)) => {
                for name in members.iter_mut().filter_map(|member| member.get_mut("name")) {
                    if let Some(whole) = name.as_str().and_then(|name| Name::anchored(name, dir)) {
                        *name = whole.into();
                    }
                }
            }
            (form, Value::String(text)) if !text.is_empty() => {
                let is_path = |path: &std::path::PathBuf| match form {
                    Form::Program | Form::Command => path.is_file(),
                    Form::Model => text != TINY && path.is_dir(),
                    _ => *form == Form::Path,
                };
                if let Some(path) = std::path::absolute(dir.join(&*text)).ok().filter(is_path) {
                    *text = path.to_string_lossy().into();
                }
            }
            _ => {}
        }
    }

    /// Whether every value of its is text, and so needs no quotes on the command line.
    pub fn is_text(&self) -> bool {
        self.default.is_str() && !matches!(self.form, Form::Clip)
    }

    /// Whether its value is a table of the user's own names.
    pub fn is_table(&self) -> bool {
        matches!(self.form, Form::Table | Form::Numbers | Form::Parts)
    }

    /// `value` in its one canonical form, or what it should have been.
    pub fn check(&self, value: &Value) -> Result<Value, String> {
        let (least, most) = self.range;
        let finite = |value: &Value| {
            value.as_float().or(value.as_integer().map(|n| n as f64)).filter(|x| x.is_finite())
        };
        let number = |value: &Value| finite(value).filter(|x| (least..=most).contains(x));
        let bounds = format!("from {least} to {most}");
        let (checked, wanted): (Option<Value>, String) = match (&self.form, &self.default, value) {
            (Form::Clip, _, Value::String(word)) if word.trim().eq_ignore_ascii_case("auto") => {
                return Ok("auto".into());
            }
            (Form::Schedule | Form::Clip, _, Value::Array(ends)) => {
                let ends: Option<Vec<f64>> = ends.iter().map(number).collect();
                let ends = ends.filter(|ends| ends.len() == 2);
                (ends.map(Value::from), format!("a number or a list of two, each {bounds}"))
            }
            (Form::Schedule | Form::Clip, ..) | (_, Value::Float(_), _) => {
                (number(value).map(Value::from), format!("a number {bounds}"))
            }
            (Form::Words | Form::Command, ..) => {
                let words = value.as_array().filter(|words| words.iter().all(Value::is_str));
                let example = if self.form == Form::Words {
                    r#""not", "the""#
                } else {
                    r#""python3", "my_env.py""#
                };
                (words.map(|_| value.clone()), format!("a list such as [{example}]"))
            }
            (Form::Opponents, ..) => {
                (opponents(value), "a list such as [{ name = \"random\", weight = 1 }]".into())
            }
            (Form::Mix, ..) => {
                let entries = value.as_array().filter(|all| all.iter().all(Value::is_table));
                (entries.map(|_| value.clone()), "a list such as [{ use = \"kuhn\" }]".into())
            }
            (Form::Table, ..) => {
                // Sorted, as it comes back from the recipe.
                let sorted = |mut json: serde_json::Value| {
                    json.sort_all_objects();
                    Value::try_from(json).ok().filter(Value::is_table)
                };
                (
                    serde_json::to_value(value).ok().and_then(sorted),
                    "a table such as { size = 3 }".into(),
                )
            }
            (Form::Numbers, ..) => {
                let named = |(name, value): (&String, _)| Some((name.clone(), finite(value)?));
                let numbers: Option<BTreeMap<_, _>> =
                    value.as_table().and_then(|table| table.iter().map(named).collect());
                (numbers.map(Value::from), "a table of numbers such as { best = 0.75 }".into())
            }
            (Form::Parts, ..) => {
                let names = value.clone().try_into::<BTreeMap<String, String>>().ok();
                let mut names =
                    names.filter(|names| names.keys().all(|role| Role::named(role).is_some()));
                names.iter_mut().for_each(|names| names.retain(|_, name| !name.is_empty()));
                (
                    names.map(Value::from),
                    format!("a table of names for: {}", Role::ALL.map(|(_, name)| name).join(", ")),
                )
            }
            (_, Value::Integer(_), _) => {
                let whole = number(value).filter(|x| x.fract() == 0.0);
                let whole = whole.map(|x| value.as_integer().unwrap_or(x as i64));
                (whole.map(Value::from), format!("a whole number {bounds}"))
            }
            (_, Value::Boolean(_), _) => (value.as_bool().map(Value::from), "true or false".into()),
            (.., Value::String(text)) => return self.check_text(text),
            _ => (None, "text in quotes".into()),
        };
        checked.ok_or_else(|| format!("`{}` is {value}, but must be {wanted}", self.name))
    }

    fn check_text(&self, text: &str) -> Result<Value, String> {
        let lower = text.trim().to_lowercase();
        match &self.form {
            Form::OneOf(known) if known.contains(&lower.as_str()) => Ok(lower.into()),
            Form::OneOf(known) => {
                Err(mage_env::Error::unknown(&self.name, text, known).to_string())
            }
            Form::Model if lower == TINY => Ok(lower.into()),
            Form::Address if Address::parse(text).has_password => Err(format!(
                "`{}`: an address may not hold a name or a password, which a run's folder would keep",
                self.name
            )),
            _ => Ok(text.into()),
        }
    }
}

/// Each as a name and a weight. A bare name weighs 1.
fn opponents(value: &Value) -> Option<Value> {
    let member = |item: &Value| {
        let mut name = item.as_str();
        let mut weight = 1.0;
        for (field, value) in item.as_table().into_iter().flatten() {
            match field.to_lowercase().as_str() {
                "name" => name = value.as_str(),
                "weight" => weight = value.as_float().or(value.as_integer().map(|n| n as f64))?,
                _ => return None,
            }
        }
        let name = name?.trim();
        Some(Value::Table(toml::toml! { name = name weight = weight }))
    };
    value.as_array()?.iter().map(member).collect::<Option<Vec<_>>>().map(Value::Array)
}
