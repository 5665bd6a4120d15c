//! One game before its first turn: a room, what is in it, and the goal.

/// What an object can undergo, or has undergone.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verb {
    Take,
    Clean,
    Heat,
    Cool,
    Slice,
    Use,
}

impl Verb {
    /// The three that need an appliance.
    pub const TREATMENTS: [Self; 3] = [Self::Clean, Self::Heat, Self::Cool];

    pub fn word(self) -> &'static str {
        ["take", "clean", "heat", "cool", "slice", "use"][self as usize]
    }

    /// The kind of receptacle that does it.
    pub fn appliance(self) -> Option<&'static str> {
        match self {
            Self::Clean => Some("sinkbasin"),
            Self::Heat => Some("microwave"),
            Self::Cool => Some("fridge"),
            _ => None,
        }
    }
}

/// A set of verbs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Verbs(u8);

impl Verbs {
    pub fn has(self, verb: Verb) -> bool {
        self.0 >> verb as u8 & 1 == 1
    }

    pub fn set(&mut self, verb: Verb, is_in: bool) {
        self.0 = self.0 & !(1 << verb as u8) | u8::from(is_in) << verb as u8;
    }
}

impl FromIterator<Verb> for Verbs {
    fn from_iter<I: IntoIterator<Item = Verb>>(verbs: I) -> Self {
        Self(verbs.into_iter().fold(0, |bits, verb| bits | 1 << verb as u8))
    }
}

/// A piece of furniture or an appliance.
#[derive(Clone, Debug, Default)]
pub(super) struct Receptacle {
    /// As the agent reads it: `cabinet 3`.
    pub name: String,
    /// Its type in the rules. A few that are named `bathtubbasin` have the type `sinkbasin`.
    pub kind: String,
    /// Where the agent stands to reach it. Several receptacles can share a location.
    pub location: usize,
    pub has_door: bool,
    pub starts_open: bool,
    /// The objects that start in it, in ascending order. An object can be in several.
    pub contents: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Object {
    pub name: String,
    pub kind: String,
    pub allows: Verbs,
    /// What it has undergone at the start.
    pub marks: Verbs,
    /// The locations where it starts, which decide where it can be sliced.
    pub locations: Vec<usize>,
    /// For a container such as a bowl, the objects in it.
    pub inside: Option<Vec<usize>>,
    /// The receptacles that it may be put in.
    pub fits: Vec<usize>,
}

/// ALFWorld's six kinds of task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    /// Put one object in a receptacle, after a treatment if there is one.
    Put(Option<Verb>),
    /// Put two in the same receptacle.
    PutTwo,
    /// Hold one beside a lamp that has been turned on.
    Light,
}

impl Task {
    /// Whether it is done as soon as the objects are in their target.
    pub fn is_plain(self) -> bool {
        matches!(self, Self::Put(None) | Self::PutTwo)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Goal {
    pub task: Task,
    /// The kind of object to fetch.
    pub object: String,
    /// The kind of receptacle that it goes in, or of lamp.
    pub target: String,
    pub text: String,
}

impl Goal {
    /// In `wording`, `O` stands for the object and `T` for the target.
    pub fn new(task: Task, wording: &str, object: &str, target: &str) -> Self {
        let text = wording.replace('O', object).replace('T', target);
        Self { task, object: object.into(), target: target.into(), text }
    }

    /// Its text with another `object` and `target`, unless it has other words for its own.
    pub fn retold(&self, object: &str, target: &str) -> Option<String> {
        let start = self.text.strip_suffix('.')?.strip_suffix(&self.target)?;
        let (before, after) = start.split_once(&format!(" {} ", self.object))?;
        Some(format!("{before} {object} {after}{target}."))
    }
}

/// Receptacles and objects are in the order in which texts list them.
#[derive(Clone, Debug)]
pub(super) struct Room {
    pub receptacles: Vec<Receptacle>,
    pub objects: Vec<Object>,
    /// The agent's first location.
    pub start: usize,
    pub goal: Goal,
    /// The command `go to` each receptacle, sorted.
    pub walks: Vec<(String, usize)>,
}

impl Room {
    pub fn new(
        receptacles: Vec<Receptacle>,
        objects: Vec<Object>,
        start: usize,
        goal: Goal,
    ) -> Self {
        let walk = |(at, own): (usize, &Receptacle)| (["go to ", &own.name].concat(), at);
        let mut walks = Vec::from_iter(receptacles.iter().enumerate().map(walk));
        walks.sort();
        Self { receptacles, objects, start, goal, walks }
    }

    /// Whether `object` is of the kind that the goal asks for.
    pub fn is_wanted(&self, object: usize) -> bool {
        self.objects[object].kind == self.goal.object
    }

    /// Whether `object` is a lamp that the goal asks for.
    pub fn is_lamp(&self, object: usize) -> bool {
        self.goal.task == Task::Light && self.objects[object].kind == self.goal.target
    }
}

/// Names a list of things as ALFWorld does: those of one kind count down to 1.
pub(super) fn numbered(kinds: &[impl AsRef<str>]) -> Vec<String> {
    let mut counts = std::collections::HashMap::with_capacity(kinds.len());
    let names = kinds.iter().rev().map(|kind| {
        let count = counts.entry(kind.as_ref()).or_insert(0);
        *count += 1;
        format!("{} {count}", kind.as_ref())
    });
    let mut names = Vec::from_iter(names);
    names.reverse();
    names
}
