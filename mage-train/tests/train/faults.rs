use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use mage_env::{Error, Observation, Reset, Split, Step};
use mage_policy::Device;
use mage_train::{Control, Run, Trainer, World};

use crate::common::*;

fn broken() -> Result<Step, Error> {
    Err(Error::Failed("out of order".into()))
}

fn fails_when(when: impl Fn(&Reset) -> bool + Send + Sync + 'static) -> World {
    doors(None, move |request, step| if when(request) { broken() } else { Ok(step) })
}

#[test]
fn a_passing_fault_changes_nothing_but_the_count() {
    let (config, calls) = (config("process", &[]), AtomicU32::new(0));
    let flaky = fails_when(move |_| [5, 30].contains(&calls.fetch_add(1, SeqCst)));
    let [flaky, sound] = [flaky, fails_when(|_| false)]
        .map(|world| Trainer::new(&config, &world).collect(&mut Blind, 1).unwrap());
    assert_eq!((flaky.faults, sound.faults), (2, 0));
    assert_eq!(serde_json::json!(flaky.groups), serde_json::json!(sound.groups));
}

#[test]
fn a_member_that_always_fails_takes_its_whole_group_with_it() {
    let config = config("process", &["train.tasks=16"]);
    let world = fails_when(|request| request.seed % 16 == 0);
    let (mut trainer, mut model) = (Trainer::new(&config, &world), model(&config, &world));
    let (metrics, groups) = trainer.update(&mut model, 1).unwrap();
    assert!(metrics.dropped > 0 && metrics.faults >= 2 * metrics.dropped && metrics.steps == 1);
    assert_eq!(groups.len(), 16 - metrics.dropped as usize);
    assert!(groups.iter().all(|group| group.members.len() == 4));
    assert!(trainer.fault_warning().unwrap().contains("out of order"));
    assert_eq!(trainer.fault_warning(), None);
}

#[test]
fn a_test_counts_the_tasks_that_each_kind_of_fault_costs_it() {
    let config = config("process", &["meta.max_turns=5"]);
    let world = doors(None, |request, mut step| {
        match request.task {
            3 => return broken(),
            11 => step.reward = f64::INFINITY,
            17 => step.observation = Observation::new("word ".repeat(1000)),
            23 => (step.done, step.outcome) = (false, None),
            // A donor under the shuffled control.
            45 => return broken(),
            _ => {}
        }
        Ok(step)
    });
    for control in [None, Some(Control::Shuffled)] {
        let (report, played) = evaluate(&config, &world, &mut Blind, control).unwrap();
        // With a borrowed memory there is no reflection, so no prompt shows the long ending.
        let dropped = if control.is_none() { 4 } else { 3 };
        assert_eq!(
            (report.dropped, report.all.tasks, played.len() as u32),
            (dropped, 40 - dropped, 40 - dropped)
        );
    }

    let strict = config.with(&["env.max_faults=0.05"]).unwrap();
    let error =
        evaluate(&strict, &fails_when(|request| request.task < 3), &mut Blind, None).unwrap_err();
    assert!(error.to_string().contains("3 of an evaluation's 40 tasks"), "{error}");
    assert_eq!(error.source().unwrap().to_string(), "out of order");
}

#[test]
fn too_many_faults_stop_a_run_at_its_last_whole_update_and_it_resumes_as_if_unbroken() {
    let config = config(
        "process",
        &["warm_start.steps=1", "train.updates=6", "eval.every=2", "eval.validation_tasks=5"],
    );
    let train = |dir: &std::path::Path, world: &World| {
        Run::at(dir, &config)
            .unwrap()
            .train(world, Device::cpu(), &AtomicBool::new(false), &mut ())
            .map(drop)
    };
    let outcome = |dir: &std::path::Path| {
        let metrics = Run::open(dir).unwrap().metrics().unwrap();
        let validated: Vec<_> = metrics.iter().map(|line| line.validation.is_some()).collect();
        (
            validated,
            std::fs::read(dir.join("checkpoints/update-000006/weights.safetensors")).unwrap(),
        )
    };
    let [stopped, unbroken] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let is_down = Arc::new(AtomicBool::new(true));
    let flag = is_down.clone();
    // The validation at update 0 has 15 episodes.
    let episodes = AtomicU32::new(0);
    let world = fails_when(move |request| {
        request.split == Split::Validation
            && flag.load(SeqCst)
            && episodes.fetch_add(1, SeqCst) >= 15
    });

    let error = train(stopped.path(), &world).unwrap_err();
    assert!(matches!(&error, mage_train::Error::Failed(cause) if cause.contains("out of order")));
    assert!(stopped.path().join("checkpoints/update-000002").exists());
    is_down.store(false, SeqCst);
    train(stopped.path(), &world).unwrap();
    train(unbroken.path(), &world).unwrap();
    assert!(outcome(stopped.path()) == outcome(unbroken.path()));
}

#[test]
fn a_run_that_never_takes_a_step_fails() {
    let config =
        config("process", &["warm_start.steps=0", "train.updates=3", "credit.reward_scale=1e6"]);
    let world = doors(None, |_, mut step| {
        step.reward *= 1e200;
        Ok(step)
    });
    let dir = tempfile::tempdir().unwrap();
    let result = Run::new(dir.path(), &config).unwrap().train(
        &world,
        Device::cpu(),
        &AtomicBool::new(false),
        &mut (),
    );
    assert!(result.err().unwrap().to_string().contains("the last 3 updates took no step"));
}

#[test]
fn a_turn_limit_ends_episodes_and_grows_over_a_run() {
    let config = config("process", &["meta.turn_limit=[2, 6]", "train.updates=5"]);
    let world = doors(None, |_, step| Ok(Step::new(step.observation, 1.0)));
    for (update, turns) in [(1, 2), (3, 4), (9, 6)] {
        let batch = Trainer::new(&config, &world).collect(&mut Blind, update).unwrap();
        assert_eq!(batch.groups[0].members[0].episodes[2].steps.len(), turns);
    }
    let (report, _) = evaluate(&config, &world, &mut Blind, None).unwrap();
    let last = report.all.episodes[2];
    assert_eq!((last.reward, last.win, report.truncated, report.faults), (6.0, 0.0, 1.0, 0));
}

#[test]
fn a_corpus_grows_no_faster_than_the_turns() {
    let world = doors(None, |_, step| Ok(Step::new(step.observation, 0.0)));
    let bytes = |turns: u32| {
        let config = config("process", &["meta.episodes=1", &format!("meta.turn_limit={turns}")]);
        Trainer::new(&config, &world).corpus().unwrap().concat().len()
    };
    assert!(bytes(400) < 4 * bytes(100));
}
