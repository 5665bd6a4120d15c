//! The answers that constrained decoding allows, as tokens and as text.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::tokenizer::Tokenizer;
use crate::error::{Error, Result};

pub(crate) const SLOT: char = '…';

/// The token sequences of a list of choices, as a trie whose root is node 0.
pub(crate) struct Choices {
    pub(super) texts: Vec<String>,
    /// Each choice's tokens, up to its slot or through its stop token.
    sequences: Vec<Vec<u32>>,
    pub(super) nodes: Vec<TrieNode>,
    /// By the text before a slot: the endings to choose from, where there are several.
    pub(super) endings: BTreeMap<String, Arc<Choices>>,
}

pub(super) struct TrieNode {
    pub tokens: Arc<[u32]>,
    pub children: Vec<usize>,
    /// The choice that ends here, or whose slot opens here.
    pub choice: Option<usize>,
}

impl Choices {
    pub fn new(texts: &[String], tokenizer: &Tokenizer) -> Result<Self> {
        if texts.is_empty() {
            return Err(Error::Input("constrained decoding needs at least one choice".into()));
        }
        let mut nodes = vec![(BTreeMap::new(), None)];
        let mut sequences = Vec::new();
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
            sequences.push(tokens);
        }
        let node = |(next, choice): (BTreeMap<u32, usize>, _)| TrieNode {
            tokens: next.keys().copied().collect(),
            children: next.into_values().collect(),
            choice,
        };
        let mut shared: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for (before, after) in texts.iter().filter_map(|text| text.split_once(SLOT)) {
            shared.entry(before).or_default().push(after.replace(SLOT, "..."));
        }
        let mut endings = BTreeMap::new();
        for (before, afters) in shared.into_iter().filter(|(_, afters)| afters.len() > 1) {
            endings.insert(before.into(), Arc::new(Self::new(&afters, tokenizer)?));
        }
        let nodes = nodes.into_iter().map(node).collect();
        Ok(Self { texts: texts.to_vec(), sequences, nodes, endings })
    }

    /// The tokens of a choice that has no slot, without its stop token.
    pub(super) fn tokens(&self, choice: usize) -> &[u32] {
        self.sequences[choice].split_last().map_or(&[], |(_, tokens)| tokens)
    }

    fn slots(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.texts.iter().filter_map(|text| text.split_once(SLOT))
    }

    fn fixed(&self) -> impl Iterator<Item = &str> {
        self.texts.iter().map(String::as_str).filter(|text| !text.contains(SLOT))
    }

    /// The tokens of `answer`, which must be a choice or fill one's slot, and the slot's ending.
    pub(super) fn tokenise(&self, answer: &str, tokenizer: &Tokenizer) -> Result<(Vec<u32>, &str)> {
        if let Some(choice) =
            self.texts.iter().position(|text| text == answer && !text.contains(SLOT))
        {
            return Ok((self.sequences[choice].clone(), ""));
        }
        let fits = self.texts.iter().zip(&self.sequences).filter_map(|(text, sequence)| {
            let (before, after) = text.split_once(SLOT)?;
            Some((
                sequence,
                answer.strip_prefix(before).filter(|rest| rest.ends_with(after))?,
                after,
            ))
        });
        let (sequence, filling, after) = fits
            .min_by_key(|(_, filling, after)| filling.len() - after.len())
            .ok_or_else(|| Error::Input(format!("`{answer}` is not one of the choices")))?;
        Ok(([sequence.clone(), tokenizer.encode_text(filling)?].concat(), after))
    }

    /// The choice that `text` has completed, which was written freely from `opened` on.
    pub(super) fn completed<'t>(&self, opened: &str, text: &'t str) -> Option<&'t str> {
        if self.fixed().any(|fixed| fixed == text) {
            return Some(text);
        }
        let end = |(before, after): (&str, &str)| {
            let rest = text.strip_prefix(before).filter(|_| before.starts_with(opened))?;
            Some(before.len() + rest.find(after).filter(|_| !after.is_empty())? + after.len())
        };
        self.slots().filter_map(end).max().map(|end| &text[..end])
    }

    /// Whether `text` is the start of a longer choice that has no slot.
    pub(super) fn leads_on(&self, text: &str) -> bool {
        self.fixed().any(|fixed| fixed.len() > text.len() && fixed.starts_with(text))
    }

    /// Whether `text`, whose first `done` bytes complete a choice, could yet become another.
    pub(super) fn may_grow(&self, text: &str, done: usize) -> bool {
        let grows = |(before, after): (&str, &str)| match text.strip_prefix(before) {
            None => before.starts_with(text),
            Some(_) if before.len() >= done => true,
            Some(rest) => rest.char_indices().any(|(at, _)| {
                let tail = &rest[at..];
                before.len() + at < done && tail.len() < after.len() && after.starts_with(tail)
            }),
        };
        self.leads_on(text) || self.slots().any(grows)
    }

    /// The most tokens of a choice, apart from its slot.
    pub(super) fn longest(&self) -> usize {
        self.sequences.iter().map(Vec::len).max().unwrap_or(0)
    }

    /// The most tokens of an answer whose slot may have `free` of them.
    pub(super) fn longest_answer(&self, free: usize) -> usize {
        let ending = self.endings.values().map(|endings| endings.longest()).max().unwrap_or(0);
        match self.slots().next() {
            Some(_) => free.max(self.longest()).saturating_add(self.longest() + ending),
            None => self.longest(),
        }
    }
}
