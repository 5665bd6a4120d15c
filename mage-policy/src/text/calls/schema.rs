//! A tool's JSON schema, in the form that a grammar follows.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::text::json::long_number;

type SchemaObject = Map<String, Value>;

/// The formats that `llguidance` follows. Any other is only a label, as JSON Schema has it.
const FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];
/// What no grammar can follow, and is left to the tool.
const UNFOLLOWED: [&str; 4] = ["uniqueItems", "propertyNames", "contentSchema", "$id"];
const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// Bounds on the search through a schema that refers to itself.
const DEEPEST: usize = 12;
const MOST_ARMS: usize = 256;

/// A tool's `parameters`, in which each object has only the keys that it names, unless it asks for others.
pub(crate) fn narrowed(parameters: &Value) -> Value {
    let mut fields = parameters.as_object().cloned().unwrap_or_default();
    fields.insert("type".into(), "object".into());
    if !is_composed(&fields) && !fields.contains_key("additionalProperties") {
        fields.entry("properties").or_insert(json!({}));
    }
    let original = Value::from(fields);
    let mut root = original.clone();
    let mut parts = BTreeSet::new();
    walk(&mut root, "#", false, &mut |fields, _, is_part| {
        let target = fields.get("$ref").and_then(Value::as_str);
        parts.extend(target.filter(|_| is_part || has_parts(fields)).map(String::from));
    });
    walk(&mut root, "#", false, &mut |fields, path, is_part| {
        simplify(fields, &original);
        // A part that was closed would forbid the other parts' keys.
        if !is_part && !parts.contains(path) {
            close(fields, &original);
        }
    });
    root
}

fn is_composed(fields: &SchemaObject) -> bool {
    COMBINATORS.iter().chain(&["$ref"]).any(|key| fields.contains_key(*key))
}

/// Whether its combinators give parts of one object, and not whole values.
fn has_parts(fields: &SchemaObject) -> bool {
    fields.contains_key("properties") || fields.get("allOf").is_some_and(|all| !all[1].is_null())
}

/// Shows `visit` each schema in `schema`, with its pointer, and whether it is a part of another.
fn walk(
    schema: &mut Value,
    path: &str,
    is_part: bool,
    visit: &mut dyn FnMut(&mut SchemaObject, &str, bool),
) {
    let Some(fields) = schema.as_object_mut() else { return };
    let has_parts = is_part || has_parts(fields);
    visit(fields, path, is_part);
    for (key, inner) in fields {
        let is_part = has_parts && COMBINATORS.contains(&key.as_str());
        match (key.as_str(), inner) {
            (
                "properties" | "patternProperties" | "$defs" | "definitions",
                Value::Object(named),
            ) => {
                for (name, inner) in named {
                    walk(inner, &format!("{path}/{key}/{name}"), false, visit);
                }
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(listed)) => {
                for (at, inner) in listed.iter_mut().enumerate() {
                    walk(inner, &format!("{path}/{key}/{at}"), is_part, visit);
                }
            }
            ("items" | "additionalItems" | "additionalProperties", inner) => {
                walk(inner, &format!("{path}/{key}"), false, visit);
            }
            _ => {}
        }
    }
}

/// Takes out what no grammar follows, and puts some of that in other words.
fn simplify(fields: &mut SchemaObject, root: &Value) {
    let names = fields.get("propertyNames").map(|names| arms(names, root)).unwrap_or_default();
    if let Some(keys) = names.first().and_then(|names| names["enum"].as_array()) {
        let each = fields.insert("additionalProperties".into(), false.into()).unwrap_or(json!({}));
        let listed = keys.iter().filter_map(Value::as_str).map(|key| (key, each.clone()));
        fields.entry("properties").or_insert(listed.collect());
    }
    // Zod writes an optional value as a choice between it and nothing.
    if let Some(Value::Array(arms)) = fields.get_mut("anyOf") {
        arms.retain(|arm| arm["not"] != json!({}));
    }
    fields.retain(|key, value| match (key.as_str(), value.as_str()) {
        ("format", Some(format)) => FORMATS.contains(&format),
        ("pattern", Some(own)) => {
            !["(?=", "(?!", "(?<=", "(?<!"].iter().any(|look| own.contains(look))
        }
        (key, _) => !UNFOLLOWED.contains(&key),
    });
}

/// Lists first every key that an object names, in the order of writing, and forbids others.
fn close(fields: &mut SchemaObject, root: &Value) {
    if !has_parts(fields) {
        return;
    }
    let mut listed =
        fields.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    let mut is_open = false;
    for arm in arms(&fields.clone().into(), root) {
        is_open |= arm.get("additionalProperties").is_some_and(|others| *others != false);
        let named =
            arm["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        let required = arm["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        for name in named.chain(required.filter(|_| !is_open)) {
            listed.entry(name).or_insert(json!({}));
        }
    }
    if listed.is_empty() && !fields.contains_key("properties") {
        return;
    }
    fields.shift_insert(0, "properties".into(), listed.into());
    if !is_open {
        fields.insert("additionalProperties".into(), false.into());
    }
}

/// The kinds of value that `schema` allows. None has a reference, a combinator or several types.
pub(crate) fn arms(schema: &Value, root: &Value) -> Vec<Value> {
    let mut all = Vec::new();
    if *schema != false {
        split(schema.as_object().cloned().unwrap_or_default(), root, DEEPEST, &mut all);
    }
    all
}

fn split(mut fields: SchemaObject, root: &Value, depth: usize, all: &mut Vec<Value>) {
    if depth == 0 || all.len() >= MOST_ARMS {
        return;
    }
    let resolved = |part: &Value| root.pointer(part.as_str()?.strip_prefix('#')?).cloned();
    let mut take = |key: &str| fields.shift_remove(key);
    let choices: Vec<Value> = if let Some(name) = take("$ref") {
        Vec::from_iter(resolved(&name))
    } else if let Some(Value::Array(parts)) = take("allOf") {
        let whole =
            |all, part: &Value| joined(all, &resolved(&part["$ref"]).unwrap_or(part.clone()));
        vec![parts.iter().fold(SchemaObject::new(), whole).into()]
    } else if let Some(Value::Array(arms)) = take("anyOf").or_else(|| take("oneOf")) {
        arms
    } else if let Some(Value::Array(types)) = fields.get("type") {
        types.iter().map(|own| json!({"type": own})).collect()
    } else {
        return all.push(fields.into());
    };
    for choice in choices.iter().filter(|choice| **choice != false) {
        split(joined(fields.clone(), choice), root, depth - 1, all);
    }
}

/// `fields` with all that `other` asks for.
fn joined(mut fields: SchemaObject, other: &Value) -> SchemaObject {
    for (key, new) in other.as_object().cloned().unwrap_or_default() {
        match (&*key, fields.get_mut(&key), new) {
            ("properties", Some(Value::Object(old)), Value::Object(new)) => old.extend(new),
            ("required", Some(Value::Array(old)), Value::Array(new)) => old.extend(new),
            (_, _, new) => drop(fields.insert(key, new)),
        }
    }
    fields
}

/// The values that an arm lists, if it allows no others.
pub(crate) fn listed(arm: &Value) -> Option<&[Value]> {
    arm.get("const").map(std::slice::from_ref).or(arm["enum"].as_array().map(Vec::as_slice))
}

/// Whether `value` is of the type of `arm`, and is among any values that it lists.
pub(crate) fn has_type_of(arm: &Value, value: &Value) -> bool {
    let types: &[&str] = match value {
        Value::Null => &["null"],
        Value::Bool(_) => &["boolean"],
        Value::String(text) if long_number(text).is_none() => &["string"],
        Value::Number(_) | Value::String(_) => &["integer", "number"],
        Value::Array(_) => &["array"],
        Value::Object(_) => &["object"],
    };
    arm["type"].as_str().is_none_or(|own| types.contains(&own))
        && listed(arm).is_none_or(|all| all.contains(value))
}

/// `value` with the keys of each object in the order of its schema.
pub(crate) fn ordered(value: &Value, schema: &Value, root: &Value) -> Value {
    let suits = |arm: &Value| {
        let allows = |(key, value): (&String, &Value)| match arm["properties"].get(key) {
            Some(own) => arms(own, root).iter().any(|own| has_type_of(own, value)),
            None => arm["additionalProperties"] != false,
        };
        has_type_of(arm, value) && value.as_object().into_iter().flatten().all(allows)
    };
    let arm = arms(schema, root).into_iter().find(suits).unwrap_or_default();
    match value {
        Value::Object(given) => {
            let listed = arm["properties"].as_object().into_iter().flat_map(Map::keys);
            let field = |key: &String| {
                let own = arm["properties"].get(key).unwrap_or(&arm["additionalProperties"]);
                Some((key.clone(), ordered(given.get(key)?, own, root)))
            };
            listed.chain(given.keys()).filter_map(field).collect()
        }
        Value::Array(items) => {
            let own = |at: usize| arm["prefixItems"].get(at).or(arm["items"].get(at));
            let item = |(at, item)| ordered(item, own(at).unwrap_or(&arm["items"]), root);
            items.iter().enumerate().map(item).collect()
        }
        plain => plain.clone(),
    }
}

/// `arm` as a schema of its own, with `root` inside it for its references to point to.
pub(crate) fn apart(arm: &Value, root: &Value) -> Value {
    let mut whole = arm.clone();
    whole["$defs"] = json!({"root": root});
    walk(&mut whole, "#", false, &mut |fields, _, _| {
        fields.shift_remove("$schema");
        if let Some(Value::String(target)) = fields.get_mut("$ref") {
            *target = target.replacen('#', "#/$defs/root", 1);
        }
    });
    whole
}
