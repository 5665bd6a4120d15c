//! The model's answers to a batch of chat requests.

use std::sync::atomic::AtomicBool;

use hyper::StatusCode;
use mage_env::ToolCall;
use mage_policy::{Decoding, Model, Policy, Request, Response};
use serde_json::{Value, json};

use super::request::ChatRequest;
use super::{Answer, Pending, Refusal};

/// Room for what closes the thinking that a template opens.
const THINKING_MARKS: usize = 16;

/// A request that fits the context, with its prompt and its limit of tokens.
struct Prepared<'r> {
    request: &'r ChatRequest,
    prompt: Vec<u32>,
    limit: usize,
}

pub(super) fn answer(model: &mut Model, mut batch: Vec<Pending>, stop: &AtomicBool) {
    batch.retain(|pending| !pending.reply.is_closed());
    while let Some(sampling) = batch.first().map(|first| first.request.sampling) {
        let alike: Vec<Pending> =
            batch.extract_if(.., |pending| pending.request.sampling == sampling).collect();
        let requests: Vec<&ChatRequest> = alike.iter().map(|pending| &pending.request).collect();
        // One request's fault must cost no other its answer.
        let answers: Vec<Answer<Value>> = match complete(model, &requests, stop) {
            Ok(all) => all.into_iter().map(Ok).collect(),
            Err(refusal) if requests.len() == 1 => vec![Err(refusal)],
            Err(_) => {
                let alone = |one| complete(model, one, stop).map(|mut own| own.remove(0));
                requests.chunks(1).map(alone).collect()
            }
        };
        alike
            .into_iter()
            .zip(answers)
            .for_each(|(pending, answer)| drop(pending.reply.send(answer)));
    }
}

/// The `choices` and `usage` of each of `requests`, which share their sampling.
fn complete(model: &mut Model, requests: &[&ChatRequest], stop: &AtomicBool) -> Answer<Vec<Value>> {
    let prepared =
        requests.iter().map(|request| prepare(model, request)).collect::<Answer<Vec<_>>>()?;
    let choices: Vec<(&Prepared<'_>, u64)> = prepared
        .iter()
        .flat_map(|own| own.request.seeds.iter().map(move |&seed| (own, seed)))
        .collect();
    let room = model.context().saturating_sub(Decoding::CALL_TOKENS + THINKING_MARKS);
    let ask = |at: usize, calls: bool| {
        let (own, seed) = choices[at];
        let decoding = match calls {
            true => Decoding::call(
                &own.request.callable,
                own.limit.min(room.saturating_sub(own.prompt.len())).max(1),
            ),
            false => Decoding::free(own.limit),
        };
        let mut request = Request::new(&own.prompt, decoding, seed);
        request.stop = Some(stop);
        request
    };
    let sampling = &requests[0].sampling;
    let mut calls: Vec<bool> = choices.iter().map(|(own, _)| own.request.must_call).collect();
    let asked: Vec<_> = (0..choices.len()).map(|at| ask(at, calls[at])).collect();
    let mut responses = model.sample(&asked, sampling)?;

    // A model that has chosen to call a tool writes the call again, under the schema.
    let has_chosen = |&at: &usize| {
        !calls[at]
            && !choices[at].0.request.callable.is_empty()
            && model.begins_call(&responses[at].answer)
    };
    let again: Vec<usize> = (0..choices.len()).filter(has_chosen).collect();
    let asked: Vec<_> = again.iter().map(|&at| ask(at, true)).collect();
    for (&at, response) in again.iter().zip(model.sample(&asked, sampling)?) {
        (responses[at], calls[at]) = (response, true);
    }

    let mut all = responses.iter().zip(calls);
    let completion = |own: &Prepared<'_>| {
        let mut written = 0;
        let mut choices = Vec::new();
        for (index, &seed) in own.request.seeds.iter().enumerate() {
            let (response, is_call) = all.next().expect("every choice has a response");
            let (message, reason) =
                if is_call { call(response, seed) } else { text(response, &own.request.stops) };
            choices.push(json!({"index": index, "message": message, "finish_reason": reason}));
            written += response.tokens.len();
        }
        let read = own.prompt.len();
        let usage = json!({"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written});
        json!({"choices": choices, "usage": usage})
    };
    Ok(prepared.iter().map(completion).collect())
}

fn prepare<'r>(model: &Model, request: &'r ChatRequest) -> Answer<Prepared<'r>> {
    let prompt = model.encode_chat(&request.chat)?;
    let context = model.context();
    let room = context.saturating_sub(prompt.len() + THINKING_MARKS);
    let limit = request.max_tokens.unwrap_or(room.max(1));
    if limit > room {
        let message = format!(
            "a prompt of {} tokens and a reply of up to {limit} do not fit the context of {context}, \
             which prompt.max_tokens sets",
            prompt.len()
        );
        return Err(Refusal::new(StatusCode::BAD_REQUEST, "context_length_exceeded", message));
    }
    Ok(Prepared { request, prompt, limit })
}

/// A message, and why it ended.
fn text(response: &Response, stops: &[String]) -> (Value, &'static str) {
    let answer = &response.answer;
    let end =
        stops.iter().filter(|stop| !stop.is_empty()).filter_map(|stop| answer.find(stop)).min();
    let message = json!({"role": "assistant", "content": &answer[..end.unwrap_or(answer.len())]});
    (message, if response.truncated && end.is_none() { "length" } else { "stop" })
}

fn call(response: &Response, seed: u64) -> (Value, &'static str) {
    let Some(call) = ToolCall::find(&response.answer) else { return text(response, &[]) };
    let function = json!({"name": call.name, "arguments": json!(call.arguments).to_string()});
    let id = format!("{:09x}", mage_env::seed::derive(&response.answer, &[seed]) >> 28);
    let calls = json!([{"index": 0, "id": id, "type": "function", "function": function}]);
    let reason = if response.truncated { "length" } else { "tool_calls" };
    (json!({"role": "assistant", "content": null, "tool_calls": calls}), reason)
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
