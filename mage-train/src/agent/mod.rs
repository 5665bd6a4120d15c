//! Whoever answers the prompts: a policy, a served model, the warm start's script, or your own.

mod chat;
pub(crate) mod demonstrations;
mod learner;
mod player;
mod prompter;
mod sampler;
pub(crate) mod script;
mod serve;
#[cfg(feature = "served")]
mod served;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use mage_policy::{Batching, Chat, Decoding, Policy, Request, Response, Sampling};

pub(crate) use self::chat::functions;
pub use self::learner::Learner;
pub use self::player::Player;
pub(crate) use self::prompter::{Prompter, Tokenise, Tokens};
pub use self::sampler::{Concurrent, Sampler};
pub use self::serve::serve_agent;
#[cfg(feature = "served")]
pub use self::served::Served;
use crate::data::Kind;
use crate::error::{Error, Result};
use crate::report::Usage;

/// Prompts in, responses out, in batches. Every [`Policy`] is one.
pub trait Agent: Sync {
    /// One response to each question. `Response::from` makes one from text. Which questions come
    /// together depends on timing, so a response should depend on its own question alone.
    fn answer(&mut self, questions: &[Question<'_>], sampling: &Sampling) -> Result<Vec<Response>>;

    /// A prompt's token ids. Without any, a prompt's budget counts four bytes as a token.
    fn tokens(&self, _prompt: &str) -> Result<Option<Vec<u32>>> {
        Ok(None)
    }

    /// The token ids of a prompt that is a [chat](Question::chat). Without any, the plain prompt's are used.
    fn chat_tokens(&self, _chat: &Chat) -> Result<Option<Vec<u32>>> {
        Ok(None)
    }

    /// What it has used so far, if it keeps count.
    fn usage(&self) -> Option<Usage> {
        None
    }

    /// A way to ask it questions one by one, which a rollout then takes.
    fn sampler(&self) -> Option<Arc<dyn Sampler>> {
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
    /// The prompt as chat messages with any tools, under `prompt.turns` or where there are tools.
    pub chat: Option<&'a Chat>,
    /// From [`Agent::tokens`] or [`Agent::chat_tokens`].
    pub prompt_ids: &'a [u32],
    /// The form that the response should take.
    pub decoding: Decoding<'a>,
    /// Seeds the sampling of the response.
    pub seed: u64,
    /// Once this is raised, the call may end early with any error.
    pub stop: Option<&'a AtomicBool>,
}

impl<P: Policy> Agent for P {
    fn answer(&mut self, questions: &[Question<'_>], sampling: &Sampling) -> Result<Vec<Response>> {
        Ok(self.sample(&requests(questions), sampling)?)
    }

    fn tokens(&self, prompt: &str) -> Result<Option<Vec<u32>>> {
        Ok(Some(self.encode(prompt)?))
    }

    fn chat_tokens(&self, chat: &Chat) -> Result<Option<Vec<u32>>> {
        Ok(Some(self.encode_chat(chat)?))
    }

    fn policy(&mut self) -> Option<&mut dyn Policy> {
        Some(self)
    }
}

/// What `agent` says of how to batch its requests, if it is a policy that does.
pub(crate) fn batching<A: Agent + ?Sized>(agent: &mut A) -> Option<&mut dyn Batching> {
    agent.policy()?.batching()
}

/// How `agent` reads a prompt.
pub(crate) fn reader<A: Agent + ?Sized>(
    agent: &A,
) -> impl Fn(&str, Option<&Chat>) -> Result<Option<Vec<u32>>> + Sync {
    |text, chat| match chat.map(|chat| agent.chat_tokens(chat)).transpose()?.flatten() {
        None => agent.tokens(text),
        ids => Ok(ids),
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

/// [`Agent::answer`], with a check that every question has its response.
pub(crate) fn ask(
    agent: &mut dyn Agent,
    questions: &[Question<'_>],
    sampling: &Sampling,
) -> Result<Vec<Response>> {
    let responses = agent.answer(questions, sampling)?;
    match (responses.len(), questions.len()) {
        (given, asked) if given == asked => Ok(responses),
        (given, asked) => {
            Err(Error::Failed(format!("the agent gave {given} responses to {asked} requests")))
        }
    }
}
