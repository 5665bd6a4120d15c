//! Playing meta-episodes. They advance together, so that the policy sees one batch a turn.

use std::sync::atomic::{AtomicBool, Ordering};

use mage_context::{EpisodeRecord, Layout};
use mage_env::{Call, Env, Observation, Outcome, Reset, Split, seed};
use mage_policy::{Decoding, Policy, Request, Sampling};
use mage_population::Matchup;
use rayon::prelude::*;

use crate::config::values;
use crate::data::outcome;
use crate::error::Result;
use crate::{Config, Error, Kind, MetaEpisode, Turn, World, script};

/// One meta-episode to play.
pub(crate) struct Assignment {
    pub split: Split,
    pub task: u32,
    pub matchup: Option<Matchup>,
    /// Seeds the policy's and the opponent's draws.
    pub seed: u64,
}

/// Who answers the prompts.
pub(crate) enum Actor<'a> {
    Policy(&'a mut dyn Policy, Sampling),
    /// The warm start's script, spelled in this policy's tokens if there is one yet.
    Script(Option<&'a dyn Policy>),
}

/// Whose earlier episodes a prompt shows.
#[derive(Clone, Copy)]
pub(crate) enum Recall<'a> {
    Own,
    Nothing,
    /// Those of the meta-episode at the same index here.
    Borrowed(&'a [MetaEpisode]),
}

/// A spectator of finished episodes.
pub(crate) type Watch<'a> = dyn Fn(&EpisodeRecord) + Sync + 'a;

pub(crate) struct Rollout<'a> {
    pub config: &'a Config,
    pub world: &'a World,
    pub episodes: u32,
    pub stop_on_win: bool,
    pub recall: Recall<'a>,
    pub stop: Option<&'a AtomicBool>,
    pub watch: Option<&'a Watch<'a>>,
}

/// A meta-episode under way.
struct Table {
    index: usize,
    env: Box<dyn Env>,
    reset: Reset,
    played: MetaEpisode,
}

impl Table {
    fn episode(&self) -> &EpisodeRecord {
        self.played.episodes.last().expect("a table is reset before its first turn")
    }

    fn turn(&self) -> &Turn {
        self.played.turns.last().expect("a turn is opened before it is answered")
    }

    /// The open turn, and the episode that it belongs to.
    fn open(&mut self) -> (&mut Turn, &mut EpisodeRecord) {
        self.played.turns.last_mut().zip(self.played.episodes.last_mut()).expect("a turn is open")
    }

    fn seed(&self) -> u64 {
        seed::derive("turn", &[self.reset.seed, self.played.turns.len() as u64])
    }
}

impl<'a> Rollout<'a> {
    /// Meta-episodes as the configuration describes them.
    pub fn new(config: &'a Config, world: &'a World) -> Self {
        let meta = &config.values.meta;
        Self {
            config,
            world,
            episodes: meta.episodes,
            stop_on_win: meta.stop_on_win,
            recall: Recall::Own,
            stop: None,
            watch: None,
        }
    }

    pub fn play(
        &self,
        assignments: Vec<Assignment>,
        actor: &mut Actor<'_>,
    ) -> Result<Vec<MetaEpisode>> {
        let layout = self.config.layout();
        let mut tables = assignments
            .into_iter()
            .enumerate()
            .map(|(index, a)| self.seat(index, a))
            .collect::<Result<Vec<_>>>()?;
        let mut live: Vec<&mut Table> = tables.iter_mut().collect();
        for episode in 1..=self.episodes {
            for table in &mut live {
                table.reset.episode = episode;
                table.env.announce(Call::Reset(&table.reset))?;
            }
            each(&mut live, |table| {
                table.played.episodes.push(EpisodeRecord::new(table.env.reset(&table.reset)?));
                Ok(())
            })?;
            self.play_episode(&layout, &mut live, actor)?;
            let goes_on = |table: &&mut Table| {
                let won = outcome(table.episode()) == Outcome::Win;
                episode < self.episodes && !(self.stop_on_win && won)
            };
            // A spectator also reads the notes that no later episode will.
            live.retain(|table| self.watch.is_some() || goes_on(table));
            if layout.memory.has_notes() && matches!(self.recall, Recall::Own) {
                self.answer(&layout, Kind::Reflect, &mut live, actor)?;
                for table in &mut live {
                    let (turn, episode) = table.open();
                    episode.note = turn.valid.then(|| turn.content.clone());
                }
            }
            if let Some(watch) = self.watch {
                live.iter().for_each(|table| watch(table.episode()));
                live.retain(goes_on);
            }
        }
        Ok(tables.into_iter().map(|table| table.played).collect())
    }

    fn seat(&self, index: usize, assignment: Assignment) -> Result<Table> {
        let Assignment { split, task, matchup, seed } = assignment;
        let (opponent, seat) = matchup.map(|matchup| (matchup.opponent, matchup.seat)).unzip();
        let mut reset = Reset::new(split, task);
        // 53 bits, so that a child process in any language reads the seed exactly.
        (reset.seed, reset.opponent, reset.seat) = (seed >> 11, opponent.clone(), seat);
        Ok(Table {
            index,
            env: self.world.env()?,
            reset,
            played: MetaEpisode { task, opponent, seat, ..MetaEpisode::default() },
        })
    }

    fn play_episode(
        &self,
        layout: &Layout,
        tables: &mut [&mut Table],
        actor: &mut Actor<'_>,
    ) -> Result<()> {
        let mut live: Vec<&mut Table> = tables.iter_mut().map(|table| &mut **table).collect();
        let max_turns = self.config.values.meta.max_turns;
        for _ in 0..max_turns {
            self.answer(layout, Kind::Act, &mut live, actor)?;
            for Table { env, played, .. } in live.iter_mut().map(|table| &mut **table) {
                env.announce(Call::Step(played.turns.last().map_or("", |turn| &turn.content)))?;
            }
            each(&mut live, step)?;
            live.retain(|table| !table.episode().done());
            if live.is_empty() {
                return Ok(());
            }
        }
        Err(Error::Failed(format!(
            "an episode of task {} is not over after {max_turns} turns (meta.max_turns)",
            live[0].reset.task
        )))
    }

    /// Opens a turn at each table, and fills in its response and what that says.
    fn answer(
        &self,
        layout: &Layout,
        kind: Kind,
        tables: &mut [&mut Table],
        actor: &mut Actor<'_>,
    ) -> Result<()> {
        if self.stop.is_some_and(|stop| stop.load(Ordering::Relaxed)) {
            return Err(Error::Interrupted);
        }
        if tables.is_empty() {
            return Ok(());
        }
        let (policy, sampling) = match actor {
            Actor::Policy(policy, sampling) => (policy, sampling),
            Actor::Script(policy) => {
                return each(tables, |table| self.follow_script(layout, kind, table, *policy));
            }
        };
        each(tables, |table| self.open_turn(layout, kind, table, Some(&**policy)))?;
        let requests = tables.iter().map(|table| {
            Request::new(
                &table.turn().prompt_ids,
                self.decoding(kind, table.episode().observation()),
                table.seed(),
            )
        });
        let responses = policy.sample(&requests.collect::<Vec<_>>(), sampling)?;
        if responses.len() != tables.len() {
            return Err(Error::Failed(format!(
                "the policy gave {} responses to {} requests",
                responses.len(),
                tables.len()
            )));
        }
        for (table, response) in tables.iter_mut().zip(responses) {
            let (turn, episode) = table.open();
            let content = match kind {
                Kind::Act => layout.style.read_action(&response.answer, episode.observation()),
                Kind::Reflect => layout.style.read_note(&response.answer),
            };
            (turn.valid, turn.content, turn.response) =
                (content.is_some(), content.unwrap_or_default(), response);
        }
        Ok(())
    }

    fn follow_script(
        &self,
        layout: &Layout,
        kind: Kind,
        table: &mut Table,
        policy: Option<&dyn Policy>,
    ) -> Result<()> {
        self.open_turn(layout, kind, table, policy)?;
        let warm_start = &self.config.values.warm_start;
        let advice =
            if kind == Kind::Act && warm_start.teacher { table.env.teacher() } else { None };
        let mut rng = seed::rng("script", &[table.seed()]);
        let (turn, episode) = table.open();
        let (answer, content) = match kind {
            Kind::Act => {
                let (taught, played) = script::action(episode, advice, warm_start.noise, &mut rng);
                (layout.style.spell_action(&taught), played)
            }
            Kind::Reflect => {
                let note = script::note(episode);
                (layout.style.spell_note(&note), note)
            }
        };
        match policy {
            Some(policy) => {
                turn.response =
                    policy.spell(&answer, &self.decoding(kind, episode.observation()))?
            }
            None => turn.response.text = answer,
        }
        (turn.valid, turn.content) = (true, content);
        Ok(())
    }

    fn open_turn(
        &self,
        layout: &Layout,
        kind: Kind,
        table: &mut Table,
        policy: Option<&dyn Policy>,
    ) -> Result<()> {
        let (episode, earlier) = (table.episode(), table.played.episodes.len() - 1);
        let memory = match self.recall {
            Recall::Own => &table.played.episodes[..earlier],
            Recall::Nothing => &[],
            Recall::Borrowed(others) => &others[table.index].episodes[..earlier],
        };
        let mut ids = Ok(Vec::new());
        let count = |text: &str| {
            ids = policy.map_or(Ok(Vec::new()), |policy| policy.encode(text));
            ids.as_ref().map_or(0, Vec::len)
        };
        let (prompt, anchor) = match kind {
            Kind::Act => (
                layout.action_prompt(memory, episode, count)?,
                episode.observation().anchor().to_owned(),
            ),
            Kind::Reflect => (layout.reflection_prompt(memory, episode, count)?, String::new()),
        };
        let (episode, trimmed) = (table.reset.episode, prompt.trimmed);
        table.played.turns.push(Turn {
            episode,
            kind,
            prompt: prompt.text,
            prompt_ids: ids?,
            trimmed,
            anchor,
            ..Turn::default()
        });
        Ok(())
    }

    fn decoding<'o>(&self, kind: Kind, observation: &'o Observation) -> Decoding<'o> {
        let policy = &self.config.values.policy;
        let mut decoding = Decoding::free(if kind == Kind::Act {
            policy.action_tokens
        } else {
            policy.note_tokens
        });
        decoding.thinking = policy.thinking_budget;
        if kind == Kind::Act && policy.decoding == values::Decoding::Constrained {
            decoding.choices = observation.actions.as_deref().filter(|actions| !actions.is_empty());
        }
        decoding
    }
}

fn step(table: &mut Table) -> Result<()> {
    let action = table.turn().content.clone();
    let step = table.env.step(&action)?;
    if !step.reward.is_finite() {
        return Err(Error::Failed(format!(
            "task {} gave the reward {} for `{action}`",
            table.reset.task, step.reward
        )));
    }
    let (turn, episode) = table.open();
    (turn.valid, turn.reward) = (turn.valid && step.valid, step.reward);
    episode.push(action, step);
    Ok(())
}

/// Runs `work` at every table, on all cores.
fn each(tables: &mut [&mut Table], work: impl Fn(&mut Table) -> Result<()> + Sync) -> Result<()> {
    tables.par_iter_mut().try_for_each(|table| work(table))
}
