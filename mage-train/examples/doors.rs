//! Trains an agent on an environment of your own: a prize stays behind one of two doors, so an
//! agent that reads its note always finds it the second time.

use mage_env::{Env, Error, Observation, Opening, Outcome, Reset, Step, seed};
use mage_policy::{Device, Model, Policy};
use mage_train::{Config, Evaluation, Trainer, World};

const DOORS: [&str; 2] = ["left", "right"];

#[derive(Default)]
struct Doors {
    prize: Option<&'static str>,
}

impl Env for Doors {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        let draw = seed::derive("doors", &[request.split as u64, request.task.into()]);
        self.prize = Some(DOORS[draw as usize % 2]);
        Ok(Opening::new("Find the prize.", Observation::new("Two doors.").with_actions(DOORS)))
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let found = self.prize.take().ok_or(Error::NoEpisode)? == action;
        let (text, outcome) =
            if found { ("Found.", Outcome::Win) } else { ("Empty.", Outcome::Loss) };
        let step = Step::new(Observation::new(text), found.into()).finish(outcome);
        Ok(if DOORS.contains(&action) { step } else { step.invalid() })
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = Config::preset("process", &["meta.episodes=2"])?;
    let world = World::new(|| Ok(Box::new(Doors::default())));
    let mut trainer = Trainer::new(&config, &world);
    let mut model = Model::load(trainer.blueprint(&mut ())?, &config.settings(Device::cpu()))?;

    for step in 1..=300 {
        trainer.warm_step(&mut model, step)?;
    }
    model.freeze_reference();
    for update in 1..=300 {
        trainer.update(&mut model, update)?;
    }

    let report = trainer.evaluate_agent(&mut model, &Evaluation::test(&config), &mut |_| Ok(()))?;
    for figures in report.all.episodes {
        println!(
            "episode {}: finds the prize in {:.0}% of tasks",
            figures.episode,
            100.0 * figures.win
        );
    }
    Ok(())
}
