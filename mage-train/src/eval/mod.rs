//! Playing a fixed set of tasks, and adding them up.

mod controls;
mod exploitability;
mod tally;
mod tournament;
mod unseen;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use mage_env::{Split, seed};
use mage_policy::distinct_tokens;
use mage_population::Pool;
use serde::{Deserialize, Serialize};

pub use self::controls::Control;
use self::controls::{donor, untrained_needs};
use self::tally::{Scorecard, Tallies};
pub use self::tournament::Tournament;
use self::unseen::Words;
use crate::agent::{Agent, Prompter};
use crate::data::{MetaEpisode, Turn};
use crate::error::{Error, Result};
use crate::names::is_scripted;
use crate::plan::Plan;
use crate::report::{Report, Usage};
use crate::rollout::{Actor, Assignment, Faults, Played, Rollout, Watch};
use crate::trainer::Trainer;
use crate::world::matchup;

/// Tasks tried before an environment that has opened none is taken to be broken.
const PROBES: u32 = 3;
/// The tasks of a rank's first batch, which is small so that progress soon shows.
const FIRST_BATCH: usize = 16;
/// The turns that a batch may hold, each with its prompt. Long matches are played fewer at a time.
const MOST_TURNS: usize = 200_000;

/// What to evaluate. The opponents, the seat and the sampling are the configuration's `eval` keys.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Evaluation<'a> {
    /// The stream of tasks.
    pub split: Split,
    /// How many of its tasks, from the first. A split with fewer is played once.
    pub tasks: u32,
    /// What is done to the agent's memory.
    pub control: Option<Control>,
    /// The folder of the agent's run, which [`Control::Untrained`] needs.
    pub run: Option<&'a Path>,
    /// Ends the evaluation with [`Error::Interrupted`] once raised.
    pub stop: Option<&'a AtomicBool>,
}

impl Evaluation<'_> {
    /// `eval.tasks` test tasks.
    pub fn test(plan: &impl AsRef<Plan>) -> Self {
        let plan = plan.as_ref();
        Self {
            split: Split::Test,
            tasks: plan.recipe.eval.tasks,
            control: None,
            run: None,
            stop: None,
        }
    }

    /// `eval.validation_tasks` validation tasks.
    pub fn validation(plan: &impl AsRef<Plan>) -> Self {
        let plan = plan.as_ref();
        Self {
            split: Split::Validation,
            tasks: plan.recipe.eval.validation_tasks,
            ..Self::test(plan)
        }
    }
}

/// What one rank made of its share of a batch of tasks.
#[derive(Default, Serialize, Deserialize)]
struct RankShare {
    interrupted: bool,
    faults: u32,
    lost: u32,
}

/// How many meta-episodes like those `played` can be under way in a cache of this many `tokens`. A
/// third of it is left for pages that are part empty, and for prompts that are done with.
fn tasks_within(tokens: usize, played: &[MetaEpisode]) -> usize {
    let longest =
        played.iter().filter_map(|own| own.turns.iter().max_by_key(|turn| turn.prompt_ids.len()));
    let held = distinct_tokens(&Vec::from_iter(longest.map(Turn::sample)));
    (tokens * 2 / 3 * played.len()).checked_div(held).unwrap_or(usize::MAX)
}

impl Trainer {
    /// Evaluates `agent`, and shows `each` meta-episode that this rank has played.
    pub fn evaluate_agent(
        &self,
        agent: &mut dyn Agent,
        evaluation: &Evaluation<'_>,
        each: &mut dyn FnMut(&MetaEpisode) -> Result<()>,
    ) -> Result<Report> {
        if evaluation.control == Some(Control::Untrained) && !self.plan.writes_notes() {
            return Err(untrained_needs("a memory of notes, and at least two episodes"));
        }
        if !self.plan.is_mix() {
            return self.evaluate_in(0, agent, evaluation, each);
        }
        let mut all = BTreeMap::new();
        for (place, entry) in self.plan.recipe.mix.iter().enumerate() {
            if !entry.held_out || evaluation.split == Split::Test {
                let report = self.evaluate_in(place, agent, evaluation, each)?;
                all.insert(entry.name.clone(), Report { held_out: entry.held_out, ..report });
            }
        }
        Ok(Report::of_mix(all))
    }

    /// Evaluates `agent` in the environment at `place` alone.
    fn evaluate_in(
        &self,
        place: usize,
        agent: &mut dyn Agent,
        evaluation: &Evaluation<'_>,
        each: &mut dyn FnMut(&MetaEpisode) -> Result<()>,
    ) -> Result<Report> {
        let plan = &self.plan;
        let used = agent.usage().unwrap_or_default();
        let mut words = Words::default();
        let actor = &mut Actor::Agent(agent);
        let mut report = self.tally(place, actor, evaluation, &mut |played| {
            words.add(played);
            each(played)
        })?;
        if plan.has_task_vocabulary() {
            report.unseen_words = words.unseen_by(agent)?;
        }
        let exploitability = match evaluation.control {
            None => self.exploitability(place, agent)?,
            Some(_) => None,
        };
        let usage = agent.usage().map(|now| now.zip(used, u64::saturating_sub));
        let usage = self.ranks.gather(usage)?.into_iter().flatten();
        let usage = usage.reduce(|all: Usage, more| all.zip(more, u64::saturating_add));
        Ok(Report { usage, exploitability, ..report })
    }

    /// Evaluates the game's scripted opponent `name`, in the agent's seat.
    /// Where there are no opponents, the one script is the environment's `teacher`.
    pub fn evaluate_script(
        &self,
        name: &str,
        evaluation: &Evaluation<'_>,
        each: &mut dyn FnMut(&MetaEpisode) -> Result<()>,
    ) -> Result<Report> {
        self.plan.refuse_mix("a script")?;
        if !self.plan.eval_pool()?.map_or(name == "teacher", |pool| is_scripted(&pool)) {
            return Err(Error::Input(format!(
                "`{name}` is a script, so it needs scripted opponents"
            )));
        }
        self.tally(0, &mut Actor::Named(name), evaluation, each)
    }

    fn tally(
        &self,
        place: usize,
        actor: &mut Actor<'_>,
        evaluation: &Evaluation<'_>,
        each: &mut dyn FnMut(&MetaEpisode) -> Result<()>,
    ) -> Result<Report> {
        let environment = &self.environments[place];
        let plan = &environment.plan;
        if evaluation.tasks == 0 {
            return Err(plan.error("eval.tasks", "an evaluation needs at least one task"));
        }
        let pool = plan.eval_pool()?;
        let available = self
            .available_tasks(place, evaluation.split, pool.as_ref())
            .map_err(|e| plan.charged(e))?;
        let tasks = evaluation.tasks.min(available.unwrap_or(u32::MAX));
        if evaluation.control == Some(Control::Shuffled) && available == Some(1) {
            let cause = "the control `shuffled` needs a split of at least two tasks";
            return Err(plan.charged(Error::Input(cause.into())));
        }
        // Children and a server's slots are there to be used at once.
        let sampler = if let Actor::Agent(agent) = actor { agent.sampler() } else { None };
        let at_once =
            sampler.map_or(0, |sampler| sampler.concurrency()).max(plan.recipe.env.workers);
        let first_batch = FIRST_BATCH.max(at_once);
        let donor = |task: u32| donor(evaluation.split, task, tasks, available);

        let mut tallies = Tallies::new(&plan.recipe.meta);
        let mut faults = 0;
        let cache = actor.batching().and_then(|own| own.cache_tokens());
        let mut fitting = first_batch;
        let mut first = 0;
        while first < tasks {
            let batch = plan.recipe.eval.batch.min(fitting);
            let count = (batch * self.ranks.size()).min((tasks - first) as usize);
            let own: Vec<u32> = self.ranks.share(count).map(|task| first + task as u32).collect();
            first += count as u32;
            let (played, share) = match self.play_tasks(place, actor, evaluation, &own, &donor) {
                Err(Error::Interrupted) => {
                    (Vec::new(), RankShare { interrupted: true, ..RankShare::default() })
                }
                played => {
                    let Played { all, mut faults, .. } = played?;
                    let Faults { count: faults, cause } = faults.swap_remove(place);
                    environment.faults().note(cause);
                    let finished: Vec<MetaEpisode> = all.into_iter().flatten().collect();
                    let lost = (own.len() - finished.len()) as u32;
                    (finished, RankShare { interrupted: false, faults, lost })
                }
            };
            played.iter().try_for_each(&mut *each)?;
            let shares = self.ranks.gather(share)?;
            if shares.iter().any(|share| share.interrupted) {
                return Err(Error::Interrupted);
            }
            faults += shares.iter().map(|share| share.faults).sum::<u32>();
            if let lost @ 1.. = shares.iter().map(|share| share.lost).sum::<u32>() {
                return Err(plan.charged(environment.faults().error(format!(
                    "{lost} of an evaluation's first {first} tasks failed each time that they were \
                     played, and a score must count every task"
                ))));
            }
            let turns = played.iter().map(|own| own.turns.len()).max().unwrap_or(0);
            let own = cache.map_or(usize::MAX, |cache| tasks_within(cache, &played));
            let own = own.min(MOST_TURNS / turns.max(1));
            fitting = self.ranks.gather(own)?.into_iter().min().unwrap_or(own).max(first_batch);
            let scorecards = played.iter().map(|played| Scorecard::of(&plan.recipe, played));
            self.ranks
                .collect(scorecards.collect())?
                .into_iter()
                .for_each(|card| tallies.add(card));
        }
        let report = tallies.report(environment.world.exact(plan, pool.as_ref())?);
        Ok(Report { faults, available_tasks: available, ..report })
    }

    /// Plays test task `task` for a spectator, with a note after the last episode too. `watch` is
    /// shown each episode as soon as it has its note.
    pub fn exhibit(&self, agent: &mut dyn Agent, task: u32, watch: &Watch<'_>) -> Result<()> {
        self.plan.refuse_mix("watching the agent")?;
        let matchup = self.plan.eval_pool()?.map(|pool| matchup(&pool, Split::Test, task));
        let seed = seed::derive("exhibition", &[self.plan.recipe.seed, task.into()]);
        // A spectator would see every attempt.
        let rollout = Rollout { watch: Some(watch), attempts: 1, ..self.rollout()? };
        let assignment =
            Assignment { environment: 0, split: Split::Test, task, matchup, seed, env_seed: seed };
        let mut played = rollout.play(&[assignment], &mut Actor::Agent(agent))?;
        played.faults.remove(0).cause.map_or(Ok(()), Err)
    }

    /// The first episodes of the first `tasks` validation tasks of each environment that is trained
    /// on, each with its note. Those that fail are left out.
    pub(crate) fn first_notes(
        &self,
        agent: &mut dyn Agent,
        tasks: u32,
    ) -> Result<Vec<MetaEpisode>> {
        let mut assignments = Vec::new();
        for (place, env) in self.environments.iter().enumerate() {
            if env.plan.writes_notes() && !env.plan.is_held_out() {
                let pool = env.plan.eval_pool()?;
                let assign = |task| self.assign(place, Split::Validation, task, pool.as_ref());
                assignments.extend((0..tasks).map(assign));
            }
        }
        // A spectator gets a note even after the last episode.
        let mut rollout = Rollout { watch: Some(&|_| {}), attempts: 1, ..self.rollout()? };
        rollout.rules.iter_mut().for_each(|rules| rules.episodes = 1);
        let played = rollout.play(&assignments, &mut Actor::Agent(agent))?;
        Ok(played.all.into_iter().flatten().collect())
    }

    /// How many different tasks `split` has, if its first opening says.
    fn available_tasks(
        &self,
        place: usize,
        split: Split,
        pool: Option<&Pool>,
    ) -> Result<Option<u32>> {
        let open = |task| {
            self.assign(place, split, task, pool).available_tasks(&self.environments[place].world)
        };
        let mut opening = open(0);
        for task in 1..PROBES {
            if opening.as_ref().is_err_and(|error| !error.is_input()) {
                opening = open(task);
            }
        }
        Ok(self.ranks.gather(opening?)?.into_iter().flatten().min())
    }

    fn assign(&self, place: usize, split: Split, task: u32, pool: Option<&Pool>) -> Assignment {
        let matchup = pool.map(|pool| matchup(pool, split, task));
        let seed = Prompter::evaluation_seed(self.plan.recipe.seed, split, task);
        Assignment { environment: place, split, task, matchup, seed, env_seed: seed }
    }
}
