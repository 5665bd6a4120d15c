//! Trains a learner that is no language model: a table with one row of logits for each prompt. Give
//! it a folder; run it again to resume.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use mage_env::seed;
use mage_policy::{AdamW, Loss, Response, Sample, Sampling, Score, Scores, Support};
use mage_train::{Agent, Config, Error, Learner, Question, Results, Run, Session, World};
use rand::seq::IndexedRandom;

/// A prompt is one token, its hash. A response is one token, its place among the legal actions.
#[derive(Default)]
struct Table {
    logits: BTreeMap<u32, Vec<f32>>,
    gradient: BTreeMap<u32, Vec<f32>>,
}

impl Table {
    fn chances(&self, prompt: u32, actions: usize, temperature: f32) -> Vec<f32> {
        let logits = self.logits.get(&prompt).cloned().unwrap_or(vec![0.0; actions]);
        let top = logits.iter().copied().fold(f32::MIN, f32::max);
        let weights: Vec<f32> =
            logits.iter().map(|logit| ((logit - top) / temperature).exp()).collect();
        weights.iter().map(|weight| weight / weights.iter().sum::<f32>()).collect()
    }
}

impl Agent for Table {
    fn answer(
        &mut self,
        all: &[Question<'_>],
        sampling: &Sampling,
    ) -> Result<Vec<Response>, Error> {
        let answer = |question: &Question<'_>| {
            let legal =
                question.decoding.choices.ok_or(Error::Input("a table only chooses".into()))?;
            let chances = self.chances(question.prompt_ids[0], legal.len(), sampling.temperature);
            let tokens: Vec<u32> = (0..legal.len() as u32).collect();
            let mut rng = seed::rng("table", &[question.seed]);
            let drawn = tokens.choose_weighted(&mut rng, |&token| chances[token as usize]);
            let token = *drawn.map_err(Error::failed)?;
            let mut response = Response::from(legal[token as usize].clone());
            response.tokens = vec![token];
            response.logprobs = vec![chances[token as usize].ln()];
            response.supports = vec![Support::OneOf(tokens.into())];
            Ok(response)
        };
        all.iter().map(answer).collect()
    }

    fn tokens(&self, prompt: &str) -> Result<Option<Vec<u32>>, Error> {
        Ok(Some(vec![seed::derive(prompt, &[]) as u32]))
    }
}

impl Learner for Table {
    fn name(&self) -> &str {
        "table"
    }

    fn add_gradient(
        &mut self,
        all: &[Sample<'_>],
        temperature: f32,
        loss: &Loss<'_>,
    ) -> Result<Scores, Error> {
        let mut scores = Vec::new();
        for (index, Sample { prompt, response }) in all.iter().enumerate() {
            let Support::OneOf(tokens) = &response.supports[0] else { unreachable!("it chose") };
            let chances = self.chances(prompt[0], tokens.len(), temperature);
            let drawn = response.tokens[0] as usize;
            let surprise = |chance: f32| -chance.max(f32::MIN_POSITIVE).ln();
            let entropy = chances.iter().map(|&chance| chance * surprise(chance)).sum();
            let score = Score { logprob: chances[drawn].ln(), entropy };
            let gradients = loss(index, 0, score);
            let row = self.gradient.entry(prompt[0]).or_insert(vec![0.0; tokens.len()]);
            for (action, &chance) in chances.iter().enumerate() {
                let of_logprob = f32::from(action == drawn) - chance;
                let of_entropy = chance * (surprise(chance) - entropy);
                row[action] +=
                    (gradients.logprob * of_logprob + gradients.entropy * of_entropy) / temperature;
            }
            scores.push(vec![score]);
        }
        Ok(scores)
    }

    fn take_step(&mut self, optimiser: &AdamW) -> Result<f32, Error> {
        let gradient = std::mem::take(&mut self.gradient);
        let norm = gradient.values().flatten().map(|slope| slope * slope).sum::<f32>().sqrt();
        for (prompt, gradients) in gradient.into_iter().filter(|_| norm.is_normal()) {
            let row = self.logits.entry(prompt).or_insert(vec![0.0; gradients.len()]);
            for (logit, slope) in row.iter_mut().zip(gradients) {
                *logit -= optimiser.learning_rate * slope / norm;
            }
        }
        Ok(norm)
    }

    fn checkpoint(&self, dir: &Path) -> Result<(), Error> {
        let text = serde_json::to_string(&self.logits).map_err(Error::failed)?;
        fs::write(dir.join("table.json"), text).map_err(Error::failed)
    }
}

fn load(saved: Option<&Path>) -> Result<Table, Error> {
    let Some(dir) = saved else { return Ok(Table::default()) };
    let text = fs::read_to_string(dir.join("table.json")).map_err(Error::failed)?;
    Ok(Table { logits: serde_json::from_str(&text).map_err(Error::failed)?, ..Table::default() })
}

fn train(dir: &Path, updates: u32) -> Result<Results, Error> {
    let config = Config::preset("kuhn", &[""; 0])?.edit(|recipe| {
        recipe.meta.episodes = 2;
        recipe.meta.memory = mage_context::Memory::History;
        recipe.warm_start.steps = 0;
        recipe.loss.note.kl = 0.0.into();
        recipe.loss.action.entropy = 0.05.into();
        recipe.train.learning_rate = 1.0.into();
        recipe.train.updates = updates;
        recipe.eval.every = 0;
        recipe.eval.tasks = 4000;
    })?;
    let world = World::of(&config)?;
    let mut session = Session::new(&world);
    let mut run = Run::at(dir, &config)?;
    let table = run.train_with(&mut session, load)?;
    run.test(&mut session, table, || load(None))
}

fn main() -> Result<(), Error> {
    let dir = std::env::args().nth(1).unwrap_or("runs/table".into());
    train(dir.as_ref(), 300)?.verdict.inspect(|verdict| println!("{verdict}"));
    Ok(())
}

#[test]
fn it_learns_to_adapt_across_a_resume_and_the_run_names_it() {
    let dir = tempfile::tempdir().unwrap();
    train(dir.path(), 70).unwrap();
    let verdict = train(dir.path(), 80).unwrap().verdict.unwrap();
    assert_eq!(verdict.finding, mage_train::Finding::Adapts, "{verdict}");
    let run = Run::open(dir.path()).unwrap();
    let refusal = run.blueprint(mage_train::Checkpoint::Last, &mut ()).err().unwrap();
    assert!(refusal.to_string().contains("only the program that defines `table`"));
}
