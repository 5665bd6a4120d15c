//! Whom and what each group plays, and what its results say of its opponent.

use mage_env::{ChaCha8Rng, Outcome, seed};
use mage_population::statistics::Spread;
use mage_population::{Matchup, Pool};

use super::environment::{Environment, Portions};
use super::{Budget, Trainer};
use crate::agent::Agent;
use crate::data::{Batch, Experience, Group, outcome};
use crate::error::{Error, Result};
use crate::names::{LEAGUE, Name};
use crate::parts::{Task, TaskSource};
use crate::plan::Plan;
use crate::rollout::{Actor, Assignment, Faults, SharedSamples};

pub(super) struct PlayedGroups {
    /// Each with its environment's place. One whose members have all failed is empty.
    pub groups: Vec<(usize, Group)>,
    pub faults: Vec<Faults>,
}

/// What the groups of one step are drawn from.
pub(super) struct GroupSource<'a> {
    /// With the step's number, it keeps these draws apart from any others.
    pub purpose: &'a str,
    pub step: u32,
    pub tasks: &'a dyn TaskSource,
    pub portions: Portions,
    /// By each environment's place.
    pub pools: Vec<Option<Pool>>,
    /// The members of a group in an environment.
    pub size: fn(&Plan) -> usize,
    /// Whether a group's members get the same environment seed.
    pub shares_env_seed: bool,
}

impl Trainer {
    /// The groups of `update`. Where no update of its kind has shown their cost, a probe does.
    pub(super) fn group_count(&self, update: u32) -> Result<usize> {
        let budget = Budget::of(&self.plan);
        let groups = budget.groups(update, self.planned_groups);
        if groups == 1 || !budget.is_first_of_its_kind(update) {
            return Ok(groups);
        }
        let fitting = self.groups_within(update, groups, budget.tokens_at(update))?;
        Ok(self.ranks.gather(fitting)?[0])
    }

    /// Has its updates as large as the budget allows, from the first.
    pub(crate) fn plan_full_updates(&mut self) {
        self.planned_groups = Some(usize::MAX);
    }

    /// Each environment's share of the next update.
    pub(super) fn portions(&self) -> Portions {
        Portions::of(&self.environments, self.plan.recipe.train.follow_progress)
    }

    /// Plays the groups of `update` that have these `numbers`.
    pub(super) fn play_groups(
        &self,
        agent: &mut dyn Agent,
        update: u32,
        numbers: &[usize],
    ) -> Result<PlayedGroups> {
        let is_labelled = self.is_labelled(agent, update);
        let pool = |own: &Environment| {
            own.plan.pool_at(update)?.map(|pool| own.prioritised(pool)).transpose()
        };
        let source = GroupSource {
            purpose: "train",
            step: update,
            tasks: &*self.method.tasks,
            portions: self.portions(),
            pools: self.environments.iter().map(pool).collect::<Result<_>>()?,
            size: Plan::group_size,
            shares_env_seed: is_labelled || self.plan.recipe.advantage.anchor_by_prompt,
        };
        let drawn = numbers.iter().map(|&number| self.members(&source, number));
        let drawn = drawn.collect::<Result<Vec<_>>>()?;
        let shapes: Vec<_> = drawn.iter().map(|own| (own[0].environment, own.len())).collect();
        let env_seeds: Vec<_> = drawn.iter().map(|own| own[0].env_seed).collect();
        let assignments: Vec<_> = drawn.into_iter().flatten().collect();
        let mut rollout = self.training_rollout(update)?;
        if is_labelled {
            rollout = rollout.unstopped();
            rollout.shared = SharedSamples { random_actions: true, ..SharedSamples::default() };
        }
        let played = rollout.play(&assignments, &mut Actor::Agent(agent))?;

        // A member that failed stays in its group, where it is credited as the worst.
        let mut failed = played.failed;
        let mut all = played.all.into_iter().enumerate();
        let group = |(place, size)| {
            let members = all.by_ref().take(size);
            let members: Vec<_> = members
                .filter_map(|(index, sound)| sound.or_else(|| failed.remove(&index)))
                .collect();
            let has_sound = members.iter().any(|member| !member.failed);
            (place, Group { members: if has_sound { members } else { Vec::new() } })
        };
        let mut groups: Vec<(usize, Group)> = shapes.into_iter().map(group).collect();
        if let Some(policy) = agent.policy().filter(|_| is_labelled) {
            let each = groups
                .iter_mut()
                .zip(env_seeds)
                .map(|((place, group), env_seed)| (*place, env_seed, group));
            self.label(policy, each.collect())?;
        }
        Ok(PlayedGroups { groups, faults: played.faults })
    }

    /// Whether `update` is one on replays. Only a policy can score their labels.
    pub(super) fn is_labelled(&self, agent: &mut dyn Agent, update: u32) -> bool {
        update <= self.plan.replay_updates() && agent.policy().is_some()
    }

    /// The members of the group that has this `number`.
    pub(super) fn members(
        &self,
        source: &GroupSource<'_>,
        number: usize,
    ) -> Result<Vec<Assignment>> {
        let GroupSource { purpose, step, tasks, .. } = *source;
        let recipe = &self.plan.recipe;
        let path = [recipe.seed, step.into(), number as u64];
        let mut rng = seed::rng(purpose, &path);
        let task = tasks.draw(step, &mut rng);
        let drawn = source.portions.draw(purpose, [path[0], path[1]], number);
        let place = self.place_of(&task, drawn, &source.pools)?;
        let (env, pool) = (&self.environments[place], source.pools[place].as_ref());
        let shared = pool.map(|pool| self.draw(pool, &mut rng));
        let seed_of = |member| seed::derive(purpose, &[path[0], path[1], path[2], member]);
        let member = |member| {
            let mut matchup = shared.clone();
            if let Some((matchup, pool)) = matchup.as_mut().zip(pool) {
                if let Some(chosen) = &task.opponent {
                    matchup.opponent.clone_from(chosen);
                } else if recipe.advantage.mixed_groups {
                    matchup.opponent = self.draw(pool, &mut rng).opponent;
                }
            }
            Assignment {
                environment: place,
                split: env.split(),
                task: task.number,
                matchup,
                seed: seed_of(member),
                env_seed: seed_of(if source.shares_env_seed { 0 } else { member }),
            }
        };
        Ok((0..(source.size)(&env.plan) as u64).map(member).collect())
    }

    /// The place of the environment that `task` names, or else that `drawn`, if it can be played there.
    fn place_of(&self, task: &Task, drawn: usize, pools: &[Option<Pool>]) -> Result<usize> {
        let is_named = |env: &Environment| {
            env.plan.name() == task.environment.as_deref() && !env.plan.is_held_out()
        };
        let named = || self.environments.iter().position(is_named);
        let place = if task.environment.is_some() { named() } else { Some(drawn) };
        let suits =
            |&at: &usize| task.number < 1 << 31 && (task.opponent.is_none() || pools[at].is_some());
        place.filter(suits).ok_or_else(|| {
            let rule = "a number below 2³¹, an opponent only where there is a population, and no \
                environment but one that the mix trains on";
            Error::Input(format!("a task source must give {rule}, not {task:?}"))
        })
    }

    /// A matchup from `pool`, with one of its snapshots in the league's place.
    fn draw(&self, pool: &Pool, rng: &mut ChaCha8Rng) -> Matchup {
        let mut matchup = pool.draw(rng);
        if matchup.opponent == LEAGUE
            && let Some(update) = self.league.draw(self.plan.recipe.league.sampling, rng)
        {
            matchup.opponent = format!("{LEAGUE}@{update}");
        }
        matchup
    }

    /// Tells the league and the priorities how an update's `groups` went.
    pub(super) fn rate_opponents(&mut self, groups: &[Vec<Experience>]) {
        let mut leads = Vec::new();
        for env in &mut self.environments {
            let name = env.plan.name().map(String::from);
            for group in groups.iter().filter(|group| group[0].environment == name) {
                let sets = group.chunk_by(|a, b| a.opponent == b.opponent);
                leads.extend(sets.filter_map(|set| env.rate(set)));
            }
        }
        self.league.record(&leads);
    }

    /// The place of each group's environment.
    pub(super) fn places(&self, batch: &Batch) -> Vec<usize> {
        let place = |group| self.environments.iter().position(|env| env.has(group)).unwrap_or(0);
        batch.groups.iter().map(place).collect()
    }

    /// What each group's advantages are divided by. Under `loss.standardise` that is the deviation of
    /// every rank's scaled episode rewards, and in a mix the running one of its own environment.
    /// Equal rewards give 1, as do those that overflow.
    pub(super) fn advantage_units(&mut self, batch: &Batch) -> Result<Vec<f64>> {
        if !self.plan.recipe.loss.standardise && !self.plan.is_mix() {
            return Ok(vec![1.0; batch.groups.len()]);
        }
        let places = self.places(batch);
        let rewards = |group: &Group| -> Vec<Vec<f64>> {
            let episodes = group.members.iter().map(|member| member.episodes.iter());
            episodes.map(|all| all.map(|episode| episode.reward()).collect()).collect()
        };
        let own = places.iter().copied().zip(batch.groups.iter().map(rewards));
        let all = self.ranks.collect(own.collect())?;
        let unit = |(place, own): (usize, &mut Environment)| {
            let groups = all.iter().filter(|(at, _)| *at == place);
            let played: Vec<_> = groups.flat_map(|(_, members)| members).collect();
            let deviation = if own.plan.name().is_some() {
                own.state.rewards.add(&played);
                own.state.rewards.deviation()
            } else {
                let mut spread = Spread::default();
                played.into_iter().flatten().for_each(|&reward| spread.add(reward));
                spread.deviation()
            };
            let unit = own.plan.recipe.credit.reward_scale * deviation;
            if (1e-9..f64::INFINITY).contains(&unit) { unit } else { 1.0 }
        };
        let units: Vec<f64> = self.environments.iter_mut().enumerate().map(unit).collect();
        Ok(places.into_iter().map(|place| units[place]).collect())
    }
}

impl Environment {
    fn prioritised(&self, pool: Pool) -> Result<Pool> {
        let plan = &self.plan;
        if !plan.is_prioritised() {
            return Ok(pool);
        }
        let best_reply = |name: &str| {
            let is_known = !plan.recipe.meta.stop_on_win && Name::parse(name).is_none();
            let Some(game) = plan.game().filter(|_| is_known) else { return Ok(None) };
            game.best_reply(&Pool::new([(name, 1.0)], pool.seats())?, plan.training_episodes())
        };
        Ok(self.state.priorities.reweigh(&pool, best_reply)?)
    }

    /// Tells the priorities of a `set` that met one opponent. If that is a snapshot, this gives its
    /// update and the learner's lead.
    fn rate(&mut self, set: &[Experience]) -> Option<(u32, f64)> {
        let stop_on_win = self.plan.recipe.meta.stop_on_win;
        let lead = |member: &Experience| {
            // Where the learner's win ends play, only the first episode is fair to both.
            let judged = if stop_on_win { 0 } else { member.episodes.len().checked_sub(1)? };
            Some(member.episodes.get(judged)?.reward() - member.opponent_rewards.get(judged)?)
        };
        let result = |member: &Experience| {
            let last = member.episodes.last()?;
            Some(if stop_on_win { (outcome(last) == Outcome::Win).into() } else { last.reward() })
        };
        let name = set[0].opponent.as_deref().unwrap_or_default();
        let snapshot = match Name::parse(name) {
            Some(Name::Snapshot(update)) => Some(update),
            _ => None,
        };
        if self.plan.is_prioritised() {
            // To the priorities, the league's snapshots are one opponent.
            let name = if snapshot.is_some() { LEAGUE } else { name };
            self.state.priorities.record(name, &Vec::from_iter(set.iter().filter_map(result)));
        }
        snapshot.map(|update| (update, set.iter().filter_map(lead).sum()))
    }
}
