//! One response as it is written: what may come next, and when it ends. No model is involved.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::policy::{Decoding, Listener, Response, Support};
use crate::text::choices::{Choices, SLOT};
use crate::text::guided::{CallWriter, Next};
use crate::text::quotes::Quoter;
use crate::text::tokenizer::Tokenizer;

#[derive(Clone, Copy)]
enum CursorState {
    /// Free text since the token `from`, until the thinking is closed.
    Thinking {
        from: usize,
    },
    Choosing {
        node: usize,
    },
    /// Free text since the token `from`: the slot of a choice, or the whole answer.
    Writing {
        from: usize,
        choice: Option<usize>,
    },
    Calling,
    Quoting,
    Done,
}

/// What an answer is held to.
pub(crate) enum Constraint {
    None,
    Choices(Arc<Choices>),
    Several(Arc<Choices>),
    Call(Box<CallWriter>),
}

pub(crate) struct Cursor<'a> {
    tokenizer: &'a Tokenizer,
    choices: Option<Arc<Choices>>,
    call: Option<Box<CallWriter>>,
    quoter: Option<Quoter>,
    /// The tokens that `call` or `quoter` allows next.
    allowed: Support,
    decoding: Decoding<'a>,
    state: CursorState,
    /// How many tokens the thinking took.
    thought: usize,
    /// The answer up to the end of its slot, while its ending is being chosen.
    filled: Option<String>,
    pub listener: Option<&'a dyn Listener>,
    pub response: Response,
}

impl<'a> Cursor<'a> {
    pub fn new(tokenizer: &'a Tokenizer, decoding: Decoding<'a>, constraint: Constraint) -> Self {
        let is_free = matches!(constraint, Constraint::None);
        let (mut choices, mut call, mut quoter) = (None, None, None);
        match constraint {
            Constraint::None => {}
            Constraint::Choices(all) => choices = Some(all),
            Constraint::Several(all) => {
                quoter = Some(Quoter::new(all, tokenizer.stop(), decoding.max_tokens));
            }
            Constraint::Call(writer) => call = Some(writer),
        }
        let mut cursor = Self {
            tokenizer,
            choices,
            call,
            quoter,
            allowed: Support::Any,
            decoding,
            state: CursorState::Done,
            thought: 0,
            filled: None,
            listener: None,
            response: Response::default(),
        };
        if decoding.thinking == 0 {
            // A template that opens the thinking leaves it to a free response only if that is wanted.
            let marks = &tokenizer.thinking;
            match marks.is_open && !(is_free && marks.is_wanted) {
                true => cursor.end_thinking(false),
                false => cursor.start_answer(),
            }
        } else {
            cursor.force(&tokenizer.thinking.open);
            cursor.state = CursorState::Thinking { from: cursor.response.tokens.len() };
        }
        cursor
    }

    /// The most tokens that the response can come to.
    pub fn longest(&self) -> usize {
        let thinking = &self.tokenizer.thinking;
        let marks = thinking.open.len() + thinking.close.len() + thinking.gap.len();
        let Decoding { max_tokens, thinking: budget, .. } = self.decoding;
        let thought =
            if budget == 0 && !thinking.is_open { 0 } else { budget.saturating_add(marks) };
        let answer = match (&self.choices, &self.quoter) {
            (Some(choices), _) => choices.longest_answer(max_tokens),
            (_, Some(quoter)) => quoter.longest(),
            _ => max_tokens,
        };
        thought
            .saturating_add(answer)
            .saturating_add(self.call.as_ref().map_or(0, |_| Decoding::CALL_TOKENS))
    }

    /// What the next token is sampled from, or `None` once the response is whole.
    pub fn support(&self) -> Option<Support> {
        match (self.state, &self.choices) {
            (CursorState::Done, _) => None,
            (CursorState::Choosing { node }, Some(choices)) => {
                Some(Support::OneOf(choices.nodes[node].tokens.clone()))
            }
            (CursorState::Calling | CursorState::Quoting, _) => Some(self.allowed.clone()),
            _ => Some(Support::Any),
        }
    }

    /// Takes a token from [`Cursor::support`], and then any that are forced.
    pub fn accept(&mut self, token: u32, logprob: f32) {
        let Some(support) = self.support() else { return };
        self.push(token, logprob, support);
        let stopped = self.tokenizer.is_stop(token);
        let length = self.response.tokens.len();
        match self.state {
            CursorState::Thinking { from } => {
                // No tokenisation of the closing mark takes more tokens than it has bytes.
                let tail = &self.response.tokens[from.max(length.saturating_sub(8))..];
                let closed = self.tokenizer.decode(tail).contains("</think>");
                if closed || stopped || length - from >= self.decoding.thinking {
                    self.end_thinking(closed);
                }
            }
            CursorState::Choosing { node } => {
                let node = &self.choices.as_ref().expect("choosing has choices").nodes[node];
                self.choose_from(node.children[node.tokens.partition_point(|&t| t < token)]);
            }
            CursorState::Writing { from, choice } => self.write(from, choice, stopped),
            CursorState::Calling => {
                self.call.iter_mut().for_each(|writer| writer.accept(token));
                self.go_on_calling();
            }
            CursorState::Quoting => self.go_on_quoting(Some(token)),
            CursorState::Done => {}
        }
    }

    /// The response whose answer is `answer`, with no thinking. Free text is cut at its limit.
    pub fn tokenise(mut self, answer: &str) -> Result<Response> {
        self.decoding.offered = &[];
        if matches!(self.state, CursorState::Thinking { .. }) || self.is_unclosed() {
            self.end_thinking(false);
        }
        if self.call.is_some() {
            let unfit = || Error::Input(format!("`{answer}` is no call that fits a tool's schema"));
            return self.tokenise_call(answer).ok_or_else(unfit);
        }
        if self.quoter.is_some() {
            let unfit = || Error::Input(format!("`{answer}` is not made of the choices"));
            return self.tokenise_several(answer).ok_or_else(unfit);
        }
        let all = self.choices.clone();
        let (mut tokens, ending) = match &all {
            Some(choices) => choices.tokenise(answer, self.tokenizer)?,
            None => (self.tokenizer.encode_text(answer)?, ""),
        };
        tokens.push(self.tokenizer.stop());
        while let (Some(_), Some(&token)) =
            (self.support(), tokens.get(self.response.tokens.len() - self.thought))
        {
            let written = self.response.tokens.len() - self.thought;
            let was_filled = self.filled.is_some();
            self.accept(token, 0.0);
            // A slot that was cut at its limit goes on with its ending.
            if let Some(endings) =
                self.choices.as_ref().filter(|_| self.filled.is_some() && !was_filled)
            {
                let ending =
                    endings.texts.iter().find(|text| *text == ending).unwrap_or(&endings.texts[0]);
                tokens.splice(written + 1.., endings.tokenise(ending, self.tokenizer)?.0);
            }
        }
        // Only a slot can end with more than stop tokens left to write.
        let unwritten = &tokens[self.response.tokens.len() - self.thought..];
        if !self.response.truncated && !unwritten.iter().all(|&token| self.tokenizer.is_stop(token))
        {
            let cut = &self.response.answer;
            return Err(Error::Input(format!(
                "`{answer}` cannot be written: a slot ends it at `{cut}`"
            )));
        }
        Ok(self.response)
    }

    fn tokenise_several(mut self, answer: &str) -> Option<Response> {
        let tokens = self.quoter.as_ref()?.tokenise(answer)?;
        while let Some(support) = self.support() {
            let next = tokens.get(self.response.tokens.len() - self.thought);
            self.accept(*next.filter(|token| support.listed().contains(token))?, 0.0);
        }
        Some(self.response)
    }

    fn tokenise_call(mut self, answer: &str) -> Option<Response> {
        let text = self.call.as_ref()?.text_of(answer)?;
        let tokens = self.tokenizer.encode_text(&text).ok()?;
        while let Some(support) = self.support() {
            self.accept(self.call.as_ref()?.next_of(&text, &tokens, support.listed())?, 0.0);
            self.call.as_ref().filter(|writer| !writer.has_strayed())?;
        }
        Some(self.response).filter(|response| !response.answer.is_empty())
    }

    /// Forces what the call's schema does, up to its next sampled token or its end. One that cannot
    /// be closed in time is no answer.
    fn go_on_calling(&mut self) {
        let Some(mut writer) = self.call.take() else { return };
        let limit = self.decoding.max_tokens;
        let room = (self.thought + Decoding::CALL_TOKENS).saturating_add(limit);
        let room = room.saturating_sub(writer.grammar.closing.len());
        loop {
            let length = self.response.tokens.len();
            let hurry = writer.sampled >= limit || length + Decoding::CALL_TOKENS / 2 >= room;
            match writer.next(self.tokenizer, hurry) {
                Next::Forced(tokens) if length + tokens.len() <= room => {
                    self.response.truncated |= hurry;
                    self.force(&tokens);
                    continue;
                }
                Next::Sampled(allowed) => self.allowed = allowed,
                Next::Done => {
                    self.force(&writer.grammar.closing);
                    self.finish(writer.answer().unwrap_or_default());
                }
                Next::Forced(_) | Next::Failed => {
                    self.response.truncated = true;
                    self.finish(String::new());
                }
            }
            break;
        }
        self.call = Some(writer);
    }

    /// Gives the quoter the token just `sampled`, and forces what follows until there is a choice.
    fn go_on_quoting(&mut self, mut sampled: Option<u32>) {
        while let Some(quoter) = &mut self.quoter {
            if let Some(answer) = sampled.and_then(|token| quoter.accept(token)) {
                return self.finish(answer);
            }
            let allowed = quoter.allowed();
            let [only] = allowed[..] else {
                self.allowed = Support::OneOf(allowed.into());
                return;
            };
            self.force(&allowed);
            sampled = Some(only);
        }
    }

    /// Whether a free answer begins inside the thinking that the template opened.
    fn is_unclosed(&self) -> bool {
        self.tokenizer.thinking.is_open && self.thought == 0
    }

    fn push(&mut self, token: u32, logprob: f32, support: Support) {
        self.response.tokens.push(token);
        self.response.logprobs.push(logprob);
        self.response.supports.push(support);
    }

    fn force(&mut self, tokens: &[u32]) {
        tokens.iter().for_each(|&token| self.push(token, 0.0, Support::Forced));
    }

    fn end_thinking(&mut self, closed: bool) {
        let marks = &self.tokenizer.thinking;
        if !closed {
            self.force(&marks.close);
        }
        self.force(&marks.gap);
        self.thought = self.response.tokens.len();
        self.start_answer();
    }

    fn start_answer(&mut self) {
        if let Some(grammar) = self.call.as_ref().map(|writer| writer.grammar.clone()) {
            self.force(&grammar.opening);
            self.state = CursorState::Calling;
            return self.go_on_calling();
        }
        match self.choices {
            Some(_) => self.choose_from(0),
            None if self.quoter.is_some() => {
                self.state = CursorState::Quoting;
                self.go_on_quoting(None);
            }
            None => self.state = CursorState::Writing { from: self.thought, choice: None },
        }
    }

    fn choose_from(&mut self, mut at: usize) {
        let choices = self.choices.clone().expect("choosing has choices");
        loop {
            let node = &choices.nodes[at];
            match (node.choice, &node.children[..]) {
                (Some(choice), _) if choices.texts[choice].contains(SLOT) => {
                    self.state = CursorState::Writing {
                        from: self.response.tokens.len(),
                        choice: Some(choice),
                    };
                }
                (Some(choice), _) => self.finish(choices.texts[choice].clone()),
                (None, &[only]) => {
                    self.force(&node.tokens);
                    at = only;
                    continue;
                }
                (None, _) => self.state = CursorState::Choosing { node: at },
            }
            return;
        }
    }

    fn write(&mut self, from: usize, choice: Option<usize>, stopped: bool) {
        let written = &self.response.tokens[from..];
        let mut full = written.len() >= self.decoding.max_tokens;
        let Some((choice, choices)) = choice.zip(self.choices.clone()) else {
            return self.write_freely(from, stopped, full);
        };
        // Every choice that starts as this one does is now within reach, as free text.
        let (before, after) = choices.texts[choice].split_once(SLOT).unwrap_or_default();
        let text = [before, &self.tokenizer.decode(written)].concat();
        full &= !(choices.leads_on(&text) && written.len() < choices.longest());
        match choices.completed(before, &text) {
            Some(done) if stopped || full || !choices.may_grow(&text, done.len()) => {
                self.finish(done.into())
            }
            _ if !(stopped || full) => {}
            _ => {
                self.response.truncated = !stopped;
                let Some(endings) = choices.endings.get(before) else {
                    return self.finish(text + after);
                };
                self.choices = Some(endings.clone());
                self.filled = Some(text);
                self.choose_from(0);
            }
        }
    }

    /// Ends free text where it has `stopped` or is `full`, at its first call, or when its listener says to.
    fn write_freely(&mut self, from: usize, stopped: bool, full: bool) {
        let offered = self.decoding.offered;
        if !(stopped || full || self.listener.is_some() || !offered.is_empty()) {
            return;
        }
        let text = self.tokenizer.decode(&self.response.tokens[from..]);
        let answer = self.past_thinking(&text);
        let goes_on = self.listener.is_none_or(|own| own.hear(answer, &self.response));
        // A call in the model's thinking is not made.
        let spoken = answer.rsplit("</think>").next().and_then(|own| own.split("<think>").next());
        let reader = offered.first().and_then(|_| self.tokenizer.call_reader().ok());
        let call =
            reader.zip(spoken).and_then(|(own, text)| own.read(text, offered).1.into_iter().next());
        let has_ended = stopped || !goes_on || call.is_some();
        if has_ended || full {
            self.response.truncated = !has_ended;
            self.finish(text);
            call.into_iter().for_each(|call| self.response.answer = call.to_string());
        }
    }

    /// What `text` says after any thinking that the template opened.
    fn past_thinking<'t>(&self, text: &'t str) -> &'t str {
        match self.is_unclosed() {
            true => text.split_once("</think>").map_or("", |(_, after)| after),
            false => text,
        }
    }

    fn finish(&mut self, answer: String) {
        let answer = self.filled.clone().unwrap_or_default() + &answer;
        self.response.text = self.tokenizer.decode(&self.response.tokens[..self.thought]) + &answer;
        self.response.answer = self.past_thinking(&answer).into();
        self.state = CursorState::Done;
    }
}
