//! One update, from top to bottom.
//!
//! 1. **Collect.** Each group plays one task, against one opponent, in several meta-episodes.
//! 2. **Credit.** Rewards are shaped, discounted into returns, and compared within the group.
//! 3. **Learn.** The objective turns each turn's advantage into a loss, and the optimiser steps.
//! 4. **Commit.** The parts that outlast an update hear how it went.
//!
//! A method's [`Learning`](crate::parts::Learning), if it has one, takes the place of 2 and 3.

use std::time::Instant;

use mage_env::seed;
use mage_policy::Batching;

use super::environment::{Environment, Portions};
use super::loss::{Example, TotalLoss};
use super::step::{Optimiser, minibatches};
use super::student::TrainingStudent;
use super::{Budget, Trainer, replay_updates};
use crate::agent::{Agent, Learner, batching};
use crate::data::{Batch, Experience, Group, Losses, Turn};
use crate::error::{Error, Result};
use crate::methods::Method;
use crate::parts::Role;
use crate::parts::{Credit, Reward};
use crate::plan::Plan;
use crate::report::{Metrics, PlayTally, UpdateTally};
use crate::rollout::Faults;

impl Trainer {
    /// Makes update `update`, counted from 1. The metrics are of all ranks, and the groups this one's.
    pub fn update(
        &mut self,
        learner: &mut dyn Learner,
        update: u32,
    ) -> Result<(Metrics, Vec<Group>)> {
        let mut batch = self.collect(learner, update)?;
        let credits = self.credits(&batch)?;
        let metrics = self.learn(learner, update, &batch, &credits)?;
        batch.groups.retain(|group| !group.members.is_empty());
        Ok((metrics, batch.groups))
    }

    /// Plays this rank's groups of update `update`.
    pub fn collect(&self, agent: &mut dyn Agent, update: u32) -> Result<Batch> {
        let start = Instant::now();
        self.plan.require(&[Role::Tasks, Role::Objective])?;
        batching(agent).into_iter().for_each(Batching::clear_cache);
        let count = self.group_count(update)?;
        let numbers: Vec<usize> = self.ranks.share(count).collect();
        let resamples = self.method.objective.resamples() as usize;
        let mut played = self.play_groups(agent, update, &numbers)?;

        // An update with no play would record figures of nothing, so it samples other groups. Faults
        // that go on stop the run.
        let mut losses = vec![Losses::default(); self.environments.len()];
        for round in resamples + 1.. {
            let has_play = played.groups.iter().any(|(_, group)| !group.members.is_empty());
            if self.ranks.gather(has_play)?.contains(&true) {
                break;
            }
            played.groups.iter().for_each(|&(place, _)| losses[place].dropped += 1);
            self.judge(
                played.faults.clone(),
                played.groups.iter().map(|&(place, _)| (place, true)).collect(),
            )?;
            let fresh = Vec::from_iter(numbers.iter().map(|number| number + round * count));
            let again = self.play_groups(agent, update, &fresh)?;
            Faults::add(&mut played.faults, again.faults);
            played.groups = again.groups;
        }

        // A group whose members all fared alike teaches nothing, so an objective may ask for another.
        let mut replaced = vec![Vec::new(); numbers.len()];
        for round in 1..=resamples {
            let is_idle = |group: &Group| group.members.len() > 1 && !group.has_signal();
            let places: Vec<usize> =
                (0..numbers.len()).filter(|&at| is_idle(&played.groups[at].1)).collect();
            let fresh: Vec<usize> = places.iter().map(|&at| numbers[at] + round * count).collect();
            let again = self.play_groups(agent, update, &fresh)?;
            Faults::add(&mut played.faults, again.faults);
            for (at, group) in places.into_iter().zip(again.groups) {
                replaced[at].push(std::mem::replace(&mut played.groups[at], group).1);
            }
        }

        losses.iter_mut().zip(&played.faults).for_each(|(lost, faults)| lost.faults = faults.count);
        let mut spoiled = Vec::new();
        for (place, Group { members }) in &played.groups {
            let sound = members.iter().filter(|member| !member.failed).count();
            spoiled.push((*place, sound < self.environments[*place].plan.group_size()));
            losses[*place].dropped += u32::from(sound == 0);
        }
        self.judge(played.faults, spoiled)?;
        Ok(Batch {
            groups: played.groups.into_iter().map(|(_, group)| group).collect(),
            replaced,
            faults: losses.iter().map(|lost| lost.faults).sum(),
            seconds: start.elapsed().as_secs_f64(),
            is_labelled: self.is_labelled(agent, update),
            count,
            losses,
        })
    }

    /// The [`credit`] of each group, with any learned shaping as training has left it.
    pub fn credits(&self, batch: &Batch) -> Result<Vec<Vec<Credit>>> {
        self.plan.require_to_train()?;
        if batch.is_labelled {
            return Ok(batch
                .groups
                .iter()
                .map(|group| replay_updates::credits(group, &self.plan))
                .collect());
        }
        let of_group = |group| match self.environments.iter().find(|env| env.has(group)) {
            Some(Environment { plan, .. }) => {
                let learned_shaping = self.method.learned_shaping.clone();
                let credits = Method { learned_shaping, ..plan.method() }
                    .credit(group, plan.recipe.credit.reward_scale);
                credits.map_err(|error| plan.charged(error))
            }
            None => Ok(Vec::new()),
        };
        batch.groups.iter().map(of_group).collect()
    }

    /// Takes the optimiser steps of update `update`. `credits` has the [`credit`] of each group.
    pub fn learn(
        &mut self,
        learner: &mut dyn Learner,
        update: u32,
        batch: &Batch,
        credits: &[Vec<Credit>],
    ) -> Result<Metrics> {
        let start = Instant::now();
        self.plan.require_to_train()?;
        let portions = self.portions();
        let units = self.advantage_units(batch)?;
        let recipe = &self.plan.recipe;
        let loss = TotalLoss::new(&self.plan, &self.method, update);
        let rate = recipe.train.learning_rate.at(update, self.plan.schedule_updates());
        let optimiser = Optimiser::new(recipe, self.ranks, rate);
        let path = [recipe.seed, update.into()];
        let experience = self.experience(batch)?;
        let mut tally = UpdateTally::default();

        let mut learning = self.method.learning.clone();
        if let Some(learning) = &mut learning {
            let prompter = self.prompter(0)?;
            let (loss, optimiser, tally) = (&loss, &optimiser, &mut tally);
            let mut student = TrainingStudent {
                trainer: self,
                learner,
                prompter,
                loss,
                optimiser,
                tally,
                update,
            };
            let mut rng = seed::rng("learning", &path);
            dyn_clone::arc_make_mut(learning).learn(&mut student, &experience, &mut rng)?;
        } else {
            let mut examples = Example::of(batch, credits, &units, &self.explorations(batch)?)?;
            loss.score_reference(learner, examples.iter_mut().flatten().collect())?;
            for minibatch in minibatches(&examples, &loss, &recipe.train, self.ranks, path)? {
                optimiser.step(learner, &loss, &minibatch, &mut tally)?;
            }
        }
        if self.plan.imitates_quotes_at(update) {
            self.imitate_quotes(learner, batch, recipe.warm_start.learning_rate.at(1, 1))?;
        }
        if recipe.train.replay_calls && learning.is_none() && !batch.is_labelled {
            self.imitate_better_calls(learner, batch, rate)?;
        }
        self.method.learning = learning;

        let learning_rate = rate * (1.0 - tally.cut.get());
        let metrics = self.metrics(tally, batch, credits, &portions)?;
        self.planned_groups =
            Budget::of(&self.plan).plan(update, batch.count, metrics.distinct_tokens);
        self.updates_made = update;
        // Random play says nothing of the opponents or the tasks.
        if !experience.is_empty() && !batch.is_labelled {
            self.rate_opponents(&experience);
            self.method.commit(&experience);
        }
        Ok(Metrics {
            update,
            learning_rate,
            rollout_seconds: batch.seconds,
            seconds: batch.seconds + start.elapsed().as_secs_f64(),
            league: Some(self.league.clone()).filter(|league| !league.snapshots.is_empty()),
            ..metrics
        })
    }

    /// Every rank's groups, or none if nothing would read them.
    fn experience(&self, batch: &Batch) -> Result<Vec<Vec<Experience>>> {
        let is_prioritised = self.environments.iter().any(|own| own.plan.is_prioritised());
        if !self.plan.has_changing_parts() && !is_prioritised && self.league.snapshots.is_empty() {
            return Ok(Vec::new());
        }
        let experience = |group: &Group| group.members.iter().map(Experience::from).collect();
        let own = (0..batch.groups.len()).map(|at| batch.played(at).map(experience).collect());
        let all: Vec<Vec<Vec<Experience>>> = self.ranks.collect(own.collect())?;
        Ok(all.into_iter().flatten().filter(|group| !group.is_empty()).collect())
    }

    fn metrics(
        &self,
        mut tally: UpdateTally,
        batch: &Batch,
        credits: &[Vec<Credit>],
        portions: &Portions,
    ) -> Result<Metrics> {
        tally.distinct_tokens = batch.distinct_tokens();
        tally.resampled = batch.replaced.iter().flatten().count() as u32;
        let is_idle = |all: &Vec<Credit>| all.iter().all(|credit| credit.advantage == 0.0);
        let played = batch.groups.iter().zip(credits.iter().map(is_idle));
        let played = played.chain(batch.replaced.iter().flatten().map(|group| (group, true)));
        tally.play = PlayTally::of(played.clone(), batch.faults);
        tally.play.dropped = batch.losses.iter().map(|lost| lost.dropped).sum();
        for (place, own) in self.environments.iter().enumerate() {
            if let Some(name) = own.plan.name().filter(|_| !own.plan.is_held_out()) {
                let Losses { faults, dropped } =
                    batch.losses.get(place).copied().unwrap_or_default();
                let mut play =
                    PlayTally::of(played.clone().filter(|(group, _)| own.has(group)), faults);
                play.dropped = dropped;
                play.share = portions.0[place];
                tally.by_environment.insert(name.into(), play);
            }
        }
        let labels = batch.groups.iter().flat_map(Group::turns).filter(|turn| turn.is_label);
        labels.for_each(|turn| tally.labels.add(turn.reward));
        let mut metrics = UpdateTally::metrics(&self.ranks.gather(tally)?);
        if batch.is_labelled {
            // The rewards of random play would pass for the agent's.
            metrics.rewards.clear();
            metrics.by_environment.values_mut().for_each(|own| own.rewards.clear());
        }
        Ok(metrics)
    }
}

/// The credit of each of [`Group::turns`]. A learned shaping is untrained here: for that, use
/// [`Trainer::credits`].
pub fn credit(plan: &impl AsRef<Plan>, group: &Group) -> Result<Vec<Credit>> {
    let plan = plan.as_ref();
    plan.require(&[Role::Shaping, Role::Returns, Role::Estimator])?;
    let name = group.members.first().and_then(|first| first.environment.as_deref());
    let plan = plan.environments().iter().find(|env| env.name() == name).unwrap_or(plan);
    plan.method.credit(group, plan.recipe.credit.reward_scale)
}

impl Method {
    fn credit(&self, group: &Group, reward_scale: f64) -> Result<Vec<Credit>> {
        let earned = |turn: &Turn| Reward { value: turn.reward, penalty: 0.0 };
        let mut rewards: Vec<Reward> = group.turns().map(earned).collect();
        if rewards.is_empty() {
            return Ok(Vec::new());
        }
        self.shaping.iter().for_each(|shaping| shaping.shape(group, &mut rewards));
        self.learned_shaping.iter().for_each(|shaping| shaping.shape(group, &mut rewards));

        let mut credits = Vec::new();
        for member in &group.members {
            let own = &rewards[credits.len()..][..member.turns.len()];
            let more = self.returns.credits(member, own);
            if more.len() != own.len() {
                return Err(Error::Failed("the returns must give a credit for each turn".into()));
            }
            credits.extend(more);
        }
        if !credits.iter().all(|credit| credit.score.is_finite() && credit.returns.is_finite()) {
            return Err(Error::Failed("a reward, or a sum of rewards, is not finite".into()));
        }
        blame_failures(group, &mut credits, reward_scale);

        let advantages = self.estimator.advantages(group, &credits);
        if advantages.len() != credits.len() || !advantages.iter().all(|value| value.is_finite()) {
            return Err(Error::Failed(
                "the estimator must give a finite advantage for each turn".into(),
            ));
        }
        credits.iter_mut().zip(advantages).for_each(|(credit, value)| credit.advantage = value);
        Ok(credits)
    }
}

/// Puts every turn of a member that failed below all those of the others, so that no action gains by
/// breaking the environment. Where the others are all 0, it is `margin` below.
fn blame_failures(group: &Group, credits: &mut [Credit], margin: f64) {
    let failed =
        || group.members.iter().flat_map(|member| member.turns.iter().map(|_| member.failed));
    let sound = credits.iter().zip(failed()).filter(|(_, failed)| !failed);
    let values = sound.flat_map(|(credit, _)| [credit.score, credit.returns, credit.causal]);
    let (least, most) =
        values.fold((0.0_f64, 0.0_f64), |(a, b), value| (a.min(value), b.max(value)));
    let worst = least - if most > least { most - least } else { margin };
    for (credit, _) in credits.iter_mut().zip(failed()).filter(|(_, failed)| *failed) {
        *credit = Credit { score: worst, returns: worst, causal: worst, ..*credit };
    }
}
