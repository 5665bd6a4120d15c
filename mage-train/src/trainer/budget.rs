//! How many groups an update plays under `train.token_budget`.
//!
//! What a group costs depends on the task. Where tasks repeat one another's prompts, many groups cost
//! no more than a few, and take the noise out of the gradient.

use crate::plan::Plan;

/// The most groups of a run's first update.
const FIRST: usize = 2;
/// The most groups of its first after the early updates, which do not tell its cost.
const FIRST_AFTER_EARLY: usize = 8;
/// The most that an update's groups may be multiplied by for the next.
const GROWTH: f64 = 4.0;
/// The share of the budget for an update on histories, which needs no pairs of notes to compare.
const HISTORY_SHARE: f64 = 0.4;

pub(crate) struct Budget {
    /// The distinct tokens of an update. 0 is no budget.
    tokens: usize,
    most_groups: usize,
    history_updates: u32,
    early_updates: u32,
}

impl Budget {
    pub fn of(plan: &Plan) -> Self {
        let train = &plan.recipe.train;
        Self {
            tokens: train.token_budget,
            most_groups: train.tasks,
            history_updates: plan.history_updates(),
            early_updates: plan.early_updates(),
        }
    }

    /// The groups of `update`, given what the last one `planned` for it.
    pub fn groups(&self, update: u32, planned: Option<usize>) -> usize {
        if self.tokens == 0 {
            return self.most_groups;
        }
        let most = if update == self.early_updates + 1 { FIRST_AFTER_EARLY } else { usize::MAX };
        planned.unwrap_or(FIRST).min(most).min(self.most_groups)
    }

    /// Whether there is a budget, and `update` is the first of all or the first after the early ones.
    pub fn is_first_of_its_kind(&self, update: u32) -> bool {
        self.tokens > 0 && [1, self.early_updates + 1].contains(&update)
    }

    /// The distinct tokens that `update` should have.
    pub fn tokens_at(&self, update: u32) -> f64 {
        self.tokens as f64 * if update <= self.history_updates { HISTORY_SHARE } else { 1.0 }
    }

    /// The plan for the update after `update`, whose `groups` came to this many distinct `tokens`.
    pub fn plan(&self, update: u32, groups: usize, tokens: usize) -> Option<usize> {
        let budget = self.tokens_at(update);
        let factor = (budget / tokens as f64).min(GROWTH);
        (budget > 0.0).then(|| (groups as f64 * factor).round().max(1.0) as usize)
    }

    /// The distinct tokens of the updates after `update`, whose `groups` came to this many `tokens`.
    pub fn expected(&self, update: u32, groups: usize, tokens: usize) -> f64 {
        let with_all_groups = (tokens * self.most_groups) as f64 / groups.max(1) as f64;
        if self.tokens == 0 { tokens as f64 } else { self.tokens_at(update).min(with_all_groups) }
    }
}
