//! A meta-episode under way.

use mage_context::EpisodeRecord;
use mage_env::{Call, Env, Opening, Reset, Split};
use mage_population::Matchup;

use crate::agent::Prompter;
use crate::error::Result;
use crate::{Error, MetaEpisode, Turn, World};

/// One meta-episode to play.
pub(crate) struct Assignment {
    pub split: Split,
    pub task: u32,
    pub matchup: Option<Matchup>,
    /// Seeds the policy's and the opponent's draws.
    pub seed: u64,
}

impl Assignment {
    /// How its first episode opens.
    pub fn open(&self, world: &World) -> Result<Opening> {
        let Table { mut env, reset, .. } = Table::new(world, 0, self)?;
        env.reset(&reset).map_err(Error::caused)
    }
}

/// Why a meta-episode ended early.
pub(super) enum Fault {
    /// Its environment failed.
    Own(Error),
    /// Its environment's process failed on another meta-episode.
    Lost(Error),
    /// The user's settings or data are wrong, so no other would do better.
    Fatal(Error),
}

impl From<mage_env::Error> for Fault {
    fn from(error: mage_env::Error) -> Self {
        match error {
            mage_env::Error::Input(_) => Self::Fatal(Error::caused(error)),
            mage_env::Error::Lost(_) => Self::Lost(Error::caused(error)),
            _ => Self::Own(Error::caused(error)),
        }
    }
}

pub(super) struct Table {
    /// Its assignment's place.
    pub index: usize,
    pub env: Box<dyn Env>,
    pub reset: Reset,
    pub played: MetaEpisode,
    pub fault: Option<Fault>,
}

type Done = std::result::Result<(), Fault>;

impl Table {
    pub fn new(world: &World, index: usize, assignment: &Assignment) -> Result<Self> {
        let Assignment { split, task, ref matchup, seed } = *assignment;
        let (opponent, seat) =
            matchup.clone().map(|matchup| (matchup.opponent, matchup.seat)).unzip();
        let mut reset = Reset::new(split, task);
        (reset.seed, reset.opponent, reset.seat) =
            (Prompter::reset_seed(seed), opponent.clone(), seat);
        let played = MetaEpisode { task, opponent, seat, ..MetaEpisode::default() };
        Ok(Self { index, env: world.env().map_err(Error::caused)?, reset, played, fault: None })
    }

    pub fn episode(&self) -> &EpisodeRecord {
        self.played.episodes.last().expect("a table is reset before its first turn")
    }

    pub fn turn(&self) -> &Turn {
        self.played.turns.last().expect("a turn is opened before it is answered")
    }

    /// The open turn, and the episode that it belongs to.
    pub fn open(&mut self) -> (&mut Turn, &mut EpisodeRecord) {
        self.played.turns.last_mut().zip(self.played.episodes.last_mut()).expect("a turn is open")
    }

    pub fn announce_reset(&mut self, episode: u32) -> Done {
        self.reset.episode = episode;
        Ok(self.env.announce(Call::Reset(&self.reset))?)
    }

    pub fn begin(&mut self) -> Done {
        self.played.episodes.push(EpisodeRecord::new(self.env.reset(&self.reset)?));
        Ok(())
    }

    pub fn announce_step(&mut self) -> Done {
        Ok(self
            .env
            .announce(Call::Step(self.played.turns.last().map_or("", |turn| &turn.content)))?)
    }

    /// Plays the open turn's action. If it is the `last` that a limit allows, the episode ends.
    pub fn step(&mut self, last: bool) -> Done {
        let action = self.turn().content.clone();
        let step = self.env.step(&action)?;
        if !step.reward.is_finite() {
            let (task, reward) = (self.reset.task, step.reward);
            let cause = format!("task {task} gave the reward {reward} for `{action}`");
            return Err(Fault::Own(Error::Failed(cause)));
        }
        let (turn, episode) = self.open();
        (turn.valid, turn.reward) = (turn.valid && step.valid, step.reward);
        episode.push(action, if last && !step.done { step.truncate() } else { step });
        Ok(())
    }
}
