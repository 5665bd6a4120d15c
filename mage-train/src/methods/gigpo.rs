//! GiGPO: single episodes with no memory, and both an episode and a step advantage.

use std::sync::Arc;

use super::builtin::BuiltinMethod;
use super::method::Parts;
use crate::parts::GroupRelative;
use crate::recipe::{CreditKind, Recipe};

pub(super) const METHOD: BuiltinMethod =
    BuiltinMethod::new("gigpo", |recipe| parts(recipe, recipe.advantage.step));

/// `step` is the weight of the step advantage.
pub(super) fn parts(recipe: &Recipe, step: f64) -> Parts {
    let keys = &recipe.advantage;
    // The episode advantage defines the method, whatever a preset for another has set.
    let episode = if keys.episode == 0.0 { 1.0 } else { keys.episode };
    Parts {
        single_episodes: true,
        returns: Some(recipe.credit.returns(CreditKind::Single)),
        estimator: Some(Arc::new(GroupRelative { episode, step, ..keys.estimator() })),
        ..Parts::default()
    }
}
