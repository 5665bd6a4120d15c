//! The method, one step at a time, for any [`Policy`] and any [`World`].

use std::time::Instant;

use mage_env::{Split, seed};
use mage_policy::{Policy, Sampling, Score, Support};
use rand::RngExt;

use crate::error::Result;
use crate::learn::{learn, optimiser, token_shares};
use crate::rollout::{Actor, Assignment, Rollout};
use crate::{Config, Group, MetaEpisode, Metrics, Turn, World};

/// Meta-episodes of scripted play that a new tokenizer takes its words from.
const CORPUS: usize = 256;

/// Trains a policy. It keeps no state: every draw follows from the seed and a step's number.
pub struct Trainer<'a> {
    pub(crate) config: &'a Config,
    pub(crate) world: &'a World,
}

impl<'a> Trainer<'a> {
    /// A trainer for `world`, set up as `config` says.
    pub fn new(config: &'a Config, world: &'a World) -> Self {
        Self { config, world }
    }

    /// Prompts and answers from scripted play, for a tokenizer to take its words from.
    pub fn corpus(&self) -> Result<Vec<String>> {
        let played = self.scripted("corpus", 0, CORPUS, None)?;
        let seen = played
            .iter()
            .flat_map(|played| &played.episodes)
            .map(|episode| episode.observation().text.clone());
        let turns = played.iter().flat_map(|played| &played.turns);
        Ok(turns
            .flat_map(|turn| [turn.prompt.clone(), turn.response.text.clone()])
            .chain(seen)
            .collect())
    }

    /// Takes step `step` of the warm start, counted from 1, and returns its loss. After the last,
    /// call [`Policy::freeze_reference`].
    pub fn warm_step(&self, policy: &mut dyn Policy, step: u32) -> Result<f64> {
        let settings = &self.config.values.warm_start;
        let mut played = self.scripted("warm start", step, settings.tasks, Some(policy))?;
        // Scored over the whole vocabulary, a random action teaches which ones are legal, and so
        // how to read an observation. Scored over the legal ones it would teach nothing.
        let all = played.iter_mut().flat_map(|played| &mut played.turns);
        for support in all.flat_map(|turn| &mut turn.response.supports) {
            if let Support::OneOf(_) = support {
                *support = Support::Any;
            }
        }
        let turns: Vec<&Turn> = played.iter().flat_map(|played| &played.turns).collect();
        let shares = token_shares(turns.iter().copied(), false);
        let share = |sample: usize| shares[turns[sample].kind as usize];
        let samples: Vec<_> = turns.iter().map(|turn| turn.sample()).collect();
        let scores = policy.backward(&samples, 1.0, &|sample, _, _| Score {
            logprob: -share(sample) as f32,
            entropy: 0.0,
        })?;
        policy.step(&optimiser(self.config, settings.learning_rate.at(step, settings.steps)))?;
        let total =
            |scores: &Vec<Score>| scores.iter().map(|score| f64::from(score.logprob)).sum::<f64>();
        Ok(scores.iter().enumerate().map(|(sample, scores)| -share(sample) * total(scores)).sum())
    }

    /// Makes update `update`, counted from 1: plays its groups, and learns from them.
    pub fn update(&self, policy: &mut dyn Policy, update: u32) -> Result<(Metrics, Vec<Group>)> {
        let (config, start) = (self.config, Instant::now());
        let size = config.group_size();
        let assignments = self.assignments("train", update, config.values.train.tasks, size)?;
        let rollout =
            Rollout { episodes: config.training_episodes(), ..Rollout::new(config, self.world) };
        let mut actor = Actor::Policy(policy, Sampling::new(config.values.policy.temperature));
        let mut played = rollout.play(assignments, &mut actor)?.into_iter();
        let groups: Vec<Group> = (0..config.values.train.tasks)
            .map(|_| Group { members: played.by_ref().take(size).collect() })
            .collect();
        let rollout_seconds = start.elapsed().as_secs_f64();

        let metrics = learn(config, policy, update, &groups)?;
        Ok((Metrics { rollout_seconds, seconds: start.elapsed().as_secs_f64(), ..metrics }, groups))
    }

    /// Plays one scripted meta-episode, which shows up missing data or too small a prompt budget.
    pub(crate) fn rehearse(&self, policy: &dyn Policy) -> Result<()> {
        self.scripted("rehearsal", 0, 1, Some(policy)).map(drop)
    }

    fn scripted(
        &self,
        purpose: &str,
        step: u32,
        tasks: usize,
        policy: Option<&dyn Policy>,
    ) -> Result<Vec<MetaEpisode>> {
        // Every episode is played, so that notes are taught even where a teacher always wins.
        let rollout = Rollout { stop_on_win: false, ..Rollout::new(self.config, self.world) };
        rollout.play(self.assignments(purpose, step, tasks, 1)?, &mut Actor::Script(policy))
    }

    /// `groups` groups of `size` training meta-episodes.
    fn assignments(
        &self,
        purpose: &str,
        step: u32,
        groups: usize,
        size: usize,
    ) -> Result<Vec<Assignment>> {
        let (values, pool) = (&self.config.values, self.config.pool()?);
        let mut assignments = Vec::with_capacity(groups * size);
        for group in 0..groups as u64 {
            let mut rng = seed::rng(purpose, &[values.seed, step.into(), group]);
            let task = rng.random_range(0..1 << 31);
            let shared = pool.as_ref().map(|pool| pool.draw(&mut rng));
            for member in 0..size as u64 {
                let mut matchup = shared.clone();
                if let (Some(matchup), Some(pool), true) =
                    (&mut matchup, &pool, values.advantage.mixed_groups)
                {
                    matchup.opponent = pool.draw(&mut rng).opponent;
                }
                let seed = seed::derive(purpose, &[values.seed, step.into(), group, member]);
                assignments.push(Assignment { split: Split::Train, task, matchup, seed });
            }
        }
        Ok(assignments)
    }
}
