//! The model's answers to a batch of chat requests.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::AtomicBool;

use axum::http::StatusCode;
use mage_policy::{Call, CallReader, Decoding, Model, Policy, Request, Response};
use serde_json::{Value, json};

use super::choice::{ChatChoice, ChatMessage};
use super::request::ChatRequest;
use super::{Answer, ModelEvent, Pending, Refusal};

/// Room for what closes the thinking that a template opens.
const THINKING_MARKS: usize = 16;

pub(super) struct Completer {
    model: Model,
    stop: &'static AtomicBool,
    /// Each token's bytes, once a request has wanted log-probs.
    bytes: Vec<Vec<u8>>,
}

/// A request that fits the context, with its prompt and its limit of tokens.
struct Prepared {
    pending: Pending,
    prompt: Vec<u32>,
    limit: usize,
    reader: Option<CallReader>,
}

impl Completer {
    pub fn new(model: Model, stop: &'static AtomicBool) -> Self {
        Self { model, stop, bytes: Vec::new() }
    }

    pub fn answer(&mut self, batch: Vec<Pending>) {
        let mut ready = Vec::new();
        // Whatever can be wrong with a request is found here, so that it costs no other its answer.
        for pending in batch.into_iter().filter(|pending| !pending.reply.is_closed()) {
            match self.prepare(&pending.request) {
                Ok((prompt, limit, reader)) => {
                    ready.push(Prepared { pending, prompt, limit, reader })
                }
                Err(refusal) => drop(pending.reply.send(ModelEvent::End(Err(refusal)))),
            }
        }
        while let Some(sampling) = ready.first().map(|first| first.pending.request.sampling) {
            let alike = Vec::from_iter(
                ready.extract_if(.., |own| own.pending.request.sampling == sampling),
            );
            let completions = self.complete(&alike);
            for (at, own) in alike.iter().enumerate() {
                let answer =
                    completions.as_ref().map(|all| all[at].clone()).map_err(Refusal::clone);
                let _ = own.pending.reply.send(ModelEvent::End(answer));
            }
        }
    }

    fn prepare(&mut self, request: &ChatRequest) -> Answer<(Vec<u32>, usize, Option<CallReader>)> {
        let prompt = self.model.encode_chat(&request.chat)?;
        let context = self.model.context();
        let closing = if request.may_be_held() { Decoding::CALL_TOKENS } else { 0 };
        let room = context.saturating_sub(prompt.len() + THINKING_MARKS);
        let limit = request.max_tokens.unwrap_or(room.max(1));
        if limit > room || closing >= room {
            let message = format!(
                "a prompt of {} tokens and a reply of up to {} do not fit the context of {context}, \
                 which prompt.max_tokens sets",
                prompt.len(),
                limit.max(closing)
            );
            return Err(Refusal::new(StatusCode::BAD_REQUEST, "context_length_exceeded", message));
        }
        if prompt.is_empty() {
            return Err(Refusal::invalid("the prompt has no tokens"));
        }
        if request.may_be_held() {
            self.model.check_tools(&request.callable)?;
        }
        if request.wants_logprobs && self.bytes.is_empty() {
            self.bytes = self.model.token_bytes()?;
        }
        let reader = request.callable.first().map(|_| self.model.call_reader()).transpose()?;
        Ok((prompt, limit, reader))
    }

    /// The `choices` and `usage` of each of `requests`, which share their sampling.
    fn complete(&mut self, requests: &[Prepared]) -> Answer<Vec<Value>> {
        let Self { model, stop, bytes } = self;
        let mut choices = Vec::new();
        for own in requests {
            choices.extend((0..own.pending.request.seeds.len()).map(|index| {
                let bytes = Some(&bytes[..]).filter(|_| own.pending.request.wants_logprobs);
                let (pending, reader) = (AssertUnwindSafe(&own.pending), own.reader.as_ref());
                (own, ChatChoice { pending, index, reader, bytes, progress: Default::default() })
            }));
        }
        let sampling = &requests[0].pending.request.sampling;
        let free = choices.iter().filter(|(own, _)| !own.pending.request.must_call).map(
            |(own, choice)| {
                let mut request =
                    Request::new(&own.prompt, Decoding::free(own.limit), choice.seed());
                request.stop = Some(stop);
                request.listener = Some(choice);
                request
            },
        );
        let mut written = model.sample(&Vec::from_iter(free), sampling)?.into_iter();
        let mut messages = Vec::from_iter(choices.iter().map(|(own, choice)| {
            let response = if own.pending.request.must_call { None } else { written.next() };
            choice.message(response.unwrap_or_default())
        }));

        // A call that must be made, or that broke a strict schema, is held to its schema. It follows
        // the text that the model has written.
        let room = model.context().saturating_sub(Decoding::CALL_TOKENS + THINKING_MARKS);
        let mut held = Vec::new();
        for ((own, choice), message) in choices.iter().zip(&mut messages) {
            let request = &own.pending.request;
            if request.must_call
                || message.calls.iter().any(|call| breaks_schema(model, request, call))
            {
                let kept = choice.progress().tokens.min(room - 1 - own.prompt.len());
                message.response.tokens.truncate(kept);
                message.response.logprobs.truncate(kept);
                held.push((
                    own,
                    choice,
                    [&own.prompt[..], &message.response.tokens].concat(),
                    message,
                ));
            }
        }
        let asked = held.iter().map(|(own, choice, prompt, _)| {
            let limit = own.limit.min(room - prompt.len());
            let mut request = Request::new(
                prompt,
                Decoding::call(&own.pending.request.callable, limit),
                choice.seed(),
            );
            request.stop = Some(stop);
            request
        });
        let calls = model.sample(&Vec::from_iter(asked), sampling)?;
        held.into_iter().zip(calls).for_each(|((.., message), call)| message.end_with(call));

        let mut all = choices.iter().zip(messages);
        let completion = |own: &Prepared| {
            let mut written = 0;
            let finish = |((_, choice), message): (&(_, ChatChoice<'_>), ChatMessage)| {
                written += message.response.tokens.len();
                choice.finish(message)
            };
            let choices =
                Value::from_iter(all.by_ref().take(own.pending.request.seeds.len()).map(finish));
            let read = own.prompt.len();
            let usage = json!({"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written});
            json!({"choices": choices, "usage": usage})
        };
        Ok(requests.iter().map(completion).collect())
    }
}

impl ChatMessage {
    /// Puts `call`, which was held to its schema, in place of any others.
    fn end_with(&mut self, call: Response) {
        self.calls = Vec::from_iter(Call::of_answer(&call.answer));
        self.response.tokens.extend(call.tokens);
        self.response.logprobs.extend(call.logprobs);
        self.response.truncated = call.truncated;
    }
}

/// Whether `call` is to a strict tool, and does not fit its schema.
fn breaks_schema(model: &Model, request: &ChatRequest, call: &Call) -> bool {
    let is_strict =
        |tool: &Value| tool["function"]["name"] == call.name && tool["function"]["strict"] == true;
    let decoding = Decoding::call(&request.callable, usize::MAX / 2);
    request.callable.iter().any(is_strict) && model.spell(&call.to_string(), &decoding).is_err()
}

impl From<mage_policy::Error> for Refusal {
    fn from(error: mage_policy::Error) -> Self {
        match error {
            mage_policy::Error::Failed(_) => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "failed", error)
            }
            _ => Self::invalid(error),
        }
    }
}
