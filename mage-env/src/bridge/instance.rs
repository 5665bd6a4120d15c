//! One instance of an environment in a child.

use std::sync::Arc;

use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::protocol::{self, BridgeRequest, Reply};
use super::worker::{Ticket, Worker};
use crate::{
    Env, Error, NextCall, Observation, Opening, Perspective, Position, Reset, SLOT, Seat, Step,
    conformance, seed,
};

/// The one player that a child's game need not supply.
const RANDOM: &str = "random";

pub(super) struct Instance {
    worker: Arc<Worker>,
    id: u64,
    restarts: bool,
    announced: Option<Ticket>,
    /// Whether the child has heard of this instance.
    used: bool,
    /// Whether an episode is in progress.
    live: bool,
    teacher: Option<String>,
    /// Whether the episode's reset named a `player`.
    has_player: bool,
    /// Where the child replies with positions, and the caller has only one seat.
    seated: Option<OneSeat>,
}

struct OneSeat {
    request: Reset,
    own: Perspective,
    rng: ChaCha8Rng,
}

impl OneSeat {
    /// The move of the scripted player `name`, which the child has left to us.
    fn choose(&mut self, name: Option<&str>, seen: &Observation) -> Result<String, Error> {
        let name = name.ok_or_else(|| {
            Error::Input("this game has two players, so it needs an opponent".into())
        })?;
        if !name.eq_ignore_ascii_case(RANDOM) {
            let cause = format!("the game's process plays no opponent called `{name}`");
            return Err(Error::Input(format!("{cause} (`{RANDOM}` plays any game)")));
        }
        let listed = seen.actions.as_deref().and_then(|actions| actions.choose(&mut self.rng));
        let unlisted = || Error::Input(format!("`{RANDOM}` needs the game to list its actions"));
        Ok(listed.ok_or_else(unlisted)?.replace(SLOT, RANDOM))
    }
}

impl Instance {
    pub fn new(worker: Arc<Worker>, id: u64, restarts: bool) -> Self {
        Self {
            worker,
            id,
            restarts,
            announced: None,
            used: false,
            live: false,
            teacher: None,
            has_player: false,
            seated: None,
        }
    }

    /// Sends `call`, unless it was announced and so is on its way.
    fn send(&mut self, call: NextCall<'_>) -> Result<Ticket, Error> {
        let id = self.id;
        let request = encode(&match call {
            NextCall::Reset(reset) => {
                BridgeRequest::Reset { id, reset: reset.clone(), both_seats: false }
            }
            NextCall::ResetBoth(reset) => {
                BridgeRequest::Reset { id, reset: reset.clone(), both_seats: true }
            }
            NextCall::Step(_) if !self.live => return Err(Error::NoEpisode),
            NextCall::Step(action) => BridgeRequest::Step { id, action: action.into() },
        })?;
        match (self.announced.take(), call) {
            (Some(ticket), _) if ticket.request == request => Ok(ticket),
            (Some(ticket), NextCall::Step(_)) => {
                self.live = false;
                let problem = format!("{} was announced, but {request} came next", ticket.request);
                Err(Error::Failed(problem))
            }
            _ => {
                self.used = true;
                Ok(self.worker.send(id, request))
            }
        }
    }

    fn call<T>(
        &mut self,
        call: NextCall<'_>,
        read: impl FnOnce(Reply) -> Result<T, String>,
    ) -> Result<T, Error> {
        let ticket = self.send(call)?;
        self.live = false;
        let mut reply = self.worker.receive(&ticket).map_err(|error| {
            let lost = self.restarts && self.worker.broke_elsewhere(self.id);
            if lost { Error::Lost(error.to_string()) } else { error }
        })?;
        self.worker.note_sources(reply.take_sources());
        self.teacher = if self.has_player { reply.take_scripted() } else { reply.teacher.take() };
        match reply.error.take() {
            Some(error) if reply.bad_input == Some(true) => return Err(Error::Input(error)),
            Some(error) => Err(format!("reported an error: {}", protocol::excerpt(&error))),
            None => reply.problem.take().map_or_else(|| read(reply), Err),
        }
        .map_err(|problem| Error::Failed(self.worker.describe(&problem, &ticket.request)))
    }

    /// Plays the other seat until the caller has something to see.
    fn advance(
        &mut self,
        mut position: Position,
    ) -> Result<(Option<Opening>, Option<Step>), Error> {
        let mut seated = self.seated.take().ok_or(Error::NoEpisode)?;
        let Reset { opponent, player, .. } = seated.request.clone();
        for _ in 0..conformance::MAX_TURNS {
            self.live = position.turn.is_some();
            let seen = &position.views[position.turn.map_or(0, |seat| seat as usize)].observation;
            match seated.own.see(&position) {
                (None, None) => {
                    let action = seated.choose(opponent.as_deref(), seen)?;
                    position = self.step_both(&action)?;
                }
                news => {
                    if self.live && self.has_player && self.teacher.is_none() {
                        self.teacher = Some(seated.choose(player.as_deref(), seen)?);
                    }
                    self.seated = Some(seated);
                    return Ok(news);
                }
            }
        }
        self.live = false;
        Err(Error::Failed("the game never gives the turn back to the agent".into()))
    }
}

impl Env for Instance {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        self.has_player = request.player.is_some();
        self.seated = None;
        let read = |reply: Reply| match reply.is_position() {
            true => reply.into_start().map(Err),
            false => reply.into_opening().map(Ok),
        };
        let position = match self.call(NextCall::Reset(request), read)? {
            Ok((opening, Some(ending))) => return Err(Error::Ended((opening, ending).into())),
            Ok((opening, None)) => {
                self.live = true;
                return Ok(opening);
            }
            Err(position) => position,
        };
        self.seated = Some(OneSeat {
            request: request.clone(),
            own: Perspective::new(request.seat.unwrap_or(Seat::First)),
            rng: seed::rng("opponent", &[request.meta_seed(), request.episode.into()]),
        });
        match self.advance(position)? {
            (Some(opening), None) => Ok(opening),
            (opening, step) => {
                Err(opening.zip(step).map_or(Error::NoEpisode, |both| Error::Ended(both.into())))
            }
        }
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        if self.seated.is_none() {
            let step = self.call(NextCall::Step(action), Reply::into_step);
            return step.inspect(|step| self.live = !step.done);
        }
        let position = self.step_both(action)?;
        self.advance(position)?.1.ok_or(Error::NoEpisode)
    }

    fn reset_both(&mut self, request: &Reset) -> Result<Option<Position>, Error> {
        self.has_player = false;
        self.seated = None;
        let read = |reply: Reply| reply.is_position().then(|| reply.into_start()).transpose();
        let position = self.call(NextCall::ResetBoth(request), read)?;
        self.live = position.as_ref().is_some_and(|position| position.turn.is_some());
        Ok(position)
    }

    fn step_both(&mut self, action: &str) -> Result<Position, Error> {
        let position = self.call(NextCall::Step(action), Reply::into_position);
        position.inspect(|position| self.live = position.turn.is_some())
    }

    fn announce(&mut self, next: NextCall<'_>) -> Result<(), Error> {
        self.announced = Some(self.send(next)?);
        Ok(())
    }

    fn teacher(&mut self) -> Option<String> {
        self.teacher.clone().filter(|_| self.live)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if self.used
            && let Ok(close) = encode(&BridgeRequest::Close { id: self.id })
        {
            self.worker.send(self.id, close);
        }
    }
}

fn encode(request: &BridgeRequest) -> Result<Arc<str>, Error> {
    serde_json::to_string(request).map(Arc::from).map_err(|error| Error::Failed(error.to_string()))
}
