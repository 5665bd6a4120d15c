//! Training, one step at a time, for any [`Learner`](crate::Learner) in any [`World`]. `update.rs`
//! is the method from top to bottom.

mod budget;
mod call_labels;
mod environment;
mod exploration;
mod first_model;
mod free_notes;
mod groups;
mod hindsight;
mod loss;
mod probe;
mod quote_lessons;
mod replay_updates;
mod replays;
mod step;
mod step_limit;
mod student;
mod update;
mod warm_start;

use std::num::NonZero;

use mage_env::seed;
use mage_policy::Sampling;
use mage_population::League;

pub(crate) use self::budget::Budget;
use self::environment::Environment;
pub(crate) use self::probe::{SLACK, tokens_of};
pub use self::update::credit;
use crate::agent::Prompter;
use crate::error::Result;
use crate::folder::TrainerState;
use crate::methods::Method;
use crate::opponents::SharedOpponents;
use crate::plan::Plan;
use crate::ranks::Ranks;
use crate::rollout::{Faults, Recall, Rollout, Rules, SharedSamples};
use crate::world::World;

/// Trains and evaluates. All sampling follows from the seed and a step's number, so the only state
/// that bears on results is its parts', what prioritised sampling has seen, the league, a mix's
/// rewards, and what the token budget allows. Only a [`Run`](crate::Run) takes snapshots, so without one `league` is `self`.
pub struct Trainer {
    pub(crate) plan: Plan,
    /// One, or those of its mix.
    pub(crate) environments: Vec<Environment>,
    pub(crate) ranks: Ranks,
    method: Method,
    pub(crate) league: League<u32>,
    /// What the token budget allows the next update.
    planned_groups: Option<usize>,
    /// The last update that was made, which decides the form of an evaluation's notes.
    pub(crate) updates_made: u32,
    opponents: SharedOpponents,
}

impl Trainer {
    /// A trainer for `world`, set up as `plan` says.
    pub fn new(plan: &impl AsRef<Plan>, world: &World) -> Self {
        let plan = plan.as_ref();
        Self::among(plan, world, &SharedOpponents::default())
    }

    /// A trainer that shares the `opponents` that other trainers have found and loaded.
    pub(crate) fn among(plan: &Plan, world: &World, opponents: &SharedOpponents) -> Self {
        if world.device.is_some() {
            opponents.lock().device.clone_from(&world.device);
        }
        Self {
            plan: plan.clone(),
            environments: plan
                .environments()
                .iter()
                .map(|env| Environment::new(env.clone(), world))
                .collect(),
            ranks: Ranks::ALONE,
            method: plan.method(),
            league: League::default(),
            planned_groups: None,
            updates_made: 0,
            opponents: opponents.clone(),
        }
    }

    /// Shares each step's and each evaluation's tasks out among `ranks`.
    pub fn with_ranks(self, ranks: Ranks) -> Self {
        Self { ranks, ..self }
    }

    /// Its parts, as training has left them.
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// Finds the files of every agent among the opponents, sends one request to each served model,
    /// and asks OpenSpiel or TextArena for each of its bots.
    pub fn check_opponents(&self) -> Result<()> {
        self.environments.iter().try_for_each(|env| {
            env.check_opponents(&self.opponents).map_err(|error| env.plan.charged(error))
        })
    }

    /// A warning in an environment's own words, the first time that it is asked for after a fault there.
    pub fn fault_warning(&self) -> Option<String> {
        let warning =
            |env: &Environment| Some(env.plan.charged(env.faults().warning()?).to_string());
        self.environments.iter().filter_map(warning).reduce(|all, more| format!("{all}\n{more}"))
    }

    /// What a checkpoint holds of it.
    pub(crate) fn state(&self) -> Result<TrainerState> {
        let mut state = TrainerState {
            league: Some(self.league.clone()).filter(|league| !league.snapshots.is_empty()),
            planned_groups: self.planned_groups,
            parts: self.method.save()?,
            ..TrainerState::default()
        };
        for env in &self.environments {
            match env.plan.name() {
                Some(name) => drop(state.by_environment.insert(name.into(), env.state.clone())),
                None => state.priorities = env.state.priorities.clone(),
            }
        }
        Ok(state)
    }

    pub(crate) fn restore(&mut self, state: &TrainerState) -> Result<()> {
        for env in &mut self.environments {
            match env.plan.name() {
                Some(name) => {
                    env.state = state.by_environment.get(name).cloned().unwrap_or_default()
                }
                None => env.state.priorities = state.priorities.clone(),
            }
        }
        self.league = state.league.clone().unwrap_or_default();
        self.planned_groups = state.planned_groups;
        self.method.load(&state.parts)
    }

    /// The prompter of the environment at `place`.
    pub(crate) fn prompter(&self, place: usize) -> Result<Prompter> {
        let mut prompter = Prompter::new(&self.environments[place].plan, &self.method)?;
        prompter.quotes = self.plan.quotes_at(self.updates_made);
        Ok(prompter)
    }

    /// Meta-episodes as an evaluation plays them.
    pub(crate) fn rollout(&self) -> Result<Rollout<'_>> {
        let rules = self.environments.iter().enumerate().map(|(place, own)| {
            let Environment { plan, world, .. } = own;
            Ok(Rules {
                plan,
                world,
                prompter: self.prompter(place)?,
                episodes: plan.recipe.meta.episodes,
                stop_on_win: plan.recipe.meta.stop_on_win,
                turn_limit: plan.turn_limit(u32::MAX),
            })
        });
        Ok(Rollout {
            rules: rules.collect::<Result<_>>()?,
            opponents: &self.opponents,
            sampling: self.plan.eval_sampling(),
            is_training: false,
            recall: Recall::Own,
            shared: SharedSamples::default(),
            attempts: 2,
            stop: None,
            watch: None,
        })
    }

    /// Meta-episodes as update `update` plays them.
    fn training_rollout(&self, update: u32) -> Result<Rollout<'_>> {
        let plan = &self.plan;
        let recipe = &plan.recipe;
        let mut sampling = Sampling::new(recipe.policy.temperature as f32);
        sampling.precedes_step = recipe.train.minibatch == 0;
        let shared = SharedSamples {
            notes_per_prompt: NonZero::new(recipe.train.notes_per_prompt),
            first_episodes: NonZero::new(recipe.train.first_episodes),
            random_actions: false,
            seed: seed::derive("notes", &[recipe.seed, update.into()]),
        };
        let mut rollout = self.rollout()?;
        for rules in &mut rollout.rules {
            rules.episodes = rules.plan.training_episodes();
            rules.turn_limit = rules.plan.turn_limit(update);
            rules.prompter.is_training = true;
            rules.prompter.quotes = plan.quotes_at(update);
        }
        Ok(Rollout {
            sampling,
            is_training: true,
            recall: if update <= plan.history_updates() { Recall::History } else { Recall::Own },
            shared,
            ..rollout
        })
    }

    /// Takes in this rank's groups, each as its environment's place and whether a fault spoiled it.
    /// Every rank fails if too many of one environment's were.
    fn judge(&self, faults: Vec<Faults>, groups: Vec<(usize, bool)>) -> Result<()> {
        let groups = self.ranks.collect(groups)?;
        for (place, (env, faults)) in self.environments.iter().zip(faults).enumerate() {
            let spoiled = groups.iter().filter(|(at, _)| *at == place).map(|&(_, spoiled)| spoiled);
            env.faults().note(faults.cause);
            let judged = env.faults().judge(env.plan.recipe.env.max_faults, spoiled.collect());
            judged.map_err(|error| env.plan.charged(error))?;
        }
        Ok(())
    }
}
