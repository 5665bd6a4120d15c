//! The learner as a [`Learning`](crate::parts::Learning) sees it.

use mage_context::EpisodeRecord;
use mage_env::{ChaCha8Rng, seed};
use mage_policy::{HiddenStates, Sampling, Score, Scores};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Trainer;
use super::environment::Portions;
use super::loss::TotalLoss;
use super::step::Optimiser;
use crate::agent::{Learner, Prompter, ask, reader};
use crate::data::Turn;
use crate::error::{Error, Result};
use crate::parts::{Cue, Situation, Student};
use crate::report::UpdateTally;
use crate::rollout::Actor;

pub(super) struct TrainingStudent<'a> {
    pub trainer: &'a Trainer,
    pub learner: &'a mut dyn Learner,
    pub prompter: Prompter,
    pub loss: &'a TotalLoss<'a>,
    pub optimiser: &'a Optimiser,
    pub tally: &'a mut UpdateTally,
    pub update: u32,
}

impl TrainingStudent<'_> {
    /// Every rank has all the turns, and their gradients are added up.
    fn share(&self) -> f64 {
        1.0 / self.trainer.ranks.size() as f64
    }

    fn hidden_states(&mut self) -> Result<&mut dyn HiddenStates> {
        let states = self.learner.policy_for("a critic")?.hidden_states();
        states.ok_or_else(|| Error::Input("a critic needs `Policy::hidden_states`".into()))
    }

    fn open(&self, Situation { earlier, episode }: &Situation<'_>) -> Result<Turn> {
        self.trainer.plan.refuse_mix("this way of learning")?;
        let tokens = reader(&*self.learner);
        self.prompter.open(&Cue::act(), earlier, (earlier.len() + 1, episode), Some(&tokens))
    }
}

/// Each turn's prompt, and then that with its action, less the stop token that all actions end in.
fn sequences(turns: &[Turn]) -> Vec<Vec<u32>> {
    let both = |turn: &Turn| {
        let action = turn.response.tokens.split_last().map_or(&[][..], |(_, action)| action);
        [turn.prompt_ids.clone(), [&turn.prompt_ids, action].concat()]
    };
    turns.iter().flat_map(both).collect()
}

fn totals(scores: Scores) -> Vec<f64> {
    scores.iter().map(|own| own.iter().map(|score| f64::from(score.logprob)).sum()).collect()
}

impl Student for TrainingStudent<'_> {
    fn saying(&self, situation: &Situation<'_>, action: &str) -> Result<Turn> {
        let mut turn = self.open(situation)?;
        let seen = situation.episode.observation();
        self.prompter.dictate(&mut turn, seen, action, Some(&*self.learner))?;
        Ok(turn)
    }

    fn act(&mut self, situations: &[Situation<'_>], rng: &mut ChaCha8Rng) -> Result<Vec<Turn>> {
        let mut turns: Vec<_> = situations.iter().map(|at| self.open(at)).collect::<Result<_>>()?;
        let seen = || situations.iter().map(|at| at.episode.observation());
        let question = |(turn, seen)| self.prompter.question(turn, seen, rng.random());
        let questions: Vec<_> = turns.iter().zip(seen()).map(question).collect();
        let sampling = Sampling::new(self.trainer.plan.recipe.policy.temperature as f32);
        let responses = ask(self.learner, &questions, &sampling)?;
        for ((turn, seen), response) in turns.iter_mut().zip(seen()).zip(responses) {
            self.prompter.read(turn, seen, response);
        }
        Ok(turns)
    }

    fn expert(&self) -> Result<Vec<Vec<EpisodeRecord>>> {
        let Self { trainer, update, .. } = *self;
        trainer.plan.refuse_mix("an expert")?;
        let recipe = &trainer.plan.recipe;
        let recorded = trainer.environments[0].expert()?;
        if !recorded.is_empty() {
            let mut rng = seed::rng("expert", &[recipe.seed, update.into()]);
            let drawn = (0..recipe.train.tasks).filter_map(|_| recorded.choose(&mut rng));
            return Ok(drawn.map(|demonstration| demonstration.0.clone()).collect());
        }
        let source = trainer.scripted_source("expert", update, Portions::only(0))?;
        let name = if source.pools[0].is_some() { &recipe.method.expert } else { "" };
        let assignments = trainer.assignments(&source, 0..recipe.train.tasks)?;
        let played = trainer.rollout()?.play(&assignments, &mut Actor::Named(name))?;
        Ok(played.all.into_iter().flatten().map(|played| played.episodes).collect())
    }

    fn logprobs(&mut self, turns: &[Turn]) -> Result<Vec<f64>> {
        let turns = Vec::from_iter(turns);
        self.loss
            .pass(&turns, |_, samples, temperature| self.learner.scores(samples, temperature))
            .map(totals)
    }

    fn reference(&mut self, turns: &[Turn]) -> Result<Vec<f64>> {
        let turns = Vec::from_iter(turns);
        let scores = self.loss.pass(&turns, |_, samples, temperature| {
            self.learner.reference_scores(samples, temperature)
        });
        scores.map(totals)
    }

    fn hidden(&mut self, turns: &[Turn]) -> Result<Vec<Vec<f32>>> {
        let sequences = sequences(turns);
        let sequences = Vec::from_iter(sequences.iter().map(Vec::as_slice));
        let states = self.hidden_states()?.hidden(&sequences)?;
        Ok(states.chunks(2).map(<[_]>::concat).collect())
    }

    fn hidden_backward(&mut self, turns: &[Turn], gradients: &[Vec<f32>]) -> Result<()> {
        let sequences = sequences(turns);
        let sequences = Vec::from_iter(sequences.iter().map(Vec::as_slice));
        let share = self.share() as f32;
        let halves =
            gradients.iter().flat_map(|both| <[_; 2]>::from(both.split_at(both.len() / 2)));
        let gradients =
            Vec::from_iter(halves.map(|half| half.iter().map(|slope| share * slope).collect()));
        Ok(self.hidden_states()?.hidden_backward(&sequences, &gradients)?)
    }

    fn step(&mut self, turns: &[Turn], gradients: &[f64], loss: f64) -> Result<()> {
        if turns.len() != gradients.len() {
            return Err(Error::Failed("a step needs a gradient for each turn".into()));
        }
        let share = self.share();
        let turns = Vec::from_iter(turns);
        let scores = self.loss.pass(&turns, |places, samples, temperature| {
            let slope = |at: usize| (share * gradients[places[at]]) as f32;
            self.learner.add_gradient(samples, temperature, &|at, _, _| Score {
                logprob: slope(at),
                entropy: 0.0,
            })
        })?;
        if self.optimiser.conclude(self.learner, self.loss, (&turns, &scores), self.tally)? {
            self.tally.loss.add(share * loss);
            for (turn, scores) in turns.iter().zip(&scores) {
                turn.response.drawn().for_each(|at| self.tally.entropy[0].add(scores[at].entropy));
            }
        }
        Ok(())
    }
}
