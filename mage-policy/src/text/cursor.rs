//! One response as it is written: what may come next, and when it ends. No model is involved.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::policy::{Decoding, Response, Support};
use crate::text::tokenizer::Tokenizer;

const SLOT: char = '…';

/// The token sequences that spell a list of choices, as a trie whose root is node 0.
pub(crate) struct Choices {
    texts: Vec<String>,
    /// Each choice's tokens, up to its slot or through its stop token.
    spellings: Vec<Vec<u32>>,
    nodes: Vec<Node>,
}

struct Node {
    tokens: Arc<[u32]>,
    children: Vec<usize>,
    /// The choice that ends here, or whose slot opens here.
    choice: Option<usize>,
}

impl Choices {
    pub fn new(texts: &[String], tokenizer: &Tokenizer) -> Result<Self> {
        if texts.is_empty() {
            return Err(Error::Input("constrained decoding needs at least one choice".into()));
        }
        let mut nodes = vec![(BTreeMap::new(), None)];
        let mut spellings = Vec::new();
        for (choice, text) in texts.iter().enumerate() {
            let tokens = match text.split_once(SLOT) {
                Some((before, _)) => tokenizer.encode_text(before)?,
                // The stop token tells "desk 1" from "desk 10".
                None => [tokenizer.encode_text(text)?, vec![tokenizer.stop()]].concat(),
            };
            let mut at = 0;
            for &token in &tokens {
                let fresh = nodes.len();
                at = *nodes[at].0.entry(token).or_insert(fresh);
                nodes.resize(nodes.len().max(at + 1), (BTreeMap::new(), None));
            }
            nodes[at].1.get_or_insert(choice);
            spellings.push(tokens);
        }
        let node = |(next, choice): (BTreeMap<u32, usize>, _)| Node {
            tokens: next.keys().copied().collect(),
            children: next.into_values().collect(),
            choice,
        };
        Ok(Self { texts: texts.to_vec(), spellings, nodes: nodes.into_iter().map(node).collect() })
    }

    /// The tokens of `answer`, which must be a choice or fill one's slot.
    fn spell(&self, answer: &str, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        if let Some(choice) =
            self.texts.iter().position(|text| text == answer && !text.contains(SLOT))
        {
            return Ok(self.spellings[choice].clone());
        }
        for (text, spelling) in self.texts.iter().zip(&self.spellings) {
            let filling = text.split_once(SLOT).and_then(|(before, after)| {
                answer.strip_prefix(before).filter(|rest| rest.ends_with(after))
            });
            if let Some(filling) = filling {
                return Ok([spelling.clone(), tokenizer.encode_text(filling)?].concat());
            }
        }
        Err(Error::Input(format!("`{answer}` is not one of the choices")))
    }

    /// The most tokens of a choice, apart from its slot.
    pub fn longest(&self) -> usize {
        self.spellings.iter().map(Vec::len).max().unwrap_or(0)
    }
}

#[derive(Clone, Copy)]
enum State {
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
    Done,
}

pub(crate) struct Cursor<'a> {
    tokenizer: &'a Tokenizer,
    choices: Option<Arc<Choices>>,
    decoding: Decoding<'a>,
    state: State,
    /// How many tokens the thinking took.
    thought: usize,
    pub response: Response,
}

impl<'a> Cursor<'a> {
    pub fn new(
        tokenizer: &'a Tokenizer,
        decoding: Decoding<'a>,
        choices: Option<Arc<Choices>>,
    ) -> Self {
        let mut cursor = Self {
            tokenizer,
            choices,
            decoding,
            state: State::Done,
            thought: 0,
            response: Response::default(),
        };
        if decoding.thinking == 0 {
            cursor.start_answer();
        } else {
            cursor.force(&tokenizer.thinking.open);
            cursor.state = State::Thinking { from: cursor.response.tokens.len() };
        }
        cursor
    }

    /// The most tokens that the response can come to.
    pub fn longest(&self) -> usize {
        let thinking = &self.tokenizer.thinking;
        let marks = thinking.open.len() + thinking.close.len() + thinking.gap.len();
        let Decoding { max_tokens, thinking: budget, .. } = self.decoding;
        let thought = if budget == 0 { 0 } else { budget.saturating_add(marks) };
        let answer = self.choices.as_ref().map_or(max_tokens, |choices| {
            let slot = choices.texts.iter().any(|text| text.contains(SLOT));
            choices.longest().saturating_add(if slot { max_tokens } else { 0 })
        });
        thought.saturating_add(answer)
    }

    /// What the next token is drawn from, or `None` once the response is whole.
    pub fn support(&self) -> Option<Support> {
        match (self.state, &self.choices) {
            (State::Done, _) => None,
            (State::Choosing { node }, Some(choices)) => {
                Some(Support::OneOf(choices.nodes[node].tokens.clone()))
            }
            _ => Some(Support::Any),
        }
    }

    /// Takes a token from [`Cursor::support`], and then any that are forced.
    pub fn accept(&mut self, token: u32, logprob: f32) {
        let Some(support) = self.support() else { return };
        self.push(token, logprob, support);
        let (stopped, length) = (self.tokenizer.is_stop(token), self.response.tokens.len());
        match self.state {
            State::Thinking { from } => {
                // No spelling of the closing mark takes more tokens than it has bytes.
                let tail = &self.response.tokens[from.max(length.saturating_sub(8))..];
                let closed = self.tokenizer.decode(tail).contains("</think>");
                if closed || stopped || length - from >= self.decoding.thinking {
                    self.end_thinking(closed);
                }
            }
            State::Choosing { node } => {
                let node = &self.choices.as_ref().expect("choosing has choices").nodes[node];
                self.choose_from(node.children[node.tokens.partition_point(|&t| t < token)]);
            }
            State::Writing { from, choice } => self.write(from, choice, stopped),
            State::Done => {}
        }
    }

    /// Writes `answer` with no thinking, cutting free text at its limit.
    pub fn spell(mut self, answer: &str) -> Result<Response> {
        if let State::Thinking { .. } = self.state {
            self.end_thinking(false);
        }
        let mut tokens = match &self.choices {
            Some(choices) => choices.spell(answer, self.tokenizer)?,
            None => self.tokenizer.encode_text(answer)?,
        };
        tokens.push(self.tokenizer.stop());
        while let (Some(_), Some(&token)) =
            (self.support(), tokens.get(self.response.tokens.len() - self.thought))
        {
            self.accept(token, 0.0);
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
        match self.choices {
            Some(_) => self.choose_from(0),
            None => self.state = State::Writing { from: self.thought, choice: None },
        }
    }

    fn choose_from(&mut self, mut at: usize) {
        let choices = self.choices.clone().expect("choosing has choices");
        loop {
            let node = &choices.nodes[at];
            match (node.choice, &node.children[..]) {
                (Some(choice), _) if choices.texts[choice].contains(SLOT) => {
                    self.state =
                        State::Writing { from: self.response.tokens.len(), choice: Some(choice) };
                }
                (Some(choice), _) => self.finish(choices.texts[choice].clone()),
                (None, &[only]) => {
                    self.force(&node.tokens);
                    at = only;
                    continue;
                }
                (None, _) => self.state = State::Choosing { node: at },
            }
            return;
        }
    }

    fn write(&mut self, from: usize, choice: Option<usize>, stopped: bool) {
        let written = &self.response.tokens[from..];
        let full = written.len() >= self.decoding.max_tokens;
        let slot = choice
            .zip(self.choices.as_ref())
            .and_then(|(choice, all)| all.texts[choice].split_once(SLOT));
        if !(stopped || full || slot.is_some()) {
            return;
        }
        let text = self.tokenizer.decode(written);
        let (before, after) = slot.unwrap_or_default();
        let end = text.find(after).filter(|_| !after.is_empty());
        if stopped || full || end.is_some() {
            self.response.truncated = !stopped && end.is_none();
            self.finish([before, &text[..end.unwrap_or(text.len())], after].concat());
        }
    }

    fn finish(&mut self, answer: String) {
        self.response.text = self.tokenizer.decode(&self.response.tokens[..self.thought]) + &answer;
        self.response.answer = answer;
        self.state = State::Done;
    }
}
