//! The passage from quotes to free notes. A loss under constrained decoding never moves the tokens
//! that were not allowed, so the policy first imitates its own quotes over the whole vocabulary.

use mage_policy::Support;

use super::Trainer;
use crate::agent::Learner;
use crate::data::{Batch, MetaEpisode, Turn};
use crate::error::Result;
use crate::report::Mean;

impl Trainer {
    /// Takes one step of imitation on the notes of `batch` that were followed by at least the mean
    /// reward, over all ranks, of an episode that read a note in the same environment.
    pub(super) fn imitate_quotes(
        &self,
        learner: &mut dyn Learner,
        batch: &Batch,
        learning_rate: f64,
    ) -> Result<()> {
        let mut notes = Vec::new();
        let mut means = vec![Mean::default(); self.environments.len()];
        for (group, place) in batch.groups.iter().zip(self.places(batch)) {
            for (turn, pay) in group.members.iter().flat_map(paid_notes) {
                means[place].add(pay);
                notes.push((turn, place, pay));
            }
        }
        let ranks = self.ranks.gather(means)?;
        let mean = |place: usize| ranks.iter().map(|means| means[place]).sum::<Mean>().get();
        // Where all were paid alike, rounding may put their mean above them.
        notes.retain(|&(_, place, pay)| pay >= mean(place) - 1e-9);
        let unconstrained = |(turn, ..): (&Turn, _, _)| {
            let mut turn = turn.clone();
            turn.response.supports.fill(Support::Any);
            turn
        };
        let turns = Vec::from_iter(notes.into_iter().map(unconstrained));
        self.imitation_step(learner, &turns, learning_rate).map(drop)
    }
}

/// Each note, with the reward of the episode after it.
fn paid_notes(member: &MetaEpisode) -> impl Iterator<Item = (&Turn, f64)> {
    let notes = member.turns.iter().filter(|turn| turn.is_note() && !member.failed);
    notes.filter_map(|turn| Some((turn, member.episodes.get(turn.episode as usize)?.reward())))
}
