//! Speculative decoding by prompt lookup: guessing that a response goes on copying its prompt.

/// The fewest tokens that must have been copied, for a guess to be worth its rows.
const LEAST_COPIED: usize = 3;

/// Up to `most` tokens that follow the longest copy in `prompt` of how `written` ends. The guess is
/// shorter than that copy, since a short one is often chance.
pub(super) fn draft<'a>(prompt: &'a [u32], written: &[u32], most: usize) -> &'a [u32] {
    let copied = |end: usize| {
        let pairs = prompt[..end].iter().rev().zip(written.iter().rev());
        pairs.take(most + LEAST_COPIED).take_while(|(a, b)| a == b).count()
    };
    let ends = (1..prompt.len()).filter(|_| most > 0);
    let (length, end) = ends.map(|end| (copied(end), end)).max().unwrap_or_default();
    let guessed = most.min((length + 1).saturating_sub(LEAST_COPIED));
    &prompt[end..prompt.len().min(end + guessed)]
}

#[cfg(test)]
mod tests {
    use super::draft;

    #[test]
    fn a_guess_follows_the_longest_copy_and_grows_with_it() {
        let prompt = [1, 2, 3, 4, 5, 6, 7, 8, 9, 3, 4, 5, 0];
        assert_eq!(draft(&prompt, &[7, 2, 3], 8), [0; 0]);
        assert_eq!(draft(&prompt, &[1, 2, 3], 8), [4]);
        assert_eq!(draft(&prompt, &[1, 2, 3, 4, 5], 8), [6, 7, 8]);
        assert_eq!(draft(&prompt, &[1, 2, 3, 4, 5], 2), [6, 7]);
        assert_eq!(draft(&prompt, &[8, 9, 3, 4, 5], 8), [0]);
        assert_eq!(draft(&prompt, &[1, 2, 3, 4, 5], 0), [0; 0]);
    }
}
