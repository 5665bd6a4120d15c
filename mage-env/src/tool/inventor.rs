//! Making up values that fit a JSON schema.
//!
//! Run folders hold a checksum of play with these values, so the draws for a schema must not change.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value, json};

use super::strings;

/// How deep a value may nest, since a schema can demand itself.
const DEEPEST: usize = 32;
/// The most items or letters that a value is given to meet a minimum.
const LONGEST: u64 = 1024;
/// The most letters of a word, where no minimum asks for more.
const LONGEST_WORD: usize = 64;
/// Draws for an item that differs from the others.
const TRIES: usize = 32;

pub(super) struct Inventor<'a> {
    root: &'a Value,
    words: &'a [&'a str],
    rng: &'a mut ChaCha8Rng,
    /// The references that lead to the present value.
    within: Vec<String>,
}

impl<'a> Inventor<'a> {
    pub fn new(root: &'a Value, words: &'a [&'a str], rng: &'a mut ChaCha8Rng) -> Self {
        Self { root, words, rng, within: Vec::new() }
    }

    pub fn value(&mut self, schema: &Value, depth: usize) -> Value {
        if depth > DEEPEST {
            return Value::Null;
        }
        let given = || self.any(&schema["enum"]).or_else(|| self.any(&schema["examples"]));
        if let Some(value) = schema.get("const").or_else(given) {
            return value.clone();
        }
        if let Some((name, target)) = schema["$ref"].as_str().zip(self.referred(schema)) {
            self.within.push(name.into());
            let value = self.value(&joined(schema, "$ref", target), depth + 1);
            self.within.pop();
            return value;
        }
        if let Some(parts) = schema["allOf"].as_array().filter(|parts| parts.len() > 1) {
            let mut whole = joined(schema, "allOf", &json!({}));
            for part in parts {
                whole = joined(&whole, "", self.referred(part).unwrap_or(part));
            }
            return self.value(&whole, depth);
        }
        for key in ["anyOf", "oneOf", "allOf"] {
            let all = schema[key].as_array().into_iter().flatten();
            let arms = Vec::from_iter(all.filter(|arm| **arm != false && arm["not"] != json!({})));
            let plain = arms.iter().find(|arm| self.is_recursing() && !self.leads_back(arm));
            if let Some(arm) = plain.or_else(|| arms.choose(self.rng)) {
                return self.value(&joined(schema, key, arm), depth + 1);
            }
        }
        match self.any(&schema["type"]).unwrap_or(&schema["type"]).as_str() {
            Some("null") => Value::Null,
            Some("boolean") => self.rng.random::<bool>().into(),
            Some("integer" | "number") => self.number(schema),
            Some("array") => self.array(schema, depth),
            Some("object") => self.object(schema, depth),
            None if schema["properties"].is_object() => self.object(schema, depth),
            _ => self.string(schema).into(),
        }
    }

    fn referred(&self, schema: &Value) -> Option<&'a Value> {
        self.root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
    }

    /// Whether the present value is inside another of its own schema, and so should end soon.
    fn is_recursing(&self) -> bool {
        self.within.iter().enumerate().any(|(at, name)| self.within[..at].contains(name))
    }

    /// Whether `arm` names a schema that the present value is already inside.
    fn leads_back(&self, arm: &Value) -> bool {
        let text = [arm, self.referred(arm).unwrap_or(arm)].map(Value::to_string).concat();
        self.within.iter().any(|name| text.contains(&json!(name).to_string()))
    }

    fn string(&mut self, schema: &Value) -> String {
        let word = self.words.choose(self.rng).copied().unwrap_or("a");
        let least = least(schema, "minLength");
        let most = schema["maxLength"].as_u64().map_or(usize::MAX, |most| most as usize);
        let pattern = schema["pattern"].as_str();
        let formatted = schema["format"].as_str().and_then(strings::pattern_of);
        let mut patterns = formatted.into_iter().chain(pattern);
        patterns.find_map(|own| strings::matching(own, least..=most, self.rng)).unwrap_or_else(
            || {
                let length = word.chars().count().min(LONGEST_WORD).max(least).min(most);
                word.chars().cycle().take(length).collect()
            },
        )
    }

    fn array(&mut self, schema: &Value, depth: usize) -> Value {
        let listed = schema["prefixItems"].as_array().or(schema["items"].as_array());
        let first = listed.map_or(&[][..], Vec::as_slice);
        let rest = &schema[if schema["items"].is_array() { "additionalItems" } else { "items" }];
        let wanted = first.len().max(usize::from(!self.is_recursing() && *rest != false));
        let most = schema["maxItems"].as_u64().unwrap_or(LONGEST) as usize;
        let mut items = Vec::new();
        for at in 0..least(schema, "minItems").max(wanted).min(most) {
            let mut draws =
                (0..TRIES).map(|_| self.value(first.get(at).unwrap_or(rest), depth + 1));
            let item = draws.find(|item| schema["uniqueItems"] != true || !items.contains(item));
            items.extend(item.or_else(|| items.last().cloned()));
        }
        items.into()
    }

    fn object(&mut self, schema: &Value, depth: usize) -> Value {
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let least = least(schema, "minProperties");
        let most = schema["maxProperties"].as_u64().unwrap_or(u64::MAX);
        let mut fields = Map::new();
        for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
            let has_room = ((fields.len() + required.len()) as u64) < most && *inner != false;
            if required.contains(&json!(name))
                || (has_room && (fields.len() < least || (depth == 0 && self.rng.random())))
            {
                fields.insert(name.clone(), self.value(inner, depth + 1));
            }
        }
        let mut unlisted = required.iter().filter_map(Value::as_str).map(String::from);
        while let Some(name) = unlisted
            .next()
            .or_else(|| (fields.len() < least).then(|| format!("key{}", fields.len())))
        {
            if !fields.contains_key(&name) {
                fields.insert(name, self.value(&schema["additionalProperties"], depth + 1));
            } else if !required.contains(&json!(name)) {
                break;
            }
        }
        fields.into()
    }

    /// A whole number if one is in range.
    fn number(&mut self, schema: &Value) -> Value {
        // Bounds are counted in steps. A whole number is a multiple of any tenth or hundredth.
        let step = schema["multipleOf"].as_f64().filter(|step| step.recip().fract() != 0.0);
        let step = step.filter(|&step| step > 0.0).unwrap_or(1.0);
        let [from, above, to, below] =
            ["minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"]
                .map(|key| schema[key].as_f64().map(|bound| bound / step));
        let least = from.map(f64::ceil).or(above.map(|bound| bound.floor() + 1.0));
        let most = to.map(f64::floor).or(below.map(|bound| bound.ceil() - 1.0));
        let least = least.unwrap_or(most.map_or(0.0, |most| most.min(0.0)));
        let most = most.unwrap_or(least + 9.0);
        if least > most {
            let middle = from.or(above).unwrap_or(least).midpoint(to.or(below).unwrap_or(most));
            let unit = schema["multipleOf"].as_f64().map(f64::recip);
            return unit.map_or(middle, |unit| (middle * unit).round() / unit).into();
        }
        let steps = self.rng.random_range(least as i64..=most as i64);
        match step.fract() == 0.0 {
            true => steps.saturating_mul(step as i64).into(),
            false => ((steps as f64 * step * 1e9).round() / 1e9).into(),
        }
    }

    fn any<'v>(&mut self, list: &'v Value) -> Option<&'v Value> {
        list.as_array()?.choose(self.rng)
    }
}

fn least(schema: &Value, key: &str) -> usize {
    schema[key].as_u64().unwrap_or(0).min(LONGEST) as usize
}

/// `outer` without its `key`, and with all that `inner` asks for.
fn joined(outer: &Value, key: &str, inner: &Value) -> Value {
    let mut all = outer.as_object().cloned().unwrap_or_default();
    all.shift_remove(key);
    for (name, value) in inner.as_object().cloned().unwrap_or_default() {
        match (all.get_mut(&name), value) {
            (Some(Value::Object(old)), Value::Object(new)) if name == "properties" => {
                old.extend(new)
            }
            (Some(Value::Array(old)), Value::Array(new)) if name == "required" => old.extend(new),
            (_, value) => drop(all.insert(name, value)),
        }
    }
    all.into()
}
