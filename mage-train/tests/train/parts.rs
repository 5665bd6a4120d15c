//! What the examples do not show of a program's own parts: their mistakes, and asides elsewhere.

use mage_env::{ChaCha8Rng, Observation, Opening, Outcome, Step};
use mage_policy::Device;
use mage_train::parts::{Cue, Moment, Reflexion, Scaffold, Task, TaskSource};
use mage_train::parts::{LearnedShaping, Learning, Reward, Shaping, Student};
use mage_train::{Error, Experience, Group, Player, Run, Trainer, World, credit};
use serde::{Deserialize, Serialize};

use crate::common::*;

struct Rule(fn(&Moment<'_>) -> Option<Cue>);

impl Scaffold for Rule {
    fn next(&self, moment: &Moment<'_>) -> Option<Cue> {
        self.0(moment)
    }
}

/// A plan before each action, and a critique before each note.
const THOUGHTFUL: Rule = Rule(|moment| match moment.turns {
    [] => Some(Cue::aside("Think.", "Hm.")),
    _ => Reflexion.next(moment),
});

#[test]
fn a_scaffold_that_cannot_go_on_is_refused_by_its_fault() {
    let world = doors(None, |_, step| Ok(step));
    for (rule, cause) in [
        (Rule(|_| None), "gave no action"),
        (Rule(|_| Some(Cue::reflect())), "gave no action"),
        (Rule(|_| Some(Cue::act())), "an episode that is over"),
        (Rule(|_| Some(Cue::aside("More.", ""))), "never goes on"),
    ] {
        let config = config("process", &[]).with_scaffold("broken", rule).unwrap();
        let error = Trainer::new(&config, &world).collect(&mut Blind, 1).unwrap_err();
        assert!(error.is_input() && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_plan_is_credited_as_its_action_is() {
    let config =
        config("process", &["train.method=grpo"]).with_scaffold("thoughtful", THOUGHTFUL).unwrap();
    let batch =
        Trainer::new(&config, &doors(None, |_, step| Ok(step))).collect(&mut Blind, 1).unwrap();
    let group = &batch.groups[0];
    assert!(group.turns().map(|turn| turn.is_aside).eq([true, false].repeat(12)));
    for pair in credit(&config, group).unwrap().chunks(2) {
        assert!(pair[0] == pair[1] && pair[0].advantage != 0.0, "{pair:?}");
    }
}

#[test]
fn a_player_takes_the_turns_that_an_evaluation_does() {
    let config =
        config("process", &["eval.tasks=1"]).with_scaffold("thoughtful", THOUGHTFUL).unwrap();
    let world = doors(None, |_, step| Ok(step));
    let mut model = model(&config, &world);
    let played = evaluate(&config, &world, &mut model, None).unwrap().1.remove(0);
    let mut player = Player::new(&config, 0).unwrap();
    let seen = |text| Observation::new(text).with_actions(["left", "right"]);
    let action = player.start(&mut model, Opening::new("Pick.", seen("Room 0."))).unwrap();
    let ending = Step::new(seen("Done."), played.episodes[0].reward()).finish(Outcome::Win);
    let note = player.step(&mut model, ending).unwrap().unwrap();
    assert_eq!([&action.response, &note.response], [1, 3].map(|at| &played.turns[at].response));
}

#[derive(Clone, Serialize, Deserialize)]
struct Always(u32, Option<String>);

impl TaskSource for Always {
    fn draw(&self, _: u32, _: &mut ChaCha8Rng) -> Task {
        let mut task = Task::from(self.0);
        task.opponent.clone_from(&self.1);
        task
    }
}

#[test]
fn a_task_source_may_name_the_opponent_and_must_keep_to_the_range() {
    let collect = |source| {
        let config = config("kuhn", &[]).with_tasks("always", source).unwrap();
        Trainer::new(&config, &World::of(&config).unwrap()).collect(&mut Blind, 1)
    };
    let batch = collect(Always(7, Some("maniac".into()))).unwrap();
    let mut members = batch.groups.iter().flat_map(|group| &group.members);
    assert!(members.all(|member| member.task == 7 && member.opponent.as_deref() == Some("maniac")));
    assert!(collect(Always(1 << 31, None)).unwrap_err().to_string().contains("below 2³¹"));
}

/// Counts the updates that it has heard of.
#[derive(Clone, Serialize, Deserialize)]
struct Counter(u32);

impl Shaping for Counter {
    fn shape(&self, _: &Group, _: &mut [Reward]) {}
}

impl LearnedShaping for Counter {
    fn commit(&mut self, _: &[Vec<Experience>]) {
        self.0 += 1;
    }
}

impl Learning for Counter {
    fn learn(
        &mut self,
        _: &mut dyn Student,
        _: &[Vec<Experience>],
        _: &mut ChaCha8Rng,
    ) -> Result<(), Error> {
        self.0 += 1;
        Ok(())
    }
}

#[test]
fn a_learning_rule_and_a_learned_shaping_train_and_are_in_each_checkpoint() {
    let plain = config("process", &["warm_start.steps=1", "train.updates=3", "eval.every=0"]);
    let configs = [
        ("learning", plain.with_learning("counter", Counter(0))),
        ("learned_shaping", plain.with_learned_shaping("counter", Counter(0))),
    ];
    for (role, config) in configs {
        let dir = tempfile::tempdir().unwrap();
        let mut run = Run::new(dir.path(), &config.unwrap()).unwrap();
        run.train(&doors(None, |_, step| Ok(step)), Device::cpu(), &false.into(), &mut ()).unwrap();
        assert_eq!(Run::open(dir.path()).unwrap().config().recipe().parts[role], "counter");
        let state = std::fs::read(dir.path().join("checkpoints/update-000003/state.json")).unwrap();
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&state).unwrap()["parts"][role], 3);
    }
}

#[test]
fn a_programs_environment_plays_wherever_a_world_is_asked_for_and_only_in_that_program() {
    let own = doors(None, |_, step| Ok(step));
    let config = config("process", &[]).with_environment("doors", move || own.env()).unwrap();
    let (report, _) = evaluate(&config, &World::of(&config).unwrap(), &mut Blind, None).unwrap();
    assert_eq!(report.all.tasks, 40);

    let elsewhere = crate::common::config("process", &["parts.environment=doors"]);
    let refusal = World::of(&elsewhere).err().unwrap().to_string();
    assert!(refusal.contains("only the program that defines `doors`"), "{refusal}");
}
