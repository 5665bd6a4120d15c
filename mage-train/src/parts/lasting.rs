//! Credit for a note that rewrites the memory.

use std::sync::Arc;

use super::{Credit, Returns, Reward};
use crate::data::{Kind, MetaEpisode};

/// Gives each note the total reward of all later episodes as its return, and leaves the other turns'
/// credits to the inner [`Returns`].
///
/// What a rewrite drops is gone for good, and what it keeps may first pay many episodes later, where a
/// discount would have left it no credit.
#[derive(Clone)]
pub struct LastingNotes(pub Arc<dyn Returns>);

impl Returns for LastingNotes {
    fn credits(&self, member: &MetaEpisode, rewards: &[Reward]) -> Vec<Credit> {
        let mut credits = self.0.credits(member, rewards);
        let mut later = 0.0;
        for ((turn, reward), credit) in member.turns.iter().zip(rewards).zip(&mut credits).rev() {
            if turn.kind == Kind::Act {
                later += reward.value;
            } else if turn.is_note() {
                *credit = Credit::new(reward.value, reward.value + later, reward.penalty);
            }
        }
        credits
    }
}
