//! Filling in a turn: its prompt, its response, and what that says.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use mage_env::seed;
use mage_policy::{Response, Sampling};
use rayon::prelude::*;

use super::play::{Done, Fault, Match, Phase, Side};
use super::voices::{Answerer, Voice};
use super::{Actor, Recall, Rollout, Rules};
use crate::agent::{self, Agent, Learner, Question, Sampler, Tokens, reader, script};
use crate::data::{Kind, Turn};
use crate::error::{Error, Result};
use crate::opponents::about;
use crate::parts::Cue;

/// The turns of a meta-episode whose whole prompts a corpus holds. Later ones add only their
/// observations, so that it grows no faster than the turns.
const CORPUS_TURNS: usize = 36;

/// A meta-episode whose turn is to be answered.
pub(super) struct Ready {
    pub play: Match,
    pub side: Side,
    pub cue: Cue,
    pub voice: Arc<Voice>,
}

impl Ready {
    /// The seed of the open turn.
    fn seed(&self) -> u64 {
        let Self { play, side, .. } = self;
        let taken = play.fresh_turns(*side).len() - 1;
        self.voice.prompter().turn_seed(play.seed(*side), &play.side(*side).episodes, taken)
    }

    /// Gives the open turn its response.
    fn read(&mut self, response: Response) {
        let (turn, episode, _) = self.play.open(self.side);
        self.voice.prompter().read(turn, episode.observation(), response);
        self.close_turn();
    }

    /// Acts on the open turn, which now has its response.
    fn close_turn(&mut self) {
        let (turn, episode, earlier) = self.play.open(self.side);
        match turn.kind {
            Kind::Act => self.play.phase = Phase::Step,
            Kind::Reflect => self.voice.prompter().keep_text(turn, earlier, episode),
        }
    }

    /// Takes a turn that has an action and no prompt.
    fn act(&mut self, content: String) {
        let episode = self.play.reset.episode;
        self.play.push_turn(self.side, Turn { episode, content, valid: true, ..Turn::default() });
        self.close_turn();
    }
}

impl Rollout<'_> {
    /// Takes the turns of a `batch`, which share a voice and a temperature.
    pub(super) fn answer(&self, batch: &mut [Ready], actor: &mut Actor<'_>) -> Result<()> {
        let voice = batch[0].voice.clone();
        let game = self.rules_of(&batch[0].play).plan;
        match (&voice.source, actor) {
            (Answerer::Model(name), actor) => {
                let learner =
                    if let Actor::Agent(agent) = actor { Some(&mut **agent as _) } else { None };
                let ask = |agent: &mut dyn Agent| self.ask_agent(batch, agent);
                self.opponents.lock().lend(name, learner, game, ask)?;
            }
            (Answerer::Random, _) => batch.iter_mut().for_each(play_at_random),
            (_, Actor::Agent(agent)) => self.ask_agent(batch, &mut **agent)?,
            (_, Actor::Script(learner)) => each(batch, |ready| self.follow_script(ready, *learner)),
            (_, Actor::Named(name)) => each(batch, |ready| {
                let refusal = || match *name {
                    "" => {
                        "there is no teacher: set method.transcripts or, in a game, method.expert"
                            .into()
                    }
                    "teacher" => "this environment has no teacher".into(),
                    _ => format!("this environment cannot play `{name}` in the agent's seat"),
                };
                let action = ready.play.env.teacher();
                ready.act(action.ok_or_else(|| Fault::Fatal(Error::Input(refusal())))?);
                Ok(())
            }),
        }
        Ok(())
    }

    fn ask_agent(&self, batch: &mut [Ready], agent: &mut dyn Agent) -> Result<()> {
        let sampling = self.sampling_of(&batch[0]);
        each(batch, |ready| self.open_turn(ready, Some(&reader(agent))));
        let mut unanswered = Vec::new();
        for ready in batch.iter_mut().filter(|ready| ready.play.fault.is_none()) {
            match ready.play.answered(ready.side) {
                Some(response) => ready.read(response),
                None => unanswered.push(ready),
            }
        }
        if unanswered.is_empty() {
            return Ok(());
        }
        let questions: Vec<_> =
            unanswered.iter().map(|ready| self.question(ready, self.stop)).collect();
        let responses = agent::ask(agent, &questions, &sampling);
        self.check_stop()?;
        unanswered.into_iter().zip(responses?).for_each(|(ready, response)| ready.read(response));
        Ok(())
    }

    /// Takes one turn, on a worker's thread.
    pub(super) fn ask_sampler(
        &self,
        ready: &mut Ready,
        sampler: &dyn Sampler,
        stop: &AtomicBool,
    ) -> Done {
        self.open_turn(ready, Some(&|text, _| sampler.tokens(text)))?;
        let respond =
            || sampler.respond(&self.question(ready, Some(stop)), &self.sampling_of(ready));
        let response = ready.play.answered(ready.side).map_or_else(respond, |known| Ok(Ok(known)));
        match (response, &ready.voice.source) {
            (Ok(Ok(response)), _) => ready.read(response),
            (Ok(Err(refusal)), _) => {
                ready.play.side_mut(ready.side).turns.pop();
                return Err(Fault::Own(refusal));
            }
            (Err(error), Answerer::Sampler(_, Some(name))) => {
                return Err(Fault::Fatal(about(name)(error)));
            }
            (Err(error), _) => return Err(Fault::Fatal(error)),
        }
        Ok(())
    }

    fn sampling_of(&self, ready: &Ready) -> Sampling {
        let mut sampling = ready.voice.sampling;
        sampling.temperature = self.own_temperature(&ready.cue).unwrap_or(sampling.temperature);
        sampling
    }

    fn own_temperature(&self, cue: &Cue) -> Option<f32> {
        cue.temperature.filter(|_| self.is_training)
    }

    /// The seed of the open turn, which other members of its group may share.
    fn seed_of(&self, ready: &Ready) -> u64 {
        self.shared.seed(ready.seed(), ready.play.side(ready.side), ready.play.turn(ready.side))
    }

    fn question<'q>(&self, ready: &'q Ready, stop: Option<&'q AtomicBool>) -> Question<'q> {
        let turn = ready.play.turn(ready.side);
        let seed = self.seed_of(ready);
        let seen = ready.play.episode(ready.side).observation();
        Question { stop, ..ready.voice.prompter().question(turn, seen, seed) }
    }

    fn follow_script(&self, ready: &mut Ready, learner: Option<&dyn Learner>) -> Done {
        let Rules { plan, prompter, .. } = self.rules_of(&ready.play);
        let keys = &plan.recipe.warm_start;
        let side = ready.side;
        let kind = ready.cue.kind;
        match learner {
            Some(learner) => self.open_turn(ready, Some(&reader(learner)))?,
            None if ready.play.played.turns.len() > CORPUS_TURNS => {
                let prompt = ready.play.episode(side).observation().text.clone();
                ready.play.push_turn(
                    side,
                    Turn { kind, is_aside: ready.cue.is_aside, prompt, ..Turn::default() },
                );
            }
            None => self.open_turn(ready, None)?,
        }
        let acts = kind == Kind::Act || ready.cue.example.contains(script::ACTION);
        let advice = if acts && keys.teacher { ready.play.env.teacher() } else { None };
        let mut rng = seed::rng("script", &[self.seed_of(ready)]);
        let (turn, episode, earlier) = ready.play.open(side);
        let advice = advice.and_then(|advice| script::advised(episode, advice));
        turn.is_advised = advice.is_some();
        let memory = || prompter.recall(earlier, episode);
        let twice = |text: String| (text.clone(), text);
        let action = || script::action(episode, advice, memory, keys, &mut rng);
        let (taught, played) = match kind {
            Kind::Act => script::planned(episode, &ready.cue.remarks).map_or_else(action, twice),
            Kind::Reflect if ready.cue.is_aside => {
                let (taught, played) = if acts { action() } else { Default::default() };
                let aside = |action: &str| script::aside(episode, &ready.cue.example, action);
                (aside(&taught), aside(&played))
            }
            Kind::Reflect if turn.quotes => {
                let limit = plan.recipe.policy.note_tokens;
                twice(script::quotes(prompter, (earlier, episode), limit, &mut rng))
            }
            Kind::Reflect => {
                twice(script::kept(prompter.rewrites, script::note(episode, &keys.note)))
            }
        };
        prompter.dictate(turn, episode.observation(), &taught, learner).map_err(Fault::Own)?;
        turn.content = played;
        ready.close_turn();
        Ok(())
    }

    fn open_turn(&self, ready: &mut Ready, tokens: Option<&Tokens<'_>>) -> Done {
        let Ready { play, side, cue, .. } = &*ready;
        let episodes = &play.side(*side).episodes;
        let number = episodes.len();
        // A control takes only the learner's memory.
        let earlier = match (side, self.recall) {
            (Side::Learner, Recall::Nothing) => &[],
            (Side::Learner, Recall::Borrowed(others)) => &others[play.index].episodes[..number - 1],
            _ => &episodes[..number - 1],
        };
        let turn = ready.voice.prompter().open(cue, earlier, (number, play.episode(*side)), tokens);
        let turn = Turn { temperature: self.own_temperature(cue), ..turn.map_err(Fault::Own)? };
        ready.play.push_turn(ready.side, turn);
        Ok(())
    }
}

/// Runs `work` for each, on all cores.
fn each(batch: &mut [Ready], work: impl Fn(&mut Ready) -> Done + Sync) {
    batch.par_iter_mut().for_each(|ready| ready.play.fault = work(ready).err());
}

fn play_at_random(ready: &mut Ready) {
    let Ready { play, side, .. } = &*ready;
    let seed = if *side == Side::Learner { play.reset.seed } else { play.seed(*side) };
    let path = [seed, play.reset.episode.into(), play.moves[*side as usize] as u64];
    let action = script::random_action(play.episode(*side), &mut seed::rng("script", &path));
    ready.act(action);
}
