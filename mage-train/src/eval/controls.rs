//! Playing an evaluation's tasks with the agent's memory as it is, or under a control.

use mage_env::{Split, seed};
use mage_population::Pool;

use super::Evaluation;
use crate::error::{Error, Result};
use crate::rollout::{Actor, Faults, Played, Recall, Rollout};
use crate::trainer::Trainer;

/// How often a task is played before its fault fails the evaluation.
const ATTEMPTS: u32 = 5;

/// A way to take the agent's own memory from it. Adaptation that is real survives neither of the
/// first two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Control {
    /// Every episode starts with an empty memory.
    Blank,
    /// The memory comes from another task, against an opponent drawn from the whole training pool.
    Shuffled,
    /// The notes are written by the agent of [`Evaluation::run`] as RL began.
    Untrained,
}

impl Trainer {
    pub(super) fn play_tasks(
        &self,
        place: usize,
        actor: &mut Actor<'_>,
        evaluation: &Evaluation<'_>,
        tasks: &[u32],
        donor: &dyn Fn(u32) -> u32,
    ) -> Result<Played> {
        let plan = &self.environments[place].plan;
        let Evaluation { split, control, stop, .. } = *evaluation;
        let assign = |pool: Option<Pool>, chosen: &dyn Fn(u32) -> u32| -> Vec<_> {
            tasks
                .iter()
                .map(|&task| self.assign(place, split, chosen(task), pool.as_ref()))
                .collect()
        };
        let own = assign(plan.eval_pool()?, &|task| task);
        let rollout = Rollout { stop, attempts: ATTEMPTS, ..self.rollout()? };
        match control {
            None => rollout.play(&own, actor),
            Some(Control::Blank) => {
                Rollout { recall: Recall::Nothing, ..rollout }.play(&own, actor)
            }
            Some(Control::Untrained) => {
                let run = evaluation.run.ok_or_else(|| untrained_needs("a run's agent"))?;
                let start = format!("run:{}@start", run.display());
                Rollout { recall: Recall::WrittenBy(&start), ..rollout }.play(&own, actor)
            }
            Some(Control::Shuffled) => {
                // Donors play on past a win, so that each has a memory for every episode.
                let donors = assign(plan.pool()?, donor);
                let donors = rollout.clone().unstopped().play(&donors, actor)?;
                // A donor that failed gives its place to the next, so that no task is lost.
                let sound = |index| donors.all[index..].iter().chain(&donors.all).flatten().next();
                let Some(memories) = (0..tasks.len()).map(sound).collect::<Option<Vec<_>>>() else {
                    return Ok(donors);
                };
                let played =
                    Rollout { recall: Recall::Borrowed(&memories), ..rollout }.play(&own, actor)?;
                let mut faults = donors.faults;
                Faults::add(&mut faults, played.faults);
                Ok(Played { faults, ..played })
            }
        }
    }
}

pub(super) fn untrained_needs(what: &str) -> Error {
    Error::Input(format!("the control `untrained` needs {what}"))
}

/// The task whose memory `task` gets under [`Control::Shuffled`], in a test of `tasks`. It is drawn,
/// since tasks at a fixed distance are alike in an environment that indexes a list.
pub(super) fn donor(split: Split, task: u32, tasks: u32, available: Option<u32>) -> u32 {
    let draw = |count: u32| {
        (seed::derive("donor", &[split as u64, task.into()]) % u64::from(count)) as u32
    };
    match available {
        Some(available) => (task + 1 + draw(available - 1)) % available,
        None => tasks + draw(tasks),
    }
}
