//! The goals that a given room allows, for an agent that stays in it.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::generate::{LAMP, TASKS, needed, target_weight};
use super::room::{Goal, Room, Task, Verb};

/// Every goal that can be reached in `room` and is not begun there, in a random order. A draw is as
/// likely to be of one kind of task as of another, and then of one kind of object as of another.
pub(super) fn shuffled(room: &Room, rng: &mut ChaCha8Rng) -> Vec<Goal> {
    let mut kinds: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
    for &object in room.receptacles.iter().flat_map(|own| &own.contents) {
        kinds.entry(&room.objects[object].kind).or_default().insert(object);
    }
    let mut drawn = Vec::new();
    for (task, wordings) in TASKS {
        let each = kinds.iter().map(|(&kind, objects)| match task {
            Task::Light if !kinds.contains_key(LAMP) => (kind, BTreeSet::new()),
            _ => (kind, targets(room, task, objects)),
        });
        let objects = Vec::from_iter(each.filter(|(_, targets)| !targets.is_empty()));
        for (object, targets) in &objects {
            let total: u32 = targets.iter().map(|target| target_weight(target)).sum();
            for target in targets {
                let chance =
                    f64::from(target_weight(target)) / f64::from(total) / objects.len() as f64;
                // Sorting by such waiting times draws by chance, without replacement.
                let wait = -rng.random::<f64>().ln() / chance;
                let wording = wordings[rng.random_range(0..2)];
                drawn.push((wait, Goal::new(task, wording, object, target)));
            }
        }
    }
    drawn.sort_by(|a, b| a.0.total_cmp(&b.0));
    drawn.into_iter().map(|(_, goal)| goal).collect()
}

/// The kinds of target for a `task` with these `objects`, which are of one kind.
fn targets<'r>(room: &'r Room, task: Task, objects: &BTreeSet<usize>) -> BTreeSet<&'r str> {
    let treatment = if let Task::Put(treatment) = task { treatment } else { None };
    let has_appliance = |kind| room.receptacles.iter().any(|own| own.name.starts_with(kind));
    let Some(first) = objects.first().map(|&own| &room.objects[own]) else {
        return BTreeSet::new();
    };
    if objects.len() < needed(task)
        || !treatment.into_iter().chain([Verb::Take]).all(|verb| first.allows.has(verb))
        || !treatment.and_then(Verb::appliance).is_none_or(has_appliance)
    {
        return BTreeSet::new();
    }
    if task == Task::Light {
        return [LAMP].into();
    }
    let is_begun = |kind: &str| {
        let inside = room.receptacles.iter().filter(|own| own.kind == kind);
        let mut inside = inside.flat_map(|own| &own.contents).filter(|own| objects.contains(own));
        inside.any(|&own| treatment.is_none_or(|verb| room.objects[own].marks.has(verb)))
    };
    let fitting = first.fits.iter().map(|&at| &room.receptacles[at]);
    // The goal names a kind, so the receptacle must go by that name.
    let named = fitting.filter(|own| own.name.starts_with(&own.kind)).map(|own| own.kind.as_str());
    BTreeSet::from_iter(named).into_iter().filter(|kind| !is_begun(kind)).collect()
}
