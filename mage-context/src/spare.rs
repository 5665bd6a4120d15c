//! Spare tokens, which let a model with a small vocabulary read and copy any word.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use mage_env::{SLOT, seed};

use crate::EpisodeRecord;

/// The spare tokens are characters of Unicode's private use area, in three banks. A word's bank
/// tells where the episode has shown it.
const ACTIONS: Range<u32> = 0xE000..0xE010;
const OBSERVED: Range<u32> = ACTIONS.end..ACTIONS.end + 32;
const OTHERS: Range<u32> = OBSERVED.end..OBSERVED.end + 80;
const SPARE: usize = (OTHERS.end - ACTIONS.start) as usize;
/// Opens a prompt, whose first word would otherwise lose its space to trimming.
const START: &str = "^";

/// The words that a model reads as themselves, in any letter case.
#[derive(Clone, Debug)]
pub struct KnownWords(Arc<BTreeMap<String, String>>);

impl KnownWords {
    /// The set of `words`. Each is restored in the letter case that it has here.
    pub fn new(words: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let entry = |word: &str| (word.to_lowercase(), word.to_owned());
        Self(Arc::new(words.into_iter().map(|word| entry(word.as_ref())).collect()))
    }

    /// Every piece of text that needs a token: the words, the spare tokens and the marks.
    pub fn vocabulary(&self) -> Vec<String> {
        let marks = ('!'..='~').filter(char::is_ascii_punctuation).map(String::from);
        let spaced = self.0.keys().cloned().chain(marks).map(|piece| format!(" {piece}"));
        spaced.chain((ACTIONS.start..OTHERS.end).map(|code| token(code).into())).collect()
    }

    /// The spare tokens for one prompt of `episode`. The words that tell its latest actions apart
    /// take the first in order, and then come those of each observation that it has acted on.
    pub fn spare_for(&self, episode: &EpisodeRecord) -> SpareWords {
        let mut spare = SpareWords {
            known: self.clone(),
            salt: seed::derive(&episode.opening.instructions, &[]),
            tokens: HashMap::new(),
            words: BTreeMap::new(),
        };
        let asked = 0..episode.steps.len() + usize::from(!episode.done());
        let asked = asked.map(|steps| episode.observation_after(steps));
        for actions in asked.clone().rev().filter_map(|seen| seen.actions.as_deref()) {
            for word in telling_words(actions).into_iter().flatten() {
                spare.lend(word, ACTIONS.chain(OBSERVED).chain(OTHERS));
            }
        }
        for word in asked.flat_map(|seen| words(&seen.text)) {
            if !self.0.contains_key(&word.to_lowercase()) {
                spare.lend(word, spare.around(word, OBSERVED).chain(OTHERS));
            }
        }
        spare
    }
}

/// The spare token that stands for each word in one prompt and its response.
///
/// ```
/// use mage_context::{EpisodeRecord, KnownWords};
/// use mage_env::{Observation, Opening};
///
/// let seen = Observation::new("Where?").with_actions(["shed", "attic"]);
/// let episode = EpisodeRecord::new(Opening::new("Find it.", seen));
/// let mut spare = KnownWords::new(["not", "the"]).spare_for(&episode);
/// let shown = spare.hide("Not the attic.");
/// assert_eq!(shown, " not the\u{E001}.");
/// assert_eq!(spare.restore(&shown), "Not the attic.");
/// ```
#[derive(Clone, Debug)]
pub struct SpareWords {
    known: KnownWords,
    /// Under the same rules a word keeps its token, so a model can still learn what it means there.
    salt: u64,
    /// By each word in lower case.
    tokens: HashMap<String, char>,
    /// Each token's word, as it was first written.
    words: BTreeMap<char, String>,
}

impl SpareWords {
    /// A whole prompt as the model reads it, with [spare tokens](Self::hide) for unknown words.
    pub fn hide_prompt(&mut self, prompt: &str) -> String {
        START.to_owned() + &self.hide(prompt)
    }

    /// `text` with a spare token for each word that has one or is not known. Once all are lent,
    /// words share them.
    pub fn hide(&mut self, text: &str) -> String {
        let mut shown = String::with_capacity(text.len());
        for (between, word) in runs(text) {
            let between = between.strip_suffix(' ').filter(|_| !word.is_empty()).unwrap_or(between);
            shown.extend(between.chars().map(|c| if is_spare(c) { '\u{FFFD}' } else { c }));
            let lower = word.to_lowercase();
            if let Some(&token) = self.tokens.get(&lower) {
                shown.push(token);
            } else if self.known.0.contains_key(&lower) {
                shown.extend([" ", &lower]);
            } else if !word.is_empty() {
                let mut codes = self.around(word, OTHERS);
                let lent = self.lend(word, codes.clone());
                shown.extend(lent.or(codes.next().map(token)));
            }
        }
        shown
    }

    /// What the model writes for each of `actions`: only the words that tell it from the others,
    /// where those are enough. No two that differ come out alike.
    pub fn choices(&mut self, actions: &[String]) -> Vec<String> {
        let has_slot = actions.iter().any(|action| action.contains(SLOT));
        let telling = telling_words(actions).iter().map(|words| words.join(" ")).collect();
        let forms = [(!has_slot).then_some(telling), Some(actions.to_vec())];
        let mut hidden = forms.into_iter().flatten().map(|form: Vec<String>| -> Vec<String> {
            form.iter().map(|action| self.hide(action)).collect()
        });
        let are_distinct = |all: &Vec<String>| {
            let mut seen = HashSet::new();
            all.iter().all(|own| !own.is_empty() && seen.insert(own))
        };
        hidden.find(are_distinct).unwrap_or_else(|| actions.to_vec())
    }

    /// Replaces each spare token in what the model has `written` by its word, or drops it if it has
    /// none.
    pub fn restore(&self, written: &str) -> String {
        let mut text = String::with_capacity(2 * written.len());
        for (between, word) in runs(written) {
            for c in
                between.strip_suffix(' ').filter(|_| !word.is_empty()).unwrap_or(between).chars()
            {
                match self.words.get(&c) {
                    Some(word) => push_word(&mut text, word),
                    None => text.extend((!is_spare(c)).then_some(c)),
                }
            }
            if !word.is_empty() {
                let word = self.known.0.get(word).map_or(word, String::as_str);
                let is_first = text.trim_end().chars().last().is_none_or(|c| ".!?".contains(c));
                let (first, rest) = word.split_at(word.ceil_char_boundary(usize::from(is_first)));
                push_word(&mut text, &(first.to_uppercase() + rest));
            }
        }
        text
    }

    /// Gives `word` the first of `codes` that is free, unless it has a token.
    fn lend(&mut self, word: &str, codes: impl Iterator<Item = u32>) -> Option<char> {
        let lower = word.to_lowercase();
        if !self.tokens.contains_key(&lower) && self.words.len() < SPARE {
            let free = codes.map(token).find(|token| !self.words.contains_key(token))?;
            self.words.insert(free, word.into());
            self.tokens.insert(lower.clone(), free);
        }
        self.tokens.get(&lower).copied()
    }

    /// All of `bank`, from the place that `word` prefers.
    fn around(&self, word: &str, bank: Range<u32>) -> impl Iterator<Item = u32> + Clone + use<> {
        let offset = seed::derive(&word.to_lowercase(), &[self.salt]) % bank.len() as u64;
        let first = bank.start + offset as u32;
        (first..bank.end).chain(bank.start..first)
    }
}

fn token(code: u32) -> char {
    char::from_u32(code).expect("the private use area has no gap")
}

fn is_spare(c: char) -> bool {
    (ACTIONS.start..OTHERS.end).contains(&c.into())
}

fn push_word(text: &mut String, word: &str) {
    let is_joined =
        text.chars().last().is_none_or(|c| c.is_whitespace() || "'’-_/([{<".contains(c));
    text.extend([if is_joined { "" } else { " " }, word]);
}

/// `text` as pairs of what comes before a word, and that word. The last word may be empty. A word is
/// letters and digits, so a number is one, with its decimal point.
fn runs(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        let (between, rest) = text.split_at(text.find(char::is_alphanumeric).unwrap_or(text.len()));
        let is_digit = |at: usize| rest.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
        let ends = |&(at, c): &(usize, char)| {
            !(c.is_alphanumeric() || c == '.' && is_digit(at - 1) && is_digit(at + 1))
        };
        let length = rest.char_indices().find(ends).map_or(rest.len(), |(at, _)| at);
        text = &rest[length..];
        (!between.is_empty() || length > 0).then(|| (between, &rest[..length]))
    })
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    runs(text).map(|(_, word)| word).filter(|word| !word.is_empty())
}

/// The words of each action, less those that all of several have.
fn telling_words(actions: &[String]) -> Vec<Vec<&str>> {
    let each =
        actions.iter().filter(|_| actions.len() > 1).map(|own| HashSet::from_iter(words(own)));
    let shared: HashSet<&str> = each.reduce(|all, own| &all & &own).unwrap_or_default();
    actions
        .iter()
        .map(|action| words(action).filter(|word| !shared.contains(word)).collect())
        .collect()
}
