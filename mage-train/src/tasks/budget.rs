//! How many groups an update plays under `train.token_budget`.
//!
//! What a group costs depends on the task. Where tasks repeat one another's prompts, many groups cost
//! no more than a few, and take the noise out of the gradient.

use crate::Config;

/// The groups of a run's first update.
const FIRST: usize = 2;
/// The most groups of its first with notes, whose cost the histories do not tell.
const FIRST_WITH_NOTES: usize = 8;
/// The most that an update's groups may be multiplied by for the next.
const GROWTH: f64 = 4.0;
/// The share of the budget for an update on histories, which needs no pairs of notes to compare.
const HISTORY_SHARE: f64 = 0.4;

/// The groups of `update`, given what the last one `planned` for it.
pub(crate) fn groups(config: &Config, update: u32, planned: Option<usize>) -> usize {
    let train = &config.recipe.train;
    if train.token_budget == 0 {
        return train.tasks;
    }
    let most = if update == config.history_updates() + 1 { FIRST_WITH_NOTES } else { usize::MAX };
    planned.unwrap_or(FIRST).min(most).min(train.tasks)
}

/// The plan for the update after `update`, whose `groups` came to this many distinct `tokens`.
pub(crate) fn plan(config: &Config, update: u32, groups: usize, tokens: usize) -> Option<usize> {
    let share = if update <= config.history_updates() { HISTORY_SHARE } else { 1.0 };
    let budget = share * config.recipe.train.token_budget as f64;
    let factor = (budget / tokens as f64).min(GROWTH);
    (budget > 0.0).then(|| (groups as f64 * factor).round().max(1.0) as usize)
}

/// The distinct tokens of all updates after `update`, if each spends its budget.
pub(crate) fn left(config: &Config, update: u32) -> f64 {
    let updates = config.recipe.train.updates.saturating_sub(update);
    let on_histories = config.history_updates().saturating_sub(update).min(updates);
    let shares = HISTORY_SHARE * f64::from(on_histories) + f64::from(updates - on_histories);
    shares * config.recipe.train.token_budget as f64
}
