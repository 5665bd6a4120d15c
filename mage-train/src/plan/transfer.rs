//! Plans for weights that already exist: in another environment, as an opponent, or in a new run.

use mage_policy::Precision;

use super::Plan;
use crate::error::Result;
use crate::layers::{Entry, KEYS, Layer, Origin};
use crate::parts::Role;
use crate::recipe::{Key, MIX, ModelKind, NoteForm, Scope};

/// The limits on tokens that a new task may outgrow.
pub(crate) const LIMITS: [&str; 3] =
    ["prompt.max_tokens", "policy.note_tokens", "policy.action_tokens"];

impl Plan {
    /// Its agent in `other`'s environments, with its own wording wherever `other` sets none.
    pub(crate) fn moved_to(&self, other: &Self) -> Result<Self> {
        let is_taken = |key: &&Key| {
            let origin = other.origin(&key.name);
            match key.scope() {
                Scope::Environment => true,
                Scope::Either => !origin.is_default(),
                Scope::Run => key.name == MIX || (key.name == "eval.tasks" && origin.is_chosen()),
            }
        };
        let taken = KEYS.iter().filter(is_taken).map(|key| key.name.as_str());
        let mut top: Layer = taken.map(|name| (name, other.values[name].clone())).collect();
        for key in LIMITS {
            let both = [Some(self), Some(other).filter(|other| other.origin(key).is_chosen())];
            let sizes = both.into_iter().filter_map(|plan| plan?.values[key].value.as_integer());
            // As a default, it may still be fitted to the new task.
            top.entries.insert(key, Entry::new(sizes.max().unwrap_or(1), Origin::Default));
        }
        Ok(self.under(top)?.alone())
    }

    /// The plan of an opponent that is `model`, which `url` may serve. It plays with the learner's prompts.
    pub(crate) fn for_opponent(&self, model: &str, url: &str) -> Result<Self> {
        let mut top = self.changes(|recipe| {
            let policy = &mut recipe.policy;
            policy.model = model.into();
            policy.url = url.into();
            policy.lora_rank = 0;
            policy.known_words.clear();
            recipe.train.init_from.clear();
            recipe.parts.remove(Role::Learner.name());
        })?;
        for key in LIMITS {
            top.entries.insert(key, Entry::new(self.values[key].value.clone(), Origin::OtherModel));
        }
        self.under(top)
    }

    /// The plan for playing the policy that `update` left.
    pub(crate) fn after_update(&self, update: u32) -> Result<Self> {
        match self.quotes_at(0) && !self.quotes_at(update) {
            true => self.edited(|recipe| recipe.policy.notes = NoteForm::Free),
            false => Ok(self.clone()),
        }
    }

    /// The keys that describe its weights.
    pub(crate) fn model_keys(&self) -> impl Iterator<Item = &'static Key> {
        let is_tiny = self.model() == ModelKind::Tiny;
        let has_lora = self.recipe.policy.lora_rank > 0;
        KEYS.iter().filter(move |key| match key.split() {
            ("policy.tiny", _) => is_tiny,
            ("policy", "lora_alpha" | "lora_layers") => has_lora,
            _ => key.of_model,
        })
    }

    /// Fails if the user has described another model than that of `run`, whose weights it is to have.
    pub(crate) fn check_model_of(&self, run: &Self) -> Result<()> {
        let differs =
            |key: &&Key| self.origin(&key.name).is_chosen() && self.value(key) != run.value(key);
        run.model_keys().find(differs).map_or(Ok(()), |key| {
            let cause = format!("a run keeps its own model, which has {}", run.value(key));
            Err(self.error(&key.name, cause))
        })
    }

    /// Whether its adapter is trained on a base that is quantised so coarsely that it is another model.
    pub fn has_rounded_base(&self) -> bool {
        self.recipe.policy.precision == Precision::Int4 && self.recipe.policy.lora_rank > 0
    }

    /// Fails if it would train `run`'s adapter on another base than that adapter's own.
    pub(crate) fn check_base_of(&self, run: &Self) -> Result<()> {
        if run.has_rounded_base() && !self.has_rounded_base() {
            let cause = "the run's adapter belongs with its base as int4 rounds it. To go on in another \
                         precision, `mage export` it and train that model";
            return Err(self.error("policy.precision", cause));
        }
        Ok(())
    }

    /// Whether an evaluation of `other` poses the same tasks, against the same opponents.
    pub(crate) fn has_test_of(&self, other: &Self) -> bool {
        let differs =
            |key: &Key| key.defines_task() && !matches!(key.split().0, "population" | "eval");
        let pool = |plan: &Self| plan.eval_pool().ok().flatten();
        !self.differences(other).any(differs)
            && self.recipe.eval.tasks == other.recipe.eval.tasks
            && pool(self) == pool(other)
    }

    /// Whether `other` has the same environment, whatever its opponents and its number of episodes.
    pub(crate) fn has_environment_of(&self, other: &Self) -> bool {
        !self.differences(other).any(|key| key.split().0 == "env" && key.defines_task())
    }
}
