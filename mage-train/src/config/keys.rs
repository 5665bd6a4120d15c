//! Every key, and the values that it takes. Its type is that of its default.

use std::sync::LazyLock;

use toml::Value;

use super::presets::DEFAULTS;

pub(super) struct Key {
    pub name: String,
    pub about: &'static str,
    pub default: Value,
}

/// In the order of the defaults file, where each has a line of comment and a line of its own.
pub(super) static KEYS: LazyLock<Vec<Key>> = LazyLock::new(|| {
    let (mut keys, mut section, mut about) = (Vec::new(), String::new(), "");
    for line in DEFAULTS.lines() {
        if let Some(comment) = line.strip_prefix("# ") {
            about = comment;
        } else if let Some((name, value)) = line.split_once(" = ") {
            let default = value.parse().expect("the defaults are valid TOML");
            keys.push(Key { name: format!("{section}{name}"), about, default });
        } else if !line.is_empty() {
            section = format!("{}.", line.trim_matches(['[', ']']));
        }
    }
    keys
});

/// The keys that a run of the first release lacks. Their defaults give its behaviour.
pub(super) const SINCE_FORMAT_1: &[&str] = &["policy.lora_layers", "policy.moments"];

pub(super) const ENVIRONMENTS: &[&str] =
    &["kuhn", "tictactoe", "sokoban", "minesweeper", "webshop", "alfworld", "textarena", "process"];

fn words(key: &str) -> Option<&'static [&'static str]> {
    Some(match key {
        "env.name" => ENVIRONMENTS,
        "population.seat" => &["first", "second", "both"],
        "population.sampling" => &["fixed", "prioritised"],
        "eval.seat" => &["first", "second", "both", ""],
        "meta.memory" => &["reflection", "history", "both", "none"],
        "policy.decoding" => &["constrained", "free"],
        "policy.precision" => &["auto", "f32", "bf16", "f16"],
        "policy.moments" => &["f32", "bf16"],
        "train.method" => &["mage", "lamer", "gigpo", "grpo"],
        "credit.kind" => &["auto", "differential", "cumulative", "single"],
        _ => return None,
    })
}

/// The least and the most of a number. The limits are far above real use.
pub(super) fn range(key: &str) -> (f64, f64) {
    match key {
        "seed" => (0.0, 1e15),
        "env.boxes" => (1.0, 3.0),
        "env.workers" | "policy.tiny.layers" | "meta.episodes" | "train.epochs" => (1.0, 256.0),
        "env.timeout" => (0.001, 86_400.0),
        "meta.max_turns" | "train.tasks" | "train.group" | "warm_start.tasks" | "eval.batch" => {
            (1.0, 65_536.0)
        }
        "prompt.max_tokens" | "policy.action_tokens" | "policy.note_tokens" => (1.0, 131_072.0),
        "policy.thinking_budget" | "policy.micro_batch" | "policy.tiny.ffn" => (0.0, 131_072.0),
        "policy.temperature" | "eval.temperature" => (0.001, 1000.0),
        "policy.lora_layers" => (0.0, 256.0),
        "policy.lora_rank" | "policy.tiny.head_dim" => (0.0, 1024.0),
        "policy.cache_tokens" => (0.0, 16_777_216.0),
        "policy.tiny.rope_theta" => (2.0, 1e8),
        "warm_start.single_tasks" => (0.0, 65_536.0),
        "policy.tiny.width" => (2.0, 32_768.0),
        "policy.tiny.heads" | "policy.tiny.kv_heads" => (1.0, 512.0),
        "policy.tiny.vocabulary" => (0.0, 1_048_576.0),
        "warm_start.noise" | "credit.gamma_step" | "credit.gamma_traj" | "loss.clip" => (0.0, 1.0),
        "warm_start.learning_rate" | "train.learning_rate" | "train.weight_decay" => (0.0, 1.0),
        "train.checkpoint_every" | "train.keep" | "eval.validation_tasks" | "loss.dual_clip" => {
            (1.0, 1e8)
        }
        "train.max_grad_norm" | "policy.lora_alpha" | "credit.reward_scale" => (1e-6, 1e6),
        "eval.top_p" => (1e-6, 1.0),
        _ => (0.0, 1e8),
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
        let last = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
        let distance = |key: &&Key| {
            let whole = strsim::damerau_levenshtein(name, &key.name);
            (if last(name) == last(&key.name) { whole.min(2) } else { whole }, whole)
        };
        let nearest = KEYS.iter().min_by_key(distance).map_or("", |key| &key.name);
        Err(format!("unknown key `{name}`; did you mean `{nearest}`?"))
    }

    pub fn is_path(&self) -> bool {
        ["env.data", "train.init_from"].contains(&self.name.as_str())
    }

    fn is_schedule(&self) -> bool {
        [".learning_rate", ".entropy", ".kl"].iter().any(|end| self.name.ends_with(end))
    }

    /// `value` in its one canonical form, or what it should have been.
    pub fn check(&self, value: &Value) -> Result<Value, String> {
        let wrong = |wanted: String| format!("`{}` is {value}, but must be {wanted}", self.name);
        let (least, most) = range(&self.name);
        let number = |value: &Value| {
            value
                .as_float()
                .or(value.as_integer().map(|n| n as f64))
                .filter(|x| (least..=most).contains(x))
        };
        let bounds = format!("from {least} to {most}");
        match (&self.default, value) {
            (_, Value::Array(ends)) if self.is_schedule() => {
                let ends: Option<Vec<f64>> = ends.iter().map(number).collect();
                let ends = ends.filter(|ends| ends.len() == 2);
                ends.map(Value::from)
                    .ok_or_else(|| wrong(format!("a number or [first, last], each {bounds}")))
            }
            (default, _) if default.is_float() || self.is_schedule() => {
                number(value).map(Value::from).ok_or_else(|| wrong(format!("a number {bounds}")))
            }
            (Value::Integer(_), _) => {
                let whole = number(value)
                    .filter(|x| x.fract() == 0.0)
                    .map(|x| value.as_integer().unwrap_or(x as i64));
                whole.map(Value::from).ok_or_else(|| wrong(format!("a whole number {bounds}")))
            }
            (Value::Boolean(_), Value::Boolean(_)) => Ok(value.clone()),
            (Value::Boolean(_), _) => Err(wrong("true or false".into())),
            (Value::String(_), Value::String(text)) => self.check_text(text),
            (Value::String(_), _) => Err(wrong("text in quotes".into())),
            (_, Value::Array(items))
                if self.name == "env.command" && items.iter().all(Value::is_str) =>
            {
                Ok(value.clone())
            }
            _ if self.name == "env.command" => {
                Err(wrong("a list such as [\"python3\", \"my_env.py\"]".into()))
            }
            _ => opponents(value)
                .ok_or_else(|| wrong("a list such as [{ name = \"random\", weight = 1 }]".into())),
        }
    }

    fn check_text(&self, text: &str) -> Result<Value, String> {
        let lower = text.trim().to_lowercase();
        match words(&self.name) {
            Some(known) if known.contains(&lower.as_str()) => Ok(lower.into()),
            Some(known) => Err(mage_env::Error::unknown(&self.name, text, known).to_string()),
            None if self.name == "policy.model" && lower == "tiny" => Ok(lower.into()),
            None => Ok(text.into()),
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
