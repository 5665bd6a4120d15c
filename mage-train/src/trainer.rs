//! The method, one step at a time, for any [`Policy`] and any [`World`].

use std::time::Instant;

use mage_env::{Split, seed};
use mage_policy::{Policy, Sampling, Score, Support};
use mage_population::Pool;
use rand::RngExt;

use crate::error::Result;
use crate::learn::{Size, learn, optimiser, token_shares};
use crate::priorities::{Meeting, Priorities};
use crate::rollout::{Actor, Assignment, Rollout};
use crate::team::ALONE;
use crate::{Config, Group, MetaEpisode, Metrics, Team, Turn, World};

/// Meta-episodes of scripted play that a new tokenizer takes its words from.
const CORPUS: usize = 256;

/// Trains a policy. Every draw follows from the seed and a step's number, so its only state is what
/// prioritised sampling has seen.
pub struct Trainer<'a> {
    pub(crate) config: &'a Config,
    pub(crate) world: &'a World,
    pub(crate) team: &'a Team,
    pub(crate) priorities: Priorities,
}

impl<'a> Trainer<'a> {
    /// A trainer for `world`, set up as `config` says.
    pub fn new(config: &'a Config, world: &'a World) -> Self {
        Self { config, world, team: &ALONE, priorities: Priorities::default() }
    }

    /// Shares each step's and each evaluation's tasks out among `team`.
    pub fn with_team(self, team: &'a Team) -> Self {
        Self { team, ..self }
    }

    /// Prompts and answers from scripted play, for a tokenizer to take its words from.
    pub fn corpus(&self) -> Result<Vec<String>> {
        let played = self.scripted(self.assignments("corpus", 0, 0..CORPUS)?, None, None)?;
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
        let own = |purpose, tasks| self.assignments(purpose, step, self.team.share(tasks));
        let mut played = self.scripted(own("warm start", settings.tasks)?, None, Some(policy))?;
        played.extend(self.scripted(
            own("single", settings.single_tasks)?,
            Some(1),
            Some(policy),
        )?);
        // Scored over the whole vocabulary, a random action teaches which ones are legal, and so
        // how to read an observation. Scored over the legal ones it would teach nothing.
        let all = played.iter_mut().flat_map(|played| &mut played.turns);
        for support in all.flat_map(|turn| &mut turn.response.supports) {
            if let Support::OneOf(_) = support {
                *support = Support::Any;
            }
        }
        let turns: Vec<&Turn> = played.iter().flat_map(|played| &played.turns).collect();
        let sizes = self.team.gather(turns.iter().copied().map(Size::of).collect::<Vec<_>>())?;
        let shares = token_shares(sizes.into_iter().flatten(), false);
        let share = |sample: usize| shares[turns[sample].kind as usize];
        let samples: Vec<_> = turns.iter().map(|turn| turn.sample()).collect();
        let scores = policy.backward(&samples, 1.0, &|sample, _, _| Score {
            logprob: -share(sample) as f32,
            entropy: 0.0,
        })?;
        self.team.sum_gradients(policy)?;
        policy.step(&optimiser(self.config, settings.learning_rate.at(step, settings.steps)))?;
        let total =
            |scores: &Vec<Score>| scores.iter().map(|score| f64::from(score.logprob)).sum::<f64>();
        let loss = scores.iter().enumerate().map(|(sample, scores)| -share(sample) * total(scores));
        Ok(self.team.gather(loss.sum::<f64>())?.into_iter().sum())
    }

    /// Makes update `update`, counted from 1: plays its groups, and learns from them. In a team,
    /// the metrics are of all ranks and the groups are this rank's.
    pub fn update(
        &mut self,
        policy: &mut dyn Policy,
        update: u32,
    ) -> Result<(Metrics, Vec<Group>)> {
        let (config, start) = (self.config, Instant::now());
        let size = config.group_size();
        let own = self.team.share(config.values.train.tasks);
        let mut pool = config.pool()?;
        if let Some(pool) = pool.as_mut().filter(|_| config.is_prioritised()) {
            *pool = self.priorities.reweigh(config, pool)?;
        }
        let assignments = self.groups("train", update, own.clone(), size, pool.as_ref());
        let rollout =
            Rollout { episodes: config.training_episodes(), ..Rollout::new(config, self.world) };
        let mut sampling = Sampling::new(config.values.policy.temperature);
        sampling.precedes_step = config.values.train.minibatch == 0;
        let mut actor = Actor::Policy(policy, sampling);
        let mut played = rollout.play(assignments, &mut actor)?.into_iter();
        let groups: Vec<Group> =
            own.map(|_| Group { members: played.by_ref().take(size).collect() }).collect();
        let rollout_seconds = start.elapsed().as_secs_f64();

        let metrics = learn(config, self.team, policy, update, &groups)?;
        if config.is_prioritised() {
            for meeting in self.team.collect(groups.iter().map(meeting).collect())? {
                self.priorities.record(meeting);
            }
        }
        Ok((Metrics { rollout_seconds, seconds: start.elapsed().as_secs_f64(), ..metrics }, groups))
    }

    /// Plays one scripted meta-episode, which shows up missing data or too small a prompt budget.
    pub(crate) fn rehearse(&self, policy: &dyn Policy) -> Result<()> {
        self.scripted(self.assignments("rehearsal", 0, 0..1)?, None, Some(policy)).map(drop)
    }

    fn scripted(
        &self,
        assignments: Vec<Assignment>,
        episodes: Option<u32>,
        policy: Option<&dyn Policy>,
    ) -> Result<Vec<MetaEpisode>> {
        let mut rollout = Rollout::new(self.config, self.world);
        rollout.episodes = episodes.unwrap_or(rollout.episodes);
        // Every episode is played, so that notes are taught even where a teacher always wins.
        rollout.stop_on_win = false;
        rollout.play(assignments, &mut Actor::Script(policy))
    }

    /// One training meta-episode for each of `numbers`.
    fn assignments(
        &self,
        purpose: &str,
        step: u32,
        numbers: impl Iterator<Item = usize>,
    ) -> Result<Vec<Assignment>> {
        Ok(self.groups(purpose, step, numbers, 1, self.config.pool()?.as_ref()))
    }

    /// A group of `size` training meta-episodes for each of `numbers`.
    fn groups(
        &self,
        purpose: &str,
        step: u32,
        numbers: impl Iterator<Item = usize>,
        size: usize,
        pool: Option<&Pool>,
    ) -> Vec<Assignment> {
        let (values, mut assignments) = (&self.config.values, Vec::new());
        for group in numbers.map(|number| number as u64) {
            let mut rng = seed::rng(purpose, &[values.seed, step.into(), group]);
            let task = rng.random_range(0..1 << 31);
            let shared = pool.map(|pool| pool.draw(&mut rng));
            for member in 0..size as u64 {
                let mut matchup = shared.clone();
                if let (Some(matchup), Some(pool), true) =
                    (&mut matchup, pool, values.advantage.mixed_groups)
                {
                    matchup.opponent = pool.draw(&mut rng).opponent;
                }
                let seed = seed::derive(purpose, &[values.seed, step.into(), group, member]);
                assignments.push(Assignment { split: Split::Train, task, matchup, seed });
            }
        }
        assignments
    }
}

fn meeting(group: &Group) -> Meeting {
    let last = group.members.iter().filter_map(|member| member.episodes.last());
    Meeting {
        opponent: group.members[0].opponent.clone().unwrap_or_default(),
        rewards: last.map(|episode| episode.reward()).collect(),
    }
}
