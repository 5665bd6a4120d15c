//! What the agent has seen, a teacher that knows no more, and an episode's summary.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::census::CENSUS;
use super::room::{Receptacle, Room, Task, Verb};
use super::state::{Command, State};

/// What the agent has seen and done. Only it moves things, so it knows all that a receptacle holds
/// once it has looked inside.
#[derive(Clone, Debug, Default)]
pub(super) struct Seen {
    /// The receptacles that it has looked into in this episode, in order.
    searched: Vec<usize>,
    /// Those of the meta-episode's earlier episodes.
    earlier: BTreeSet<usize>,
    /// The objects that it has given the goal's treatment in this episode.
    treated: Vec<usize>,
}

impl Seen {
    pub fn next_episode(self) -> Self {
        Self { earlier: self.earlier.into_iter().chain(self.searched).collect(), ..Self::default() }
    }

    /// Takes in a `command` that has led to `state`.
    pub fn record(&mut self, room: &Room, state: &State, command: Command) {
        match command {
            Command::Go(at) | Command::Open(at) | Command::ExamineReceptacle(at)
                if !state.is_closed[at] && !self.searched.contains(&at) =>
            {
                self.searched.push(at)
            }
            Command::Treat(verb, object, _) if room.goal.task == Task::Put(Some(verb)) => {
                self.treated.push(object)
            }
            _ => {}
        }
        if let Task::Put(Some(verb)) = room.goal.task {
            self.treated.retain(|&object| state.marks[object].has(verb));
        }
    }

    fn knows(&self, at: usize) -> bool {
        self.searched.contains(&at) || self.earlier.contains(&at)
    }

    /// Where this episode found what the goal needs and, unless that was all, where it did not.
    /// Of several receptacles of one kind in a row it names the last, where a search can go on from.
    pub fn summary(&self, room: &Room) -> String {
        let mut sentences = Vec::new();
        let mut empty: Vec<&Receptacle> = Vec::new();
        let mut lacking = [if room.goal.task == Task::PutTwo { 2 } else { 1 }, 0];
        lacking[1] = usize::from(room.goal.task == Task::Light);
        for receptacle in self.searched.iter().map(|&at| &room.receptacles[at]) {
            let before = sentences.len();
            for &object in &receptacle.contents {
                let lacks = &mut lacking[usize::from(room.is_lamp(object))];
                if *lacks > 0 && (room.is_wanted(object) || room.is_lamp(object)) {
                    *lacks -= 1;
                    let kind = &room.objects[object].kind;
                    sentences.push(format!("Found {kind} at {}.", receptacle.name));
                }
            }
            if sentences.len() == before {
                empty.pop_if(|last| last.kind == receptacle.kind);
                empty.push(receptacle);
            }
        }
        if lacking != [0, 0] && (sentences.is_empty() || !empty.is_empty()) {
            let names = Vec::from_iter(empty.iter().map(|own| own.name.as_str()));
            let places = if names.is_empty() { "nothing".into() } else { names.join(", ") };
            sentences.push(format!("Searched {places}."));
        }
        sentences.join(" ")
    }

    /// The kinds of object in each receptacle that this episode looked into, for goals yet to come.
    pub fn inventory(&self, room: &Room) -> String {
        let sentence = |&at: &usize| {
            let Receptacle { name, contents, .. } = &room.receptacles[at];
            let mut kinds = Vec::from_iter(contents.iter().map(|&own| &*room.objects[own].kind));
            kinds.dedup();
            format!(
                "At {name}: {}.",
                if kinds.is_empty() { "nothing".into() } else { kinds.join(" ") }
            )
        };
        let sentences = Vec::from_iter(self.searched.iter().map(sentence));
        if sentences.is_empty() { "Searched nothing.".into() } else { sentences.join(" ") }
    }
}

/// Goes where it has seen what it needs, and otherwise to the likeliest place not yet searched.
pub(super) struct Teacher<'a> {
    pub room: &'a Room,
    pub state: &'a State,
    pub seen: &'a Seen,
}

impl Teacher<'_> {
    pub fn advice(&self) -> Command {
        let Self { room, state, .. } = *self;
        let advice = match (state.held, room.goal.task) {
            (None, _) => self.fetch(),
            (Some(held), _) if !room.is_wanted(held) => self.put_down(held),
            (Some(_), Task::Light) => self.light(),
            (Some(held), Task::Put(Some(verb))) if !self.seen.treated.contains(&held) => {
                self.treat(verb, held)
            }
            (Some(held), _) => {
                self.destination().map(|at| self.inside(at, Command::Move(held, at)))
            }
        };
        let is_admissible = |command: &Command| {
            matches!(command, Command::Go(_)) || state.commands(room).contains(command)
        };
        advice.filter(is_admissible).unwrap_or(Command::Look)
    }

    fn places(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        0..self.room.receptacles.len()
    }

    /// A receptacle's kind, as its name tells it.
    fn kind(&self, at: usize) -> &str {
        self.room.receptacles[at].name.split(' ').next().unwrap_or_default()
    }

    /// The admissible commands show which receptacles are within reach.
    fn is_here(&self, at: usize) -> bool {
        self.room.receptacles[at].location == self.state.location
    }

    fn contents(&self, at: usize) -> impl Iterator<Item = usize> {
        self.state.contents[at].iter().copied().filter(move |_| self.seen.knows(at))
    }

    /// `command` once the receptacle `at` is within reach.
    fn beside(&self, at: usize, command: Command) -> Command {
        if self.is_here(at) { command } else { Command::Go(at) }
    }

    /// `command` once it is open too.
    fn inside(&self, at: usize, command: Command) -> Command {
        self.beside(at, if self.state.is_closed[at] { Command::Open(at) } else { command })
    }

    /// The nearest known object that `suits`, with its receptacle.
    fn known(&self, suits: impl Fn(usize, usize) -> bool) -> Option<(usize, usize)> {
        let all = self.places().flat_map(|at| self.contents(at).map(move |object| (object, at)));
        all.filter(|&(object, at)| suits(object, at)).min_by_key(|&(_, at)| !self.is_here(at))
    }

    fn fetch(&self) -> Option<Command> {
        let room = self.room;
        let delivered = self.destination().filter(|_| room.goal.task == Task::PutTwo);
        match self.known(|object, at| room.is_wanted(object) && Some(at) != delivered) {
            Some((object, at)) => Some(self.inside(at, Command::Take(object, at))),
            None => self.search(&room.goal.object),
        }
    }

    /// Looks into the likeliest place for an object of `kind`. Equal ones go in the room's order.
    fn search(&self, kind: &str) -> Option<Command> {
        let goal = &self.room.goal;
        // Were the object in its target already, there would be nothing to do.
        let rank = |&at: &usize| {
            let is_ruled_out = goal.task.is_plain() && self.kind(at) == goal.target;
            let chance = if is_ruled_out { 0 } else { CENSUS.chance(kind, self.kind(at)) };
            let is_at_hand = self.is_here(at) && self.state.is_closed[at];
            Reverse((chance > 0, is_at_hand, chance))
        };
        let at = self.places().filter(|&at| !self.seen.knows(at)).min_by_key(rank)?;
        Some(self.inside(at, Command::ExamineReceptacle(at)))
    }

    fn light(&self) -> Option<Command> {
        match self.known(|object, _| self.room.is_lamp(object)) {
            Some((lamp, at)) => Some(self.beside(at, Command::Use(lamp))),
            None => self.search(&self.room.goal.target),
        }
    }

    fn treat(&self, verb: Verb, held: usize) -> Option<Command> {
        let appliances = self.places().rev().filter(|&at| Some(self.kind(at)) == verb.appliance());
        let at = appliances.min_by_key(|&at| !self.is_here(at))?;
        Some(self.beside(at, Command::Treat(verb, held, at)))
    }

    /// The target that already holds a part of the goal, or else one within reach, or else number 1.
    fn destination(&self) -> Option<usize> {
        let Self { room, .. } = *self;
        let is_begun =
            |at| room.goal.task == Task::PutTwo && self.contents(at).any(|own| room.is_wanted(own));
        let targets = self.places().rev().filter(|&at| self.kind(at) == room.goal.target);
        targets.min_by_key(|&at| (!is_begun(at), !self.is_here(at)))
    }

    /// Frees the hands of an object that the goal does not need.
    fn put_down(&self, held: usize) -> Option<Command> {
        let commands = self.state.commands(self.room);
        let here = commands.into_iter().find(|command| matches!(command, Command::Move(..)));
        let fits = &CENSUS.objects.get(&self.room.objects[held].kind).map(|own| &own.fits);
        let elsewhere = self.places().filter(|&at| !self.is_here(at));
        let takes_it = |&at: &usize| {
            let fits = fits.is_none_or(|fits| fits.iter().any(|own| own == self.kind(at)));
            let has_door = CENSUS.receptacles.get(self.kind(at)).is_none_or(|own| own.doors > 0.0);
            (!fits, has_door, !self.state.taken.contains(&(held, at)))
        };
        let closed = self.places().find(|&at| self.is_here(at) && self.state.is_closed[at]);
        here.or(closed.map(Command::Open))
            .or_else(|| elsewhere.min_by_key(takes_it).map(Command::Go))
    }
}
