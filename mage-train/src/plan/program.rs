//! What a program adds to the settings. A run records each part's name, and only that program has it.

use std::sync::Arc;

use super::Plan;
use crate::envs::{Hosting, MakeEnv};
use crate::error::Result;
use crate::methods::{Method, PartStates, Parts};
use crate::parts::Role;
use crate::recipe::Recipe;

#[derive(Clone, Default)]
pub(crate) struct Program {
    pub parts: Parts,
    pub environment: Option<MakeEnv>,
    /// The roles of those.
    pub roles: Vec<Role>,
    pub saved: Option<Arc<Saved>>,
}

/// The task source and the memory, as a checkpoint has them.
#[derive(Clone)]
pub(crate) struct Saved {
    /// The method that they belong to.
    pub method: String,
    pub states: PartStates,
}

impl Program {
    /// The name of the part that `recipe` records in `role`, if this program does not have it.
    fn lacks<'a>(&self, recipe: &'a Recipe, role: Role) -> Option<&'a String> {
        recipe.parts.get(role.name()).filter(|_| !self.roles.contains(&role))
    }

    pub(super) fn restore(&self, recipe: &Recipe, method: &mut Method) -> Result<()> {
        let saved = self.saved.as_ref().filter(|saved| saved.method == recipe.train.method);
        saved.map_or(Ok(()), |saved| method.load(&saved.states))
    }
}

impl Plan {
    /// Another plan, with the task source and the memory that a checkpoint has in `states`.
    pub(crate) fn restored(&self, states: &PartStates) -> Result<Self> {
        let roles = [Role::Tasks, Role::Memory].into_iter();
        let present = roles.filter(|&role| self.program.lacks(&self.recipe, role).is_none());
        let states = present.filter_map(|role| states.get_key_value(role.name()));
        let states = states.map(|(role, state)| (role.clone(), state.clone())).collect();
        let saved = Some(Arc::new(Saved { method: self.recipe.train.method.clone(), states }));
        self.with_program(Program { saved, ..self.program.clone() })
    }

    /// Another plan, with the same values and `program`'s parts.
    pub(crate) fn with_program(&self, program: Program) -> Result<Self> {
        Ok(Self { entry: self.entry.clone(), ..Self::new((*self.values).clone(), program)? })
    }

    /// Whether `env.name`, and the keys that it requires, leave the environment to a program.
    pub(crate) fn lacks_environment(&self) -> bool {
        let builtin = self.builtin();
        matches!(builtin.hosting, Hosting::Program(_))
            && builtin.requires.iter().all(|key| self.is_empty(key))
    }

    /// Whether the text or the list that `key` holds is empty.
    pub(crate) fn is_empty(&self, key: &str) -> bool {
        matches!(self.get(key).as_deref(), Some("" | "[]"))
    }

    /// Whether a program's own part has this role.
    pub(crate) fn has_part(&self, role: Role) -> bool {
        self.recipe.parts.contains_key(role.name())
    }

    /// Whether any part may change as a run goes on, and so must be shown each update's play.
    pub(crate) fn has_changing_parts(&self) -> bool {
        let roles = [Role::Tasks, Role::Memory, Role::LearnedShaping, Role::Learning];
        let Method { memory, learned_shaping, learning, .. } = &self.method;
        memory.outlives_tasks()
            || learned_shaping.is_some()
            || learning.is_some()
            || roles.into_iter().any(|role| self.has_part(role))
    }

    /// Fails if the part in any of `roles` is another program's.
    pub(crate) fn require(&self, roles: &[Role]) -> Result<()> {
        for &role in roles {
            if let Some(name) = self.program.lacks(&self.recipe, role) {
                let cause =
                    format!("only the program that defines `{name}` has that {}", role.name());
                return Err(self.error("parts", cause));
            }
        }
        Ok(())
    }

    /// Fails if a part that training needs is another program's, or if one would go unused.
    pub(crate) fn require_to_train(&self) -> Result<()> {
        self.require(&Role::OF_PLAY)?;
        self.require(&[Role::Tasks, Role::Learning])?;
        self.require(&Role::OF_POLICY_GRADIENT)?;
        let unused = Role::OF_POLICY_GRADIENT.into_iter().find(|&role| self.has_part(role));
        let Some(role) = unused.filter(|_| self.method.learning.is_some()) else { return Ok(()) };
        let (method, role) = (&self.recipe.train.method, role.name());
        let cause =
            format!("`{method}` here learns in a way of its own, and would never use your {role}");
        Err(self.error("train.method", cause))
    }
}
