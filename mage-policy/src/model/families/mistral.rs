//! Mistral: a Llama with a sliding window.

use serde_json::Value;

use super::llama;
use crate::model::architecture::Parsed;
use crate::model::fields::Fields;

pub(super) fn read(c: Fields<'_>) -> Parsed {
    let mut model = llama::uniform(c, llama::USUAL)?;
    // There is a window unless it is null.
    let has_window = c.0.get("sliding_window") != Some(&Value::Null);
    let window = c.size("sliding_window", Some(4096), 1 << 30)?;
    for (_, attention) in model.attention_mut() {
        attention.input_bias = false;
        attention.output_bias = false;
        attention.window = has_window.then_some(window);
    }
    Ok(model)
}
