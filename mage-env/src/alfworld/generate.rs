//! Draws rooms and goals like ALFWorld's, from the census of its training games.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::census::{CENSUS, Histogram, RoomKind};
use super::room::{Goal, Object, Receptacle, Room, Task, Verb, numbered};

/// Each kind of task with ALFWorld's two wordings, in which `O` is the object and `T` the target.
pub(super) const TASKS: [(Task, [&str; 2]); 6] = [
    (Task::Put(None), ["put a O in T.", "put some O on T."]),
    (Task::Put(Some(Verb::Clean)), ["put a clean O in T.", "clean some O and put it in T."]),
    (Task::Put(Some(Verb::Heat)), ["put a hot O in T.", "heat some O and put it in T."]),
    (Task::Put(Some(Verb::Cool)), ["put a cool O in T.", "cool some O and put it in T."]),
    (Task::PutTwo, ["put two O in T.", "find two O and put them in T."]),
    (Task::Light, ["look at O under the T.", "examine the O with the T."]),
];
pub(super) const LAMP: &str = "desklamp";

/// Chances are raised to this power. New rooms keep things in unusual places more often than the
/// counted ones suggest.
const FLATTENING: f64 = 0.7;
/// The chance that an object is put beside the last of its kind, as it often is in the games.
const TOGETHER: f64 = 0.25;
/// The chance of a kind of thing that a draw from the census left out, so that every word is met.
const STRAY: f64 = 0.03;
/// A receptacle's weight as a target is the goals that it had, and this.
const TARGET_PRIOR: u32 = 3;

/// An object's kind, and its receptacle's place in the list.
type Placed = (&'static str, usize);

/// How a room differs from those that were counted.
#[derive(Clone, Copy)]
pub(super) struct Variant {
    /// The share that it keeps of the receptacles and objects that its goal does not need.
    pub share: f64,
    /// Whether its goal favours objects in unlikely places, which take a long search, and tasks of
    /// two objects, which take two.
    pub hides: bool,
}

/// A room that can be won.
pub(super) fn room(Variant { share, hides }: Variant, rng: &mut ChaCha8Rng) -> Room {
    let kinds = Vec::from_iter(CENSUS.rooms.values());
    let kind = *kinds.choose_weighted(rng, |own| own.games).expect("the census has rooms");
    let tasks = Vec::from_iter(TASKS.iter().zip(kind.tasks));
    let weight = |((task, _), games): &(&(Task, _), u32)| {
        games * if hides && *task == Task::PutTwo { 3 } else { 1 }
    };
    let ((task, wordings), _) = tasks.choose_weighted(rng, weight).expect("each has tasks");
    loop {
        let receptacles = inventory(kind, &kind.receptacles, rng);
        let objects = scatter(kind, &receptacles, rng);
        let Some((object, target)) = goal(*task, &receptacles, &objects, hides, rng) else {
            continue;
        };
        let goal = Goal::new(*task, wordings[rng.random_range(0..2)], object, target);
        let (receptacles, objects) = thin(&goal, &receptacles, &objects, share, rng);
        return build(&receptacles, &objects, goal, rng);
    }
}

/// The kind of each thing in one room, in alphabetical order.
fn inventory(
    room: &RoomKind,
    things: impl IntoIterator<Item = (&'static String, &'static Histogram)>,
    rng: &mut ChaCha8Rng,
) -> Vec<&'static str> {
    let mut all = Vec::new();
    for (kind, histogram) in things {
        let game = rng.random_range(0..room.games);
        let mut passed = 0;
        let drawn = histogram.iter().find(|(_, games)| {
            passed += *games;
            game < passed
        });
        let count = drawn.map_or_else(|| rng.random_bool(STRAY).into(), |(&count, _)| count);
        all.extend(std::iter::repeat_n(kind.as_str(), count));
    }
    all
}

fn scatter(room: &'static RoomKind, receptacles: &[&str], rng: &mut ChaCha8Rng) -> Vec<Placed> {
    let places = Vec::from_iter(0..receptacles.len());
    let mut all: Vec<Placed> = Vec::new();
    let mut weights = Vec::new();
    for object in inventory(room, &room.objects, rng) {
        if all.last().is_none_or(|last| last.0 != object) {
            let found = &CENSUS.objects[object].found;
            let weight =
                |kind: &str| found.get(kind).map_or(0.0, |&own| f64::from(own).powf(FLATTENING));
            weights = by_kind(receptacles, weight);
        }
        let weight = |at: &usize| weights[*at];
        let twin = all.last().copied().filter(|last| last.0 == object && rng.random_bool(TOGETHER));
        all.extend(twin.or_else(|| Some((object, *places.choose_weighted(rng, weight).ok()?))));
    }
    all
}

/// `value` for each of the sorted `kinds`, computed once for each that differs.
fn by_kind<T: Clone>(kinds: &[&str], value: impl Fn(&str) -> T) -> Vec<T> {
    let mut all = Vec::with_capacity(kinds.len());
    kinds.chunk_by(|a, b| a == b).for_each(|run| all.resize(all.len() + run.len(), value(run[0])));
    all
}

/// The kinds of object and of target for a `task` that can be done here, and is not yet begun.
fn goal(
    task: Task,
    receptacles: &[&'static str],
    objects: &[Placed],
    hides: bool,
    rng: &mut ChaCha8Rng,
) -> Option<(&'static str, &'static str)> {
    let treatment = if let Task::Put(treatment) = task { treatment } else { None };
    let suits = |own: &&[Placed]| {
        let allows = &CENSUS.objects[own[0].0].allows;
        own.len() >= needed(task)
            && treatment.iter().chain([&Verb::Take]).all(|v| allows.contains(v))
    };
    let weight = |own: &&[Placed]| {
        let chances = own.iter().map(|&(kind, at)| CENSUS.chance(kind, receptacles[at]));
        if hides { f64::from(chances.max().unwrap_or(1)).recip() } else { 1.0 }
    };
    let candidates = Vec::from_iter(objects.chunk_by(|a, b| a.0 == b.0).filter(suits));
    let own = *candidates.choose_weighted(rng, weight).ok()?;
    let object = own[0].0;
    if task == Task::Light {
        return objects.iter().any(|own| own.0 == LAMP).then_some((object, LAMP));
    }
    if treatment.and_then(Verb::appliance).is_some_and(|kind| !receptacles.contains(&kind)) {
        return None;
    }
    let is_target = |kind: &&str| {
        let is_begun = task.is_plain() && own.iter().any(|own| receptacles[own.1] == *kind);
        !is_begun && CENSUS.objects[object].fits.iter().any(|own| own == kind)
    };
    let mut targets = Vec::from_iter(receptacles.iter().copied().filter(is_target));
    targets.dedup();
    Some((object, *targets.choose_weighted(rng, |kind| target_weight(kind)).ok()?))
}

/// How likely a kind of receptacle is to be a goal's target, beside the others.
pub(super) fn target_weight(kind: &str) -> u32 {
    CENSUS.receptacles.get(kind).map_or(0, |own| own.goals) + TARGET_PRIOR
}

/// How many objects `task` takes.
pub(super) fn needed(task: Task) -> usize {
    if task == Task::PutTwo { 2 } else { 1 }
}

/// Keeps what `goal` needs, and each other thing with the chance `share`.
fn thin(
    goal: &Goal,
    receptacles: &[&'static str],
    objects: &[Placed],
    share: f64,
    rng: &mut ChaCha8Rng,
) -> (Vec<&'static str>, Vec<Placed>) {
    let of_kind =
        |kind: &str| Vec::from_iter((0..objects.len()).filter(|&at| objects[at].0 == kind));
    let mut essential =
        Vec::from_iter(of_kind(&goal.object).sample(rng, needed(goal.task)).copied());
    essential.extend(of_kind(&goal.target).first().filter(|_| goal.task == Task::Light));

    let appliance = if let Task::Put(Some(verb)) = goal.task { verb.appliance() } else { None };
    let is_needed = |at: usize| {
        let is_first = receptacles[..at].last() != Some(&receptacles[at]);
        (is_first && (receptacles[at] == goal.target || Some(receptacles[at]) == appliance))
            || essential.iter().any(|&own| objects[own].1 == at)
    };
    let kept = Vec::from_iter(
        (0..receptacles.len()).filter(|&at| is_needed(at) || rng.random_bool(share)),
    );
    let objects = objects.iter().enumerate().filter_map(|(index, &(kind, at))| {
        let is_kept = essential.contains(&index) || rng.random_bool(share.sqrt());
        Some((kind, kept.binary_search(&at).ok().filter(|_| is_kept)?))
    });
    (kept.iter().map(|&at| receptacles[at]).collect(), objects.collect())
}

fn build(kinds: &[&str], placed: &[Placed], goal: Goal, rng: &mut ChaCha8Rng) -> Room {
    let mut receptacles: Vec<Receptacle> = Vec::new();
    for (at, (name, &kind)) in numbered(kinds).into_iter().zip(kinds).enumerate() {
        let census = &CENSUS.receptacles[kind];
        // Most that share a location are of one kind, such as a chest's drawers.
        let first = kinds.iter().position(|own| *own == kind).filter(|&first| first < at);
        let shares = at > 0 && rng.random_bool(census.shared);
        let neighbour = shares.then(|| rng.random_range(first.unwrap_or(0)..at));
        receptacles.push(Receptacle {
            name,
            kind: kind.into(),
            location: neighbour.map_or(at, |other| receptacles[other].location),
            has_door: rng.random_bool(census.doors),
            starts_open: false,
            contents: (0..placed.len()).filter(|&own| placed[own].1 == at).collect(),
        });
    }
    let names = numbered(&Vec::from_iter(placed.iter().map(|own| own.0)));
    let objects = names.into_iter().zip(placed).map(|(name, &(kind, at))| {
        let census = &CENSUS.objects[kind];
        let fits = by_kind(kinds, |kind| census.fits.iter().any(|own| own == kind));
        Object {
            name,
            kind: kind.into(),
            allows: census.allows.iter().copied().collect(),
            locations: vec![receptacles[at].location],
            inside: census.holds.then(Vec::new),
            fits: (0..kinds.len()).filter(|&at| fits[at]).collect(),
            ..Object::default()
        }
    });
    let objects = objects.collect();
    Room::new(receptacles, objects, kinds.len(), goal)
}
