//! A new environment, checked for conformance and then played: `cargo run --example guess`.

use std::cmp::Ordering;

use mage_env::{Env, Error, Observation, Opening, Outcome, Reset, Split, Step, conformance, seed};

#[derive(Default)]
pub(crate) struct Guess {
    secret: u64,
    turns_left: u32,
}

fn ask(text: &str) -> Observation {
    Observation::new(text).with_actions((1..=7).map(|number| number.to_string()))
}

impl Env for Guess {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        self.secret = 1 + seed::derive("guess", &[request.split as u64, request.task.into()]) % 7;
        self.turns_left = 3;
        Ok(Opening::new("Find my number, from 1 to 7, in three guesses.", ask("Guess.")))
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        self.turns_left = self.turns_left.checked_sub(1).ok_or(Error::NoEpisode)?;
        let guess = action.parse().ok().filter(|number| (1..=7).contains(number));
        let step = match guess.map(|guess| self.secret.cmp(&guess)) {
            None => Step::new(ask("That is not a guess."), 0.0).invalid(),
            Some(Ordering::Less) => Step::new(ask("Lower."), 0.0),
            Some(Ordering::Greater) => Step::new(ask("Higher."), 0.0),
            Some(Ordering::Equal) => {
                self.turns_left = 0;
                return Ok(Step::new(Observation::new("Right."), 1.0).finish(Outcome::Win));
            }
        };
        Ok(if self.turns_left == 0 { step.finish(Outcome::Loss) } else { step })
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let requests = (0..100).map(|task| Reset::new(Split::Test, task));
    conformance::check(|| Box::new(Guess::default()), requests)?;

    let mut env = Guess::default();
    println!("{}", env.reset(&Reset::new(Split::Test, 0))?.instructions);
    let mut guess = 4;
    for stride in [2, 1, 0] {
        let step = env.step(&guess.to_string())?;
        println!("> {guess}\n{}", step.observation.text);
        if step.done {
            break;
        }
        guess += if step.observation.text == "Higher." { stride } else { -stride };
    }
    Ok(())
}
