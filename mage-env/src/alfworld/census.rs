//! What ALFWorld's rooms hold, and where things usually are.
//!
//! `census.json` is counted from the 200 games of ALFWorld's `valid_train` split, whose rooms are
//! training rooms. ALFWorld (Shridhar et al., 2021) and ALFRED (Shridhar et al., 2020) are under
//! the MIT licence. A test in `counting.rs` makes the file.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::room::Verb;

pub(super) static CENSUS: LazyLock<Census> =
    LazyLock::new(|| serde_json::from_str(include_str!("census.json")).expect("a test wrote it"));

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Census {
    /// Kitchens, living rooms, bedrooms and bathrooms.
    pub rooms: BTreeMap<String, RoomKind>,
    pub receptacles: BTreeMap<String, ReceptacleKind>,
    pub objects: BTreeMap<String, ObjectKind>,
}

/// How many games had each number of a thing, by that number. The rest had none.
pub(super) type Histogram = BTreeMap<usize, u32>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct RoomKind {
    pub games: u32,
    /// The games of each kind of task, in the order of [`TASKS`](super::generate::TASKS).
    pub tasks: [u32; 6],
    pub receptacles: BTreeMap<String, Histogram>,
    pub objects: BTreeMap<String, Histogram>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct ReceptacleKind {
    /// The share that have a door.
    pub doors: f64,
    /// The share whose location is that of one listed earlier.
    pub shared: f64,
    /// The goals whose target it was.
    pub goals: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct ObjectKind {
    pub allows: Vec<Verb>,
    /// Whether it is a container, such as a bowl.
    pub holds: bool,
    /// The kinds of receptacle that it may be put in.
    pub fits: Vec<String>,
    /// By kind of receptacle, the chance in 1,000 that a given one of these objects starts in a
    /// given one of those.
    pub found: BTreeMap<String, u32>,
}

impl Census {
    /// [`ObjectKind::found`], or 0 for kinds that it lacks.
    pub fn chance(&self, object: &str, receptacle: &str) -> u32 {
        self.objects.get(object).and_then(|own| own.found.get(receptacle)).copied().unwrap_or(0)
    }
}
