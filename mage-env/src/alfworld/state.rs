//! The rules: which commands are admissible, what each changes, and when the game is won.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::room::{Room, Task, Verb, Verbs};

/// Numbers are places in the room's lists, with an object's before a receptacle's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Command {
    Go(usize),
    Open(usize),
    Close(usize),
    Take(usize, usize),
    Move(usize, usize),
    Treat(Verb, usize, usize),
    Use(usize),
    /// An object, and the knife.
    Slice(usize, usize),
    ExamineReceptacle(usize),
    ExamineObject(usize),
    Look,
    Inventory,
    Help,
}

#[derive(Clone, Debug)]
pub(super) struct State {
    pub location: usize,
    pub held: Option<usize>,
    /// By receptacle, as are `contents`.
    pub is_closed: Vec<bool>,
    pub contents: Vec<Vec<usize>>,
    /// By object, as are `locations`.
    pub marks: Vec<Verbs>,
    pub locations: Vec<Vec<usize>>,
    /// Each object and receptacle where the one was taken from the other and not put back.
    pub taken: Vec<(usize, usize)>,
}

impl State {
    pub fn new(room: &Room) -> Self {
        let receptacles = || room.receptacles.iter();
        Self {
            location: room.start,
            held: None,
            is_closed: receptacles().map(|own| own.has_door && !own.starts_open).collect(),
            contents: receptacles().map(|own| own.contents.clone()).collect(),
            marks: room.objects.iter().map(|own| own.marks).collect(),
            locations: room.objects.iter().map(|own| own.locations.clone()).collect(),
            taken: Vec::new(),
        }
    }

    /// The receptacles within reach.
    pub fn here(&self, room: &Room) -> impl Iterator<Item = usize> + Clone {
        (0..room.receptacles.len()).filter(|&at| room.receptacles[at].location == self.location)
    }

    /// Every admissible command but the walks, which lead to each receptacle out of reach. A
    /// command can come twice.
    pub fn commands(&self, room: &Room) -> Vec<Command> {
        let mut all = vec![Command::Look, Command::Inventory, Command::Help];
        for at in self.here(room) {
            let receptacle = &room.receptacles[at];
            let is_open = !self.is_closed[at];
            all.push(Command::ExamineReceptacle(at));
            if receptacle.has_door {
                all.push(if is_open { Command::Close(at) } else { Command::Open(at) });
            }
            for &object in &self.contents[at] {
                let allows = room.objects[object].allows;
                let can_take = is_open && self.held.is_none() && allows.has(Verb::Take);
                all.extend(can_take.then_some(Command::Take(object, at)));
                all.extend(allows.has(Verb::Use).then_some(Command::Use(object)));
            }
            if let Some(held) = self.held {
                let object = &room.objects[held];
                all.extend(
                    (is_open && object.fits.contains(&at)).then_some(Command::Move(held, at)),
                );
                let works = |verb: &Verb| {
                    object.allows.has(*verb) && verb.appliance() == Some(&receptacle.kind)
                };
                let treatments = Verb::TREATMENTS.into_iter().filter(works);
                all.extend(treatments.map(|verb| Command::Treat(verb, held, at)));
            }
        }
        if let Some(held) = self.held {
            // The domain also allows examining an object within reach, but a stray comma in that
            // rule keeps the original from ever offering it.
            all.push(Command::ExamineObject(held));
            if matches!(&*room.objects[held].kind, "knife" | "butterknife") {
                let can_slice = |object: &usize| {
                    room.objects[*object].allows.has(Verb::Slice)
                        && self.locations[*object].contains(&self.location)
                };
                let objects = (0..room.objects.len()).filter(can_slice);
                all.extend(objects.map(|object| Command::Slice(object, held)));
            }
        }
        all
    }

    /// Plays an admissible command.
    pub fn apply(&mut self, room: &Room, command: Command) {
        let location = self.location;
        match command {
            Command::Go(at) => self.location = room.receptacles[at].location,
            Command::Open(at) => self.is_closed[at] = false,
            Command::Close(at) => self.is_closed[at] = true,
            Command::Take(object, at) => {
                self.held = Some(object);
                self.contents[at].retain(|&own| own != object);
                self.locations[object].retain(|&own| own != location);
                insert(&mut self.taken, (object, at));
            }
            Command::Move(object, at) => {
                self.held = None;
                insert(&mut self.contents[at], object);
                insert(&mut self.locations[object], location);
                self.taken.retain(|&own| own != (object, at));
            }
            Command::Treat(verb, object, _) => {
                let marks = &mut self.marks[object];
                if verb != Verb::Clean {
                    marks.set(Verb::Heat, false);
                    marks.set(Verb::Cool, false);
                }
                marks.set(verb, true);
            }
            Command::Use(object) => self.marks[object].set(Verb::Use, true),
            Command::Slice(object, _) => self.marks[object].set(Verb::Slice, true),
            Command::ExamineReceptacle(_)
            | Command::ExamineObject(_)
            | Command::Look
            | Command::Inventory
            | Command::Help => {}
        }
    }

    /// Whether the room's task is done, were it of these kinds of `object` and `target`.
    pub fn meets(&self, room: &Room, object: &str, target: &str) -> bool {
        let has_undergone = |object: usize, verb| {
            room.objects[object].allows.has(verb) && self.marks[object].has(verb)
        };
        let (treatment, count) = match room.goal.task {
            Task::Put(treatment) => (treatment, 1),
            Task::PutTwo => (None, 2),
            Task::Light => {
                let is_lit = |&own: &usize| {
                    room.objects[own].kind == target && has_undergone(own, Verb::Use)
                };
                return self.held.is_some_and(|held| room.objects[held].kind == object)
                    && self.here(room).flat_map(|at| &self.contents[at]).any(is_lit);
            }
        };
        let is_ready = |&&own: &&usize| {
            room.objects[own].kind == object
                && treatment.is_none_or(|verb| has_undergone(own, verb))
        };
        room.receptacles.iter().zip(&self.contents).any(|(receptacle, contents)| {
            receptacle.kind == target && contents.iter().filter(is_ready).count() >= count
        })
    }

    /// A goal of the room's kind of task that `command` has just met, and that was not begun at
    /// the start.
    pub fn reached(&self, room: &Room, command: Command) -> Option<String> {
        let (object, target) = match (command, room.goal.task) {
            (Command::Use(lamp), Task::Light) => (self.held?, &room.objects[lamp].kind),
            (Command::Move(object, at), Task::Put(_) | Task::PutTwo) => {
                (object, &room.receptacles[at].kind)
            }
            _ => return None,
        };
        let object = &room.objects[object].kind;
        let was_there = || {
            let targets = room.receptacles.iter().filter(|own| own.kind == *target);
            targets.flat_map(|own| &own.contents).any(|&own| room.objects[own].kind == *object)
        };
        let is_met =
            self.meets(room, object, target) && !(room.goal.task.is_plain() && was_there());
        is_met.then(|| room.goal.retold(object, target)).flatten()
    }

    /// Tells apart the states of one game by what the agent has done to them. Doors that are out
    /// of reach are left out, so that more turns meet at one anchor.
    pub fn anchor(&self, room: &Room) -> String {
        let mut hasher = DefaultHasher::new();
        (self.location, self.held, &self.taken, &self.marks).hash(&mut hasher);
        self.here(room).for_each(|at| self.is_closed[at].hash(&mut hasher));
        self.taken.iter().for_each(|&(object, _)| self.locations[object].hash(&mut hasher));
        hasher.finish().to_string()
    }
}

fn insert<T: Ord>(sorted: &mut Vec<T>, value: T) {
    if let Err(at) = sorted.binary_search(&value) {
        sorted.insert(at, value);
    }
}
