//! What is known of each key, and the values that it takes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Serialize;
use toml::Value;

use super::Recipe;
use super::Role;

/// In the order of the recipe.
pub(crate) static KEYS: LazyLock<Vec<Key>> = LazyLock::new(|| Recipe::keys(""));

/// The keys that only a stored run may have, and what to do instead.
pub(crate) const RETIRED: [(&str, &str); 4] = [
    (
        "loss.note.divide_by_episodes",
        "remove it, and if it was true divide `loss.note.entropy` and `loss.note.kl` by `meta.episodes`",
    ),
    ("train.muon_adapters", "set `train.muon` instead"),
    (
        "train.shared_luck",
        "set `advantage.anchor_by_prompt` instead, under which a group shares its luck",
    ),
    (
        "policy.tiny.lookup",
        "set `policy.tiny.induction` instead, which brings it to a model of 3 layers and 4 kv_heads",
    ),
];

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
    /// Whether it bears on a run with these settings.
    pub applies: fn(&Recipe) -> bool,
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
    /// A number, or two.
    Schedule,
    /// The same, or `auto`.
    Clip,
    Words,
    Opponents,
    Table,
    Numbers,
    Parts,
    Mix,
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
            applies: |_| true,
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

    pub(super) fn only(self, applies: fn(&Recipe) -> bool) -> Self {
        Self { applies, ..self }
    }

    pub(super) fn default(self, default: impl Into<Value>) -> Self {
        Self { default: default.into(), ..self }
    }

    pub(super) fn of_model(self) -> Self {
        Self { of_model: true, ..self }
    }
}

impl Key {
    /// The key called `name`, or why there is none.
    pub fn find(name: &str) -> Result<&'static Self, String> {
        if let Some(key) = KEYS.iter().find(|key| key.name == name) {
            return Ok(key);
        }
        if let Some((_, advice)) = RETIRED.iter().find(|(gone, _)| *gone == name) {
            return Err(format!("`{name}` is gone: {advice}"));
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
        let siblings = KEYS.iter().map(Self::split).filter(|(own, _)| *own == section);
        let last = mage_env::nearest(last, siblings.map(|(_, own)| own)).unwrap_or(last);
        let namesakes = KEYS.iter().filter(|key| key.split().1 == last);
        let nearest =
            namesakes.min_by_key(|key| strsim::damerau_levenshtein(section, key.split().0));
        nearest.map(|key| key.name.as_str())
    }

    /// Its section, and its own name there.
    pub fn split(&self) -> (&str, &str) {
        self.name.rsplit_once('.').unwrap_or(("", &self.name))
    }

    pub fn is_path(&self) -> bool {
        matches!(self.form, Form::Path)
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
            (Form::Words, ..) => {
                let words = value.as_array().filter(|words| words.iter().all(Value::is_str));
                let example =
                    if self.of_model { r#""not", "the""# } else { r#""python3", "my_env.py""# };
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
                    names.filter(|names| names.keys().all(|role| Role::NAMES.contains(&&**role)));
                names.iter_mut().for_each(|names| names.retain(|_, name| !name.is_empty()));
                (
                    names.map(Value::from),
                    format!("a table of names for: {}", Role::NAMES.join(", ")),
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
            _ if self.name == "policy.model" && lower == "tiny" => Ok(lower.into()),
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
