//! Reads a `game.tw-pddl` file: a PDDL domain, a grammar for the texts, and one room's facts.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::room::{Goal, Object, Receptacle, Room, Task, Verb, numbered};
use crate::seed;

const TASK_MARK: &str = "Your task is to: ";

/// The rules are written in Rust, so a game's own must be the same. These are the hashes of the
/// domain's actions and of the grammar's parts in alfworld 0.4.2, less comments and spacing.
const DOMAIN: &[(&str, u32)] = &[
    ("preamble", 0xeac94d48),
    ("look", 0xb233e285),
    ("inventory", 0x472ec4e2),
    ("examinereceptacle", 0xb442dbec),
    ("examineobject", 0x3ab7ed9c),
    ("gotolocation", 0xdde325f2),
    ("openobject", 0x24f4bfca),
    ("closeobject", 0xdbcfd3d9),
    ("pickupobject", 0xd73dacb8),
    ("putobject", 0x21f3d3a2),
    ("cleanobject", 0xa48c194e),
    ("heatobject", 0x4d1ad47a),
    ("coolobject", 0x6c628d0b),
    ("toggleobject", 0x808bc7d5),
    ("sliceobject", 0xe339c6bf),
    ("help", 0xe612d78b),
];
const GRAMMAR: &[(&str, u32)] = &[
    ("preamble", 0xa4ba97b6),
    ("GotoLocation", 0xe285bdf0),
    ("OpenObject", 0x3ac556b5),
    ("CloseObject", 0xeb5dc0f7),
    ("PickupObject", 0x192e9823),
    ("PickupObjectFromReceptacleObject", 0x33091f43),
    ("PickupEmptyReceptacleObject", 0x1bdb6fc8),
    ("PickupFullReceptacleObject", 0x53145d0a),
    ("PutObject", 0xcfe4a0b6),
    ("PutObjectInReceptacleObject", 0x9a267a2f),
    ("PutEmptyReceptacleObjectinReceptacle", 0x4eccabef),
    ("PutFullReceptacleObjectInReceptacle", 0x3ac05066),
    ("inventory", 0xce04171c),
    ("examineReceptacle", 0xa3bef88d),
    ("examineObject", 0x6a33ece9),
    ("ToggleObject", 0xa602cb80),
    ("HeatObject", 0xd3bcf480),
    ("CleanObject", 0x595947bc),
    ("CoolObject", 0x560327fa),
    ("SliceObject", 0x347b8787),
    ("look", 0x8d19eab5),
    ("help", 0xbbdee8dd),
];

/// The goal of each kind of task, with `O` for the object's type and `T` for the target's.
const GOALS: [(Task, &str); 6] = [
    (Task::Put(None), "(inreceptacle ?o ?r)(objecttype ?o O)(receptacletype ?r T)"),
    (
        Task::Put(Some(Verb::Clean)),
        "(cleanable ?o)(objecttype ?o O)(receptacletype ?r T)(isclean ?o)(inreceptacle ?o ?r)",
    ),
    (
        Task::Put(Some(Verb::Heat)),
        "(heatable ?o)(objecttype ?o O)(receptacletype ?r T)(ishot ?o)(inreceptacle ?o ?r)",
    ),
    (
        Task::Put(Some(Verb::Cool)),
        "(coolable ?o)(objecttype ?o O)(receptacletype ?r T)(iscool ?o)(inreceptacle ?o ?r)",
    ),
    (
        Task::PutTwo,
        "(objecttype ?o1 O)(receptacletype ?r T)(inreceptacle ?o1 ?r)(not)(= ?o1 ?o2)\
         (objecttype ?o2 O)(receptacletype ?r T)(inreceptacle ?o2 ?r)",
    ),
    (
        Task::Light,
        "(objecttype ?ot T)(toggleable ?ot)(istoggled ?ot)(receptacleatlocation ?r ?l)\
         (atlocation ?a ?l)(inreceptacle ?ot ?r)(objecttype ?o O)(holds ?a ?o)",
    ),
];

const ALLOWS: [(&str, Verb); 6] = [
    ("pickupable", Verb::Take),
    ("cleanable", Verb::Clean),
    ("heatable", Verb::Heat),
    ("coolable", Verb::Cool),
    ("sliceable", Verb::Slice),
    ("toggleable", Verb::Use),
];
const MARKS: [(&str, Verb); 5] = [
    ("isclean", Verb::Clean),
    ("ishot", Verb::Heat),
    ("iscool", Verb::Cool),
    ("issliced", Verb::Slice),
    ("istoggled", Verb::Use),
];
/// Facts that change no command, text or goal.
const IDLE: [&str; 8] =
    ["=", "distance", "total-cost", "checked", "full", "ison", "moveable", "wasinreceptacle"];

#[derive(Deserialize)]
struct GameFile {
    pddl_domain: String,
    grammar: String,
    pddl_problem: String,
    #[serde(default)]
    solvable: bool,
}

/// The game in `json`, or `None` if ALFWorld found it unsolvable. An error is its cause.
pub(super) fn read(json: &str) -> Result<Option<Room>, String> {
    let file: GameFile = serde_json::from_str(json.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("it is not an ALFWorld game: {error}"))?;
    if !file.solvable {
        return Ok(None);
    }
    let task = file.grammar.split_once(TASK_MARK);
    let (before, (task, after)) = task
        .and_then(|(before, rest)| {
            Some((before, rest.split_once("\"\n").or(rest.split_once("\"\r"))?))
        })
        .ok_or("its grammar states no task")?;
    let task = serde_json::from_str::<String>(&format!("\"{task}\""))
        .map_err(|error| format!("its task cannot be read: {error}"))?;
    check_rules("domain", &plain(&file.pddl_domain), "(:action ", DOMAIN)?;
    check_rules("grammar", &[before, after].concat(), "\naction ", GRAMMAR)?;
    problem(&file.pddl_problem, task.trim()).map(Some)
}

/// The room that a PDDL problem describes, whose goal has the words `task`.
pub(super) fn problem(pddl: &str, task: &str) -> Result<Room, String> {
    let problem = plain(pddl);
    let parts = problem.split_once("(:init").and_then(|(_, rest)| rest.split_once("(:goal"));
    let (facts, goal) = parts.ok_or("its problem has no :init or no :goal")?;
    room(&lists(facts), self::goal(&lists(goal), task)?)
}

/// PDDL in lower case, without comments.
fn plain(pddl: &str) -> String {
    let lines = pddl.lines().map(|line| line.split_once(';').map_or(line, |(code, _)| code));
    Vec::from_iter(lines).join("\n").to_lowercase()
}

/// The words between each `(` and the next bracket.
fn lists(pddl: &str) -> Vec<Vec<&str>> {
    let lists = pddl.split('(').skip(1).filter_map(|list| list.split(')').next());
    lists.map(|list| list.split_whitespace().collect()).collect()
}

/// Holds each part of `text`, which a `heading` starts, to its `known` hash.
fn check_rules(what: &str, text: &str, heading: &str, known: &[(&str, u32)]) -> Result<(), String> {
    let parts = text.split(heading).enumerate().map(|(at, part)| {
        let name = part.split_whitespace().next().filter(|_| at > 0).unwrap_or("preamble");
        let bare = String::from_iter(part.split_whitespace());
        (name, seed::derive(&bare, &[]) as u32)
    });
    let parts = Vec::from_iter(parts);
    let strange = parts.iter().find(|part| !known.contains(part));
    match strange.or_else(|| known.iter().find(|part| !parts.contains(part))) {
        Some((name, _)) => Err(format!("`{name}` in its {what} is not as in alfworld 0.4.2")),
        None => Ok(()),
    }
}

fn kind(pddl_type: &str) -> String {
    pddl_type.strip_suffix("type").unwrap_or(pddl_type).into()
}

fn goal(lists: &[Vec<&str>], text: &str) -> Result<Goal, String> {
    let is_test = |list: &&Vec<&str>| {
        list.first()
            .is_some_and(|&head| !matches!(head, "and" | "exists") && !head.starts_with('?'))
    };
    let tests = Vec::from_iter(lists.iter().filter(is_test));
    let written = String::from_iter(tests.iter().map(|test| format!("({})", test.join(" "))));
    let type_of = |variables: [&str; 2]| {
        let is_typed = |test: &&&Vec<&str>| {
            test.len() == 3 && test[0].ends_with("type") && variables.contains(&test[1])
        };
        tests.iter().find(is_typed).map_or("", |test| test[2])
    };
    let [object, target] = [["?o", "?o1"], ["?r", "?ot"]].map(type_of);
    let fits =
        |(_, form): &&(Task, &str)| form.replace('O', object).replace('T', target) == written;
    let (task, _) = GOALS.iter().find(fits).ok_or_else(|| {
        format!("its goal, `{text}`, is not of one of ALFWorld's six kinds of task")
    })?;
    Ok(Goal { task: *task, object: kind(object), target: kind(target), text: text.into() })
}

/// The place of each thing that `predicate` gives a type, in the order of their ids.
fn places<'a>(facts: &[Vec<&'a str>], predicate: &str) -> BTreeMap<&'a str, usize> {
    let typed = facts.iter().filter(|fact| fact.len() == 3 && fact[0] == predicate);
    BTreeSet::from_iter(typed.map(|fact| fact[1])).into_iter().zip(0..).collect()
}

fn room(facts: &[Vec<&str>], goal: Goal) -> Result<Room, String> {
    let [receptacle_ids, object_ids] =
        ["receptacletype", "objecttype"].map(|own| places(facts, own));
    let find = |ids: &BTreeMap<&str, usize>, id: &str| {
        ids.get(id).copied().ok_or_else(|| format!("`{id}` has no type that suits its facts"))
    };
    let (receptacle, object) = (|id| find(&receptacle_ids, id), |id| find(&object_ids, id));
    let mut receptacles = vec![Receptacle::default(); receptacle_ids.len()];
    let mut objects = vec![Object::default(); object_ids.len()];
    let mut location_ids = BTreeMap::new();
    let mut location = |id| {
        let next = location_ids.len();
        *location_ids.entry(id).or_insert(next)
    };
    let (mut start, mut placed) = (None, BTreeSet::new());
    let (mut can_contain, mut nested) = (BTreeSet::new(), BTreeSet::new());
    let verb =
        |verbs: &[(&str, Verb)], name| verbs.iter().find(|own| own.0 == name).map(|own| own.1);

    for fact in facts {
        match fact[..] {
            ["atlocation", _, at] => start = Some(location(at)),
            ["receptacletype", id, own] => receptacles[receptacle(id)?].kind = kind(own),
            ["objecttype", id, own] => objects[object(id)?].kind = kind(own),
            ["receptacleatlocation", id, at] => {
                receptacles[receptacle(id)?].location = location(at);
                placed.insert((id, at));
            }
            ["objectatlocation", id, at] => objects[object(id)?].locations.push(location(at)),
            ["openable", id] => receptacles[receptacle(id)?].has_door = true,
            ["opened", id] => receptacles[receptacle(id)?].starts_open = true,
            ["inreceptacle", id, at] => receptacles[receptacle(at)?].contents.push(object(id)?),
            ["isreceptacleobject", id] => objects[object(id)?].inside = Some(Vec::new()),
            ["inreceptacleobject", id, outer] => drop(nested.insert((object(id)?, object(outer)?))),
            ["cancontain", outer, inner] => drop(can_contain.insert((kind(outer), kind(inner)))),
            [name, id] if let Some(verb) = verb(&ALLOWS, name) => {
                objects[object(id)?].allows.set(verb, true)
            }
            [name, id] if let Some(verb) = verb(&MARKS, name) => {
                objects[object(id)?].marks.set(verb, true)
            }
            [name, ..] if IDLE.contains(&name) => {}
            _ => return Err(format!("the fact `({})` is not known", fact.join(" "))),
        }
    }
    if !placed.iter().map(|(id, _)| id).eq(receptacle_ids.keys()) {
        return Err("a receptacle has no location, or several".into());
    }

    for (inner, outer) in nested {
        objects[outer].inside.iter_mut().for_each(|inside| inside.push(inner));
    }
    for own in &mut objects {
        let fits =
            |at: &usize| can_contain.contains(&(receptacles[*at].kind.clone(), own.kind.clone()));
        own.fits = (0..receptacles.len()).filter(fits).collect();
        own.locations.sort_unstable();
    }
    for own in &mut receptacles {
        own.contents.sort_unstable();
        own.contents.dedup();
    }
    // Receptacles and objects of one name are numbered together.
    let ids = BTreeSet::from_iter(receptacle_ids.keys().chain(object_ids.keys()).copied());
    let names = numbered(&Vec::from_iter(ids.iter().copied().map(name)));
    for (id, name) in ids.into_iter().zip(names) {
        receptacle_ids.get(id).into_iter().for_each(|&at| receptacles[at].name.clone_from(&name));
        object_ids.get(id).into_iter().for_each(|&at| objects[at].name.clone_from(&name));
    }
    Ok(Room::new(receptacles, objects, start.ok_or("the agent has no location")?, goal))
}

/// An id is a name and a position, and for a basin then its own name.
fn name(id: &str) -> String {
    let name = id.split_once("_bar_").map_or(id, |(name, _)| name);
    [name, if id.contains("basin") { "basin" } else { "" }].concat()
}
