//! The method, one step at a time, for any [`Policy`] and any [`World`].

use std::num::NonZero;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use mage_env::{ChaCha8Rng, Split, seed};
use mage_policy::{Policy, Sampling};
use mage_population::{Matchup, Pool};
use rand::RngExt;

use crate::agent::Borrowed;
use crate::agent::demonstrations::Demonstration;
use crate::error::Result;
use crate::method::learn::learn;
use crate::opponents::{Bout, LEAGUE};
use crate::rollout::{Actor, Assignment, Ledger, Recall, Rollout, SharedNotes};
use crate::tasks::{Meeting, Priorities, budget};
use crate::team::ALONE;
use crate::{Agent, Batch, Config, Credit, Error, Group, Metrics, Standings, Team, World, credit};

/// Trains a policy. Every draw follows from the seed and a step's number, so the only state that
/// bears on results is what prioritised sampling has seen, the league, and what the token budget
/// allows. Only a
/// [`Run`](crate::Run) takes snapshots, so without one `league` is `self`.
pub struct Trainer<'a> {
    pub(crate) config: &'a Config,
    pub(crate) world: &'a World,
    pub(crate) team: &'a Team,
    pub(crate) priorities: Priorities,
    pub(crate) league: Standings,
    /// What the token budget allows the next update.
    pub(crate) planned_groups: Option<usize>,
    /// Read when first needed.
    pub(crate) demonstrations: OnceLock<Result<Vec<Demonstration>>>,
    ledger: Mutex<Ledger>,
}

impl<'a> Trainer<'a> {
    /// A trainer for `world`, set up as `config` says.
    pub fn new(config: &'a Config, world: &'a World) -> Self {
        let (priorities, league, demonstrations, ledger) = Default::default();
        Self {
            config,
            world,
            team: &ALONE,
            priorities,
            league,
            planned_groups: None,
            demonstrations,
            ledger,
        }
    }

    /// Shares each step's and each evaluation's tasks out among `team`.
    pub fn with_team(self, team: &'a Team) -> Self {
        Self { team, ..self }
    }

    /// Makes update `update`, counted from 1: [`collect`](Self::collect), [`credit`] and
    /// [`learn`](Self::learn). In a team, the metrics are of all ranks and the groups are this
    /// rank's.
    pub fn update(
        &mut self,
        policy: &mut dyn Policy,
        update: u32,
    ) -> Result<(Metrics, Vec<Group>)> {
        let mut batch = self.collect(&mut Borrowed(policy), update).map_err(Error::flat)?;
        let metrics =
            self.learn(policy, update, &batch, &self.credits(&batch)?).map_err(Error::flat)?;
        batch.groups.retain(|group| !group.members.is_empty());
        Ok((metrics, batch.groups))
    }

    /// Plays this rank's groups of update `update`.
    pub fn collect(&self, agent: &mut dyn Agent, update: u32) -> Result<Batch> {
        let (config, start) = (self.config, Instant::now());
        let (size, own) = (config.group_size(), self.team.share(self.group_count(update)));
        let mut pool = config.pool_at(update)?;
        if let Some(pool) = pool.as_mut().filter(|_| config.is_prioritised()) {
            *pool = self.priorities.reweigh(config, pool)?;
        }
        let assignments = self.groups("train", update, own.clone(), size, pool.as_ref());
        let notes =
            NonZero::new(config.recipe.train.notes_per_prompt).map(|per_prompt| SharedNotes {
                per_prompt,
                seed: seed::derive("notes", &[config.recipe.seed, update.into()]),
            });
        let rollout = Rollout {
            episodes: config.training_episodes(),
            recall: if update <= config.history_updates() { Recall::History } else { Recall::Own },
            notes,
            turn_limit: config.turn_limit(update),
            ..Rollout::new(config, self.world)
        };
        let mut sampling = Sampling::new(config.recipe.policy.temperature as f32);
        sampling.precedes_step = config.recipe.train.minibatch == 0;
        let played = rollout.play(&assignments, &mut Actor::Agent(agent, sampling))?;

        let is_spoiled = |members: &[Option<_>]| members.iter().any(Option::is_none);
        self.judge(played.cause, played.all.chunks(size).map(is_spoiled).collect())?;
        // A member that failed stays in its group, where it is credited as the worst.
        let mut failed = played.failed;
        let mut all = played.all.into_iter().enumerate();
        let group = |_| {
            let members = all.by_ref().take(size);
            let members: Vec<_> = members
                .filter_map(|(index, sound)| sound.or_else(|| failed.remove(&index)))
                .collect();
            let has_sound = members.iter().any(|member| !member.failed);
            Group { members: if has_sound { members } else { Vec::new() } }
        };
        let groups: Vec<Group> = own.map(group).collect();
        Ok(Batch { groups, faults: played.faults, seconds: start.elapsed().as_secs_f64() })
    }

    /// Takes the optimiser steps of update `update`. `credits` has the [`credit`] of each group.
    pub fn learn(
        &mut self,
        policy: &mut dyn Policy,
        update: u32,
        batch: &Batch,
        credits: &[Vec<Credit>],
    ) -> Result<Metrics> {
        let start = Instant::now();
        let metrics = learn(self.config, self.team, policy, update, batch, credits)?;
        self.planned_groups =
            budget::plan(self.config, update, self.group_count(update), metrics.distinct_tokens);
        if self.config.is_prioritised() {
            let own = batch.groups.iter().map(|group| Meeting::of(self.config, group)).collect();
            self.team
                .collect(own)?
                .into_iter()
                .flatten()
                .for_each(|meeting| self.priorities.record(meeting));
        }
        let mut league = None;
        if !self.league.snapshots.is_empty() {
            let bouts = |group| Bout::of(group, self.config.recipe.meta.stop_on_win);
            let bouts = self.team.collect(batch.groups.iter().map(bouts).collect())?;
            self.league.record(&Vec::from_iter(bouts.into_iter().flatten()));
            league = Some(self.league.clone());
        }
        let seconds = batch.seconds + start.elapsed().as_secs_f64();
        Ok(Metrics { rollout_seconds: batch.seconds, seconds, league, ..metrics })
    }

    /// A warning in the environment's own words, the first time that it is asked for after a fault.
    pub fn fault_warning(&self) -> Option<String> {
        self.ledger().warning()
    }

    fn group_count(&self, update: u32) -> usize {
        budget::groups(self.config, update, self.planned_groups)
    }

    pub(crate) fn credits(&self, batch: &Batch) -> Result<Vec<Vec<Credit>>> {
        batch.groups.iter().map(|group| credit(self.config, group)).collect()
    }

    pub(crate) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in which of this rank's groups were `dropped`. Every rank fails if too many were.
    pub(crate) fn judge(&self, cause: Option<Error>, dropped: Vec<bool>) -> Result<()> {
        self.ledger().note(cause);
        let dropped = self.team.collect(dropped)?;
        self.ledger().judge(self.config, dropped)
    }

    /// A matchup from `pool`, with one of its snapshots in the league's place.
    fn draw(&self, pool: &Pool, rng: &mut ChaCha8Rng) -> Matchup {
        let mut matchup = pool.draw(rng);
        if matchup.opponent.eq_ignore_ascii_case(LEAGUE) {
            let snapshot = self.league.draw(self.config.recipe.league.sampling, rng);
            matchup.opponent = snapshot.unwrap_or(matchup.opponent);
        }
        matchup
    }

    /// A group of `size` training meta-episodes for each of `numbers`.
    pub(crate) fn groups(
        &self,
        purpose: &str,
        step: u32,
        numbers: impl Iterator<Item = usize>,
        size: usize,
        pool: Option<&Pool>,
    ) -> Vec<Assignment> {
        let (values, mut assignments) = (&self.config.recipe, Vec::new());
        for group in numbers.map(|number| number as u64) {
            let mut rng = seed::rng(purpose, &[values.seed, step.into(), group]);
            let task = rng.random_range(0..1 << 31);
            let shared = pool.map(|pool| self.draw(pool, &mut rng));
            for member in 0..size as u64 {
                let mut matchup = shared.clone();
                if let (Some(matchup), Some(pool), true) =
                    (&mut matchup, pool, values.advantage.mixed_groups)
                {
                    matchup.opponent = self.draw(pool, &mut rng).opponent;
                }
                let seed_of =
                    |member| seed::derive(purpose, &[values.seed, step.into(), group, member]);
                let seed = seed_of(member);
                let luck = if values.train.shared_luck { seed_of(0) } else { seed };
                assignments.push(Assignment { split: Split::Train, task, matchup, seed, luck });
            }
        }
        assignments
    }
}
