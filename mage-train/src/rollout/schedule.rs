//! Keeping environments, servers and the model busy at once.
//!
//! Calls that may wait go to worker threads, each with its meta-episode. This thread runs the model on
//! whichever are ready. It waits for the others only while that is cheaper than another batch.

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::advance::Need;
use super::play::{Match, Side};
use super::turns::Ready;
use super::voices::{Answerer, Voices};
use super::workers::{STALL, Workers};
use super::{Actor, Rollout};
use crate::data::Kind;
use crate::error::Result;

/// The most environment calls that wait at once.
const MOST_CALLS: usize = 1024;
/// Replies this close together are one burst, which a batch waits to the end of.
const BURST: Duration = Duration::from_millis(1);
/// How often the stop flag is read during a wait.
const POLL: Duration = Duration::from_millis(20);

/// Which turns can share a batch, in the order that a meta-episode comes to them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BatchKind {
    is_after_episode: bool,
    /// The opponent acts first, and writes its note last.
    is_second_side: bool,
    /// Free text takes many decoding steps, so it keeps out of the actions' batches.
    is_action: bool,
    voice: usize,
}

impl Ready {
    fn batch_kind(&self) -> BatchKind {
        let is_after_episode = self.play.mover.is_none();
        BatchKind {
            is_after_episode,
            is_second_side: is_after_episode == (self.side == Side::Opponent),
            is_action: self.cue.kind == Kind::Act,
            voice: self.voice.number,
        }
    }
}

struct Scheduler<'scope, 'env> {
    rollout: &'env Rollout<'env>,
    scope: &'scope Scope<'scope, 'env>,
    /// Raised once the rollout is over, so that no request is made again.
    is_over: &'env AtomicBool,
    environments: Workers<'scope, 'env, Match>,
    /// By each sampler's address, since its limit holds for both seats together.
    samplers: HashMap<*const (), Workers<'scope, 'env, Match>>,
    sender: Sender<thread::Result<Match>>,
    returned: Receiver<thread::Result<Match>>,
    /// How many are with workers.
    away: usize,
    ready: Vec<Ready>,
    done: Vec<Match>,
}

impl Drop for Scheduler<'_, '_> {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}

impl Rollout<'_> {
    /// Plays each match to its end, or to its first fault, and gives them back in order.
    pub(super) fn play_once(
        &self,
        matches: Vec<Match>,
        actor: &mut Actor<'_>,
    ) -> Result<Vec<Match>> {
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            let (sender, returned) = mpsc::channel();
            let mut scheduler = Scheduler {
                rollout: self,
                scope,
                is_over: &is_over,
                environments: Workers::new(scope, sender.clone(), MOST_CALLS),
                samplers: HashMap::new(),
                sender,
                returned,
                away: 0,
                ready: Vec::new(),
                done: Vec::new(),
            };
            scheduler.run(matches, actor)?;
            scheduler.done.sort_by_key(|play| play.index);
            Ok(std::mem::take(&mut scheduler.done))
        })
    }
}

impl Scheduler<'_, '_> {
    fn run(&mut self, matches: Vec<Match>, actor: &mut Actor<'_>) -> Result<()> {
        let mut voices = Voices::new(self.rollout, actor);
        self.route(matches, &mut voices)?;
        // What the last batch cost, and so about what another would.
        let mut patience = Duration::ZERO;
        let waits_for_all = actor.batching().is_some_and(|own| own.needs_whole_batches());
        loop {
            self.gather((!waits_for_all).then_some(patience), &mut voices)?;
            if self.ready.is_empty() {
                return Ok(());
            }
            let start = Instant::now();
            let mut batch = self.take_batch();
            self.rollout.answer(&mut batch, actor)?;
            patience = start.elapsed();
            self.route(batch.into_iter().map(|ready| ready.play).collect(), &mut voices)?;
        }
    }

    /// Sends each to whatever it needs next.
    fn route(&mut self, mut moved: Vec<Match>, voices: &mut Voices<'_>) -> Result<()> {
        let rollout = self.rollout;
        while !moved.is_empty() {
            let mut calls = Vec::new();
            for mut play in moved {
                match rollout.need(&mut play, voices)? {
                    Need::Environment => calls.push(play),
                    Need::Turn(side, cue, voice) => self.ask(Ready { play, side, cue, voice })?,
                    Need::Nothing => self.done.push(play),
                }
            }
            let (calls, quick): (Vec<_>, _) =
                calls.into_iter().partition(|play| rollout.rules_of(play).world.may_block);
            moved = quick;
            for mut play in calls {
                // A child starts on it now, however long it waits for a thread.
                play.announce();
                self.away += 1;
                self.environments.submit(move || {
                    play.call(rollout.rules_of(&play).turn_limit);
                    play
                })?;
            }
            moved.par_iter_mut().for_each(|play| play.call(rollout.rules_of(play).turn_limit));
        }
        Ok(())
    }

    /// Has a sampler answer at once. Any other turn waits for a batch.
    fn ask(&mut self, mut ready: Ready) -> Result<()> {
        let Answerer::Sampler(sampler, _) = &ready.voice.source else {
            self.ready.push(ready);
            return Ok(());
        };
        let new = || Workers::new(self.scope, self.sender.clone(), sampler.concurrency());
        let workers = self.samplers.entry(Arc::as_ptr(sampler).cast()).or_insert_with(new);
        let sampler = sampler.clone();
        let rollout = self.rollout;
        let is_over = self.is_over;
        self.away += 1;
        workers.submit(move || {
            if let Err(fault) = rollout.ask_sampler(&mut ready, &*sampler, is_over) {
                ready.play.fault = Some(fault);
            }
            ready.play
        })
    }

    /// Takes back those that are with workers, until none is, or some have been ready for `patience`.
    fn gather(&mut self, patience: Option<Duration>, voices: &mut Voices<'_>) -> Result<()> {
        let mut ready_since = None;
        let mut last_return = Instant::now();
        while self.away > 0 {
            self.rollout.check_stop()?;
            let mut wait = POLL;
            for workers in self.samplers.values_mut().chain([&mut self.environments]) {
                if workers.tend()? {
                    wait = STALL;
                }
            }
            if let Some(patience) = patience.filter(|_| !self.ready.is_empty()) {
                let since: Instant = *ready_since.get_or_insert_with(Instant::now);
                let deadline = (since + patience).max(last_return + BURST);
                match deadline.checked_duration_since(Instant::now()) {
                    Some(left) => wait = wait.min(left),
                    None => break,
                }
            }
            let Ok(first) = self.returned.recv_timeout(wait) else { continue };
            let all = [first].into_iter().chain(self.returned.try_iter());
            let moved: Vec<_> =
                all.map(|play| play.unwrap_or_else(|panic| resume_unwind(panic))).collect();
            self.away -= moved.len();
            let before = self.ready.len();
            self.route(moved, voices)?;
            if self.ready.len() > before {
                last_return = Instant::now();
            }
        }
        self.rollout.check_stop()
    }

    /// The turn that is furthest behind, with all that one call can answer beside it. Those that are ahead
    /// so wait while the model has other work, and meta-episodes stay in step and share their batches.
    fn take_batch(&mut self) -> Vec<Ready> {
        let first = self
            .ready
            .iter()
            .min_by_key(|ready| (ready.play.reset.episode, ready.batch_kind(), ready.play.index));
        let key = |ready: &Ready| (ready.batch_kind(), ready.cue.temperature);
        let wanted = first.map(key);
        let mut batch: Vec<Ready> =
            self.ready.extract_if(.., |ready| Some(key(ready)) == wanted).collect();
        batch.sort_by_key(|ready| ready.play.index);
        batch
    }
}
