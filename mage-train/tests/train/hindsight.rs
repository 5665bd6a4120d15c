//! The warm start that has no teacher, and retells random play.

use mage_env::{Env, Error, Keypad, Opening, Reset, Step};
use mage_train::{Trainer, World};

use crate::common::*;

const KEYS: [&str; 3] =
    ["warm_start.hindsight=true", "warm_start.single_tasks=32", "warm_start.steps=150"];

/// An environment whose teacher must not be asked.
struct Untaught(Keypad);

impl Env for Untaught {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        self.0.reset(request)
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        self.0.step(action)
    }

    fn teacher(&mut self) -> Option<String> {
        panic!("hindsight asked the teacher")
    }
}

#[test]
fn random_play_teaches_a_code_that_guessing_finds_once_in_64_tries() {
    let config = config("keypad", &KEYS);
    let world = World::new(|| Ok(Box::new(Untaught(Keypad::default()))));
    let mut model = model(&config, &world);
    let trainer = Trainer::new(&config, &world);
    for step in 1..=150 {
        trainer.warm_step(&mut model, step).unwrap();
    }
    let (report, _) = evaluate(&config, &world, &mut model, None).unwrap();
    assert!(report.score().mean > 0.8, "{report:?}");
}

#[test]
fn an_environment_that_names_no_goals_is_refused() {
    let config = config("darkroom", &KEYS);
    let world = World::of(&config).unwrap();
    let error =
        Trainer::new(&config, &world).warm_step(&mut model(&config, &world), 1).unwrap_err();
    assert!(error.is_input() && error.to_string().contains("names no goals"), "{error}");
}
