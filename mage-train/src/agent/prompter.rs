//! One turn from the agent's side: its prompt, the form of its response, and what that says.
//! Training, evaluation, demonstrations and `serve-agent` all go through here.

use mage_context::{EpisodeRecord, Layout, MemoryKind};
use mage_env::{Observation, SLOT, Split, seed};
use mage_policy::{Decoding, Policy, Response};

use super::Question;
use crate::error::Result;
use crate::recipe::{self, Answering};
use crate::{Config, Error, Kind, Turn};

const BYTES_IN_A_TOKEN: usize = 4;

/// [`Agent::tokens`](super::Agent::tokens).
pub(crate) type Tokens<'a> = dyn Fn(&str) -> Result<Option<Vec<u32>>> + Sync + 'a;

pub(crate) struct Prompter<'a> {
    pub layout: Layout,
    pub memory: &'a dyn MemoryKind,
    policy: &'a recipe::Policy,
}

impl<'a> Prompter<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        Ok(Self {
            layout: config.layout(),
            memory: config.memory()?,
            policy: &config.recipe.policy,
        })
    }

    /// The seed of an evaluation's meta-episode.
    pub fn evaluation_seed(config: &Config, split: Split, task: u32) -> u64 {
        seed::derive("evaluation", &[config.recipe.seed, split as u64, task.into()])
    }

    /// What a meta-episode's environment is told of its `seed`: 53 bits, so that a child process in
    /// any language reads it exactly.
    pub fn reset_seed(seed: u64) -> u64 {
        seed >> 11
    }

    /// The seed of the next turn of `episodes`. It counts a reflection between each two whether or
    /// not a control skipped it, so that the controls leave the draws alone.
    pub fn turn_seed(&self, reset_seed: u64, episodes: &[EpisodeRecord]) -> u64 {
        let actions: usize = episodes.iter().map(|episode| episode.steps.len()).sum();
        let notes = if self.memory.takes_notes() { episodes.len() - 1 } else { 0 };
        seed::derive("turn", &[reset_seed, (actions + notes + 1) as u64])
    }

    /// A turn with its prompt, in the episode numbered `number`. Without `tokens` it has no budget.
    pub fn open(
        &self,
        kind: Kind,
        earlier: &[EpisodeRecord],
        (number, episode): (usize, &EpisodeRecord),
        tokens: Option<&Tokens<'_>>,
    ) -> Result<Turn> {
        let (memory, mut ids) = (self.memory.recall(earlier, &self.layout), Ok(None));
        let count = |text: &str| {
            let Some(tokens) = tokens else { return 0 };
            ids = tokens(text);
            match &ids {
                Ok(Some(ids)) => ids.len(),
                Ok(None) => text.len().div_ceil(BYTES_IN_A_TOKEN),
                Err(_) => 0,
            }
        };
        let (prompt, anchor) = match kind {
            Kind::Act => (
                self.layout.action_prompt_with(&memory, episode, count),
                episode.observation().anchor(),
            ),
            Kind::Reflect => (self.layout.reflection_prompt_with(&memory, episode, count), ""),
        };
        let prompt = prompt.map_err(Error::caused)?;
        Ok(Turn {
            episode: number as u32,
            kind,
            prompt: prompt.text,
            prompt_ids: ids?.unwrap_or_default(),
            trimmed: prompt.trimmed,
            anchor: anchor.into(),
            replies: self.replies(kind, episode.observation()),
            ..Turn::default()
        })
    }

    pub fn question<'q>(&self, turn: &'q Turn, seen: &'q Observation, seed: u64) -> Question<'q> {
        Question {
            kind: turn.kind,
            prompt: &turn.prompt,
            prompt_ids: &turn.prompt_ids,
            decoding: self.decoding(turn, seen),
            seed,
            stop: None,
        }
    }

    /// Gives `turn` its response, and what that says.
    pub fn read(&self, turn: &mut Turn, seen: &Observation, response: Response) {
        let content = match turn.kind {
            Kind::Act => {
                let action = response.answer.strip_prefix(self.lead(turn));
                self.layout.style.read_action(action.unwrap_or(&response.answer), seen)
            }
            Kind::Reflect => self.layout.style.read_note(&response.answer),
        };
        (turn.valid, turn.content, turn.response) =
            (content.is_some(), content.unwrap_or_default(), response);
    }

    /// Gives `turn` the response that says `content`, in `policy`'s tokens if there is one yet.
    pub fn spell(
        &self,
        turn: &mut Turn,
        seen: &Observation,
        content: &str,
        policy: Option<&dyn Policy>,
    ) -> Result<()> {
        let answer = match turn.kind {
            Kind::Act => [self.lead(turn), &self.layout.style.spell_action(content)].concat(),
            Kind::Reflect if content.starts_with(self.lead(turn)) => {
                self.layout.style.spell_note(content)
            }
            Kind::Reflect => format!("{} {content}", self.lead(turn)),
        };
        turn.response = match policy {
            Some(policy) => {
                policy.spell(&answer, &self.decoding(turn, seen)).map_err(Error::caused)?
            }
            None => answer.into(),
        };
        (turn.valid, turn.content) = (true, content.into());
        Ok(())
    }

    /// The lead that `turn`'s reply opens with.
    fn lead(&self, turn: &Turn) -> &str {
        if turn.replies.is_empty() { "" } else { self.lead_of(turn.kind) }
    }

    fn lead_of(&self, kind: Kind) -> &str {
        match kind {
            Kind::Act => &self.policy.action_lead,
            Kind::Reflect => &self.policy.note_lead,
        }
    }

    /// What may follow the lead, if there is one: each listed action, or a note's free text.
    fn replies(&self, kind: Kind, seen: &Observation) -> Vec<String> {
        let lead = self.lead_of(kind);
        // A server has its own way to constrain.
        let is_served = !self.policy.url.is_empty();
        if lead.is_empty() || is_served || self.policy.decoding != Answering::Constrained {
            return Vec::new();
        }
        match kind {
            Kind::Act => {
                let actions = self.listed(kind, seen).unwrap_or_default();
                actions.iter().map(|action| format!("{lead}{action}")).collect()
            }
            Kind::Reflect => vec![format!("{lead}{SLOT}")],
        }
    }

    /// The actions that a reply is constrained to.
    fn listed<'o>(&self, kind: Kind, seen: &'o Observation) -> Option<&'o [String]> {
        let is_constrained = kind == Kind::Act && self.policy.decoding == Answering::Constrained;
        seen.actions.as_deref().filter(|actions| is_constrained && !actions.is_empty())
    }

    fn decoding<'o>(&self, turn: &'o Turn, seen: &'o Observation) -> Decoding<'o> {
        let policy = self.policy;
        let mut decoding = Decoding::free(if turn.kind == Kind::Act {
            policy.action_tokens
        } else {
            policy.note_tokens
        });
        decoding.thinking = policy.thinking_budget;
        decoding.choices = match turn.replies.is_empty() {
            true => self.listed(turn.kind, seen),
            false => Some(&turn.replies),
        };
        decoding
    }
}
