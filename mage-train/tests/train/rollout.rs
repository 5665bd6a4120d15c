//! A slow step or request holds up only its own meta-episode, and changes no result.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use mage_env::{Split, seed};
use mage_policy::{Policy, Response, Sampling, TrainedWeights};
use mage_train::{Agent, Concurrent, Error, Kind, Question, Sampler, Trainer, World};

use crate::common::*;

/// Holds the first caller until `others` more calls have passed.
struct Gate {
    calls: Mutex<usize>,
    changed: Condvar,
    others: usize,
}

impl Gate {
    fn new(others: usize) -> Self {
        Self { calls: Mutex::new(0), changed: Condvar::new(), others }
    }

    fn pass(&self) {
        let mut calls = self.calls.lock().unwrap();
        *calls += 1;
        self.changed.notify_all();
        if *calls == 1 {
            let forever = Duration::from_secs(60);
            let waited =
                self.changed.wait_timeout_while(calls, forever, |calls| *calls <= self.others);
            assert!(!waited.unwrap().1.timed_out(), "the others waited for this one");
        }
    }
}

#[test]
fn the_others_play_to_their_end_while_one_step_is_stuck() {
    // The other 15 meta-episodes have 3 steps each.
    let gate = Gate::new(45);
    let world = doors(None, move |_, step| {
        gate.pass();
        Ok(step)
    });
    let batch = Trainer::new(&config("process", &[]), &world).collect(&mut Blind, 1).unwrap();
    assert_eq!(batch.groups.iter().flat_map(|group| group.turns()).count(), 16 * 5);
}

#[test]
fn the_others_play_to_their_end_while_one_request_is_stuck() {
    struct Stuck(Gate);

    impl Sampler for Stuck {
        fn respond(
            &self,
            question: &Question<'_>,
            how: &Sampling,
        ) -> Result<Result<Response, Error>, Error> {
            self.0.pass();
            Ok(Ok(Blind.answer(&[*question], how)?.remove(0)))
        }

        fn concurrency(&self) -> usize {
            2
        }
    }

    let config = config("kuhn", &["eval.tasks=16", "eval.opponents=['station']"]);
    let world = World::of(&config).unwrap();
    // Against a station, each has 3 actions and 2 notes.
    let mut agent = Concurrent::new(Stuck(Gate::new(15 * 5)));
    let [one_by_one, in_batches] = [&mut agent as &mut dyn Agent, &mut Blind]
        .map(|agent| serde_json::json!(evaluate(&config, &world, agent, None).unwrap().1));
    assert_eq!(one_by_one, in_batches);
}

#[test]
fn the_weights_are_the_same_in_whatever_order_replies_come() {
    let weights = |preset: &[&str], jitter: u64| {
        let calls = AtomicU64::new(0);
        let world = doors(None, move |request, step| {
            let draw = seed::derive("jitter", &[jitter, calls.fetch_add(1, SeqCst)]);
            if jitter > 0 && request.split == Split::Train && draw.is_multiple_of(3) {
                std::thread::sleep(Duration::from_millis(draw % 40));
            }
            Ok(step)
        });
        let config =
            config("process", &[preset, &["policy.note_tokens=6", "warm_start.steps=0"]].concat());
        let mut model = model(&config, &doors(None, |_, step| Ok(step)));
        model.freeze_reference();
        let mut trainer = Trainer::new(&config, &world);
        for update in 1..=3 {
            trainer.update(&mut model, update).unwrap();
        }
        let mut bits = Vec::new();
        model
            .edit_weights(&mut |all| bits.extend(all.iter().map(|weight| weight.to_bits())))
            .unwrap();
        bits
    };
    let adapter = [GRANITE, "meta.history_share=0", "policy.lora_layers=1", "train.token_budget=0"];
    let quantised = [&adapter[..], &["policy.precision=int8"]].concat();
    for preset in [&[][..], &adapter, &quantised, &["policy.portable=true"]] {
        let steady = weights(preset, 0);
        assert!(steady == weights(preset, 1) && steady == weights(preset, 2), "{preset:?}");
    }
}

#[test]
fn quick_steps_leave_the_batches_whole_and_notes_apart() {
    struct Counting(Vec<(Kind, usize)>);

    impl Agent for Counting {
        fn answer(&mut self, all: &[Question<'_>], how: &Sampling) -> Result<Vec<Response>, Error> {
            assert!(all.iter().all(|question| question.kind == all[0].kind));
            self.0.push((all[0].kind, all.len()));
            Blind.answer(all, how)
        }
    }

    let config = config("kuhn", &[]);
    let mut agent = Counting(Vec::new());
    Trainer::new(&config, &World::of(&config).unwrap()).collect(&mut agent, 1).unwrap();
    let notes = agent.0.iter().filter(|(kind, _)| *kind == Kind::Reflect);
    assert_eq!(Vec::from_iter(notes.map(|(_, size)| *size)), [16, 16]);
    assert!(agent.0.len() > 5, "some hands take two turns");
}

#[test]
#[should_panic = "the environment's own"]
fn a_panic_in_an_environment_reaches_the_caller() {
    let calls = Arc::new(AtomicU64::new(0));
    let world = doors(None, move |_, step| {
        assert!(calls.fetch_add(1, SeqCst) != 7, "the environment's own");
        Ok(step)
    });
    let _ = Trainer::new(&config("process", &[]), &world).collect(&mut Blind, 1);
}
