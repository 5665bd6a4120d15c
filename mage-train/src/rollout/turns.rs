//! Filling in one turn at many tables, for the learner or for the agents across from it.

use std::collections::BTreeMap;

use mage_env::seed;
use mage_policy::{Policy, Sampling};

use super::table::{Fault, Side, Table};
use super::{Actor, Live, Recall, Rollout, each};
use crate::agent::{self, Prompter, Tokens, script};
use crate::error::Result;
use crate::opponents::Name;
use crate::{Agent, Error, Kind, Question, Turn};

/// The turns of a meta-episode whose whole prompts a corpus holds. Later ones add only their
/// observations, so that it grows no faster than the turns.
const CORPUS_TURNS: usize = 36;

/// Whose turn, of what kind, and how it is put to them.
#[derive(Clone, Copy)]
struct Cue<'a> {
    side: Side,
    kind: Kind,
    prompter: &'a Prompter<'a>,
}

impl Rollout<'_> {
    /// Gives the learner a turn at each table. There is no note unless its memory takes them.
    pub(super) fn learner_turn(
        &self,
        prompter: &Prompter<'_>,
        kind: Kind,
        tables: &mut Live<'_>,
        actor: &mut Actor<'_>,
    ) -> Result<()> {
        self.check_stop()?;
        let cue = Cue { side: Side::Learner, kind, prompter };
        let is_read = matches!(self.recall, Recall::Own | Recall::WrittenBy(_));
        match actor {
            _ if kind == Kind::Reflect && !(is_read && prompter.memory.takes_notes()) => Ok(()),
            Actor::Agent(agent, sampling)
                if let (Kind::Reflect, Recall::WrittenBy(name)) = (kind, self.recall) =>
            {
                let ask = |writer: &mut dyn Agent| self.ask(cue, tables, writer, sampling);
                self.world.rivals().with(name, (Some(&mut **agent), self.config), ask)
            }
            Actor::Agent(agent, sampling) => self.ask(cue, tables, &mut **agent, sampling),
            Actor::Script(policy) => each(tables, |table| self.follow_script(cue, table, *policy)),
            Actor::Named(_) if kind == Kind::Reflect => Ok(()),
            Actor::Named(name) => each(tables, |table| {
                let refusal =
                    || format!("this environment cannot play `{name}` in the agent's seat");
                let action =
                    table.env.teacher().ok_or_else(|| Fault::Fatal(Error::Input(refusal())))?;
                play(table, Side::Learner, action);
                Ok(())
            }),
        }
    }

    /// Gives a turn to the agent across each table, in one batch for each of them.
    pub(super) fn rival_turn(
        &self,
        kind: Kind,
        tables: &mut Live<'_>,
        actor: &mut Actor<'_>,
    ) -> Result<()> {
        self.check_stop()?;
        let mut batches: BTreeMap<String, Live<'_>> = BTreeMap::new();
        for table in tables.iter_mut() {
            if let Some(name) = table.rival() {
                batches.entry(name.into()).or_default().push(table);
            }
        }
        for (name, batch) in &mut batches {
            self.ask_rival(name, kind, batch, actor)?;
        }
        tables.retain(|table| table.fault.is_none());
        Ok(())
    }

    fn ask_rival(
        &self,
        name: &str,
        kind: Kind,
        tables: &mut Live<'_>,
        actor: &mut Actor<'_>,
    ) -> Result<()> {
        let (learner, sampling) = match actor {
            Actor::Agent(agent, sampling) => (Some(&mut **agent), *sampling),
            Actor::Named(_) => (None, self.config.eval_sampling()),
            // The warm start teaches no strategy, so a random player will do.
            Actor::Script(_) if kind == Kind::Reflect => return Ok(()),
            Actor::Script(_) => return each(tables, play_at_random),
        };
        let parsed = Name::parse(name);
        let rival = match (parsed, &learner) {
            (Some(Name::Itself), Some(_)) => None,
            _ => Some(self.world.rivals().find(name, self.config)?),
        };
        let config = rival.as_ref().map_or(self.config, |rival| &rival.config);
        let cue = Cue { side: Side::Rival, kind, prompter: &Prompter::new(config)? };
        if kind == Kind::Reflect && !cue.prompter.memory.takes_notes() {
            return Ok(());
        }
        // The learner, now or in the past, draws as the learner does.
        let sampling = match parsed {
            Some(Name::Itself) => sampling,
            Some(Name::Snapshot(_)) => Sampling::new(sampling.temperature),
            _ => config.eval_sampling(),
        };
        let mut ask = |agent: &mut dyn Agent| self.ask(cue, tables, agent, &sampling);
        match learner {
            Some(learner) if rival.is_none() => ask(learner),
            Some(learner) => self.world.rivals().with(name, (Some(learner), self.config), ask),
            None => self.world.rivals().with(name, (None, self.config), ask),
        }
    }

    /// Opens a turn at each table, and fills in `agent`'s response and what that says.
    fn ask(
        &self,
        cue: Cue<'_>,
        tables: &mut Live<'_>,
        agent: &mut dyn Agent,
        sampling: &Sampling,
    ) -> Result<()> {
        let (Cue { side, prompter, .. }, tokens) = (cue, |text: &str| agent.tokens(text));
        each(tables, |table| self.open_turn(cue, table, Some(&tokens)))?;
        let known: Vec<_> = tables.iter().map(|table| table.answered(side)).collect();
        let unknown = tables.iter().zip(&known).filter(|(_, known)| known.is_none());
        let questions = unknown.map(|(table, _)| {
            let own = prompter.turn_seed(table.seed(side), &table.side(side).episodes);
            let shared = self.notes.filter(|_| cue.kind == Kind::Reflect);
            let seed = shared.map_or(own, |notes| notes.seed(own, &table.turn(side).prompt));
            Question {
                stop: self.stop,
                ..prompter.question(table.turn(side), table.episode(side).observation(), seed)
            }
        });
        let questions: Vec<_> = questions.collect();
        let responses = match questions.is_empty() {
            true => Ok(Vec::new()),
            false => agent::ask_each(agent, &questions, sampling),
        };
        self.check_stop()?;
        let mut responses = responses?.into_iter();
        for (table, known) in tables.iter_mut().zip(known) {
            let response = known.map(Ok).or_else(|| responses.next());
            let response = match response.expect("each question has its response") {
                Ok(response) => response,
                Err(refusal) => {
                    table.side_mut(side).turns.pop();
                    table.fault = Some(Fault::Own(refusal));
                    continue;
                }
            };
            let (turn, episode, _) = table.open(side);
            prompter.read(turn, episode.observation(), response);
            if cue.kind == Kind::Reflect {
                episode.note = turn.valid.then(|| turn.content.clone());
            }
        }
        tables.retain(|table| table.fault.is_none());
        Ok(())
    }

    fn follow_script(
        &self,
        cue: Cue<'_>,
        table: &mut Table,
        policy: Option<&dyn Policy>,
    ) -> std::result::Result<(), Fault> {
        let Cue { side, kind, prompter } = cue;
        match policy {
            Some(policy) => {
                self.open_turn(cue, table, Some(&|text| agent::tokens(policy, text)))?
            }
            None if table.played.turns.len() > CORPUS_TURNS => {
                let prompt = table.episode(side).observation().text.clone();
                table.push_turn(side, Turn { kind, prompt, ..Turn::default() });
            }
            None => self.open_turn(cue, table, None)?,
        }
        let warm_start = &self.config.recipe.warm_start;
        let advice =
            if kind == Kind::Act && warm_start.teacher { table.env.teacher() } else { None };
        let mut rng =
            seed::rng("script", &[prompter.turn_seed(table.seed(side), &table.played.episodes)]);
        let (turn, episode, earlier) = table.open(side);
        let (taught, played) = match kind {
            Kind::Act => {
                let memory = || prompter.memory.recall(earlier, &prompter.layout);
                script::action(episode, advice, memory, warm_start, &mut rng)
            }
            Kind::Reflect => {
                let note = script::note(episode, &warm_start.note);
                episode.note = Some(note.clone());
                (note.clone(), note)
            }
        };
        prompter.spell(turn, episode.observation(), &taught, policy).map_err(Fault::Own)?;
        turn.content = played;
        Ok(())
    }

    fn open_turn(
        &self,
        Cue { side, kind, prompter }: Cue<'_>,
        table: &mut Table,
        tokens: Option<&Tokens<'_>>,
    ) -> std::result::Result<(), Fault> {
        let episodes = &table.side(side).episodes;
        let number = episodes.len();
        // A control takes only the learner's memory.
        let earlier = match (side, self.recall) {
            (Side::Learner, Recall::Nothing) => &[],
            (Side::Learner, Recall::Borrowed(others)) => {
                &others[table.index].episodes[..number - 1]
            }
            _ => &episodes[..number - 1],
        };
        let turn = prompter.open(kind, earlier, (number, table.episode(side)), tokens);
        table.push_turn(side, turn.map_err(Fault::Own)?);
        Ok(())
    }
}

/// Opens a turn that has an action and no prompt.
fn play(table: &mut Table, side: Side, content: String) {
    let episode = table.reset.episode;
    table.push_turn(side, Turn { episode, content, valid: true, ..Turn::default() });
}

fn play_at_random(table: &mut Table) -> std::result::Result<(), Fault> {
    let side = Side::Rival;
    let path = [table.seed(side), table.reset.episode.into(), table.moves[side as usize] as u64];
    let action = script::random_action(table.episode(side), &mut seed::rng("script", &path));
    play(table, side, action);
    Ok(())
}
