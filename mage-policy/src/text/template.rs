//! A chat template, rendered once into the text before and after a user's message.

use minijinja::{Environment, ErrorKind, Value};
use serde_json::json;

/// Has no markup and no outer white space, so that any template passes it through.
const MARK: &str = "\u{e000}message\u{e000}";

/// The text around a lone user message, through the opening of the assistant's turn.
pub(crate) fn frame(
    template: &str,
    config: &serde_json::Value,
    thinking: bool,
) -> Result<(String, String), String> {
    let mut environment = Environment::new();
    let syntax =
        minijinja::syntax::SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
    environment.set_syntax(syntax.map_err(|e| e.to_string())?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_fuel(Some(10_000_000));
    environment.add_function(
        "raise_exception",
        |message: String| -> Result<(), minijinja::Error> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        },
    );
    // `strftime_now` is left undefined. Llama 3 then uses a fixed date, and a run stays repeatable.
    let context = json!({
        "messages": [{"role": "user", "content": MARK}],
        "add_generation_prompt": true,
        "enable_thinking": thinking,
        "bos_token": special(config, "bos_token").unwrap_or_default(),
        "eos_token": special(config, "eos_token").unwrap_or_default(),
    });
    let text = environment
        .render_str(template, Value::from(minijinja::value::Serde(&context)))
        .map_err(|error| format!("the chat template does not render: {error}"))?;
    match text.split(MARK).collect::<Vec<_>>()[..] {
        [before, after] => Ok((before.into(), after.into())),
        _ => Err("the chat template does not show the user's message exactly once".into()),
    }
}

/// A special token's spelling, which `tokenizer_config.json` gives as text or as an object.
pub(crate) fn special<'a>(config: &'a serde_json::Value, key: &str) -> Option<&'a str> {
    config[key].as_str().or(config[key]["content"].as_str())
}

/// The template in `tokenizer_config.json`: one text, or a list with one named `default`.
pub(crate) fn embedded(config: &serde_json::Value) -> Option<&str> {
    let entry = &config["chat_template"];
    let named =
        || entry.as_array()?.iter().find(|named| named["name"] == "default")?["template"].as_str();
    entry.as_str().or_else(named)
}
