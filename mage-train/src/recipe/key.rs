//! What is known of each key, and the values that it takes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Serialize;
use toml::Value;

use super::Recipe;

/// In the order of the recipe.
pub(crate) static KEYS: LazyLock<Vec<Key>> = LazyLock::new(|| Recipe::keys(""));

/// A struct whose fields are keys.
pub(super) trait Section {
    fn keys(prefix: &str) -> Vec<Key>;
}

pub(crate) struct Key {
    pub name: String,
    /// Its lines of comment.
    pub about: Vec<&'static str>,
    pub default: Value,
    pub change: Change,
    /// The first edition of the keys that has it. Its default gives the behaviour of earlier ones.
    /// 0 marks a key that only some runs of the first have.
    pub since: u32,
    /// Whether it describes the weights, and so is settled once there are any.
    pub of_model: bool,
    form: Form,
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
pub(super) enum Form {
    Plain,
    OneOf(Vec<&'static str>),
    Path,
    Schedule,
    Words,
    Opponents,
    Table,
    Numbers,
}

impl Key {
    pub(super) fn new<T: Serialize>(
        prefix: &str,
        name: &str,
        about: &[&'static str],
        default: T,
    ) -> Self {
        Self {
            name: format!("{prefix}{name}"),
            about: about.iter().map(|line| line.trim()).collect(),
            default: Value::try_from(default).expect("a default is valid TOML"),
            change: Change::Fixed,
            since: 1,
            of_model: false,
            form: Form::Plain,
            range: (0.0, 1e8),
        }
    }

    /// A field of another crate's struct, which has its default.
    pub(super) fn field<T: Default + Serialize>(
        prefix: &str,
        name: &str,
        about: &'static str,
    ) -> Self {
        let whole = Self::new(prefix, name, &[about], T::default());
        Self { default: whole.default[name].clone(), ..whole }
    }

    pub(super) fn within(self, least: f64, most: f64) -> Self {
        Self { range: (least, most), ..self }
    }

    pub(super) fn form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    pub(super) fn one_of(self, words: &[&'static str]) -> Self {
        self.form(Form::OneOf(words.into()))
    }

    pub(super) fn raisable(self) -> Self {
        Self { change: Change::Raisable, ..self }
    }

    pub(super) fn free(self) -> Self {
        Self { change: Change::Free, ..self }
    }

    pub(super) fn local(self) -> Self {
        Self { change: Change::Local, ..self }
    }

    pub(super) fn since(self, since: u32) -> Self {
        Self { since, ..self }
    }

    pub(super) fn of_model(self) -> Self {
        Self { of_model: true, ..self }
    }

    /// Another default, for one place of a section that has several.
    pub(super) fn under(self, prefix: &str, default: f64) -> Self {
        if self.name.starts_with(prefix) { Self { default: default.into(), ..self } } else { self }
    }
}

impl Key {
    /// The key called `name`, or why there is none.
    pub fn find(name: &str) -> Result<&'static Self, String> {
        if let Some(key) = KEYS.iter().find(|key| key.name == name) {
            return Ok(key);
        }
        if ["policy.top_p", "policy.top_k"].contains(&name) {
            return Err(format!(
                "there is no `{name}`: training samples the whole distribution that its loss \
                 scores. Evaluation has `eval.top_p` and `eval.top_k`"
            ));
        }
        let hint = Self::meant(name).map(|key| format!("; did you mean `{key}`?"));
        Err(format!("unknown key `{name}`{}", hint.unwrap_or_default()))
    }

    /// The key that `name` is a slip for, or that has the same last part in another section.
    fn meant(name: &str) -> Option<&'static str> {
        let (section, last) = name.rsplit_once('.').unwrap_or(("", name));
        let last = if last == "lr" { "learning_rate" } else { last };
        let parts = |key: &'static Self| key.name.rsplit_once('.').unwrap_or(("", &key.name));
        let siblings = KEYS.iter().map(parts).filter(|(own, _)| *own == section);
        let last = mage_env::nearest(last, siblings.map(|(_, own)| own)).unwrap_or(last);
        let namesakes = KEYS.iter().filter(|key| parts(key).1 == last);
        let nearest =
            namesakes.min_by_key(|key| strsim::damerau_levenshtein(section, parts(key).0));
        nearest.map(|key| key.name.as_str())
    }

    pub fn is_path(&self) -> bool {
        matches!(self.form, Form::Path)
    }

    /// Whether its value is a table of the user's own names.
    pub fn is_table(&self) -> bool {
        matches!(self.form, Form::Table | Form::Numbers)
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
            (Form::Schedule, _, Value::Array(ends)) => {
                let ends: Option<Vec<f64>> = ends.iter().map(number).collect();
                let ends = ends.filter(|ends| ends.len() == 2);
                (ends.map(Value::from), format!("a number or [first, last], each {bounds}"))
            }
            (Form::Schedule, ..) | (_, Value::Float(_), _) => {
                (number(value).map(Value::from), format!("a number {bounds}"))
            }
            (Form::Words, ..) => {
                let words = value.as_array().filter(|words| words.iter().all(Value::is_str));
                (words.map(|_| value.clone()), "a list such as [\"python3\", \"my_env.py\"]".into())
            }
            (Form::Opponents, ..) => {
                (opponents(value), "a list such as [{ name = \"random\", weight = 1 }]".into())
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
            _ if self.name == "policy.model" && lower == "tiny" => Ok(lower.into()),
            _ => Ok(text.into()),
        }
    }
}

/// Each as a name and a weight. A bare name weighs 1.
fn opponents(value: &Value) -> Option<Value> {
    let member = |item: &Value| {
        let (mut name, mut weight) = (item.as_str(), 1.0);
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
