//! An environment with keys, metrics and exact values of its own: one of several boxes pays.

use mage_env::{Env, Observation, Opening, Outcome, Reset, Step};
use mage_policy::{Device, Model};
use mage_train::{Config, Error, Evaluation, Report, Trainer, World};
use rand::RngExt;

/// The table `env.options`.
#[derive(Clone, Copy, serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    boxes: std::num::NonZeroU32,
}

struct Boxes {
    count: u32,
    prize: Option<u32>,
}

impl Env for Boxes {
    fn reset(&mut self, request: &Reset) -> Result<Opening, mage_env::Error> {
        self.prize = Some(request.task_rng().random_range(1..=self.count));
        let boxes = (1..=self.count).map(|number| number.to_string());
        Ok(Opening::new("Open the box that pays.", Observation::new("Which?").with_actions(boxes)))
    }

    fn step(&mut self, action: &str) -> Result<Step, mage_env::Error> {
        let prize = self.prize.take().ok_or(mage_env::Error::NoEpisode)?;
        let opened = action.parse().ok().filter(|number| (1..=self.count).contains(number));
        let won = opened == Some(prize);
        let step = Step::new(Observation::new(format!("It was {prize}.")), won.into());
        let step = step.finish(if won { Outcome::Win } else { Outcome::Loss });
        Ok(match opened {
            Some(opened) => step.with_metric("distance", opened.abs_diff(prize).into()),
            None => step.invalid(),
        })
    }
}

fn evaluate(overrides: &[&str]) -> Result<Report, Error> {
    let config = Config::preset("process", overrides)?;
    let count = config.options::<Options>()?.boxes.get();
    let world = World::new(move || Ok(Box::new(Boxes { count, prize: None })))
        .with_exact(move |_| vec![("no_memory".into(), 1.0 / f64::from(count))]);
    world.check(&config, 20)?;
    let trainer = Trainer::new(&config, &world);
    let mut model = Model::load(trainer.blueprint(&mut ())?, &config.settings(Device::cpu()))?;
    trainer.evaluate_agent(&mut model, &Evaluation::test(&config), &mut |_| Ok(()))
}

fn main() -> Result<(), Error> {
    let report = evaluate(&["env.options.boxes=4"])?;
    println!("untrained: {:.3}, beside {:?}", report.all.episodes[2].reward, report.exact);
    Ok(())
}

#[test]
fn its_keys_are_checked_and_its_values_reported() {
    let report = evaluate(&["env.options.boxes=4", "eval.tasks=50"]).unwrap();
    assert_eq!(report.reference.unwrap().no_memory, Some(0.25));
    assert!(report.metrics["distance"].iter().all(|mean| mean.unwrap() > 0.5));
    assert!(evaluate(&["env.options.boxs=4"]).unwrap_err().to_string().contains("`boxs`"));
}
