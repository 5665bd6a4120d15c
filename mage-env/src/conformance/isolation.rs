//! A short check that an episode depends on its own reset and actions alone.

use super::random_action;
use crate::{Env, Error, Opening, Reset, Step, seed};

/// The most turns of an episode that are played.
const TURNS: usize = 16;

/// State that reaches an episode from outside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Leak {
    /// Replaying a reset and its actions gives a different episode.
    #[error(
        "task {0} plays differently when it is replayed with the same seed and actions, as if it \
         drew from a global generator: draw from the request's `task_rng` and `episode_rng`"
    )]
    Unrepeatable(u32),
    /// An episode changes when another instance plays beside it.
    #[error(
        "task {0} plays differently while another instance plays, so they share an object or a \
         global generator: keep all state in the instance"
    )]
    Shared(u32),
}

/// The first leak in `requests`, each of which `env` plays alone, and then in turns with `other`.
pub fn leak(
    env: &mut dyn Env,
    other: &mut dyn Env,
    requests: &[Reset],
) -> Result<Option<Leak>, Error> {
    let mut alone = Vec::new();
    for request in requests {
        let episode = play(env, request, &mut || Ok(()))?;
        if play(env, request, &mut || Ok(()))? != episode {
            return Ok(Some(Leak::Unrepeatable(request.task)));
        }
        alone.push(episode);
    }
    let elsewhere = requests.iter().cycle().skip(1);
    for ((request, episode), elsewhere) in requests.iter().zip(alone).zip(elsewhere) {
        let mut disturb = || play_turns(other, elsewhere, 1, &mut || Ok(())).map(drop);
        let disturbed = play(env, request, &mut disturb)?;
        if disturbed != episode {
            // Rare luck from outside would not fall the same way again.
            let is_cause = play(env, request, &mut disturb)? == disturbed;
            return Ok(Some(if is_cause { Leak::Shared } else { Leak::Unrepeatable }(
                request.task,
            )));
        }
    }
    Ok(None)
}

type Episode = (Opening, Vec<Step>);
type Between<'a> = dyn FnMut() -> Result<(), Error> + 'a;

fn play(env: &mut dyn Env, request: &Reset, between: &mut Between<'_>) -> Result<Episode, Error> {
    play_turns(env, request, TURNS, between)
}

/// Up to `turns` random actions, which follow from `request`. `between` is called before each.
fn play_turns(
    env: &mut dyn Env,
    request: &Reset,
    turns: usize,
    between: &mut Between<'_>,
) -> Result<Episode, Error> {
    let opening = match env.reset(request) {
        Err(Error::Ended(ended)) => return Ok((ended.0, vec![ended.1])),
        opening => opening?,
    };
    let mut rng = seed::rng("isolation", &[request.task.into()]);
    let mut steps: Vec<Step> = Vec::new();
    while steps.len() < turns && !steps.last().is_some_and(|step| step.done) {
        let seen = steps.last().map_or(&opening.observation, |step| &step.observation);
        let Some(action) = random_action(&opening, seen, &mut rng) else { break };
        between()?;
        // A metric may be a time, and the agent never sees it.
        steps.push(Step { metrics: Default::default(), ..env.step(&action)? });
    }
    Ok((opening, steps))
}
