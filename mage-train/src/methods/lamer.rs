//! LaMer: MAGE's meta-episodes, with credit for each episode's own reward.

use super::builtin::BuiltinMethod;
use super::method::Parts;
use crate::recipe::CreditKind;

pub(super) const METHOD: BuiltinMethod = BuiltinMethod::new("lamer", |recipe| Parts {
    returns: Some(recipe.credit.returns(CreditKind::Cumulative)),
    ..Parts::default()
});
