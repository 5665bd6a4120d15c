//! One check that every [`Env`] should pass, built in or not.
//!
//! [`check`] plays each request with random legal actions, then replays it in several ways:
//!
//! - rewards are finite, an outcome comes only with the end, and the end comes within
//!   [`MAX_TURNS`];
//! - every listed action is valid, with a word in its [`SLOT`] if it has one;
//! - a replay gives the same episode, in a used instance and in another one;
//! - [`Env::announce`] changes nothing;
//! - nonsense is reported invalid, and the episode then goes on as it would have;
//! - a step before the first reset, or after the end, is an error.
//!
//! After nonsense, states are compared by [`Observation::anchor`], so an environment that shows a
//! turn counter should set an anchor without it. An environment that lists no actions may call
//! nonsense valid. It is tried with words, and with what it has shown in square brackets. One that
//! has tools is tried with calls that fit their schemas.
//!
//! [`check_both`] holds a two-player game to the same rules, with random moves for both seats.
//! [`leak`] looks for state that instances share.

mod isolation;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

pub use self::isolation::{Leak, leak};
use crate::{Env, Error, NextCall, Observation, Opening, Position, Reset, SLOT, Step, seed};

/// An episode that lasts longer than this is taken never to end.
pub const MAX_TURNS: usize = 1000;

const NONSENSE: &str = "zqx ?! xqz";
const WORDS: [&str; 4] = ["look", "red", "small", "water"];

/// A rule that an environment broke, with what it takes to reproduce it.
#[derive(Debug, thiserror::Error)]
#[error("{problem} (after the reset {} and the actions {})", json(.request), json(.actions))]
#[non_exhaustive]
pub struct Violation {
    /// What went wrong.
    pub problem: String,
    /// The request that started the episode in which it went wrong.
    pub request: Box<Reset>,
    /// The actions played up to then.
    pub actions: Vec<String>,
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Checks the environments that `make` builds on each of `requests`. It builds two.
pub fn check(
    mut make: impl FnMut() -> Box<dyn Env>,
    requests: impl IntoIterator<Item = Reset>,
) -> Result<(), Violation> {
    let mut env = make();
    let mut twin = make();
    for (index, request) in requests.into_iter().enumerate() {
        let mut trial = Trial { request: &request, actions: Vec::new() };
        if index == 0 && env.step(NONSENSE).is_ok() {
            return Err(trial.violation("a step before the first reset is not an error"));
        }
        let mut rng = seed::rng("conformance", &[index as u64]);
        let opening = match env.reset(&request) {
            Err(Error::Ended(_)) => continue,
            opening => trial.succeed(opening)?,
        };
        let record = trial.explore(env.as_mut(), opening, &mut rng)?;
        trial.replay(env.as_mut(), &record, false, "a replay in the same instance differs")?;
        trial.replay(twin.as_mut(), &record, false, "a replay in another instance differs")?;
        trial.replay(twin.as_mut(), &record, true, "announcing each call changes the episode")?;
        trial.interrupt(env.as_mut(), &record, rng.random_range(0..record.turns.len()))?;
    }
    Ok(())
}

/// Checks a two-player environment as [`check`] does, through [`Env::reset_both`] and
/// [`Env::step_both`].
pub fn check_both(
    mut make: impl FnMut() -> Box<dyn Env>,
    requests: impl IntoIterator<Item = Reset>,
) -> Result<(), Violation> {
    check(|| Box::new(Solitaire(make())), requests)
}

/// Both seats as one player, who sees all that either does.
struct Solitaire(Box<dyn Env>);

impl Solitaire {
    fn read(position: Position) -> Step {
        let Position { turn, views, valid, .. } = position;
        let won = views.each_ref().map(|view| view.reward);
        let observation = match turn {
            Some(seat) => {
                let seen = views[seat as usize].observation.clone();
                let anchor = format!("{seat} {}", seen.anchor());
                seen.with_anchor(anchor)
            }
            None => Observation::new(format!("{views:?}")),
        };
        // Weighted unevenly, so that a zero-sum game's rewards do not cancel.
        let mut step = Step::new(observation, won[0] + 0.375 * won[1]);
        step.done = turn.is_none();
        step.valid = valid;
        step.outcome = views[0].outcome.or(views[1].outcome);
        step
    }
}

impl Env for Solitaire {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        let one_seat = || Error::Input("it does not hand over both seats".into());
        let position = self.0.reset_both(request)?.ok_or_else(one_seat)?;
        let rules = position.views.each_ref().map(|view| view.instructions.as_str()).join("\n");
        Ok(Opening::new(rules, Self::read(position).observation))
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        self.0.step_both(action).map(Self::read)
    }

    fn announce(&mut self, next: NextCall<'_>) -> Result<(), Error> {
        self.0.announce(if let NextCall::Reset(request) = next {
            NextCall::ResetBoth(request)
        } else {
            next
        })
    }
}

/// The phrases of `text` that stand in square brackets, with them.
fn bracketed(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(']')
        .filter(|part| part.ends_with(']'))
        .filter_map(|part| Some(&part[part.rfind('[')?..]))
}

/// `None` if the list of actions is empty.
fn random_action(opening: &Opening, seen: &Observation, rng: &mut ChaCha8Rng) -> Option<String> {
    if let Some(tool) = opening.tools.choose(rng) {
        return Some(tool.random_call(&WORDS, rng).to_string());
    }
    let word = WORDS[rng.random_range(0..WORDS.len())];
    let Some(actions) = &seen.actions else {
        let shown: Vec<&str> =
            bracketed(&seen.text).chain(bracketed(&opening.instructions)).collect();
        return Some((*shown.choose(rng).unwrap_or(&word)).into());
    };
    Some(actions.choose(rng)?.replace(SLOT, word))
}

/// A finished episode, which has at least one turn.
struct Replay {
    opening: Opening,
    turns: Vec<(String, Step)>,
}

/// Plays one request, and keeps the actions since the last reset for the error message.
struct Trial<'a> {
    request: &'a Reset,
    actions: Vec<String>,
}

impl Trial<'_> {
    fn explore(
        &mut self,
        env: &mut dyn Env,
        opening: Opening,
        rng: &mut ChaCha8Rng,
    ) -> Result<Replay, Violation> {
        let mut turns: Vec<(String, Step)> = Vec::new();
        while turns.len() < MAX_TURNS {
            let seen = turns.last().map_or(&opening.observation, |(_, step)| &step.observation);
            let action = self.choose(&opening, seen, rng)?;
            let step = self.step(env, &action)?;
            self.require(step.valid || seen.actions.is_none(), "a listed action is invalid")?;
            let done = step.done;
            turns.push((action, step));
            if done {
                self.require(env.step(NONSENSE).is_err(), "a step after the end is not an error")?;
                return Ok(Replay { opening, turns });
            }
        }
        // A thousand actions would bury the message.
        self.actions.clear();
        Err(self.violation(format!("the episode does not end within {MAX_TURNS} turns")))
    }

    fn choose(
        &self,
        opening: &Opening,
        seen: &Observation,
        rng: &mut ChaCha8Rng,
    ) -> Result<String, Violation> {
        let has_both = !opening.tools.is_empty() && seen.actions.is_some();
        self.require(!has_both, "it lists actions beside its tools")?;
        let one_slot = seen.actions.iter().flatten().all(|own| own.matches(SLOT).count() <= 1);
        self.require(one_slot, "a listed action has more than one slot")?;
        random_action(opening, seen, rng)
            .ok_or_else(|| self.violation("the episode goes on but the list of actions is empty"))
    }

    fn replay(
        &mut self,
        env: &mut dyn Env,
        record: &Replay,
        announce: bool,
        problem: &str,
    ) -> Result<(), Violation> {
        if announce {
            self.actions.clear();
            self.succeed(env.announce(NextCall::Reset(self.request)))?;
        }
        let opening = self.reset(env)?;
        self.require(opening == record.opening, problem)?;
        for (action, expected) in &record.turns {
            if announce {
                self.succeed(env.announce(NextCall::Step(action)))?;
            }
            let step = self.step(env, action)?;
            self.require(step == *expected, problem)?;
        }
        Ok(())
    }

    /// Replays `record` with nonsense put in before turn `at`.
    fn interrupt(
        &mut self,
        env: &mut dyn Env,
        record: &Replay,
        at: usize,
    ) -> Result<(), Violation> {
        const CHANGED: &str = "an invalid action changes the state";
        let mut seen = self.reset(env)?.observation;
        for (action, _) in &record.turns[..at] {
            seen = self.step(env, action)?.observation;
        }
        let step = self.step(env, NONSENSE)?;
        if step.valid {
            let takes_any_text = seen.actions.is_none_or(|all| all.contains(&SLOT.to_string()));
            let takes_any_text = takes_any_text && record.opening.tools.is_empty();
            return self.require(takes_any_text, "nonsense is reported valid");
        }
        // The wasted turn may bring the turn limit forward, so an ending is never compared.
        if step.done {
            return Ok(());
        }
        self.require(step.observation.actions == seen.actions, CHANGED)?;
        for (action, expected) in &record.turns[at..] {
            let step = self.step(env, action)?;
            if step.done {
                break;
            }
            let same = !expected.done
                && (step.valid, step.reward) == (expected.valid, expected.reward)
                && step.observation.actions == expected.observation.actions
                && step.observation.anchor() == expected.observation.anchor();
            self.require(same, CHANGED)?;
        }
        Ok(())
    }

    fn reset(&mut self, env: &mut dyn Env) -> Result<Opening, Violation> {
        self.actions.clear();
        self.succeed(env.reset(self.request))
    }

    fn step(&mut self, env: &mut dyn Env, action: &str) -> Result<Step, Violation> {
        self.actions.push(action.into());
        let step = self.succeed(env.step(action))?;
        self.require(step.reward.is_finite(), "a reward is not finite")?;
        self.require(step.done || step.outcome.is_none(), "an outcome comes before the end")?;
        Ok(step)
    }

    fn succeed<T>(&self, result: Result<T, Error>) -> Result<T, Violation> {
        result.map_err(|error| self.violation(format!("a call failed: {error}")))
    }

    fn require(&self, holds: bool, problem: &str) -> Result<(), Violation> {
        if holds { Ok(()) } else { Err(self.violation(problem)) }
    }

    fn violation(&self, problem: impl Into<String>) -> Violation {
        Violation {
            problem: problem.into(),
            request: Box::new(self.request.clone()),
            actions: self.actions.clone(),
        }
    }
}
