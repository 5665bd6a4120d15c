//! One call to a tool as it is written.
//!
//! Inside a string nearly every token is allowed, and a list of them all would cost more than the
//! model's head. So there a token is sampled from the whole vocabulary. One that the schema forbids
//! keeps its log-prob and is left out of the call, and the string then has to end.

use std::sync::Arc;

use llguidance::Matcher;
use llguidance::toktrie::TokTrie;

use super::closer::Closer;
use super::grammar::Grammar;
use crate::policy::Support;
use crate::text::calls::{reader, schema};
use crate::text::json::literal;
use crate::text::tokenizer::Tokenizer;

const LONGEST_LIST: usize = 2048;

/// What comes next in a call.
pub(crate) enum Next {
    Forced(Vec<u32>),
    Sampled(Support),
    Done,
    /// The grammar has met one of its limits.
    Failed,
}

pub(crate) struct CallWriter {
    pub grammar: Arc<Grammar>,
    matcher: Matcher,
    written: Vec<u8>,
    /// How many tokens were sampled.
    pub sampled: usize,
    /// Whether the last of them was forbidden.
    has_strayed: bool,
    closer: Closer,
}

impl CallWriter {
    pub fn new(grammar: Arc<Grammar>) -> Self {
        Self {
            matcher: grammar.matcher(),
            grammar,
            written: Vec::new(),
            sampled: 0,
            has_strayed: false,
            closer: Closer::default(),
        }
    }

    /// Forced tokens count as written. In a `hurry`, nothing is left to be sampled.
    pub fn next(&mut self, tokenizer: &Tokenizer, hurry: bool) -> Next {
        if self.matcher.is_stopped() {
            return if self.matcher.is_error() { Next::Failed } else { Next::Done };
        }
        let forced = self.forced(tokenizer);
        if !forced.is_empty() {
            return Next::Forced(forced);
        }
        if hurry {
            let tokens = self.closer.next(&mut self.matcher, &self.grammar, &self.written);
            if !tokens.is_empty() {
                let fits = tokens.iter().all(|&token| self.write(token));
                return if fits { Next::Forced(tokens) } else { Next::Failed };
            }
        }
        let Ok(mask) = self.matcher.compute_mask() else { return Next::Failed };
        if mask.num_set() > LONGEST_LIST && !hurry && !self.has_strayed {
            return Next::Sampled(Support::Any);
        }
        let mut allowed = mask.to_list();
        let bytes = |token: &u32| self.grammar.vocabulary.tok_trie().token(*token);
        if hurry {
            // No byte can come next, so a special token of the template's does.
            allowed.truncate(1);
        } else if allowed.len() > LONGEST_LIST {
            let ends = |token: &u32| {
                [b'"', self.grammar.string_end].iter().any(|end| bytes(token).starts_with(&[*end]))
            };
            let can_end = allowed.iter().any(ends);
            allowed.retain(|token| if can_end { ends(token) } else { bytes(token).len() == 1 });
        }
        match allowed[..] {
            [only] if self.write(only) => Next::Forced(allowed),
            [] | [_] => Next::Failed,
            _ => Next::Sampled(Support::OneOf(allowed.into())),
        }
    }

    /// Takes a token that was sampled.
    pub fn accept(&mut self, token: u32) {
        self.sampled += 1;
        self.has_strayed = !self.write(token);
    }

    /// Writes the text that must come next, as the tokenizer splits it. The last token is left to be
    /// sampled, since it may join with what follows.
    fn forced(&mut self, tokenizer: &Tokenizer) -> Vec<u32> {
        let bytes = self.matcher.compute_ff_bytes();
        let mut parts = bytes.split(|&byte| byte == TokTrie::SPECIAL_TOKEN_MARKER);
        let text = parts.next().and_then(|text| text.utf8_chunks().next());
        let mut tokens = match text.map_or("", |chunk| chunk.valid()) {
            "" => Vec::new(),
            text => tokenizer.encode_text(text).unwrap_or_default(),
        };
        // A special token of the template's stands there as its id in brackets, and joins with nothing.
        let id =
            |part| String::from_utf8_lossy(part).get(1..)?.split(']').next()?.parse::<u32>().ok();
        match parts.next().and_then(id) {
            Some(mark) => tokens.push(mark),
            None => drop(tokens.pop()),
        }
        tokens.into_iter().take_while(|&token| self.consume(token)).collect()
    }

    fn write(&mut self, token: u32) -> bool {
        // A special token would pass for its text within a string.
        let trie = self.grammar.vocabulary.tok_trie();
        let is_text = token_text(trie, token).is_empty() || !trie.is_special_token(token);
        (is_text || self.matcher.compute_mask().is_ok_and(|mask| mask.is_allowed(token)))
            && self.consume(token)
    }

    fn consume(&mut self, token: u32) -> bool {
        let trie = self.grammar.vocabulary.tok_trie();
        let bytes = if token == trie.eos_token() { &[] } else { token_text(trie, token) };
        let is_allowed = !bytes.is_empty()
            && self.matcher.try_consume_tokens(&[token]).is_ok_and(|count| count == 1);
        if is_allowed {
            self.written.extend(bytes);
        }
        is_allowed
    }

    /// The finished call, in the same form for every model.
    pub fn answer(&self) -> Option<String> {
        let Grammar { frame: [head, _], syntax, functions, .. } = &*self.grammar;
        let text = str::from_utf8(&self.written).ok()?.strip_prefix(head)?;
        Some(reader::named(syntax, text, functions.iter())?.0.to_string())
    }

    /// What the matcher must take for that `answer`, with all keys in their schema's order.
    pub fn text_of(&self, answer: &str) -> Option<String> {
        let Grammar { frame: [head, tail], syntax, functions, .. } = &*self.grammar;
        let (call, _) = literal(answer)?;
        let root = &functions.iter().find(|own| own["name"] == call["name"])?["parameters"];
        let arguments =
            Some(schema::ordered(&call["arguments"], root, root)).filter(|own| own.is_object())?;
        Some(format!("{head}{}{}{tail}", call["name"].as_str()?, syntax.format(&arguments)))
    }

    /// The next token of `text`. A special one that is `offered` comes first, and then its own `tokens`.
    pub fn next_of(&self, text: &str, tokens: &[u32], offered: &[u32]) -> Option<u32> {
        let trie = self.grammar.vocabulary.tok_trie();
        let rest = text.as_bytes().strip_prefix(&self.written[..])?;
        let mut start = 0;
        let own = tokens.iter().copied().find(|&token| {
            start += trie.token(token).len();
            start > self.written.len()
        });
        let marks = offered.iter().copied().filter(|&token| trie.is_special_token(token));
        let mut preferred =
            marks.chain(own.filter(|own| offered.is_empty() || offered.contains(own)));
        let fits = |token: &u32| rest.starts_with(token_text(trie, *token));
        let longest =
            || offered.iter().copied().filter(fits).max_by_key(|&own| trie.token(own).len());
        preferred
            .find(fits)
            .or_else(longest)
            .or_else(|| trie.greedy_tokenize(rest).first().copied())
    }

    pub fn has_strayed(&self) -> bool {
        self.has_strayed
    }
}

/// A token's text, which is empty if the tokenizer does not have it.
fn token_text(trie: &TokTrie, token: u32) -> &[u8] {
    let bytes = if (token as usize) < trie.vocab_size() { trie.token(token) } else { &[] };
    &bytes[usize::from(!bytes.is_empty() && trie.is_special_token(token))..]
}
