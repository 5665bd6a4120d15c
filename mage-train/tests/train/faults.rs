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
    let config = config("process", &[]);
    let calls = AtomicU32::new(0);
    let flaky = fails_when(move |_| [5, 30].contains(&calls.fetch_add(1, SeqCst)));
    let [flaky, sound] = [flaky, fails_when(|_| false)]
        .map(|world| Trainer::new(&config, &world).collect(&mut Blind, 1).unwrap());
    assert_eq!((flaky.faults, sound.faults), (2, 0));
    assert_eq!(serde_json::json!(flaky.groups), serde_json::json!(sound.groups));
}

#[test]
fn a_member_that_breaks_the_environment_is_credited_below_all_others() {
    let config = config("process", &["train.tasks=8", "train.group=8", "meta.episodes=1"]);
    // Every sound episode costs, so that vanishing would pay.
    let world = doors(None, |_, mut step| {
        let won = std::mem::replace(&mut step.reward, -5.0) > 0.0;
        if won { Ok(step) } else { broken() }
    });
    let trainer = Trainer::new(&config, &world);
    let batch = trainer.collect(&mut Blind, 1).unwrap();
    let mut failures = 0;
    for group in &batch.groups {
        for (member, credit) in
            group.members.iter().zip(mage_train::credit(&config, group).unwrap())
        {
            assert!(!member.failed || credit.advantage < 0.0, "{credit:?}");
            failures += u32::from(member.failed);
        }
    }
    assert!(failures > 16 && batch.faults == 2 * failures);
    assert!(trainer.fault_warning().unwrap().contains("out of order"));
    assert_eq!(trainer.fault_warning(), None);
}

#[test]
fn a_test_fails_at_a_lasting_fault_of_any_kind() {
    let config = config("process", &["meta.max_turns=5"]);
    for kind in 0..4 {
        let world = doors(None, move |request, mut step| {
            match kind {
                _ if request.task != 23 => {}
                0 => return broken(),
                1 => step.reward = f64::INFINITY,
                2 => step.observation = Observation::new("word ".repeat(1000)),
                _ => (step.done, step.outcome) = (false, None),
            }
            Ok(step)
        });
        let error = evaluate(&config, &world, &mut Blind, None).unwrap_err();
        assert!(error.to_string().contains("1 of an evaluation's first 40 tasks"), "{error}");
        assert!(kind > 0 || error.source().unwrap().to_string() == "out of order");
    }
    // Only a donor under the shuffled control meets this one.
    let world = fails_when(|request| request.task >= 40 && request.task % 4 == 0);
    let (report, _) = evaluate(&config, &world, &mut Blind, Some(Control::Shuffled)).unwrap();
    assert!(report.all.tasks == 40 && report.faults > 0);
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
    // At update 0 the sample notes take 3 episodes, and the validation 15.
    let episodes = AtomicU32::new(0);
    let world = fails_when(move |request| {
        request.split == Split::Validation
            && flag.load(SeqCst)
            && episodes.fetch_add(1, SeqCst) >= 18
    });

    let error = train(stopped.path(), &world).unwrap_err();
    assert!(!error.is_input() && error.to_string().contains("out of order"));
    assert!(stopped.path().join("checkpoints/update-000002").exists());
    is_down.store(false, SeqCst);
    train(stopped.path(), &world).unwrap();
    train(unbroken.path(), &world).unwrap();
    assert!(outcome(stopped.path()) == outcome(unbroken.path()));
}

#[test]
fn a_run_that_never_takes_a_step_fails() {
    let config = config(
        "small",
        &[
            "warm_start.steps=0",
            "train.updates=3",
            "credit.reward_scale=1e6",
            "loss.standardise=false",
        ],
    );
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

#[test]
fn an_update_with_no_play_draws_other_groups() {
    let config = config("process", &["train.tasks=1", "env.max_faults=0.9"]);
    let first = Arc::new(std::sync::OnceLock::new());
    let world = fails_when(move |request| *first.get_or_init(|| request.task) == request.task);
    let batch = Trainer::new(&config, &world).collect(&mut Blind, 1).unwrap();
    assert!(batch.faults > 0 && batch.groups[0].members.iter().any(|member| !member.failed));
}
