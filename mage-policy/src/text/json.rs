//! JSON as `json.dumps` writes it, which is what `tojson` means in a template, and as models do.

use minijinja::value::{Kwargs, Serde, ValueKind};
use minijinja::{Error, ErrorKind, Value};

/// Opens a string that stands for a number of more digits than a `Value` keeps.
pub(super) const LONG_NUMBER: char = '\u{e002}';
const EXACT_DIGITS: usize = 15;

/// The options of `json.dumps`.
struct DumpOptions {
    indent: Option<String>,
    /// After an item, and after a key.
    separators: [String; 2],
    is_ascii: bool,
    sorts_keys: bool,
}

impl Default for DumpOptions {
    fn default() -> Self {
        let separators = [", ", ": "].map(String::from);
        Self { indent: None, separators, is_ascii: false, sorts_keys: false }
    }
}

pub(super) fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let mut dumps = DumpOptions {
        indent: options.get::<Option<usize>>("indent")?.map(|width| " ".repeat(width.min(64))),
        is_ascii: options.get::<Option<bool>>("ensure_ascii")?.unwrap_or(false),
        sorts_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
        ..DumpOptions::default()
    };
    if let Some(given) = options.get::<Option<Vec<String>>>("separators")? {
        let wrong = |_| Error::new(ErrorKind::InvalidOperation, "`separators` must be two texts");
        dumps.separators = given.try_into().map_err(wrong)?;
    } else if dumps.indent.is_some() {
        dumps.separators[0].pop();
    }
    options.assert_all_used()?;
    dumps.dump(value, "\n")
}

/// `value` as `json.dumps` writes it.
pub(super) fn spaced(value: &serde_json::Value) -> String {
    DumpOptions::default().dump(&Serde(value).into(), "").unwrap_or_default()
}

impl DumpOptions {
    fn dump(&self, value: &Value, line: &str) -> Result<String, Error> {
        let inner = [line, self.indent.as_deref().unwrap_or_default()].concat();
        let ([open, close], is_keyed) = match value.kind() {
            ValueKind::Map => (["{", "}"], true),
            ValueKind::Seq | ValueKind::Iterable => (["[", "]"], false),
            ValueKind::String => {
                let text = value.as_str().unwrap_or_default();
                return Ok(long_number(text).map_or_else(|| self.quoted(text), String::from));
            }
            ValueKind::None | ValueKind::Undefined => return Ok("null".into()),
            _ => return Ok(value.to_string().to_lowercase()),
        };
        let [comma, colon] = &self.separators;
        let mut items = Vec::from_iter(value.try_iter()?);
        if is_keyed && self.sorts_keys {
            items.sort();
        }
        let item = |item: &Value| match is_keyed {
            true => {
                let entry = self.dump(&value.get_item(item)?, &inner)?;
                Ok(format!("{}{colon}{entry}", self.quoted(&item.to_string())))
            }
            false => self.dump(item, &inner),
        };
        let items = items.iter().map(item).collect::<Result<Vec<_>, Error>>()?;
        Ok(match self.indent.is_some() && !items.is_empty() {
            true => format!("{open}{inner}{}{line}{close}", items.join(&format!("{comma}{inner}"))),
            false => format!("{open}{}{close}", items.join(comma)),
        })
    }

    fn quoted(&self, text: &str) -> String {
        let quoted = serde_json::json!(text).to_string();
        let unit = |unit: u16| match unit {
            ..0x7f => char::from(unit as u8).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        if self.is_ascii { quoted.encode_utf16().map(unit).collect() } else { quoted }
    }
}

fn is_long(word: &str) -> bool {
    word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        && word.bytes().filter(u8::is_ascii_digit).count() > EXACT_DIGITS
        && serde_json::from_str::<serde::de::IgnoredAny>(word).is_ok()
}

/// The number that `text` stands for, if it is such a string.
pub(super) fn long_number(text: &str) -> Option<&str> {
    text.strip_prefix(LONG_NUMBER).filter(|digits| is_long(digits))
}

/// The value that `text` opens with, in JSON or in Python's syntax, and what follows it.
pub(super) fn literal(text: &str) -> Option<(serde_json::Value, &str)> {
    let mut json = String::new();
    let mut depth = 0_usize;
    let mut rest = text.trim_start();
    loop {
        let in_word = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
        let first = rest.chars().next()?;
        let length = match first {
            '"' | '\'' => string(rest, first, &mut json)?,
            _ if in_word(first) => {
                let word = rest.split(|c| !in_word(c)).next()?;
                match word {
                    "True" | "False" => json += &word.to_lowercase(),
                    "None" => json += "null",
                    _ if is_long(word) => json += &format!("\"{LONG_NUMBER}{word}\""),
                    _ => json += word,
                }
                word.len()
            }
            _ => {
                depth += usize::from("[{".contains(first));
                depth = depth.checked_sub("]}".contains(first).into())?;
                json.push(first);
                first.len_utf8()
            }
        };
        rest = &rest[length..];
        if depth == 0 {
            return Some((serde_json::from_str(&json).ok()?, rest));
        }
    }
}

/// Adds the string that `text` opens with to `json`, and gives its length.
fn string(text: &str, quote: char, json: &mut String) -> Option<usize> {
    let mut chars = text.char_indices().skip(1);
    json.push('"');
    loop {
        match chars.next()? {
            (at, c) if c == quote => {
                json.push('"');
                return Some(at + 1);
            }
            (_, '\\') => match chars.next()?.1 {
                '\'' => json.push('\''),
                escaped => json.extend(['\\', escaped]),
            },
            (_, c @ ('"' | ..' ')) => *json += &format!("\\u{:04x}", u32::from(c)),
            (_, c) => json.push(c),
        }
    }
}
