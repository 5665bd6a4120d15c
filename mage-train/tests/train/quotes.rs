//! Notes that quote, the replays that train them, and the sizes that fit a wordy task.

use std::sync::atomic::AtomicBool;

use mage_env::{Env, Error, Observation, Opening, Reset, Split, Step, seed};
use mage_policy::{Device, Support};
use mage_train::recipe::NoteForm;
use mage_train::{Checkpoint, Config, Kind, Run, Trainer, World};
use rand::seq::SliceRandom;

use crate::common::*;

const GIFTS: [&str; 3] = ["scarf", "teapot", "fern"];

/// The first of `steps` actions is paid at the end. One of the last observation's sentences tells
/// which is right, and it has `chatter` others.
struct Letter {
    steps: usize,
    chatter: usize,
    request: Reset,
    actions: Vec<String>,
}

impl Env for Letter {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        (self.request, self.actions) = (request.clone(), Vec::new());
        Ok(Opening::new("Send a gift.", Observation::new("Which?").with_actions(GIFTS)))
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        self.actions.push(action.into());
        if self.actions.len() < self.steps {
            return Ok(Step::new(Observation::new("Wait.").with_actions(GIFTS), 0.0));
        }
        let wanted = GIFTS[self.request.task as usize % 3];
        let name = |n: usize| char::from(b'A' + (n % 26) as u8).to_string().repeat(1 + n / 26);
        let mut lines = Vec::from_iter(
            (0..self.chatter).map(|n| format!("{}x went to the fair on a wet day.", name(n))),
        );
        lines.push(format!("I want a {wanted}."));
        lines.shuffle(&mut seed::rng("letter", &[self.request.seed]));
        let mut step =
            Step::new(Observation::new(lines.join(" ")), (self.actions[0] == wanted).into());
        step.done = true;
        Ok(step)
    }
}

fn letter(steps: usize, chatter: usize) -> World {
    let request = Reset::new(Split::Train, 0);
    World::new(move || {
        Ok(Box::new(Letter { steps, chatter, request: request.clone(), actions: Vec::new() }))
    })
}

fn fitted(world: &World, keys: &[&str]) -> Config {
    Config::preset("process", &[&["meta.episodes=2"], keys].concat())
        .unwrap()
        .fitted_for_training(world)
        .unwrap()
}

#[test]
fn notes_quote_where_episodes_are_wordy_and_nobody_chose_otherwise() {
    let form = |world: &World, keys: &[&str]| fitted(world, keys).recipe().policy.notes;
    let [short, wordy] = [2, 12].map(|chatter| letter(1, chatter));
    assert_eq!(form(&wordy, &[]), NoteForm::Quotes);
    assert_eq!(form(&wordy, &[GRANITE]), NoteForm::Quotes);
    assert_eq!(form(&short, &["policy.notes=quotes"]), NoteForm::Quotes);
    assert_eq!(form(&short, &[]), NoteForm::Free);
    for chosen in [
        "policy.notes=free",
        "policy.decoding=free",
        "warm_start.note={actions}",
        "meta.memory=history",
        "train.updates=0",
    ] {
        assert_eq!(form(&wordy, &[chosen]), NoteForm::Free, "{chosen}");
    }
    let kept = fitted(&wordy, &["train.updates=7", "loss.note.weight=2"]);
    assert_eq!((kept.recipe().train.updates, kept.recipe().loss.note.weight), (7, 2.0));
    assert_eq!(kept.fitted_for_training(&wordy).unwrap().to_toml(), kept.to_toml());
    let refused = Config::preset("process", &["policy.notes=quotes", "policy.decoding=free"]);
    assert!(refused.unwrap_err().to_string().contains("constrained decoding"));
}

#[test]
fn replays_are_left_out_where_no_action_changes_the_reward() {
    let idle = doors(None, |_, mut step| {
        (step.reward, step.observation) =
            (0.0, Observation::new("Nothing comes of it. ".repeat(30)));
        Ok(step)
    });
    let config = fitted(&idle, &[]);
    assert_eq!(
        (config.recipe().policy.notes, config.recipe().meta.replay_share),
        (NoteForm::Quotes, 0.0)
    );
}

#[test]
fn a_costly_task_gets_smaller_groups_and_tests_and_a_first_update_near_its_budget() {
    let free = [GRANITE, "policy.notes=free", "meta.history_share=0"];
    let [cheap, costly] =
        [letter(1, 1), letter(4, 40)].map(|world| fitted(&world, &free).recipe().clone());
    assert_eq!((cheap.train.group, cheap.eval.tasks), (32, 100));
    assert!(costly.train.group <= 8 && costly.eval.tasks < 100, "{costly:?}");

    let world = letter(4, 40);
    let config =
        fitted(&world, &["train.token_budget=1200", "meta.replay_share=0", "train.group=4"]);
    let (metrics, _) =
        Trainer::new(&config, &world).update(&mut model(&config, &world), 1).unwrap();
    assert!(metrics.distinct_tokens < 1800, "{metrics:?}");
}

#[test]
fn an_update_on_replays_labels_only_the_step_that_matters_and_pays_notes_by_it() {
    let world = letter(3, 12);
    let config = fitted(&world, &["train.group=4"]);
    let trainer = Trainer::new(&config, &world);
    let batch = trainer.collect(&mut model(&config, &world), 1).unwrap();
    for (group, credits) in batch.groups.iter().zip(trainer.credits(&batch).unwrap()) {
        for member in &group.members {
            let [note, label] = &member.turns[..] else { panic!("{:?}", member.turns) };
            assert_eq!(member.episodes[0].steps, group.members[0].episodes[0].steps);
            assert_eq!(
                (note.kind, label.content.as_str()),
                (Kind::Reflect, GIFTS[member.task as usize % 3])
            );
            assert!(label.prompt.contains(&note.content) && !label.prompt.contains("Wait.\n"));
            assert!(note.response.supports.iter().all(|support| *support != Support::Any));
        }
        let (notes, labels): (Vec<_>, Vec<_>) =
            credits.chunks(2).map(|own| (own[0].advantage, own[1].advantage)).unzip();
        assert_eq!(labels, [1.0; 4]);
        assert!(notes.iter().sum::<f64>().abs() < 1e-9 && notes.iter().any(|own| *own > 0.0));
    }
}

#[test]
fn with_no_summary_the_tiny_model_learns_what_to_quote_and_then_writes_freely() {
    let world = letter(1, 8);
    let keys = [
        "meta.episodes=2",
        "train.updates=100",
        "meta.replay_share=0.3",
        "train.token_budget=4000",
        "warm_start.single_tasks=32",
        "eval.every=0",
        "eval.tasks=100",
        "train.free_notes_from=100",
        "train.checkpoint_every=99",
    ];
    let dir = tempfile::tempdir().unwrap();
    let mut run =
        Run::new(&dir.path().join("run"), &Config::preset("process", &keys).unwrap()).unwrap();
    run.train(&world, Device::cpu(), &AtomicBool::new(false), &mut ()).unwrap();
    let play = |checkpoint| {
        let config = run.config_at(checkpoint).unwrap();
        let mut model =
            run.load(checkpoint, &config.playing_settings(Device::cpu()), &mut ()).unwrap();
        let (report, played) = evaluate(&config, &world, &mut model, None).unwrap();
        (
            report.all.episodes[1].reward,
            played[0].turns[1].response.supports.contains(&Support::Any),
        )
    };
    let [start, quoting, free] = [0, 99, 100].map(|update| play(Checkpoint::Update(update)));
    assert!(start.0 < 0.7 && quoting.0 > 0.9 && free.0 > 0.8, "{start:?} {quoting:?} {free:?}");
    assert_eq!([start.1, quoting.1, free.1], [false, false, true]);

    let samples = run.note_samples().unwrap();
    assert_eq!(
        Vec::from_iter(samples.iter().map(|own| own.update)),
        [0, 0, 0, 99, 99, 99, 100, 100, 100]
    );
    assert!(samples[3..6].iter().all(|own| own.note.contains("I want a")), "{samples:?}");
}
