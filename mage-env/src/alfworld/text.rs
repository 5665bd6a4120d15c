//! Commands and what follows them, in ALFWorld's words.

use super::room::{Room, Verb};
use super::state::{Command, State};

const MIDDLE: &str = "You are in the middle of a room. Looking quickly around you, you see ";

const HELP: &str = "Available commands:
  look:                             look around your current location
  inventory:                        check your current inventory
  go to (receptacle):               move to a receptacle
  open (receptacle):                open a receptacle
  close (receptacle):               close a receptacle
  take (object) from (receptacle):  take an object from a receptacle
  move (object) to (receptacle):  place an object in or on a receptacle
  examine (something):              examine a receptacle or an object
  use (object):                     use an object
  heat (object) with (receptacle):  heat an object using a receptacle
  clean (object) with (receptacle): clean an object using a receptacle
  cool (object) with (receptacle):  cool an object using a receptacle
  slice (object) with (object):     slice an object using a sharp object";

pub(super) fn command(room: &Room, command: Command) -> String {
    let object = |at: usize| room.objects[at].name.as_str();
    let receptacle = |at: usize| room.receptacles[at].name.as_str();
    match command {
        Command::Go(at) => ["go to ", receptacle(at)].concat(),
        Command::Open(at) => ["open ", receptacle(at)].concat(),
        Command::Close(at) => ["close ", receptacle(at)].concat(),
        Command::Take(own, at) => ["take ", object(own), " from ", receptacle(at)].concat(),
        Command::Move(own, at) => ["move ", object(own), " to ", receptacle(at)].concat(),
        Command::Treat(verb, own, at) => {
            [verb.word(), " ", object(own), " with ", receptacle(at)].concat()
        }
        Command::Use(own) => ["use ", object(own)].concat(),
        Command::Slice(own, knife) => ["slice ", object(own), " with ", object(knife)].concat(),
        Command::ExamineReceptacle(at) => ["examine ", receptacle(at)].concat(),
        Command::ExamineObject(own) => ["examine ", object(own)].concat(),
        Command::Look => "look".into(),
        Command::Inventory => "inventory".into(),
        Command::Help => "help".into(),
    }
}

/// The first observation.
pub(super) fn opening(room: &Room, state: &State) -> String {
    if state.here(room).next().is_some() {
        return feedback(room, state, Command::Look);
    }
    [MIDDLE, &list("a ", room.receptacles.iter().map(|own| &own.name)), "."].concat()
}

/// What the agent reads once `command` has led to `state`.
pub(super) fn feedback(room: &Room, state: &State, command: Command) -> String {
    let object = |at: usize| &room.objects[at].name;
    let receptacle = |at: usize| &room.receptacles[at].name;
    let view = |at| view(room, state, at);
    match command {
        Command::Go(at) => format!("You arrive at {}. {}", receptacle(at), view(at)),
        Command::Open(at) => format!("You open the {}. {}", receptacle(at), view(at)),
        Command::Close(at) => format!("You close the {}.", receptacle(at)),
        Command::Take(own, at) => {
            format!("You pick up the {} from the {}.", object(own), receptacle(at))
        }
        Command::Move(own, at) => {
            format!("You move the {} to the {}.", object(own), receptacle(at))
        }
        Command::Treat(verb, own, at) => {
            format!("You {} the {} using the {}.", verb.word(), object(own), receptacle(at))
        }
        Command::Use(own) => format!("You turn on the {}.", object(own)),
        Command::Slice(own, knife) => {
            format!("You sliced the {} with the {}.", object(own), object(knife))
        }
        Command::ExamineReceptacle(at) => view(at),
        Command::ExamineObject(own) => examine(room, state, own),
        Command::Look if state.here(room).next().is_none() => [MIDDLE, "nothing."].concat(),
        Command::Look => {
            // The original calls an object loose if it has left one receptacle here for another.
            let is_loose = |&&(own, at): &&(usize, usize)| {
                room.receptacles[at].location == state.location
                    && state.locations[own].contains(&state.location)
            };
            let faced = list("", state.here(room).map(receptacle));
            let loose =
                list("a ", state.taken.iter().filter(is_loose).map(|&(own, _)| object(own)));
            format!("You are facing the {faced}. Next to it, you see {loose}.")
        }
        Command::Inventory => match state.held {
            Some(held) => format!("You are carrying: a {}.", object(held)),
            None => "You are not carrying anything.".into(),
        },
        Command::Help => HELP.into(),
    }
}

fn view(room: &Room, state: &State, at: usize) -> String {
    let name = &room.receptacles[at].name;
    if state.is_closed[at] {
        return format!("The {name} is closed.");
    }
    let contents = list("a ", state.contents[at].iter().map(|&own| &room.objects[own].name));
    match room.receptacles[at].has_door {
        true => format!("The {name} is open. In it, you see {contents}."),
        false => format!("On the {name}, you see {contents}."),
    }
}

fn examine(room: &Room, state: &State, own: usize) -> String {
    let object = &room.objects[own];
    let name = &object.name;
    if let Some(inside) = &object.inside {
        let inside = list("a ", inside.iter().map(|&own| &room.objects[own].name));
        return format!("This is a normal {name}. In it, you see {inside}.");
    }
    let [clean, hot, cool, sliced, on] =
        [Verb::Clean, Verb::Heat, Verb::Cool, Verb::Slice, Verb::Use]
            .map(|verb| state.marks[own].has(verb));
    let condition = match (hot, cool, clean) {
        (true, _, true) => "hot and clean ",
        (_, true, true) => "cool and clean ",
        (_, _, true) => "clean ",
        (true, ..) => "hot ",
        (_, true, _) if sliced => "cool ",
        (_, true, _) => "cold ",
        _ if on => return format!("This {name} is on."),
        _ if sliced => "",
        _ => return format!("There's nothing special about {name}."),
    };
    format!("This is a {condition}{}{name}.", if sliced { "sliced " } else { "" })
}

/// `a x, a y, and a z`, or `nothing`.
fn list<'a>(article: &str, names: impl Iterator<Item = &'a String>) -> String {
    let mut text = String::with_capacity(128);
    let mut names = names.peekable();
    while let Some(name) = names.next() {
        if !text.is_empty() {
            text += if names.peek().is_some() { ", " } else { ", and " };
        }
        text.extend([article, name]);
    }
    if text.is_empty() { "nothing".into() } else { text }
}
