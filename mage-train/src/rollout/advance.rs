//! The order of a meta-episode: resets, actions and steps, and then notes.

use std::sync::Arc;

use mage_context::EpisodeRecord;
use mage_env::Outcome;

use super::play::{Fault, Match, Phase, Side};
use super::voices::{Voice, Voices};
use super::{Recall, Rollout, Rules};
use crate::data::{is_win_or_loss, outcome};
use crate::error::{Error, Result};
use crate::parts::Cue;

/// What a meta-episode waits for.
pub(super) enum Need {
    /// A reset or a step.
    Environment,
    Turn(Side, Cue, Arc<Voice>),
    /// It is over, or has failed.
    Nothing,
}

impl Rollout<'_> {
    /// What `play` needs next.
    pub(super) fn need(&self, play: &mut Match, voices: &mut Voices<'_>) -> Result<Need> {
        if play.fault.is_none() {
            match self.advance(play, voices) {
                Ok(need) => return Ok(need),
                Err(fault) => play.fault = Some(fault),
            }
        }
        match &play.fault {
            Some(Fault::Fatal(error)) => Err(self.rules_of(play).plan.charged(error.clone())),
            _ => Ok(Need::Nothing),
        }
    }

    fn advance(
        &self,
        play: &mut Match,
        voices: &mut Voices<'_>,
    ) -> std::result::Result<Need, Fault> {
        let rules = self.rules_of(play);
        let max_turns = rules.plan.recipe.meta.max_turns;
        loop {
            let side = match (play.phase, play.mover) {
                (Phase::Reset | Phase::Step, _) => return Ok(Need::Environment),
                (Phase::Turns, Some(side)) if play.moves[side as usize] >= max_turns => {
                    return Err(Fault::Own(rules.endless(play)));
                }
                (Phase::Turns, Some(side)) => side,
                (Phase::Turns, None) => {
                    rules.check_outcome(play.episode(Side::Learner)).map_err(Fault::Fatal)?;
                    // A spectator also reads the notes that no later episode will.
                    if self.watch.is_none()
                        && !rules.prompter.has_last_word()
                        && !rules.goes_on(play)
                    {
                        return Ok(Need::Nothing);
                    }
                    play.phase = Phase::Notes(Side::Learner);
                    continue;
                }
                (Phase::Notes(side), _) => side,
            };
            if let Some(need) = self.next_turn(play, side, voices).map_err(Fault::Fatal)? {
                return Ok(need);
            }
            if side == Side::Learner {
                self.watch.inspect(|watch| watch(play.episode(side)));
                if !rules.goes_on(play) {
                    return Ok(Need::Nothing);
                }
            }
            match (side, play.opponent()) {
                (Side::Learner, Some(_)) => play.phase = Phase::Notes(Side::Opponent),
                _ => play.move_on(),
            }
        }
    }

    /// `None` once `side` has no more to say after an episode.
    fn next_turn(&self, play: &Match, side: Side, voices: &mut Voices<'_>) -> Result<Option<Need>> {
        let mut voice = match play.opponent() {
            Some(name) if side == Side::Opponent => voices.opponent(play.environment, name)?,
            _ if self.shared.random_actions && play.mover.is_some() => voices.random(),
            _ => voices.learner(play.environment),
        };
        let Some(prompter) = &voice.prompter else {
            return Ok(play.mover.map(|_| Need::Turn(side, Cue::act(), voice)));
        };
        // A control takes only the learner's memory.
        let is_read =
            side == Side::Opponent || matches!(self.recall, Recall::Own | Recall::WrittenBy(_));
        let cue = prompter.cue(play.episode(side), play.fresh_turns(side), is_read)?;
        if let (Side::Learner, None, Recall::WrittenBy(name)) = (side, play.mover, self.recall) {
            voice = voices.writer(play.environment, name);
        }
        let seed = self.is_training.then(|| play.seed(side));
        Ok(cue.map(|cue| Need::Turn(side, Cue { seed, ..cue }, voice)))
    }
}

impl Rules<'_> {
    fn goes_on(&self, play: &Match) -> bool {
        let won = outcome(play.episode(Side::Learner)) == Outcome::Win;
        play.reset.episode < self.episodes && !(self.stop_on_win && won)
    }

    fn endless(&self, play: &Match) -> Error {
        Error::Failed(format!(
            "an episode of task {} is not over after {} turns: raise meta.max_turns, or end such \
             episodes with meta.turn_limit",
            play.reset.task, self.plan.recipe.meta.max_turns
        ))
    }

    /// A reward that is merely positive does not tell whether play is to end.
    fn check_outcome(&self, episode: &EpisodeRecord) -> Result<()> {
        let reward = episode.reward();
        let is_known = episode.outcome().is_some() || is_win_or_loss(episode) || reward < 0.0;
        if is_known || !self.stop_on_win {
            return Ok(());
        }
        Err(Error::Input(format!(
            "`meta.stop_on_win`: an episode paid {reward} and named no `outcome`, so it is not known to be won"
        )))
    }
}
