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
/// A text with more bytes than this for each token of its budget is not worth tokenising.
const MOST_BYTES_IN_A_TOKEN: usize = 64;

/// A text's words, digits, marks and line ends. The tiny model spells each that it knows as one token.
pub(crate) fn least_tokens(text: &str) -> usize {
    let before = [' '].into_iter().chain(text.chars());
    let starts = |(before, own): &(char, char)| {
        *own != ' ' && !(own.is_alphabetic() && before.is_alphabetic())
    };
    before.zip(text.chars()).filter(starts).count()
}

/// [`Agent::tokens`](super::Agent::tokens).
pub(crate) type Tokens<'a> = dyn Fn(&str) -> Result<Option<Vec<u32>>> + Sync + 'a;

pub(crate) struct Prompter<'a> {
    pub layout: Layout,
    pub memory: &'a dyn MemoryKind,
    /// A memory of the user's own may count on losing its oldest lines.
    keeps_notes: bool,
    policy: &'a recipe::Policy,
}

impl<'a> Prompter<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        Ok(Self {
            layout: config.layout(),
            memory: config.memory()?,
            keeps_notes: config.recipe.parts.memory.is_empty(),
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

    /// A turn with its prompt, in the episode numbered `number`. Without `tokens`, its length
    /// is taken to be the [least](least_tokens).
    pub fn open(
        &self,
        kind: Kind,
        earlier: &[EpisodeRecord],
        (number, episode): (usize, &EpisodeRecord),
        tokens: Option<&Tokens<'_>>,
    ) -> Result<Turn> {
        let (memory, mut ids) = (self.memory.recall(earlier, &self.layout), Ok(None));
        let count = |text: &str| {
            if text.len() / MOST_BYTES_IN_A_TOKEN > self.layout.max_tokens {
                return least_tokens(text).max(text.len() / MOST_BYTES_IN_A_TOKEN);
            }
            let Some(tokens) = tokens else { return least_tokens(text) };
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
        if prompt.lost_notes && self.keeps_notes && !self.has_garbled_note(earlier, tokens) {
            let budget = self.layout.max_tokens;
            let cause = format!("the agent's notes do not fit a prompt of {budget} tokens");
            return Err(Error::Input(format!("{cause}: raise prompt.max_tokens")));
        }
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

    /// Whether a note takes far more tokens to read than it took to write, as an untrained model's
    /// stray bytes do. No budget is at fault for losing that, and the loss is counted as trimming.
    fn has_garbled_note(&self, earlier: &[EpisodeRecord], tokens: Option<&Tokens<'_>>) -> bool {
        let length = |text: &str| Some(tokens?(text).ok()??.len());
        let most = length("").unwrap_or(0) + 2 * self.policy.note_tokens;
        earlier
            .iter()
            .filter_map(|episode| length(episode.note.as_deref()?))
            .any(|length| length > most)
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
