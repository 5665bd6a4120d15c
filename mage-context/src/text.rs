//! Flattening what the agent wrote, so that it cannot pass for another line of a prompt, and measuring
//! text without a tokenizer.

/// The parts of `text` between white space and control characters.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty())
}

/// Appends each word of `text` after a space.
pub(crate) fn push_words(out: &mut String, text: &str) {
    for word in words(text) {
        out.push(' ');
        out.push_str(word);
    }
}

/// `text` on one line with single spaces, or `None` if it has no word.
pub(crate) fn one_line(text: &str) -> Option<String> {
    let mut words = words(text);
    let mut line = String::with_capacity(text.len());
    line.push_str(words.next()?);
    line.extend(words.flat_map(|word| [" ", word]));
    Some(line)
}

/// Where each of a text's words, digits, marks and line ends starts.
fn token_starts(text: &str) -> impl Iterator<Item = usize> {
    let before = [' '].into_iter().chain(text.chars());
    let starts = |(before, (_, own)): &(char, (usize, char))| {
        *own != ' ' && !(own.is_alphabetic() && before.is_alphabetic())
    };
    before.zip(text.char_indices()).filter(starts).map(|(_, (at, _))| at)
}

/// The number of a text's words, digits, marks and line ends, which few tokenizers go below.
pub fn least_tokens(text: &str) -> usize {
    token_starts(text).count()
}

/// About how many tokens a text has: its [least](least_tokens), and one for every four bytes outside
/// ASCII, since some scripts have no spaces.
pub fn rough_tokens(text: &str) -> usize {
    least_tokens(text) + text.bytes().filter(|byte| !byte.is_ascii()).count() / 4
}

/// The longest end of `text` that has at most `most` [tokens](rough_tokens), and splits no ASCII word.
pub(crate) fn last_tokens(text: &str, most: usize) -> &str {
    let wide = text.char_indices().filter(|(_, own)| !own.is_ascii()).map(|(at, _)| at);
    let mut starts = Vec::from_iter(token_starts(text).chain(wide));
    starts.sort_unstable();
    let first = starts.partition_point(|&at| rough_tokens(&text[at..]) > most);
    starts.get(first).map_or("", |&at| &text[at..])
}
