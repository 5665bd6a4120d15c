//! One choice of a completion as it is written: what may be sent so far, and its whole message.

use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, MutexGuard, PoisonError};

use mage_policy::{Call, CallReader, Listener, Response};
use serde_json::{Value, json};

use super::{ModelEvent, Pending};

pub(super) struct ChatChoice<'a> {
    pub pending: AssertUnwindSafe<&'a Pending>,
    pub index: usize,
    /// If the request has tools to call.
    pub reader: Option<&'a CallReader>,
    /// Each token's bytes, if it wants log-probs.
    pub bytes: Option<&'a [Vec<u8>]>,
    pub progress: Mutex<Streamed>,
}

/// How much of a response is sure to be text, and so has gone out in a stream.
#[derive(Clone, Copy, Default)]
pub(super) struct Streamed {
    bytes: usize,
    pub tokens: usize,
}

/// What a response comes to.
pub(super) struct ChatMessage {
    pub content: String,
    pub calls: Vec<Call>,
    pub response: Response,
}

impl std::fmt::Debug for ChatChoice<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "choice {}", self.index)
    }
}

impl Listener for ChatChoice<'_> {
    fn hear(&self, answer: &str, response: &Response) -> bool {
        let request = &self.pending.request;
        let (text, has_stopped) = self.before_stop(answer);
        let sure = self.sure_text(text, has_stopped);
        let mut progress = self.progress();
        if let Some(more) = sure.get(progress.bytes..).filter(|more| !more.is_empty()) {
            self.send(json!({"content": more}), self.logprobs(response, progress.tokens), None);
            *progress = Streamed { bytes: sure.len(), tokens: response.tokens.len() };
        }
        let has_its_call = !request.may_call_several && !self.read(text).1.is_empty();
        !(has_stopped || has_its_call || self.pending.reply.is_closed())
    }
}

impl ChatChoice<'_> {
    pub fn seed(&self) -> u64 {
        self.pending.request.seeds[self.index]
    }

    pub fn progress(&self) -> MutexGuard<'_, Streamed> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `answer` up to the first of the request's stop texts, and whether it has one.
    fn before_stop<'t>(&self, answer: &'t str) -> (&'t str, bool) {
        let end = self.pending.request.stops.iter().filter_map(|stop| answer.find(stop)).min();
        (&answer[..end.unwrap_or(answer.len())], end.is_some())
    }

    /// The start of `text` that no later token can make a part of a stop text, a call or a letter.
    fn sure_text<'t>(&self, text: &'t str, is_whole: bool) -> &'t str {
        let start = self.reader.map(CallReader::start);
        let text = &text[..start.and_then(|start| text.find(start)).unwrap_or(text.len())];
        let text = text.trim_end_matches(char::REPLACEMENT_CHARACTER);
        let stops = self.pending.request.stops.iter().map(String::as_str).filter(|_| !is_whole);
        let begun = |mark: &str| {
            (1..mark.len()).rev().find(|&end| text.as_bytes().ends_with(&mark.as_bytes()[..end]))
        };
        let text = &text[..text.len() - stops.chain(start).filter_map(begun).max().unwrap_or(0)];
        // The space before a call is no part of the text.
        if start.is_some() { text.trim_end() } else { text }
    }

    fn read(&self, text: &str) -> (String, Vec<Call>) {
        let tools = &self.pending.request.callable;
        self.reader.map_or((text.into(), Vec::new()), |reader| reader.read(text, tools))
    }

    /// What a `response` in free text says.
    pub fn message(&self, response: Response) -> ChatMessage {
        let (mut content, mut calls) = self.read(self.before_stop(&response.answer).0);
        if !calls.is_empty() {
            content.truncate(content.trim_end().len());
        }
        if !self.pending.request.may_call_several {
            calls.truncate(1);
        }
        ChatMessage { content, calls, response }
    }

    /// Sends what a stream still lacks, and gives the whole choice.
    pub fn finish(&self, ChatMessage { content, calls, response }: ChatMessage) -> Value {
        let call = |(index, call): (usize, &Call)| {
            let id = mage_env::seed::derive(&call.to_string(), &[self.seed(), index as u64]) >> 28;
            let function = json!({"name": call.name, "arguments": call.arguments});
            json!({"index": index, "id": format!("{id:09x}"), "type": "function", "function": function})
        };
        let reason = match (response.truncated, calls.is_empty()) {
            (true, _) => "length",
            (_, true) => "stop",
            _ => "tool_calls",
        };
        let mut message = json!({"role": "assistant", "content": null});
        let thinking = response.text.strip_suffix(&response.answer).unwrap_or_default();
        let thinking = thinking.trim().trim_end_matches("</think>").trim();
        if !thinking.is_empty() {
            message["reasoning_content"] = thinking.into();
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.iter().enumerate().map(call).collect();
        }
        let with = |text: &str| {
            let mut message = message.clone();
            message["content"] =
                json!(Some(text).filter(|text| !text.is_empty() || calls.is_empty()));
            message
        };
        let sent = *self.progress();
        let rest = with(content.get(sent.bytes..).unwrap_or_default());
        self.send(rest, self.logprobs(&response, sent.tokens), Some(reason));
        let logprobs = self.logprobs(&response, 0);
        json!({"index": self.index, "message": with(&content), "logprobs": logprobs, "finish_reason": reason})
    }

    fn send(&self, mut delta: Value, logprobs: Value, reason: Option<&str>) {
        if !self.pending.request.is_streamed {
            return;
        }
        delta["role"] = "assistant".into();
        let part = json!({"index": self.index, "delta": delta, "logprobs": logprobs, "finish_reason": reason});
        // A client that has gone is noticed at the next token.
        let _ = self.pending.reply.send(ModelEvent::Delta(part));
    }

    /// Those of `response` from its token `first` on, if they are wanted.
    fn logprobs(&self, response: &Response, first: usize) -> Value {
        let Some(all) = self.bytes else { return Value::Null };
        let entry = |(&token, logprob): (&u32, &f32)| {
            let bytes = all.get(token as usize).filter(|bytes| !bytes.is_empty())?;
            let text = String::from_utf8_lossy(bytes);
            Some(json!({"token": text, "logprob": logprob, "bytes": bytes, "top_logprobs": []}))
        };
        let entries = response.tokens.iter().zip(&response.logprobs).skip(first).filter_map(entry);
        json!({"content": Value::from_iter(entries)})
    }
}
