//! A training method as a value, put together from its parts.

use std::collections::BTreeMap;
use std::sync::Arc;

use dyn_clone::arc_make_mut;
use mage_context::Memory;
use serde_json::Value;

use crate::data::Experience;
use crate::error::Result;
use crate::parts::{
    Estimator, LastingNotes, LearnedShaping, Learning, MemoryStore, Objective, Penalties,
    Persistent, Reflexion, Returns, Role, Scaffold, Shaping, TaskSource, Uniform, within_task,
};
use crate::recipe::{Answering, CreditKind, Recipe};

/// A training method, as its [parts](crate::parts). [`Plan::method`](crate::Plan::method) gives a run's.
#[derive(Clone)]
#[non_exhaustive]
pub struct Method {
    /// Chooses the task that each group plays.
    pub tasks: Arc<dyn TaskSource>,
    /// Decides which turn comes next.
    pub scaffold: Arc<dyn Scaffold>,
    /// Decides what a prompt recalls.
    pub memory: Arc<dyn MemoryStore>,
    /// Adjust each turn's reward and penalty, in this order.
    pub shaping: Vec<Arc<dyn Shaping>>,
    /// Adjusts them once more, by a model that it fits.
    pub learned_shaping: Option<Arc<dyn LearnedShaping>>,
    /// Gives each turn's score and return.
    pub returns: Arc<dyn Returns>,
    /// Gives each turn's advantage.
    pub estimator: Arc<dyn Estimator>,
    /// Gives each turn's loss.
    pub objective: Arc<dyn Objective>,
    /// Takes an update's optimiser steps itself, in place of the policy gradient.
    pub learning: Option<Arc<dyn Learning>>,
    /// Whether it trains on single episodes, and so has no memory within a task.
    pub(crate) single_episodes: bool,
    /// Whether its memory is another than that of `meta.memory`.
    pub(crate) has_own_memory: bool,
}

/// The parts that a built-in method or a program puts in place of MAGE's.
#[derive(Clone, Default)]
pub(crate) struct Parts {
    pub tasks: Option<Arc<dyn TaskSource>>,
    pub scaffold: Option<Arc<dyn Scaffold>>,
    pub memory: Option<Arc<dyn MemoryStore>>,
    pub shaping: Option<Arc<dyn Shaping>>,
    pub learned_shaping: Option<Arc<dyn LearnedShaping>>,
    pub returns: Option<Arc<dyn Returns>>,
    pub estimator: Option<Arc<dyn Estimator>>,
    pub objective: Option<Arc<dyn Objective>>,
    pub learning: Option<Arc<dyn Learning>>,
    /// Train on single episodes, in groups as much larger.
    pub single_episodes: bool,
}

/// The saved state of each part that changes during a run, by its role's name.
pub(crate) type PartStates = BTreeMap<String, Value>;

impl Method {
    /// Each part is the `program`'s, or else the `built_in` method's, or else MAGE's.
    pub(crate) fn new(recipe: &Recipe, built_in: Parts, program: Parts) -> Self {
        let Recipe { credit, policy, .. } = recipe;
        let penalties: Arc<dyn Shaping> = Arc::new(Penalties {
            scale: credit.reward_scale,
            invalid: credit.invalid_penalty,
            length: credit.length_penalty,
            limits: [policy.action_tokens, policy.note_tokens],
            is_free: policy.decoding == Answering::Free,
        });
        let single_episodes = built_in.single_episodes;
        let memory = program.memory.filter(|_| !single_episodes).or(built_in.memory);
        let plain_memory = if single_episodes { Memory::None } else { recipe.meta.memory };
        let mut returns = built_in.returns.unwrap_or(credit.returns(CreditKind::Differential));
        if plain_memory == Memory::Rewrite && memory.is_none() {
            returns = Arc::new(LastingNotes(returns));
        }
        let estimator = program.estimator.or(built_in.estimator);
        let objective = program.objective.or(built_in.objective);
        Self {
            tasks: program.tasks.or(built_in.tasks).unwrap_or(Arc::new(Uniform)),
            scaffold: program.scaffold.or(built_in.scaffold).unwrap_or(Arc::new(Reflexion)),
            has_own_memory: memory.is_some(),
            memory: memory.unwrap_or(within_task(plain_memory)),
            shaping: [penalties]
                .into_iter()
                .chain(built_in.shaping)
                .chain(program.shaping)
                .collect(),
            learned_shaping: program.learned_shaping.or(built_in.learned_shaping),
            returns: program.returns.unwrap_or(returns),
            estimator: estimator.unwrap_or(Arc::new(recipe.advantage.estimator())),
            objective: objective.unwrap_or(recipe.loss.objective()),
            learning: program.learning.or(built_in.learning),
            single_episodes,
        }
    }

    /// Whether an update changes the model's weights, and not only a memory.
    pub(crate) fn trains_weights(&self) -> bool {
        self.learning.as_ref().is_none_or(|learning| learning.trains_weights())
    }

    /// Shows an update's groups to the parts that learn from them.
    pub(crate) fn commit(&mut self, groups: &[Vec<Experience>]) {
        arc_make_mut(&mut self.tasks).commit(groups);
        arc_make_mut(&mut self.memory).commit(groups);
        self.learned_shaping.iter_mut().for_each(|shaping| arc_make_mut(shaping).commit(groups));
    }

    pub(crate) fn save(&self) -> Result<PartStates> {
        let mut states = PartStates::new();
        let parts: [(Role, Option<&dyn Persistent>); 4] = [
            (Role::Tasks, Some(&*self.tasks)),
            (Role::Memory, Some(&*self.memory)),
            (Role::LearnedShaping, self.learned_shaping.as_deref().map(|part| part as _)),
            (Role::Learning, self.learning.as_deref().map(|part| part as _)),
        ];
        for (role, part) in parts {
            let role = role.name();
            let state = part.map_or(Ok(Value::Null), Persistent::save);
            match state.map_err(|error| error.within(format!("cannot save the part `{role}`")))? {
                Value::Null => {}
                state => drop(states.insert(role.into(), state)),
            }
        }
        Ok(states)
    }

    pub(crate) fn load(&mut self, states: &PartStates) -> Result<()> {
        for (role, state) in states {
            let part: Option<&mut dyn Persistent> = match Role::named(role) {
                Some(Role::Tasks) => Some(arc_make_mut(&mut self.tasks) as _),
                Some(Role::Memory) => Some(arc_make_mut(&mut self.memory) as _),
                Some(Role::Learning) => self.learning.as_mut().map(|part| arc_make_mut(part) as _),
                _ => self.learned_shaping.as_mut().map(|part| arc_make_mut(part) as _),
            };
            let loaded = part.map_or(Ok(()), |part| part.load(state.clone()));
            loaded.map_err(|error| error.within(format!("cannot restore the part `{role}`")))?;
        }
        Ok(())
    }
}
