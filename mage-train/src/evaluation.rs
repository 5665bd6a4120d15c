//! Playing a fixed set of tasks, with the agent's memory as it is, blanked or swapped.

use std::sync::atomic::AtomicBool;

use mage_env::{Split, seed};
use mage_policy::Policy;
use mage_population::{GameKind, Pool, kuhn_reference};

use crate::error::Result;
use crate::report::{Scorecard, Tallies};
use crate::rollout::{Actor, Assignment, Recall, Rollout, Watch};
use crate::world::matchup;
use crate::{Config, MetaEpisode, Reference, Report, Trainer};

/// A way to take the agent's own memory from it. Adaptation that is real does not survive either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Control {
    /// Every episode starts with an empty memory.
    Blank,
    /// The memory comes from another task, against an opponent drawn from the whole training pool.
    Shuffled,
}

/// What to evaluate. The opponents, the seat and the sampling are the configuration's `eval` keys.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Evaluation<'a> {
    /// The stream of tasks.
    pub split: Split,
    /// How many of its tasks, from the first.
    pub tasks: u32,
    /// What is done to the agent's memory.
    pub control: Option<Control>,
    /// Ends the evaluation with [`Error::Interrupted`](crate::Error::Interrupted) once raised.
    pub stop: Option<&'a AtomicBool>,
}

impl Evaluation<'_> {
    /// `eval.tasks` test tasks.
    pub fn test(config: &Config) -> Self {
        Self { split: Split::Test, tasks: config.values.eval.tasks, control: None, stop: None }
    }

    /// `eval.validation_tasks` validation tasks.
    pub fn validation(config: &Config) -> Self {
        Self {
            split: Split::Validation,
            tasks: config.values.eval.validation_tasks,
            ..Self::test(config)
        }
    }
}

impl Trainer<'_> {
    /// Evaluates `policy`, and shows `each` meta-episode that this rank has played.
    pub fn evaluate(
        &self,
        policy: &mut dyn Policy,
        evaluation: &Evaluation<'_>,
        each: &mut dyn FnMut(&MetaEpisode) -> Result<()>,
    ) -> Result<Report> {
        let (config, Evaluation { split, tasks, control, stop }) = (self.config, *evaluation);
        if tasks == 0 {
            return Err(config.error("eval.tasks", "an evaluation needs at least one task"));
        }
        let (pool, whole_pool) = (config.eval_pool()?, config.pool()?);
        let mut actor = Actor::Policy(policy, config.eval_sampling());
        let mut tallies = Tallies::new(config.values.meta.episodes);
        let at_once = config.values.eval.batch * self.team.size();
        for first in (0..tasks).step_by(at_once) {
            let batch = self.team.share(at_once.min((tasks - first) as usize));
            let assign = |pool: &Option<Pool>, offset: u32| {
                let assign = |task: u32| Assignment {
                    split,
                    task,
                    matchup: pool.as_ref().map(|pool| matchup(pool, split, task)),
                    seed: seed::derive(
                        "evaluation",
                        &[config.values.seed, split as u64, task.into()],
                    ),
                };
                batch.clone().map(|task| assign(first + task as u32 + offset)).collect()
            };
            let rollout = Rollout { stop, ..Rollout::new(config, self.world) };
            let donors;
            let recall = match control {
                None => Recall::Own,
                Some(Control::Blank) => Recall::Nothing,
                Some(Control::Shuffled) => {
                    // Donors play on past a win, so that each has a memory for every episode.
                    donors = Rollout { stop_on_win: false, ..rollout }
                        .play(assign(&whole_pool, tasks), &mut actor)?;
                    Recall::Borrowed(&donors)
                }
            };
            let played = Rollout { recall, ..rollout }.play(assign(&pool, 0), &mut actor)?;
            played.iter().try_for_each(&mut *each)?;
            for scorecard in self.team.collect(played.iter().map(Scorecard::of).collect())? {
                tallies.add(&scorecard);
            }
        }
        Ok(tallies.report(reference(config, pool.as_ref())?))
    }

    /// Plays test task `task` for a spectator, with a note after the last episode too. `watch` is
    /// shown each episode as soon as it has its note.
    pub fn exhibit(&self, policy: &mut dyn Policy, task: u32, watch: &Watch<'_>) -> Result<()> {
        let matchup = self.config.eval_pool()?.map(|pool| matchup(&pool, Split::Test, task));
        let seed = seed::derive("exhibition", &[self.config.values.seed, task.into()]);
        let rollout = Rollout { watch: Some(watch), ..Rollout::new(self.config, self.world) };
        let assignment = Assignment { split: Split::Test, task, matchup, seed };
        rollout
            .play(vec![assignment], &mut Actor::Policy(policy, self.config.eval_sampling()))
            .map(drop)
    }
}

/// The exact values that apply, if any do.
fn reference(config: &Config, pool: Option<&Pool>) -> Result<Option<Reference>> {
    let (Some(GameKind::Kuhn { same_deal }), Some(pool)) = (config.game(), pool) else {
        return Ok(None);
    };
    let meta = &config.values.meta;
    let exact = kuhn_reference(pool, meta.episodes)?;
    Ok(match (same_deal, meta.stop_on_win) {
        (true, _) => Some(Reference { winnable: Some(exact.winnable), ..Reference::default() }),
        (false, true) => None,
        (false, false) => Some(Reference {
            no_memory: Some(exact.no_memory),
            best_adaptive: exact.best_adaptive,
            known_opponent: Some(exact.known_opponent),
            winnable: None,
        }),
    })
}
