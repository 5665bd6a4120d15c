//! An agent that answers each question in its own time, as a server does.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;

use mage_policy::{AdamW, Loss, Response, Sample, Sampling, Scores};

use super::{Agent, Learner, Question};
use crate::error::{Error, Result};
use crate::report::Usage;

/// Answers one question at a time, on many threads at once. A slow answer then holds up only its own
/// meta-episode. [`Concurrent`] makes an [`Agent`] of it.
pub trait Sampler: Send + Sync {
    /// The response, or within `Ok` a refusal that costs only this question's meta-episode.
    fn respond(&self, question: &Question<'_>, sampling: &Sampling) -> Result<Result<Response>>;

    /// The most calls that may be under way at once.
    fn concurrency(&self) -> usize;

    /// A prompt's token ids, as in [`Agent::tokens`].
    fn tokens(&self, _prompt: &str) -> Result<Option<Vec<u32>>> {
        Ok(None)
    }

    /// The requests and tokens used so far, if it keeps count.
    fn usage(&self) -> Option<Usage> {
        None
    }
}

/// A [`Sampler`] as an [`Agent`].
#[derive(Clone)]
pub struct Concurrent(Arc<dyn Sampler>);

impl Concurrent {
    /// An agent that asks `sampler` many questions at once.
    pub fn new(sampler: impl Sampler + 'static) -> Self {
        Self(Arc::new(sampler))
    }
}

impl Agent for Concurrent {
    fn answer(&mut self, questions: &[Question<'_>], sampling: &Sampling) -> Result<Vec<Response>> {
        let next = AtomicUsize::new(0);
        let failure = OnceLock::new();
        let responses: Vec<OnceLock<Response>> =
            questions.iter().map(|_| OnceLock::new()).collect();
        let work = || {
            while failure.get().is_none() {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(question) = questions.get(index) else { return };
                match self.0.respond(question, sampling).flatten() {
                    Ok(response) => drop(responses[index].set(response)),
                    Err(error) => drop(failure.set(error)),
                }
            }
        };
        let threads = self.0.concurrency().max(1).min(questions.len());
        thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
        let responses: Option<_> = responses.into_iter().map(OnceLock::into_inner).collect();
        responses.ok_or_else(|| failure.into_inner().unwrap_or(Error::Interrupted))
    }

    fn tokens(&self, prompt: &str) -> Result<Option<Vec<u32>>> {
        self.0.tokens(prompt)
    }

    fn usage(&self) -> Option<Usage> {
        self.0.usage()
    }

    fn sampler(&self) -> Option<Arc<dyn Sampler>> {
        Some(self.0.clone())
    }
}

/// For a method that leaves the model [frozen](crate::parts::Frozen), and fills a memory.
impl Learner for Concurrent {
    fn name(&self) -> &str {
        "served"
    }

    fn add_gradient(&mut self, _: &[Sample<'_>], _: f32, _: &Loss<'_>) -> Result<Scores> {
        Err(no_weights())
    }

    fn take_step(&mut self, _: &AdamW) -> Result<f32> {
        Err(no_weights())
    }

    fn checkpoint(&self, _: &Path) -> Result<()> {
        Ok(())
    }
}

fn no_weights() -> Error {
    Error::Input("a served model has no weights here to train".into())
}
