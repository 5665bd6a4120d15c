//! The templates' `tojson`. Jinja's own escapes HTML, where `transformers` calls `json.dumps`.

use minijinja::value::{Kwargs, Serde, ValueKind};
use minijinja::{Error, Value};

pub(super) fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?.map(|width| " ".repeat(width.min(64)));
    // Any other option would change the text, and is refused by its name.
    options.assert_all_used()?;
    dump(value, indent.as_deref(), "\n")
}

/// `value` as `json.dumps` writes it.
pub(super) fn spaced(value: &serde_json::Value) -> String {
    dump(&Serde(value).into(), None, "").unwrap_or_default()
}

fn dump(value: &Value, indent: Option<&str>, line: &str) -> Result<String, Error> {
    let inner = [line, indent.unwrap_or_default()].concat();
    let ([open, close], keyed) = match value.kind() {
        ValueKind::Map => (["{", "}"], true),
        ValueKind::Seq | ValueKind::Iterable => (["[", "]"], false),
        ValueKind::String => return Ok(serde_json::json!(value.as_str()).to_string()),
        ValueKind::None | ValueKind::Undefined => return Ok("null".into()),
        _ => return Ok(value.to_string().to_lowercase()),
    };
    let item = |item: Value| match keyed {
        true => {
            let entry = dump(&value.get_item(&item)?, indent, &inner)?;
            Ok(format!("{}: {entry}", serde_json::json!(item.to_string())))
        }
        false => dump(&item, indent, &inner),
    };
    let items = value.try_iter()?.map(item).collect::<Result<Vec<_>, Error>>()?;
    Ok(match indent.filter(|_| !items.is_empty()) {
        Some(_) => format!("{open}{inner}{}{line}{close}", items.join(&format!(",{inner}"))),
        None => format!("{open}{}{close}", items.join(", ")),
    })
}
