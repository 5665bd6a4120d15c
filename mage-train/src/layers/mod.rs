//! Settings as plain data: the table of keys, and layers of values that know where they came from.

mod editions;
mod layer;
mod origin;
mod read;
mod source;
mod table;

pub(crate) use self::editions::{read_file, read_stored};
pub(crate) use self::layer::{Entry, Layer};
pub(crate) use self::origin::Origin;
pub(crate) use self::read::{MAX_ITEMS, USE, read_seeds, take};
pub(crate) use self::source::Source;
pub(crate) use self::table::{KEYS, key};
