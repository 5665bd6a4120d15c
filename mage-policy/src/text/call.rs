//! One call to a tool as it is written.
//!
//! Inside a string nearly every token is allowed, and a list of them all would cost more than the
//! model's head. So there a token is drawn from the whole vocabulary. One that the schema forbids
//! keeps its log-prob and is left out of the call, and the string then has to end.

use std::sync::Arc;

use llguidance::Matcher;
use serde_json::{Map, Value, json};

use super::grammar::Grammar;
use super::json::spaced;
use super::tokenizer::Tokenizer;
use crate::policy::Support;

const LONGEST_LIST: usize = 2048;
/// What brings a call to its end soonest, the best first.
const CLOSERS: &[u8] = b"\"}],0";

/// What comes next in a call.
pub(super) enum Next {
    Forced(Vec<u32>),
    Drawn(Support),
    Done,
    /// The grammar has met one of its limits.
    Failed,
}

pub(crate) struct CallWriter {
    pub(super) grammar: Arc<Grammar>,
    matcher: Matcher,
    written: Vec<u8>,
    /// How many tokens were drawn.
    pub(super) drawn: usize,
    /// Whether the last of them was forbidden.
    has_strayed: bool,
}

impl CallWriter {
    pub fn new(grammar: Arc<Grammar>) -> Self {
        Self {
            matcher: grammar.matcher(),
            grammar,
            written: Vec::new(),
            drawn: 0,
            has_strayed: false,
        }
    }

    /// Forced tokens count as written. In a `hurry`, nothing is left to be drawn.
    pub(super) fn next(&mut self, tokenizer: &Tokenizer, hurry: bool) -> Next {
        if self.matcher.is_stopped() {
            return if self.matcher.is_error() { Next::Failed } else { Next::Done };
        }
        let forced = self.forced(tokenizer);
        if !forced.is_empty() {
            return Next::Forced(forced);
        }
        let Ok(mask) = self.matcher.compute_mask() else { return Next::Failed };
        if mask.num_set() > LONGEST_LIST && !hurry && !self.has_strayed {
            return Next::Drawn(Support::Any);
        }
        let mut allowed = mask.to_list();
        let bytes = |token: &u32| self.grammar.vocabulary.tok_trie().token(*token);
        if hurry {
            let rank = |token: &u32| match bytes(token) {
                [byte] => CLOSERS.iter().position(|closer| closer == byte).unwrap_or(CLOSERS.len()),
                _ => usize::MAX,
            };
            allowed = allowed.into_iter().min_by_key(rank).into_iter().collect();
        } else if allowed.len() > LONGEST_LIST {
            let ends = |token: &u32| bytes(token).starts_with(b"\"");
            let can_end = allowed.iter().any(ends);
            allowed.retain(|token| if can_end { ends(token) } else { bytes(token).len() == 1 });
        }
        match allowed[..] {
            [only] if self.write(only) => Next::Forced(allowed),
            [] | [_] => Next::Failed,
            _ => Next::Drawn(Support::OneOf(allowed.into())),
        }
    }

    /// Takes a token that was drawn.
    pub(super) fn accept(&mut self, token: u32) {
        self.drawn += 1;
        self.has_strayed = !self.write(token);
    }

    /// Writes the text that must come next, as the tokenizer spells it. The last token is left to be
    /// drawn, since it may join with what follows.
    fn forced(&mut self, tokenizer: &Tokenizer) -> Vec<u32> {
        let text = String::from_utf8(self.matcher.compute_ff_bytes()).unwrap_or_default();
        let mut tokens = if text.is_empty() {
            Vec::new()
        } else {
            tokenizer.encode_text(&text).unwrap_or_default()
        };
        tokens.pop();
        tokens.into_iter().take_while(|&token| self.write(token)).collect()
    }

    fn write(&mut self, token: u32) -> bool {
        let trie = self.grammar.vocabulary.tok_trie();
        let is_text = (token as usize) < trie.vocab_size()
            && !trie.is_special_token(token)
            && !trie.token(token).is_empty();
        let is_allowed =
            is_text && self.matcher.try_consume_tokens(&[token]).is_ok_and(|count| count == 1);
        if is_allowed {
            self.written.extend(trie.token(token));
        }
        is_allowed
    }

    /// The finished call, in the same form for every model.
    pub(super) fn answer(&self) -> Option<String> {
        let [head, between, tail] = &self.grammar.frame;
        let text = str::from_utf8(&self.written).ok()?.strip_prefix(head)?.strip_suffix(tail)?;
        self.grammar.tools.iter().find_map(|tool| {
            let arguments = text.strip_prefix(tool["name"].as_str()?)?.strip_prefix(between)?;
            Some(format!(r#"{{"name": {}, "arguments": {arguments}}}"#, tool["name"]))
        })
    }

    /// What the matcher must take for that `answer`, with the arguments in their schema's order.
    pub(super) fn text_of(&self, answer: &str) -> Option<String> {
        let [head, between, tail] = &self.grammar.frame;
        let call: Value = serde_json::from_str(answer).ok()?;
        let tool = self.grammar.tools.iter().find(|tool| tool["name"] == call["name"])?;
        let given = call["arguments"].as_object()?;
        let listed = tool["parameters"]["properties"].as_object().into_iter().flat_map(Map::keys);
        let ordered: Map<_, _> = listed
            .chain(given.keys())
            .filter_map(|name| Some((name.clone(), given.get(name)?.clone())))
            .collect();
        Some(format!("{head}{}{between}{}{tail}", call["name"].as_str()?, spaced(&json!(ordered))))
    }

    /// The next token of `text`, whose own `tokens` are preferred.
    pub(super) fn next_of(&self, text: &str, tokens: &[u32]) -> Option<u32> {
        let trie = self.grammar.vocabulary.tok_trie();
        let rest = text.as_bytes().strip_prefix(&self.written[..])?;
        let mut start = 0;
        let own = tokens.iter().copied().find(|&token| {
            start += trie.token(token).len();
            start > self.written.len()
        });
        let own = own.filter(|&token| rest.starts_with(trie.token(token)));
        own.or_else(|| trie.greedy_tokenize(rest).first().copied())
    }

    pub(super) fn has_strayed(&self) -> bool {
        self.has_strayed
    }
}
