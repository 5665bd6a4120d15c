//! Swapping in a program's own parts.

use std::sync::Arc;

use mage_context::MemoryKind;

use super::Config;
use crate::envs::Made;
use crate::error::Result;
use crate::parts::{
    Estimator, LearnedShaping, Learning, MemoryStore, Objective, Returns, Role, Scaffold, Shaping,
    TaskSource, within_task,
};
use crate::plan::Program;

/// Each of these puts a part of your own in the method, under a `name` that the run records.
impl Config {
    /// Uses your own environment in place of `env.command`, wherever
    /// [`World::of`](crate::World::of) is asked for one, as in an experiment.
    pub fn with_environment(
        &self,
        name: &str,
        make: impl Fn() -> Made + Send + Sync + 'static,
    ) -> Result<Self> {
        self.refuse_mix("your own environment")?;
        if !self.lacks_environment() {
            let cause = "your own environment takes the place of `process` with no env.command, or of `dataset` with no files";
            return Err(self.error("env.name", cause));
        }
        self.with_part(Role::Environment, name, |to| to.environment = Some(Arc::new(make)))
    }

    /// Uses your own source of training tasks, such as a curriculum.
    pub fn with_tasks(&self, name: &str, tasks: impl TaskSource + 'static) -> Result<Self> {
        self.with_part(Role::Tasks, name, |to| to.parts.tasks = Some(Arc::new(tasks)))
    }

    /// Uses your own order of turns.
    pub fn with_scaffold(&self, name: &str, scaffold: impl Scaffold + 'static) -> Result<Self> {
        self.with_part(Role::Scaffold, name, |to| to.parts.scaffold = Some(Arc::new(scaffold)))
    }

    /// Uses your own kind of memory within a task, in place of `meta.memory`.
    pub fn with_memory(&self, name: &str, memory: impl MemoryKind + 'static) -> Result<Self> {
        self.with_part(Role::Memory, name, |to| to.parts.memory = Some(within_task(memory)))
    }

    /// Uses a memory that sees the present episode, or outlives a task, in place of `meta.memory`.
    pub fn with_memory_store(&self, name: &str, store: impl MemoryStore + 'static) -> Result<Self> {
        self.with_part(Role::Memory, name, |to| to.parts.memory = Some(Arc::new(store)))
    }

    /// Adds your own reward shaping.
    pub fn with_shaping(&self, name: &str, shaping: impl Shaping + 'static) -> Result<Self> {
        self.with_part(Role::Shaping, name, |to| to.parts.shaping = Some(Arc::new(shaping)))
    }

    /// Adds reward shaping that learns, such as a curiosity bonus.
    pub fn with_learned_shaping(
        &self,
        name: &str,
        part: impl LearnedShaping + 'static,
    ) -> Result<Self> {
        self.with_part(Role::LearnedShaping, name, |to| {
            to.parts.learned_shaping = Some(Arc::new(part))
        })
    }

    /// Uses your own way to learn from play, in place of the policy gradient.
    pub fn with_learning(&self, name: &str, learning: impl Learning + 'static) -> Result<Self> {
        self.with_part(Role::Learning, name, |to| to.parts.learning = Some(Arc::new(learning)))
    }

    /// Uses your own scores and returns.
    pub fn with_returns(&self, name: &str, returns: impl Returns + 'static) -> Result<Self> {
        self.with_part(Role::Returns, name, |to| to.parts.returns = Some(Arc::new(returns)))
    }

    /// Uses your own advantage estimator.
    pub fn with_estimator(&self, name: &str, estimator: impl Estimator + 'static) -> Result<Self> {
        self.with_part(Role::Estimator, name, |to| to.parts.estimator = Some(Arc::new(estimator)))
    }

    /// Uses your own policy loss, in place of `loss.objective`.
    pub fn with_objective(&self, name: &str, objective: impl Objective + 'static) -> Result<Self> {
        self.with_part(Role::Objective, name, |to| to.parts.objective = Some(Arc::new(objective)))
    }

    /// Records `name` in `role`. An empty name records that the part is built in.
    pub(crate) fn naming(&self, role: Role, name: &str) -> Result<Self> {
        self.edit(|recipe| drop(recipe.parts.insert(role.name().into(), name.into())))
    }

    fn with_part(&self, role: Role, name: &str, put: impl FnOnce(&mut Program)) -> Result<Self> {
        if name.is_empty() {
            return Err(self.error("parts", format!("the {} needs a name", role.name())));
        }
        self.naming(role, name)?.changed(|sources| {
            let program = &mut sources.program;
            put(program);
            program.roles.push(role);
            // What a checkpoint held belongs to the part that this one replaces.
            program
                .saved
                .iter_mut()
                .for_each(|saved| drop(Arc::make_mut(saved).states.remove(role.name())));
        })
    }
}
