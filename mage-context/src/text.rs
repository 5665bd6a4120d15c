//! Flattening what the agent wrote, so that it cannot pass for another line of a prompt.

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
