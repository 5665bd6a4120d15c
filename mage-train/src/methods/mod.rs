//! The training methods that `train.method` can name. To add one, write a file with an [`Entry`],
//! and list it here or in `extra`.

mod entry;
mod extra;
mod gigpo;
mod grpo;
mod lamer;
mod mage;
mod method;

pub(crate) use self::entry::Entry;
pub use self::method::Method;
pub(crate) use self::method::{PartStates, Parts};

const CORE: &[Entry] = &[mage::METHOD, lamer::METHOD, gigpo::METHOD, grpo::METHOD];

pub(crate) fn all() -> impl Iterator<Item = &'static Entry> {
    CORE.iter().chain(extra::ALL)
}

/// The method of a checked value of `train.method`.
pub(crate) fn named(name: &str) -> &'static Entry {
    all().find(|entry| entry.name == name).expect("the key takes only these names")
}
