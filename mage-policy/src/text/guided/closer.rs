//! Bringing a call to its end in few tokens, once it has reached its limit.

use foldhash::{HashMap, HashSet};
use llguidance::Matcher;

use super::grammar::Grammar;
use crate::text::calls::form::Syntax;

/// What ends a value, a list or an object, the best first.
const ENDS: &[u8] = b"\"'}])";
/// What most often leads on to one of those.
const LEADS: &[u8] = b",/@:0";
/// Where no more bytes than this may come, a bracket is no part of a string.
const FEW: usize = 8;

/// Writes byte by byte. A grammar's state is known only by the bytes that it allows, so the closer
/// looks for a byte that changes those: in a `uri`, the colon.
#[derive(Default)]
pub(super) struct Closer {
    /// How often it has been in each state since a value last ended.
    visits: HashMap<Vec<u32>, usize>,
    /// The states that no byte changed, as in the middle of a minimum length.
    stalls: HashSet<Vec<u32>>,
}

impl Closer {
    /// The next tokens after `written`, or none if there is no way on.
    pub fn next(&mut self, matcher: &mut Matcher, grammar: &Grammar, written: &[u8]) -> Vec<u32> {
        if let Some(tokens) = value_end(matcher, grammar, written) {
            return tokens;
        }
        let byte = |token: u32| grammar.vocabulary.tok_trie().token(token)[0];
        let state = allowed(matcher, grammar, &[]);
        let mut ranked = state.clone();
        let rank = |own: u8| ENDS.iter().chain(LEADS).position(|&known| known == own);
        ranked.sort_by_key(|&own| {
            (rank(byte(own)).unwrap_or(usize::MAX), !byte(own).is_ascii_graphic())
        });
        let Some(&best) = ranked.first() else { return Vec::new() };
        let is_end = |token: u32| ENDS.contains(&byte(token));
        if state.len() == 1 || (is_end(best) && state.len() <= FEW) || self.stalls.contains(&state)
        {
            self.visits.clear();
            return vec![best];
        }
        // An escape changes the state, and only leads back.
        ranked.retain(|&own| byte(own) != b'\\' && byte(own).is_ascii());
        let visits = self.visits.entry(state.clone()).or_default();
        let changes = ranked.into_iter().filter(|&own| allowed(matcher, grammar, &[own]) != state);
        // A state that comes round again takes its next way out.
        let ways = Vec::from_iter(changes.take(*visits + 1));
        let Some(&way) = ways.get(*visits % ways.len().max(1)) else {
            self.stalls.insert(state);
            return vec![best];
        };
        *visits += 1;
        if is_end(way) {
            self.visits.clear();
        }
        vec![way]
    }
}

fn takes(matcher: &mut Matcher, tokens: &[u32]) -> bool {
    matcher.validate_tokens(tokens).is_ok_and(|count| count == tokens.len())
}

/// The tokens of one byte that may come after `first`.
fn allowed(matcher: &mut Matcher, grammar: &Grammar, first: &[u32]) -> Vec<u32> {
    grammar.bytes.iter().copied().filter(|&own| takes(matcher, &[first, &[own]].concat())).collect()
}

/// What is left of the tag that ends an XML value, if that can come next.
fn value_end(matcher: &mut Matcher, grammar: &Grammar, written: &[u8]) -> Option<Vec<u32>> {
    let Syntax::Keyed(keyed) = &grammar.syntax else { return None };
    let end = keyed.end.as_bytes();
    let tokens = |bytes: &[u8]| grammar.vocabulary.tok_trie().greedy_tokenize(bytes);
    let mut rests =
        (0..end.len()).rev().filter(|&at| written.ends_with(&end[..at])).map(|at| &end[at..]);
    // If any text could follow, the tag was only a part of the value.
    let ends = |rest: &&[u8]| {
        takes(matcher, &tokens(rest)) && !takes(matcher, &tokens(&[rest, &b"~"[..]].concat()))
    };
    rests.find(ends).map(tokens)
}
