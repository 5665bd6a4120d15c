//! Playing meta-episodes. Each is a small state machine that waits only for its own environment and
//! its own answers. Samples depend on seeds alone, so the order in which those come changes no result.

mod advance;
mod faults;
mod play;
mod schedule;
mod turns;
mod voices;
mod workers;

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};

use mage_context::EpisodeRecord;
use mage_env::seed;
use mage_policy::{Batching, Sampling};

pub(crate) use self::faults::{FaultLog, Faults, Played};
pub(crate) use self::play::Assignment;
use crate::agent::{Agent, Learner, Prompter, batching};
use crate::data::{MetaEpisode, Turn};
use crate::error::{Error, Result};
use crate::opponents::SharedOpponents;
use crate::plan::Plan;
use crate::world::World;

/// Who answers the prompts.
pub(crate) enum Actor<'a> {
    Agent(&'a mut dyn Agent),
    /// The warm start's script, in this learner's tokens. With none, it plays for a corpus.
    Script(Option<&'a dyn Learner>),
    /// One of the environment's scripted opponents or, with no name, its teacher.
    Named(&'a str),
}

impl Actor<'_> {
    pub fn batching(&mut self) -> Option<&mut dyn Batching> {
        if let Self::Agent(agent) = self { batching(&mut **agent) } else { None }
    }
}

/// Whose earlier episodes a prompt shows.
#[derive(Clone, Copy)]
pub(crate) enum Recall<'a> {
    Own,
    /// Its own, as histories whatever the kind of memory.
    History,
    /// Its own, with notes that the agent of this name writes for it.
    WrittenBy(&'a str),
    Nothing,
    /// The episodes of the meta-episode that has the same index in this list.
    Borrowed(&'a [&'a MetaEpisode]),
}

/// Has the members of a group share some of their samples, so that they share the cost. Each still gets
/// a true sample of the policy.
#[derive(Clone, Copy, Default)]
pub(crate) struct SharedSamples {
    /// Rollouts with the same prompt share this many sampled notes.
    pub notes_per_prompt: Option<NonZero<u32>>,
    /// The members of a group choose among this many seeds for the actions of their first episode.
    pub first_episodes: Option<NonZero<u32>>,
    /// Rollouts that share an environment seed all play the same random actions, and the agent only writes notes.
    pub random_actions: bool,
    pub seed: u64,
}

impl SharedSamples {
    /// The seed of `member`'s open `turn`, in place of its `own`.
    fn seed(self, own: u64, member: &MetaEpisode, turn: &Turn) -> u64 {
        match (self.notes_per_prompt, self.first_episodes) {
            (Some(count), _) if turn.is_note() => {
                seed::derive(&turn.prompt, &[self.seed, own % u64::from(count.get())])
            }
            (_, Some(count)) if turn.episode == 1 && !turn.is_note() => {
                let choice = member.seed % u64::from(count.get());
                let path = [self.seed, member.task.into(), choice, member.turns.len() as u64];
                seed::derive("first episode", &path)
            }
            _ => own,
        }
    }
}

/// A spectator of finished episodes.
pub(crate) type Watch<'a> = dyn Fn(&EpisodeRecord) + Sync + 'a;

/// How the meta-episodes of one environment are to be played.
#[derive(Clone)]
pub(crate) struct Rules<'a> {
    pub plan: &'a Plan,
    pub world: &'a World,
    pub prompter: Prompter,
    pub episodes: u32,
    pub stop_on_win: bool,
    /// The turns after which an episode is cut short.
    pub turn_limit: Option<usize>,
}

/// How some meta-episodes are to be played. Those of all environments share the model's batches.
#[derive(Clone)]
pub(crate) struct Rollout<'a> {
    /// By each environment's place.
    pub rules: Vec<Rules<'a>>,
    /// Where it finds the agents in the other seat.
    pub opponents: &'a SharedOpponents,
    pub sampling: Sampling,
    /// Whether a scaffold's own temperatures hold.
    pub is_training: bool,
    pub recall: Recall<'a>,
    pub shared: SharedSamples,
    /// How often a meta-episode is played before its fault is taken to last.
    pub attempts: u32,
    pub stop: Option<&'a AtomicBool>,
    pub watch: Option<&'a Watch<'a>>,
}

impl<'a> Rollout<'a> {
    /// Plays every episode, whether or not one is won.
    pub fn unstopped(mut self) -> Self {
        self.rules.iter_mut().for_each(|rules| rules.stop_on_win = false);
        self
    }

    fn rules_of(&self, play: &play::Match) -> &Rules<'a> {
        &self.rules[play.environment]
    }

    fn check_stop(&self) -> Result<()> {
        let raised = self.stop.is_some_and(|stop| stop.load(Ordering::Relaxed));
        if raised { Err(Error::Interrupted) } else { Ok(()) }
    }
}
