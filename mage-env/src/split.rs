//! Keeps evaluation tasks out of training by what they hold, not by their number.

use rand_chacha::ChaCha8Rng;

use crate::{Reset, Split, seed};

/// The one split in which a task with this content may appear: an eighth each is held out for
/// validation and test.
pub(crate) fn of(content: &[u64]) -> Split {
    match seed::derive("split", content) % 8 {
        0 => Split::Test,
        1 => Split::Validation,
        _ => Split::Train,
    }
}

/// The generator from which `request`'s task is sampled. It is the same in every episode.
pub(crate) fn task_rng(purpose: &str, request: &Reset) -> ChaCha8Rng {
    seed::rng(purpose, &[request.split as u64, request.task.into()])
}
