//! The parts that a program swaps in. A run records their names, and only that program has them.

use std::sync::Arc;

use mage_context::MemoryKind;
use mage_env::Env;
use serde_json::Value;

use super::Config;
use crate::error::Result;
use crate::method::{Method, PartStates};
use crate::parts::{
    Estimator, LearnedShaping, Learning, MemoryStore, Objective, Returns, Scaffold, Shaping,
    TaskSource, WithinTask,
};
use crate::recipe::{MethodName, Role};

pub(crate) type Made = std::result::Result<Box<dyn Env>, mage_env::Error>;
pub(crate) type MakeEnv = Arc<dyn Fn() -> Made + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct OwnParts {
    environment: Option<MakeEnv>,
    tasks: Option<Arc<dyn TaskSource>>,
    scaffold: Option<Arc<dyn Scaffold>>,
    memory: Option<Arc<dyn MemoryStore>>,
    shaping: Option<Arc<dyn Shaping>>,
    returns: Option<Arc<dyn Returns>>,
    estimator: Option<Arc<dyn Estimator>>,
    objective: Option<Arc<dyn Objective>>,
    learned_shaping: Option<Arc<dyn LearnedShaping>>,
    learning: Option<Arc<dyn Learning>>,
    /// The roles of those.
    roles: Vec<Role>,
    /// What a checkpoint holds of a built-in method's memory.
    remembered: Option<(MethodName, Arc<Value>)>,
}

// A configuration's parts are only ever read, so a panic leaves it whole.
impl std::panic::UnwindSafe for OwnParts {}
impl std::panic::RefUnwindSafe for OwnParts {}

impl std::fmt::Debug for OwnParts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.roles.fmt(f)
    }
}

impl Config {
    /// The same with your own environment in place of `env.command`, wherever
    /// [`World::of`](crate::World::of) is asked for one, as in an experiment.
    pub fn with_environment(
        &self,
        name: &str,
        make: impl Fn() -> Made + Send + Sync + 'static,
    ) -> Result<Self> {
        self.refuse_mix("your own environment")?;
        if !self.lacks_environment() {
            let cause = "your own environment takes the place of `process` with no env.command";
            return Err(self.error("env.name", cause));
        }
        self.with_part(Role::Environment, name, |parts| parts.environment = Some(Arc::new(make)))
    }

    /// The program's own environment, unless the keys name another.
    pub(crate) fn own_environment(&self) -> Result<Option<MakeEnv>> {
        if !self.lacks_environment() {
            return Ok(None);
        }
        self.require(&[Role::Environment]).map(|()| self.parts.environment.clone())
    }

    fn lacks_environment(&self) -> bool {
        self.recipe.env.name == "process" && self.recipe.env.command.is_empty()
    }

    /// The same with your own source of training tasks. A run records its `name`.
    pub fn with_tasks(&self, name: &str, tasks: impl TaskSource + 'static) -> Result<Self> {
        self.with_part(Role::Tasks, name, |parts| parts.tasks = Some(Arc::new(tasks)))
    }

    /// The same with your own order of turns.
    pub fn with_scaffold(&self, name: &str, scaffold: impl Scaffold + 'static) -> Result<Self> {
        self.with_part(Role::Scaffold, name, |parts| parts.scaffold = Some(Arc::new(scaffold)))
    }

    /// The same with your own kind of memory, in place of `meta.memory`.
    pub fn with_memory(&self, name: &str, memory: impl MemoryKind + 'static) -> Result<Self> {
        self.with_part(Role::Memory, name, |parts| parts.memory = Some(WithinTask::store(memory)))
    }

    /// The same for a memory that sees the present, or outlives a task.
    pub fn with_memory_store(&self, name: &str, store: impl MemoryStore + 'static) -> Result<Self> {
        self.with_part(Role::Memory, name, |parts| parts.memory = Some(Arc::new(store)))
    }

    /// The same with your own changes to rewards.
    pub fn with_shaping(&self, name: &str, shaping: impl Shaping + 'static) -> Result<Self> {
        self.with_part(Role::Shaping, name, |parts| parts.shaping = Some(Arc::new(shaping)))
    }

    /// The same with changes to rewards that learn.
    pub fn with_learned_shaping(
        &self,
        name: &str,
        shaping: impl LearnedShaping + 'static,
    ) -> Result<Self> {
        self.with_part(Role::LearnedShaping, name, |parts| {
            parts.learned_shaping = Some(Arc::new(shaping))
        })
    }

    /// The same with your own way to learn from play, in place of credit and the objective.
    pub fn with_learning(&self, name: &str, learning: impl Learning + 'static) -> Result<Self> {
        self.with_part(Role::Learning, name, |parts| parts.learning = Some(Arc::new(learning)))
    }

    /// The same with your own scores and returns.
    pub fn with_returns(&self, name: &str, returns: impl Returns + 'static) -> Result<Self> {
        self.with_part(Role::Returns, name, |parts| parts.returns = Some(Arc::new(returns)))
    }

    /// The same with your own advantage estimator.
    pub fn with_estimator(&self, name: &str, estimator: impl Estimator + 'static) -> Result<Self> {
        self.with_part(Role::Estimator, name, |parts| parts.estimator = Some(Arc::new(estimator)))
    }

    /// The same with your own objective, in place of `loss.objective`.
    pub fn with_objective(&self, name: &str, objective: impl Objective + 'static) -> Result<Self> {
        self.with_part(Role::Objective, name, |parts| parts.objective = Some(Arc::new(objective)))
    }

    /// The method that `train.method` names, with any parts of your own in their places.
    pub fn method(&self) -> Method {
        let mut built_in = Method::of(&self.recipe);
        let own = self.parts.clone();
        if let Some((_, state)) = own.remembered.filter(|(of, _)| *of == self.recipe.train.method) {
            let loaded = dyn_clone::arc_make_mut(&mut built_in.memory).load(Value::clone(&state));
            loaded.expect("`restored` has loaded it once");
        }
        let memory = own.memory.filter(|_| self.recipe.train.method.is_meta());
        Method {
            tasks: own.tasks.unwrap_or(built_in.tasks),
            scaffold: own.scaffold.unwrap_or(built_in.scaffold),
            memory: memory.unwrap_or(built_in.memory),
            shaping: built_in.shaping.into_iter().chain(own.shaping).collect(),
            returns: own.returns.unwrap_or(built_in.returns),
            estimator: own.estimator.unwrap_or(built_in.estimator),
            objective: own.objective.unwrap_or(built_in.objective),
            learned_shaping: own.learned_shaping.or(built_in.learned_shaping),
            learning: own.learning.or(built_in.learning),
        }
    }

    /// Whether a program's own part has this role.
    pub(crate) fn has_part(&self, role: Role) -> bool {
        self.recipe.parts.contains_key(role.name())
    }

    /// Whether any part changes as a run goes on.
    pub(crate) fn has_changing_parts(&self) -> bool {
        let roles = [Role::Tasks, Role::Memory, Role::LearnedShaping, Role::Learning];
        self.recipe.train.method.has_changing_parts()
            || roles.into_iter().any(|role| self.has_part(role))
    }

    /// Fails if a part that playing needs is another program's.
    pub(crate) fn require_to_play(&self) -> Result<()> {
        self.require(&[Role::Scaffold, Role::Memory])
    }

    /// The same for those that training needs.
    pub(crate) fn require_to_train(&self) -> Result<()> {
        self.require_to_play()?;
        self.require(&[
            Role::Tasks,
            Role::Shaping,
            Role::Returns,
            Role::Estimator,
            Role::Objective,
        ])?;
        self.require(&[Role::LearnedShaping, Role::Learning])?;
        let of_credit =
            [Role::Shaping, Role::LearnedShaping, Role::Returns, Role::Estimator, Role::Objective];
        match of_credit.into_iter().find(|&role| self.has_part(role)).map(Role::name) {
            Some(role) if self.method().learning.is_some() => {
                let method = self.get("train.method").unwrap_or_default();
                let cause = format!(
                    "`{method}` here learns in a way of its own, and would never use your {role}"
                );
                Err(self.error("train.method", cause))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn require(&self, roles: &[Role]) -> Result<()> {
        let absent =
            roles.iter().filter(|role| !self.parts.roles.contains(role)).map(|role| role.name());
        match absent.filter_map(|role| Some((role, self.recipe.parts.get(role)?))).next() {
            Some((role, name)) => Err(self
                .error("parts", format!("only the program that defines `{name}` has that {role}"))),
            None => Ok(()),
        }
    }

    /// The same with its own task source, and its memory, as a checkpoint has them.
    pub(crate) fn restored(&self, states: &PartStates) -> Result<Self> {
        let name = self.recipe.train.method;
        let is_built_in =
            |role: &str| role == "memory" && name.retrieves() && !self.has_part(Role::Memory);
        let mut states = states.clone();
        states.retain(|role, _| {
            self.parts.roles.iter().any(|own| own.name() == role) || is_built_in(role)
        });
        let mut method = self.method();
        method.load(&states)?;
        let mut config = self.clone();
        config.parts.tasks = config.parts.tasks.and(Some(method.tasks));
        config.parts.memory = config.parts.memory.and(Some(method.memory));
        let remembered = states.remove("memory").filter(|_| is_built_in("memory"));
        config.parts.remembered = remembered.map(|state| (name, Arc::new(state)));
        Ok(config)
    }

    /// The same, recording `name` in `role`. An empty name records that the part is built in.
    pub(crate) fn naming(&self, role: Role, name: &str) -> Result<Self> {
        self.edit(|recipe| drop(recipe.parts.insert(role.name().into(), name.into())))
    }

    fn with_part(&self, role: Role, name: &str, put: impl FnOnce(&mut OwnParts)) -> Result<Self> {
        if name.is_empty() {
            return Err(self.error("parts", format!("the {} needs a name", role.name())));
        }
        let mut config = self.naming(role, name)?;
        put(&mut config.parts);
        config.parts.roles.push(role);
        Ok(config)
    }
}
