//! Whoever answers the prompts: a policy, a served model, the warm start's script, or your own.

pub(crate) mod demonstrations;
mod player;
mod prompter;
pub(crate) mod script;
mod serve;
#[cfg(feature = "served")]
mod served;

use std::sync::atomic::AtomicBool;

use mage_policy::{Decoding, Policy, Request, Response, Sampling};
use serde::{Deserialize, Serialize};

pub use self::player::Player;
pub(crate) use self::prompter::{Prompter, Tokens, least_tokens};
pub use self::serve::serve_agent;
#[cfg(feature = "served")]
pub use self::served::Served;
use crate::error::Result;
use crate::{Error, Kind};

/// Prompts in, responses out, in batches. Every [`Policy`] is one.
pub trait Agent: Sync {
    /// One response to each question. `Response::from` makes one from text.
    fn answer(&mut self, questions: &[Question<'_>], sampling: &Sampling) -> Result<Vec<Response>>;

    /// The same, where a question may be refused by itself. That costs only its own meta-episode.
    fn answer_each(
        &mut self,
        questions: &[Question<'_>],
        sampling: &Sampling,
    ) -> Result<Vec<Result<Response>>> {
        Ok(self.answer(questions, sampling)?.into_iter().map(Ok).collect())
    }

    /// A prompt's tokens. Without any, a prompt's budget counts four bytes as a token.
    fn tokens(&self, _prompt: &str) -> Result<Option<Vec<u32>>> {
        Ok(None)
    }

    /// What it has used so far, if it keeps count.
    fn usage(&self) -> Option<Usage> {
        None
    }

    /// Itself as a policy, if it is one. Opponents that are adapters of its base then share that.
    fn policy(&mut self) -> Option<&mut dyn Policy> {
        None
    }
}

/// One prompt to answer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Question<'a> {
    /// Whether an action or a note is wanted.
    pub kind: Kind,
    /// All that the agent may know.
    pub prompt: &'a str,
    /// From [`Agent::tokens`].
    pub prompt_ids: &'a [u32],
    /// The form that the response should take.
    pub decoding: Decoding<'a>,
    /// Seeds the response's draws.
    pub seed: u64,
    /// Once this is raised, the call may end early with any error.
    pub stop: Option<&'a AtomicBool>,
}

/// What a served model has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Requests that were answered.
    pub requests: u64,
    /// Requests that failed and were made again.
    pub retries: u64,
    /// Tokens read, by the server's count.
    pub prompt_tokens: u64,
    /// Tokens written, by the server's count.
    pub completion_tokens: u64,
}

impl Usage {
    /// Each count of this one's, combined with `other`'s.
    pub(crate) fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: combine(self.requests, other.requests),
            retries: combine(self.retries, other.retries),
            prompt_tokens: combine(self.prompt_tokens, other.prompt_tokens),
            completion_tokens: combine(self.completion_tokens, other.completion_tokens),
        }
    }
}

impl<P: Policy> Agent for P {
    fn answer(&mut self, questions: &[Question<'_>], sampling: &Sampling) -> Result<Vec<Response>> {
        Borrowed(self).answer(questions, sampling)
    }

    fn tokens(&self, prompt: &str) -> Result<Option<Vec<u32>>> {
        tokens(self, prompt)
    }

    fn policy(&mut self) -> Option<&mut dyn Policy> {
        Some(self)
    }
}

/// Any policy as an agent.
pub(crate) struct Borrowed<'a>(pub &'a mut dyn Policy);

impl Agent for Borrowed<'_> {
    fn answer(&mut self, questions: &[Question<'_>], sampling: &Sampling) -> Result<Vec<Response>> {
        self.0.sample(&requests(questions), sampling).map_err(Error::caused)
    }

    fn tokens(&self, prompt: &str) -> Result<Option<Vec<u32>>> {
        tokens(self.0, prompt)
    }

    fn policy(&mut self) -> Option<&mut dyn Policy> {
        Some(self.0)
    }
}

pub(crate) fn requests<'a>(questions: &[Question<'a>]) -> Vec<Request<'a>> {
    let request = |question: &Question<'a>| {
        let mut request = Request::new(question.prompt_ids, question.decoding, question.seed);
        request.stop = question.stop;
        request
    };
    questions.iter().map(request).collect()
}

pub(crate) fn tokens(policy: &dyn Policy, prompt: &str) -> Result<Option<Vec<u32>>> {
    policy.encode(prompt).map(Some).map_err(Error::caused)
}

/// [`Agent::answer`], with a check that every question has its response.
pub(crate) fn ask(
    agent: &mut dyn Agent,
    questions: &[Question<'_>],
    sampling: &Sampling,
) -> Result<Vec<Response>> {
    ask_each(agent, questions, sampling)?.into_iter().collect()
}

/// The same for [`Agent::answer_each`].
pub(crate) fn ask_each(
    agent: &mut dyn Agent,
    questions: &[Question<'_>],
    sampling: &Sampling,
) -> Result<Vec<Result<Response>>> {
    let responses = agent.answer_each(questions, sampling)?;
    match (responses.len(), questions.len()) {
        (given, asked) if given == asked => Ok(responses),
        (given, asked) => {
            Err(Error::Failed(format!("the agent gave {given} responses to {asked} requests")))
        }
    }
}
