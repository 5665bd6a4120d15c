//! Counts `census.json` from training games.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::census::Census;
use super::games::{self, AlfGame};
use super::generate::TASKS;
use super::room::{Room, Task, Verb};

/// An object's chance in a kind of receptacle is drawn toward that of all objects that fit there,
/// as if this many more had been seen.
const PRIOR_WEIGHT: f64 = 4.0;
/// The share of that common chance that it is drawn toward, since few objects go everywhere.
const PRIOR_SHARE: f64 = 0.5;

/// How often something was so, and how often it could have been.
#[derive(Clone, Copy, Default)]
struct Tally {
    hits: f64,
    trials: f64,
}

impl Tally {
    fn add(&mut self, is_hit: bool) {
        self.hits += f64::from(is_hit);
        self.trials += 1.0;
    }

    fn share(self) -> f64 {
        (self.hits / self.trials * 1e3).round() / 1e3
    }
}

/// A game's task folder ends with the number of its scene in AI2-THOR, whose hundreds tell its kind.
fn room_kind(file: &Path) -> &'static str {
    let task = file.ancestors().nth(2).unwrap().to_str().unwrap();
    let scene: usize = task.rsplit('-').next().unwrap().parse().unwrap();
    ["kitchen", "", "living room", "bedroom", "bathroom"][scene / 100]
}

fn counts<'a>(kinds: impl Iterator<Item = &'a String>) -> BTreeMap<&'a String, usize> {
    let mut counts = BTreeMap::new();
    kinds.for_each(|kind| *counts.entry(kind).or_default() += 1);
    counts
}

/// The objects that start in a receptacle. No command reaches the others.
fn placed(room: &Room) -> BTreeSet<usize> {
    room.receptacles.iter().flat_map(|own| own.contents.clone()).collect()
}

fn count_rooms(census: &mut Census, games: &[AlfGame]) {
    for (file, room) in games {
        let own = census.rooms.entry(room_kind(file).into()).or_default();
        own.games += 1;
        own.tasks[TASKS.iter().position(|(task, _)| *task == room.goal.task).unwrap()] += 1;
        let receptacles = counts(room.receptacles.iter().map(|own| &own.kind));
        let objects = counts(placed(room).into_iter().map(|at| &room.objects[at].kind));
        for (all, counts) in [(&mut own.receptacles, receptacles), (&mut own.objects, objects)] {
            for (kind, count) in counts {
                *all.entry(kind.clone()).or_default().entry(count).or_default() += 1;
            }
        }
    }
}

fn count_receptacles(census: &mut Census, games: &[AlfGame]) {
    let mut tallies: BTreeMap<&String, [Tally; 2]> = BTreeMap::new();
    for (_, room) in games {
        for (at, own) in room.receptacles.iter().enumerate() {
            let [doors, shared] = tallies.entry(&own.kind).or_default();
            doors.add(own.has_door);
            shared.add(room.receptacles[..at].iter().any(|other| other.location == own.location));
        }
        if room.goal.task != Task::Light {
            census.receptacles.entry(room.goal.target.clone()).or_default().goals += 1;
        }
    }
    for (kind, [doors, shared]) in tallies {
        let own = census.receptacles.entry(kind.clone()).or_default();
        (own.doors, own.shared) = (doors.share(), shared.share());
    }
}

fn count_objects(census: &mut Census, games: &[AlfGame]) {
    let verbs = [Verb::Take, Verb::Clean, Verb::Heat, Verb::Cool, Verb::Slice, Verb::Use];
    let mut found: BTreeMap<(&String, &String), Tally> = BTreeMap::new();
    let mut common: BTreeMap<&String, Tally> = BTreeMap::new();
    for (_, room) in games {
        for index in placed(room) {
            let object = &room.objects[index];
            let own = census.objects.entry(object.kind.clone()).or_default();
            own.allows = verbs.into_iter().filter(|&verb| object.allows.has(verb)).collect();
            own.holds = object.inside.is_some();
            for (at, receptacle) in room.receptacles.iter().enumerate() {
                let is_there = receptacle.contents.contains(&index);
                found.entry((&object.kind, &receptacle.kind)).or_default().add(is_there);
                if object.fits.contains(&at) {
                    common.entry(&receptacle.kind).or_default().add(is_there);
                    own.fits.push(receptacle.kind.clone());
                }
            }
        }
    }
    for (kind, own) in &mut census.objects {
        own.fits.sort();
        own.fits.dedup();
        for receptacle in census.receptacles.keys() {
            let Tally { hits, trials } =
                found.get(&(kind, receptacle)).copied().unwrap_or_default();
            let prior = common.get(receptacle).filter(|_| own.fits.contains(receptacle));
            let prior = prior.map_or(0.0, |all| PRIOR_SHARE * all.hits / all.trials);
            let chance = (hits + PRIOR_WEIGHT * prior) / (trials + PRIOR_WEIGHT);
            if chance > 0.0 {
                own.found.insert(receptacle.clone(), (chance * 1e3).ceil() as u32);
            }
        }
    }
}

/// JSON with a line for each entry of the two outer levels.
fn spread(value: &Value, depth: usize) -> String {
    match value.as_object().filter(|_| depth < 2) {
        Some(fields) => {
            let line = |(key, own)| format!("{key:?}:{}", spread(own, depth + 1));
            format!("{{\n{}\n}}", Vec::from_iter(fields.iter().map(line)).join(",\n"))
        }
        None => value.to_string(),
    }
}

/// After a change in how it is counted, this rewrites the file and fails once.
#[test]
#[ignore = "needs MAGE_DATA"]
fn the_census_is_what_the_training_games_give() {
    let data = PathBuf::from(std::env::var_os("MAGE_DATA").expect("set MAGE_DATA"));
    let games = games::load(&data.join("alfworld"), "valid_train").unwrap();
    let mut census = Census::default();
    count_rooms(&mut census, &games);
    count_receptacles(&mut census, &games);
    count_objects(&mut census, &games);
    let counted = spread(&serde_json::to_value(census).unwrap(), 0) + "\n";
    if counted != include_str!("census.json") {
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/src/alfworld/census.json");
        std::fs::write(file, counted).unwrap();
        panic!("{file} differed, and has been rewritten");
    }
}
