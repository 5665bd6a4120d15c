//! GRPO: GiGPO without the step advantage.

use super::builtin::BuiltinMethod;
use super::gigpo;
use super::method::Parts;
use crate::recipe::Recipe;

pub(super) const METHOD: BuiltinMethod = BuiltinMethod::new("grpo", parts);

pub(super) fn parts(recipe: &Recipe) -> Parts {
    gigpo::parts(recipe, 0.0)
}
