//! MAGE (arXiv 2603.03680): meta-episodes with a memory, and credit for the gain from each episode to
//! the next. Its parts are the defaults of every other method.

use super::builtin::BuiltinMethod;
use super::method::Parts;

pub(super) const METHOD: BuiltinMethod = BuiltinMethod::new("mage", |_| Parts::default());
