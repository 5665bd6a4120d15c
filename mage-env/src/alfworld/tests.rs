//! What only the inside shows: reading a problem, and what the teacher may know.

use rand::seq::{IndexedRandom, SliceRandom};

use super::*;
use crate::seed;

const PROBLEM: &str = "(define (problem small) (:objects) (:init
    (atLocation agent1 middle) ; where it starts
    (receptacleType Sink_bar_1_bar_SinkBasin SinkBasinType) (receptacleAtLocation Sink_bar_1_bar_SinkBasin east)
    (receptacleType Drawer_bar_2 DrawerType) (receptacleAtLocation Drawer_bar_2 west) (openable Drawer_bar_2)
    (receptacleType Drawer_bar_1 DrawerType) (receptacleAtLocation Drawer_bar_1 west)
    (objectType Fork_bar_1 ForkType) (pickupable Fork_bar_1) (cleanable Fork_bar_1)
    (inReceptacle Fork_bar_1 Drawer_bar_2) (objectAtLocation Fork_bar_1 west)
    (canContain DrawerType ForkType))
  (:goal (and (exists (?r - receptacle) (exists (?o - object) (and (cleanable ?o) (objectType ?o ForkType)
    (receptacleType ?r DrawerType) (isClean ?o) (inReceptacle ?o ?r)))))))";

fn playing(room: Room) -> AlfWorld {
    let source = Source::Files([(Default::default(), Arc::new(room))].into());
    AlfWorld { sources: [(); 3].map(|()| source.clone()), ..AlfWorld::generated() }
}

#[test]
fn a_problem_plays_in_alfworlds_words() {
    let mut env = playing(pddl::problem(PROBLEM, "put a clean fork in drawer.").unwrap());
    let opening = env.reset(&Reset::new(Split::Test, 0)).unwrap();
    assert!(opening.observation.text.ends_with("see a drawer 2, a drawer 1, and a sinkbasin 1."));
    let mut steps = Vec::new();
    for (command, text) in [
        ("Go  to DRAWER 1", "You arrive at drawer 1. The drawer 1 is closed."),
        ("go to drawer 2", "Nothing happens."),
        ("open drawer 1", "You open the drawer 1. The drawer 1 is open. In it, you see a fork 1."),
        ("take fork 1 from drawer 1", "You pick up the fork 1 from the drawer 1."),
        ("go to sinkbasin 1", "You arrive at sinkbasin 1. On the sinkbasin 1, you see nothing."),
        ("clean fork 1 with sinkbasin 1", "You clean the fork 1 using the sinkbasin 1."),
        ("examine fork 1", "This is a clean fork 1."),
        ("go to drawer 2", "You arrive at drawer 2. On the drawer 2, you see nothing."),
        ("move fork 1 to drawer 2", "You move the fork 1 to the drawer 2."),
    ] {
        steps.push(env.step(command).unwrap());
        assert_eq!(steps.last().unwrap().observation.text, text);
    }
    let last = steps.pop().unwrap();
    assert_eq!((last.reward, last.outcome), (10.0, Some(Outcome::Win)));
    assert_eq!(last.summary.unwrap(), "Found fork at drawer 1.");
    assert_eq!(last.reached, opening.goal);
    assert!(steps.iter().all(|step| !step.done && step.reached.is_none()));
}

#[test]
fn facts_and_goals_that_are_not_known_are_named() {
    for (old, new, cause) in [
        ("(cleanable Fork_bar_1)", "(edible Fork_bar_1)", "(edible fork_bar_1)"),
        ("(isClean ?o)", "(isSliced ?o)", "`a goal`, is not of one of"),
        ("(receptacleAtLocation Drawer_bar_1 west)", "", "no location"),
        ("(pickupable Fork_bar_1)", "(pickupable Fork_bar_9)", "`fork_bar_9`"),
        ("(atLocation agent1 middle)", "", "the agent has no location"),
    ] {
        let error = pddl::problem(&PROBLEM.replace(old, new), "a goal").unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_teacher_does_not_depend_on_what_the_agent_has_not_seen() {
    let mut changed = 0;
    for task in 0..300 {
        let mut rng = seed::rng("test", &[task.into()]);
        let mut env = AlfWorld::generated();
        let mut request = Reset::new(Split::Train, task);
        // Where it has looked, by the texts alone.
        let mut looked_into = Vec::new();
        for episode in 1..=2 {
            request.move_to(episode);
            let mut seen = env.reset(&request).unwrap().observation;
            while let Some(advice) = env.teacher() {
                let mut twin = env.clone();
                let AlfEpisode { room, state, .. } = twin.episode.as_mut().unwrap();
                let hidden = (0..room.receptacles.len()).filter(|&at| {
                    let own = &room.receptacles[at];
                    !looked_into.contains(&own.name) && own.location != state.location
                });
                let hidden = Vec::from_iter(hidden);
                let before = state.contents.clone();
                let mut order = hidden.clone();
                order.shuffle(&mut rng);
                hidden
                    .iter()
                    .zip(order)
                    .for_each(|(&at, from)| state.contents[at] = before[from].clone());
                changed += usize::from(state.contents != before);
                assert_eq!(twin.teacher().unwrap(), advice, "task {task}");

                let random = seen.actions.unwrap().choose(&mut rng).unwrap().clone();
                seen = env
                    .step(if rng.random_bool(0.3) { &random } else { &advice })
                    .unwrap()
                    .observation;
                let shown = |own: &&room::Receptacle| {
                    [format!("On the {},", own.name), format!("The {} is open", own.name)]
                        .iter()
                        .any(|words| seen.text.contains(words))
                };
                let room = &env.episode.as_ref().unwrap().room;
                looked_into
                    .extend(room.receptacles.iter().filter(shown).map(|own| own.name.clone()));
            }
        }
    }
    assert!(changed > 1000);
}

#[test]
fn new_goals_differ_in_a_room_that_stays_and_the_teacher_reaches_each_sooner_for_its_memory() {
    let mut steps = [0.0; 8];
    for task in 0..150 {
        let mut env = AlfWorld::generated().with_new_goals(true).with_turns(120);
        let mut request = Reset::new(Split::Test, task);
        let (mut goals, mut rooms) = (Vec::new(), Vec::new());
        for (episode, steps) in (1..).zip(&mut steps) {
            request.move_to(episode);
            let opening = env.reset(&request).unwrap();
            let AlfEpisode { room, state, .. } = env.episode.as_ref().unwrap();
            assert!(!state.meets(room, &room.goal.object, &room.goal.target));
            assert!(!goals.contains(&opening.goal), "task {task}");
            goals.push(opening.goal);
            rooms.push(state.contents.clone());
            let mut turns = Vec::new();
            while let Some(advice) = env.teacher() {
                turns.push(env.step(&advice).unwrap());
            }
            let last = turns.last().unwrap();
            assert_eq!(
                (last.reward, last.metrics["steps"]),
                (WIN, turns.len() as f64),
                "task {task}"
            );
            *steps += turns.len() as f64;
        }
        assert!(rooms.iter().all(|contents| *contents == rooms[0]));
        let mut fresh = AlfWorld::generated().with_new_goals(true);
        assert_eq!(fresh.reset(&request).unwrap().goal, goals[7]);
    }
    assert!(steps[7] < 0.85 * steps[0], "{steps:?}");
}

#[test]
fn with_new_goals_the_summary_tells_only_what_was_looked_into() {
    let room = pddl::problem(PROBLEM, "put a clean fork in drawer.").unwrap();
    let mut env = playing(room).with_new_goals(true).with_turns(3);
    let mut summary = |commands: [&str; 3]| {
        env.reset(&Reset::new(Split::Test, 0)).unwrap();
        commands.map(|command| env.step(command).unwrap())[2].summary.clone().unwrap()
    };
    assert_eq!(summary(["go to drawer 1", "look", "look"]), "Searched nothing.");
    assert_eq!(
        summary(["go to sinkbasin 1", "go to drawer 1", "open drawer 1"]),
        "At sinkbasin 1: nothing. At drawer 1: fork."
    );
}
