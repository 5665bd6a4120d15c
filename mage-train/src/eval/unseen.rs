//! Finding the words of a test that the tiny model never met.

use std::collections::BTreeSet;

use crate::agent::Agent;
use crate::data::{self, MetaEpisode};
use crate::error::Result;

/// The most that are looked up, and that are named.
const LOOKED_UP: usize = 2000;
const NAMED: usize = 8;

/// Words that observations have shown, each with the space before it if it had one.
#[derive(Default)]
pub(super) struct Words(BTreeSet<String>);

impl Words {
    pub fn add(&mut self, played: &MetaEpisode) {
        /// Later tasks seldom show anything new.
        const TASKS: u32 = 64;
        for episode in played.episodes.iter().filter(|_| played.task < TASKS) {
            for text in data::observations(episode).map(|seen| &seen.text) {
                let mut start = 0;
                for piece in text.split_inclusive(|c: char| !c.is_alphabetic()) {
                    let word = piece.trim_end_matches(|c: char| !c.is_alphabetic());
                    let space = if text[..start].ends_with(' ') { " " } else { "" };
                    if !word.is_empty() && self.0.len() < LOOKED_UP {
                        self.0.insert(format!("{space}{word}"));
                    }
                    start += piece.len();
                }
            }
        }
    }

    /// The first few that `agent` needs several tokens for.
    pub fn unseen_by(&self, agent: &dyn Agent) -> Result<Vec<String>> {
        let length = |text: &str| Ok(agent.tokens(text)?.map_or(0, |ids| ids.len()));
        let one_more = length("..")?;
        let mut unseen = BTreeSet::new();
        for word in &self.0 {
            let tokens: Result<usize> = length(&format!(".{word}"));
            if tokens? > one_more && unseen.len() < NAMED {
                unseen.insert(word.trim().to_owned());
            }
        }
        Ok(unseen.into_iter().collect())
    }
}
