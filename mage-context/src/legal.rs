//! Matching what the agent wrote against the legal actions.

use std::ops::Range;

use mage_env::SLOT;

use crate::text::words;

/// The action in `legal` that `text` names, exactly as it is listed and with any [`SLOT`] filled.
///
/// Letter case does not matter, nor does spacing, except that it still divides words. An exact
/// match comes first, then an action without a slot, then the first that fits. A slot must be
/// filled with something other than itself, which keeps its inner lines and spaces.
///
/// ```
/// use mage_context::match_action;
///
/// let legal = ["click[buy now]", "search[…]"];
/// assert_eq!(match_action("Click [Buy  Now]", &legal).as_deref(), Some("click[buy now]"));
/// assert_eq!(match_action("SEARCH[ Red shoes ]", &legal).as_deref(), Some("search[Red shoes]"));
/// assert_eq!(match_action("search[]", &legal), None);
/// ```
pub fn match_action(text: &str, legal: &[impl AsRef<str>]) -> Option<String> {
    let legal = || legal.iter().map(AsRef::as_ref);
    let fixed = || legal().filter(|action| !action.contains(SLOT));
    if fixed().any(|action| action == text) {
        return Some(text.into());
    }
    let written = pieces(text);
    if let Some(action) = fixed().find(|action| same(text, &written, action)) {
        return Some(action.into());
    }
    legal().filter_map(|action| action.split_once(SLOT)).find_map(|(before, after)| {
        let exact = text.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
        let filling = exact.or_else(|| between(text, &written, before, after))?.trim();
        let filled = words(filling).next().is_some() && filling.chars().ne([SLOT]);
        filled.then(|| [before, filling, after].concat())
    })
}

/// Where `text` has each run of letters and digits, and each other visible character.
fn pieces(text: &str) -> Vec<Range<usize>> {
    let mut pieces: Vec<Range<usize>> = Vec::new();
    let mut in_word = false;
    for (at, c) in text.char_indices() {
        let end = at + c.len_utf8();
        match pieces.last_mut() {
            Some(word) if in_word && c.is_alphanumeric() => word.end = end,
            _ if c.is_whitespace() => {}
            _ => pieces.push(at..end),
        }
        in_word = c.is_alphanumeric();
    }
    pieces
}

/// Whether the `written` pieces of `text` match `wanted`.
fn same(text: &str, written: &[Range<usize>], wanted: &str) -> bool {
    fn lower<'a>(text: &'a str, piece: &Range<usize>) -> impl Iterator<Item = char> + use<'a> {
        text[piece.clone()].chars().flat_map(char::to_lowercase)
    }
    let expected = pieces(wanted);
    written.len() == expected.len()
        && written.iter().zip(&expected).all(|(a, b)| lower(text, a).eq(lower(wanted, b)))
}

/// What `text` has between a start that matches `before` and an end that matches `after`.
fn between<'a>(
    text: &'a str,
    written: &[Range<usize>],
    before: &str,
    after: &str,
) -> Option<&'a str> {
    let (head, rest) = written.split_at_checked(pieces(before).len())?;
    let (middle, tail) = rest.split_at(rest.len().checked_sub(pieces(after).len())?);
    let inside = middle.first()?.start..middle.last()?.end;
    (same(text, head, before) && same(text, tail, after)).then(|| &text[inside])
}
