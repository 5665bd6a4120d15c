//! What play will cost, measured on scripted meta-episodes before any model runs.

use mage_context::rough_tokens;

use super::Trainer;
use super::groups::GroupSource;
use crate::data::MetaEpisode;
use crate::error::Result;
use crate::plan::Plan;
use crate::rollout::Actor;

/// How far past its token budget an update may go, since the probe's count is rough.
pub(crate) const SLACK: f64 = 1.5;

impl Trainer {
    /// How many of `most` groups fit in `tokens` in update `update`. It is at least one.
    pub(super) fn groups_within(&self, update: u32, most: usize, tokens: f64) -> Result<usize> {
        let groups = self.scripted_groups(update, most)?;
        let fits =
            |count: &usize| tokens_of(groups[..*count].iter().flatten()) as f64 <= SLACK * tokens;
        Ok((2..=most).take_while(fits).last().unwrap_or(1))
    }

    /// The sound members of `count` groups like those of `update`, as the warm start's script plays them.
    pub(crate) fn scripted_groups(
        &self,
        update: u32,
        count: usize,
    ) -> Result<Vec<Vec<MetaEpisode>>> {
        let source = GroupSource {
            size: Plan::group_size,
            shares_env_seed: self.plan.recipe.advantage.anchor_by_prompt,
            ..self.scripted_source("probe", 0, self.portions())?
        };
        let rollout = self.training_rollout(update)?;
        let play = |number: usize| {
            let played = rollout.play(&self.members(&source, number)?, &mut Actor::Script(None))?;
            Ok(played.all.into_iter().flatten().collect())
        };
        (0..count).map(play).collect()
    }
}

/// About how many tokens a model computes for `played`, where a shared prefix counts once.
pub(crate) fn tokens_of<'a>(played: impl IntoIterator<Item = &'a MetaEpisode>) -> usize {
    let turns = played.into_iter().flat_map(|played| &played.turns);
    let mut texts =
        Vec::from_iter(turns.map(|turn| format!("{}\n{}", turn.prompt, turn.response.text)));
    texts.sort_unstable();
    let fresh = |(before, text): (&str, &String)| {
        let shared = before.bytes().zip(text.bytes()).take_while(|(a, b)| a == b).count();
        let fresh = &text[text.floor_char_boundary(shared)..];
        // A chat template closes each prompt with a few tokens.
        rough_tokens(fresh) + if fresh.contains('\n') { 4 } else { 0 }
    };
    [""].into_iter().chain(texts.iter().map(String::as_str)).zip(&texts).map(fresh).sum()
}
