//! Agents in the other seat: their names, their models, and the league of the learner's past selves.

mod league;
mod name;
mod rivals;

pub(crate) use self::league::{Bout, snapshot_folder};
pub use self::league::{Rating, Snapshot, Standings};
pub use self::name::public_name;
pub(crate) use self::name::{FORMS, LEAGUE, Name, is_scripted};
pub(crate) use self::rivals::Rivals;
