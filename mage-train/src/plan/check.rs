//! Refusing keys that are each in range, but wrong together.

use mage_population::GameKind;

use super::Plan;
use crate::error::Result;
use crate::parts::Role;
use crate::recipe::{Answering, NoteForm, Schedule};

/// The most meta-episodes in an update.
const MAX_BATCH: usize = 1 << 20;

impl Plan {
    pub(super) fn check(&self) -> Result<()> {
        let values = &self.recipe;
        if values.train.tasks * self.group_size() > MAX_BATCH {
            return Err(self.error(
                "train.tasks",
                format!("an update may have at most {MAX_BATCH} meta-episodes"),
            ));
        }
        match (values.policy.decoding, values.policy.thinking, values.policy.thinking_budget) {
            (Answering::Free, _, 1..) => {
                let cause = "it is for constrained decoding; a free response's limit is \
                    policy.action_tokens";
                return Err(self.error("policy.thinking_budget", cause));
            }
            (Answering::Constrained, true, 0) => {
                return Err(self.error(
                    "policy.thinking",
                    "under constrained decoding it needs a policy.thinking_budget",
                ));
            }
            _ => {}
        }
        if self.game().is_some() && values.warm_start.teacher {
            return Err(self.error("warm_start.teacher", "a game has no teacher"));
        }
        if self.pool()?.is_none() && self.game().is_some() {
            return Err(self.error("population.opponents", "a game needs at least one opponent"));
        }
        if self.is_prioritised() && (self.pool()?.is_none() || values.advantage.mixed_groups) {
            let cause = "prioritised needs opponents, and groups that each meet one of them";
            return Err(self.error("population.sampling", cause));
        }
        if let Schedule::Line(ends) = values.meta.turn_limit
            && ends.iter().any(|&end| end < 1.0)
        {
            return Err(self.error("meta.turn_limit", "a limit that changes must be at least 1"));
        }
        let warm_start = &values.warm_start;
        if warm_start.teacher && !warm_start.demonstrations.as_os_str().is_empty() {
            return Err(self.error("warm_start.teacher", "demonstrations take a teacher's place"));
        }
        if warm_start.hindsight
            && (warm_start.teacher || !warm_start.demonstrations.as_os_str().is_empty())
        {
            let cause = "it takes the place of a teacher or of demonstrations";
            return Err(self.error("warm_start.hindsight", cause));
        }
        if warm_start.hindsight && warm_start.single_tasks == 0 {
            return Err(self.error("warm_start.hindsight", "it needs warm_start.single_tasks"));
        }
        let has_decisions = |game: GameKind| game.decisions().is_ok_and(|all| !all.is_empty());
        if values.eval.exploitability && !self.game().is_some_and(has_decisions) {
            let cause = format!("it is not known for {}", self.environment());
            return Err(self.error("eval.exploitability", cause));
        }
        if values.eval.exploitability
            && (self.has_part(Role::Scaffold) || self.method.scaffold.plans())
        {
            return Err(
                self.error("eval.exploitability", "it is known only for the built-in scaffold")
            );
        }
        let learns_its_own_way = self.method.learning.is_some() && !self.has_part(Role::Learning);
        if learns_its_own_way && self.method.trains_weights() && !values.mix.is_empty() {
            return Err(self.error("train.method", "it trains in one environment, not a mix"));
        }
        let is_word = |word: &&String| match word.as_bytes() {
            [] => false,
            [b'0'..=b'9'] => true,
            _ => word.chars().all(char::is_alphabetic),
        };
        if let Some(word) = values.policy.known_words.iter().find(|word| !is_word(word)) {
            let cause =
                format!("`{}` is neither one word of letters nor one digit", word.escape_debug());
            return Err(self.error("policy.known_words", cause));
        }
        if self.known_words().is_some() && !values.policy.action_lead.is_empty() {
            return Err(
                self.error("policy.action_lead", "with policy.known_words an action has no lead")
            );
        }
        if self.known_words().is_some() && values.prompt.turns {
            return Err(
                self.error("prompt.turns", "with policy.known_words a prompt is one message")
            );
        }
        if values.policy.notes == NoteForm::Quotes
            && self.is_given("policy.notes")
            && !self.can_quote()
        {
            let cause = "quotes need constrained decoding, a local model and no policy.known_words";
            return Err(self.error("policy.notes", cause));
        }
        self.init_checkpoint()?;
        self.pool_at(0)?;
        self.eval_pool().map(drop)
    }
}
