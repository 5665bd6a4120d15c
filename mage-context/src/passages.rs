//! Cutting an episode into the passages that a note may quote.

use std::collections::HashSet;

use serde_json::Value;
use unicode_segmentation::UnicodeSegmentation;

use crate::text::one_line;
use crate::{EpisodeRecord, Layout};

/// The most bytes of a sentence or a JSON record. A longer one is quoted in parts.
const SENTENCE: usize = 200;
/// The most bytes of an action, or of the path to a JSON value.
const LABEL: usize = 80;
/// Marks where text was cut.
const CUT: &str = "...";
/// A JSON number with more digits in a row than this may not survive parsing.
const EXACT_DIGITS: usize = 15;

impl Layout {
    /// The most bytes of a [passage](Self::passages).
    pub const PASSAGE_BYTES: usize = SENTENCE + 2 * LABEL + 32;

    /// What a note on `episode` may quote, in order and without repeats: each sentence that it
    /// showed, and then the action that the sentence followed. A line of a list counts as a sentence,
    /// and so does a field or a short record of JSON. The time taken is linear in the episode's text.
    ///
    /// ```
    /// use mage_context::{EpisodeRecord, Layout};
    /// use mage_env::{Observation, Opening, Step};
    ///
    /// let mut episode = EpisodeRecord::new(Opening::new("Find it.", Observation::new("Two doors.")));
    /// episode.push("left", Step::new(Observation::new("It is dark. Nothing is here."), 0.0));
    /// assert_eq!(
    ///     Layout::default().passages(&episode),
    ///     ["Two doors.", "It is dark. (after left)", "Nothing is here. (after left)"]
    /// );
    /// ```
    pub fn passages(&self, episode: &EpisodeRecord) -> Vec<String> {
        let mut all = parts(&episode.opening.observation.text);
        for (number, step) in (1..).zip(&episode.steps) {
            let mut own = parts(&step.result.observation.text);
            if self.show_reward && episode.done() && number == episode.steps.len() {
                own.extend(parts(&self.wording.reward.replace("{reward}", &episode.reward_text())));
            }
            let action = one_line(&brief_action(&step.action));
            let after = action.map(|action| format!(" (after {})", shortened(&action)));
            all.extend(own.into_iter().map(|part| part + after.as_deref().unwrap_or_default()));
        }
        let mut seen = HashSet::new();
        all.retain(|passage| seen.insert(passage.clone()));
        all
    }
}

/// An action in JSON by its values alone, since its marks and keys would crowd out a note's fact.
/// Any other action is returned as it is.
pub fn brief_action(action: &str) -> String {
    fn values(json: &Value) -> String {
        match json {
            Value::Object(fields) => Vec::from_iter(fields.values().map(values)).join(" "),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }
    let json = as_json(action).filter(Value::is_object);
    json.map_or_else(|| action.into(), |json| values(&json).trim().into())
}

/// The object or array that `text` is, if every number in it can be read exactly.
fn as_json(text: &str) -> Option<Value> {
    let is_exact =
        || text.split(|c: char| !c.is_ascii_digit()).all(|run| run.len() <= EXACT_DIGITS);
    let text = Some(text).filter(|text| text.trim_start().starts_with(['{', '[']) && is_exact())?;
    serde_json::from_str(text).ok()
}

/// The passages of one observation, which may be JSON as a whole or line by line.
fn parts(text: &str) -> Vec<String> {
    let mut all = Vec::new();
    match as_json(text) {
        Some(json) => push_json(&mut all, "", &json),
        None => text.lines().for_each(|line| match as_json(line) {
            Some(json) => push_json(&mut all, "", &json),
            None => push_sentences(&mut all, "", line),
        }),
    }
    all
}

/// Adds each value under `path`, with its path. A short record in an array stays whole, since its
/// fields say nothing apart.
fn push_json(all: &mut Vec<String>, path: &str, json: &Value) {
    let label = if path.is_empty() { String::new() } else { format!("{path}: ") };
    match json {
        Value::Object(fields) if !fields.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            for (key, value) in fields {
                let key = one_line(key).unwrap_or_default();
                push_json(all, &shortened(&[path, dot, &key].concat()), value);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                match short_record(item) {
                    Some(record) => all.push(format!("{label}{record}")),
                    None => push_json(all, &shortened(&format!("{path}[{index}]")), item),
                }
            }
        }
        Value::String(text) => text.lines().for_each(|line| push_sentences(all, &label, line)),
        other => all.push(format!("{label}{other}")),
    }
}

/// An object or array on one line, if it is short. Writing stops at the limit.
fn short_record(json: &Value) -> Option<String> {
    let mut buffer = [0; SENTENCE];
    let mut room = &mut buffer[..];
    serde_json::to_writer(&mut room, Some(json).filter(|json| !json.is_string())?).ok()?;
    let written = SENTENCE - room.len();
    one_line(std::str::from_utf8(&buffer[..written]).ok()?)
}

fn push_sentences(all: &mut Vec<String>, label: &str, line: &str) {
    let Some(line) = one_line(line) else { return };
    let mut rest = line.as_str();
    let mut before = "";
    while !rest.is_empty() {
        let (length, is_whole) = first_sentence(rest);
        let after = if is_whole { "" } else { CUT };
        let sentence = without_lone_quote(rest[..length].trim());
        if !sentence.is_empty() {
            all.push([label, before, sentence, after].concat());
        }
        (rest, before) = (&rest[length..], after);
    }
}

/// The bytes of the first passage of `text`, and whether that is a whole sentence. Only the start of
/// `text` is read. Reported speech begins a sentence of its own.
pub(crate) fn first_sentence(text: &str) -> (usize, bool) {
    let window = &text[..text.floor_char_boundary(SENTENCE)];
    let sentence = window.split_sentence_bounds().next().unwrap_or(window);
    let speech = [": \"", ": “"].iter().filter_map(|mark| sentence.find(mark));
    // A quoted key before the colon means data, and not speech.
    let speech = speech.min().filter(|&at| !sentence[..at].ends_with('"'));
    match speech.map_or(sentence.len(), |at| at + ": ".len()) {
        length if length < window.len() || length == text.len() => (length, true),
        length => {
            let pause = |mark: &str| Some(window.rfind(mark).filter(|&at| at > 0)? + mark.len());
            let pause = ["; ", ", ", "，", "、", " "].into_iter().find_map(pause);
            (pause.unwrap_or(length), false)
        }
    }
}

/// Drops a quotation mark at either end whose partner is in another sentence.
fn without_lone_quote(sentence: &str) -> &str {
    const MARKS: [char; 3] = ['"', '“', '”'];
    if sentence.matches(MARKS).count() == 1 { sentence.trim_matches(MARKS) } else { sentence }
}

fn shortened(label: &str) -> String {
    match label.len() > LABEL {
        true => [&label[..label.floor_char_boundary(LABEL - CUT.len())], CUT].concat(),
        false => label.into(),
    }
}
