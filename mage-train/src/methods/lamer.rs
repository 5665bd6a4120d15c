//! LaMer: MAGE's meta-episodes, with credit for each episode's own reward.

use super::entry::Entry;
use super::method::Parts;
use crate::recipe::CreditKind;

pub(super) const METHOD: Entry = Entry::new("lamer", |recipe| Parts {
    returns: Some(recipe.credit.returns(CreditKind::Cumulative)),
    ..Parts::default()
});
