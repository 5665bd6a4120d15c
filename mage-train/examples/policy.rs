//! A run that trains and checkpoints a policy of your own: the built-in model, under a learning
//! rate that warms up. Give it a folder; run it again to resume.

use std::fs;
use std::path::Path;

use mage_policy::{AdamW, Blueprint, Decoding, Device, Error, Loss, Model, Policy, Request};
use mage_policy::{Batching, Response, Sample, Sampling, Scores};
use mage_train::{Config, Observer, Run, Session, Trainer, World};

struct WarmedUp {
    model: Model,
    steps: u16,
}

impl Policy for WarmedUp {
    fn step(&mut self, optimiser: &AdamW) -> Result<f32, Error> {
        let mut optimiser = *optimiser;
        self.steps = 50.min(self.steps + 1);
        optimiser.learning_rate *= f32::from(self.steps) / 50.0;
        self.model.step(&optimiser)
    }
    fn save(&self, dir: &Path) -> Result<(), Error> {
        fs::write(dir.join("steps"), self.steps.to_string())
            .map_err(|e| Error::Failed(e.to_string()))?;
        self.model.save(dir)
    }
    fn encode(&self, prompt: &str) -> Result<Vec<u32>, Error> {
        self.model.encode(prompt)
    }
    fn sample(&mut self, all: &[Request<'_>], how: &Sampling) -> Result<Vec<Response>, Error> {
        self.model.sample(all, how)
    }
    fn batching(&mut self) -> Option<&mut dyn Batching> {
        self.model.batching()
    }
    fn spell(&self, answer: &str, decoding: &Decoding<'_>) -> Result<Response, Error> {
        self.model.spell(answer, decoding)
    }
    fn reference(&mut self, all: &[Sample<'_>], temperature: f32) -> Result<Scores, Error> {
        self.model.reference(all, temperature)
    }
    fn backward(&mut self, all: &[Sample<'_>], t: f32, loss: &Loss<'_>) -> Result<Scores, Error> {
        self.model.backward(all, t, loss)
    }
    fn freeze_reference(&mut self) {
        self.model.freeze_reference();
    }
}

fn train(dir: &Path, overrides: &[&str]) -> Result<WarmedUp, mage_train::Error> {
    let config = Config::preset("kuhn", overrides)?;
    let world = World::of(&config)?;
    let failed = mage_train::Error::failed;
    Run::at(dir, &config)?.train_with(&mut Session::new(&world), |saved| {
        let (blueprint, steps) = match saved {
            None => (Trainer::new(&config, &world).blueprint(&mut ())?, "0".into()),
            Some(dir) => (
                Blueprint::saved(dir, None, &().on_download())?,
                fs::read_to_string(dir.join("steps")).map_err(failed)?,
            ),
        };
        let model = Model::load(blueprint, &config.settings(Device::cpu()))?;
        Ok(WarmedUp { model, steps: steps.parse().map_err(mage_train::Error::failed)? })
    })
}

fn main() -> Result<(), mage_train::Error> {
    train(std::env::args().nth(1).unwrap_or("runs/warmed-up".into()).as_ref(), &[]).map(drop)
}

#[test]
fn its_own_state_survives_a_resume() {
    let dir = tempfile::tempdir().unwrap();
    let steps = |updates| {
        train(dir.path(), &["warm_start.steps=2", "train.tasks=2", updates]).unwrap().steps
    };
    assert_eq!([steps("train.updates=1"), steps("train.updates=3")], [3, 5]);
}
