//! The training methods that `train.method` can name. To add one, write a file with a [`BuiltinMethod`],
//! and list it here or in `extra`.

mod builtin;
mod extra;
mod gigpo;
mod grpo;
mod lamer;
mod mage;
mod method;

pub(crate) use self::builtin::BuiltinMethod;
pub use self::method::Method;
pub(crate) use self::method::{PartStates, Parts};

const CORE: &[BuiltinMethod] = &[mage::METHOD, lamer::METHOD, gigpo::METHOD, grpo::METHOD];

pub(crate) fn all() -> impl Iterator<Item = &'static BuiltinMethod> {
    CORE.iter().chain(extra::ALL)
}

/// The method of a checked value of `train.method`.
pub(crate) fn named(name: &str) -> &'static BuiltinMethod {
    all().find(|entry| entry.name == name).expect("the key takes only these names")
}
