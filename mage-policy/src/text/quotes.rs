//! An answer that is several choices in a row, none of them twice.

use std::sync::Arc;

use super::choices::Choices;

/// Which tokens may come next in such an answer. A step takes time linear in the choices left.
pub(super) struct Quoter {
    choices: Arc<Choices>,
    stop: u32,
    max_tokens: usize,
    /// The tokens that further choices may still take.
    room: usize,
    /// The choices that have not been written.
    unused: Vec<usize>,
    /// Those of them that start with the `depth` tokens written since the last whole choice.
    open: Vec<usize>,
    depth: usize,
    answer: String,
}

impl Quoter {
    /// The first choice may have any length, so that every choice can be an answer.
    pub fn new(choices: Arc<Choices>, stop: u32, max_tokens: usize) -> Self {
        let mut unused = Vec::from_iter(0..choices.texts.len());
        unused.retain(|&choice| !choices.tokens(choice).is_empty());
        let open = unused.clone();
        Self {
            choices,
            stop,
            max_tokens,
            room: max_tokens,
            unused,
            open,
            depth: 0,
            answer: String::new(),
        }
    }

    /// The most tokens of an answer.
    pub fn longest(&self) -> usize {
        self.choices.longest().max(self.max_tokens.saturating_add(1))
    }

    /// The tokens of `answer` and a stop token, less any choices at its end that do not fit. It is
    /// `None` unless `answer` is made of choices.
    pub fn tokenise(&self, mut answer: &str) -> Option<Vec<u32>> {
        let texts = &self.choices.texts;
        let mut tokens = Vec::new();
        while !answer.is_empty() {
            let starts = (0..texts.len())
                .filter(|&own| !texts[own].is_empty() && answer.starts_with(&texts[own]));
            let choice = starts.max_by_key(|&own| texts[own].len())?;
            if !tokens.is_empty()
                && tokens.len() + self.choices.tokens(choice).len() > self.max_tokens
            {
                break;
            }
            tokens.extend(self.choices.tokens(choice));
            answer = &answer[texts[choice].len()..];
        }
        tokens.push(self.stop);
        Some(tokens)
    }

    /// The tokens that may come next, in ascending order. There is always one.
    pub fn allowed(&self) -> Vec<u32> {
        let next = |&choice: &usize| self.choices.tokens(choice).get(self.depth).copied();
        let mut tokens = Vec::from_iter(self.open.iter().filter_map(next));
        if let Some(whole) = self.whole() {
            tokens.extend(self.followers(whole).map(|choice| self.choices.tokens(choice)[0]));
        }
        if self.whole().is_some() || tokens.is_empty() {
            tokens.push(self.stop);
        }
        tokens.sort_unstable();
        tokens.dedup();
        tokens
    }

    /// Takes one of the allowed tokens, and gives the answer if that ends it. Where one choice is the
    /// start of another, a token that could go on with the longer one does.
    pub fn accept(&mut self, token: u32) -> Option<String> {
        let choices = self.choices.clone();
        let goes_on =
            |choice: usize, depth: usize| choices.tokens(choice).get(depth) == Some(&token);
        if !self.open.iter().any(|&choice| goes_on(choice, self.depth))
            && let Some(whole) = self.whole()
        {
            self.answer.push_str(&choices.texts[whole]);
            self.open = self.followers(whole).collect();
            self.unused.retain(|&choice| choices.tokens(choice) != choices.tokens(whole));
            self.room = self.room.saturating_sub(self.depth);
            self.depth = 0;
        }
        self.open.retain(|&choice| goes_on(choice, self.depth));
        self.depth += 1;
        self.open.is_empty().then(|| std::mem::take(&mut self.answer))
    }

    /// The choice whose last token has just been written, if there is one.
    fn whole(&self) -> Option<usize> {
        self.open.iter().copied().find(|&choice| self.choices.tokens(choice).len() == self.depth)
    }

    /// The choices that fit after `whole`.
    fn followers(&self, whole: usize) -> impl Iterator<Item = usize> {
        let room = self.room.saturating_sub(self.depth);
        self.unused.iter().copied().filter(move |&choice| {
            let tokens = self.choices.tokens(choice);
            tokens.len() <= room && tokens != self.choices.tokens(whole)
        })
    }
}
