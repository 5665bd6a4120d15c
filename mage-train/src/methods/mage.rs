//! MAGE (arXiv 2603.03680): meta-episodes with a memory, and credit for the gain from each episode to
//! the next. Its parts are the defaults of every other method.

use super::entry::Entry;
use super::method::Parts;

pub(super) const METHOD: Entry = Entry::new("mage", |_| Parts::default());
