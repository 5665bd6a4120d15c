//! What can go wrong in building a prompt.

/// A prompt that cannot be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The prompt is over budget even with everything trimmed that may be.
    #[error(
        "the rules, the current observation and the last line alone take {needed} tokens, but a \
         prompt may have only {budget}"
    )]
    OverBudget {
        /// The length of the shortest possible prompt.
        needed: usize,
        /// [`Layout::max_tokens`](crate::Layout::max_tokens).
        budget: usize,
    },
}
