//! Fitting the form of notes, and the limits of prompts and responses, to the task.

use std::collections::HashSet;

use mage_context::{Ask, EpisodeRecord};

use super::Trainer;
use crate::agent::{Prompter, least_tokens, rough_tokens, script};
use crate::config::{Config, FITTED, LISTS, NOTE_FORM};
use crate::data::MetaEpisode;
use crate::error::Result;
use crate::recipe::{Answering, Recipe};
use crate::world::World;

const PROMPT: &str = "prompt.max_tokens";
const NOTE: &str = "policy.note_tokens";
const ACTION: &str = "policy.action_tokens";
/// Scripted meta-episodes that are measured.
const SAMPLES: usize = 16;
/// The most that each is raised to unasked.
const LONGEST_PROMPT: usize = 16_384;
const LONGEST_NOTE: usize = 512;
/// A note's room for words of its own, beside what it quotes.
const OWN_WORDS: usize = 8;
/// An episode that shows more tokens than this is quoted from.
const WORDY: usize = 64;
/// Replays are used where they label at least this share of the tasks.
const LABELLED: f64 = 0.25;
/// Quotes get one token for this many of the episode's, within these bounds.
const EPISODE_PER_NOTE: usize = 5;
const SHORTEST_QUOTES: usize = 32;
const LONGEST_QUOTES: usize = 128;
/// The tokens that a call to a tool may draw.
const CALL: usize = 64;
/// Room for a chat template.
const FRAME: usize = 128;

impl Config {
    /// Fits to `world`'s tasks whatever the user has not set: the form of notes, the [limits](Self::fitted)
    /// of prompts and responses, and the sizes of groups, validation and test. A new [`Run`](crate::Run)
    /// does this itself.
    pub fn fitted_for_training(&self, world: &World) -> Result<Self> {
        if !self.recipe.policy.url.is_empty() {
            return Ok(self.clone());
        }
        self.with_note_form(world)?.fitted(world)?.with_call_recipe(world)?.sized(world)
    }

    /// A preset that sets the length of a run was tuned with its notes and its recipe as they are.
    fn has_tuned_preset(&self) -> bool {
        !self.is_open("train.updates") && !self.is_chosen("train.updates")
    }

    /// Takes the recipe for tool calls, where they are replayed and every task in training has tools.
    fn with_call_recipe(&self, world: &World) -> Result<Self> {
        let replays = self.recipe.train.replay_calls && self.method().learning.is_none();
        if !replays || self.has_tuned_preset() || self.quotes_at(0) {
            return Ok(self.clone());
        }
        let config = self.edit(|recipe| recipe.seed = 0)?;
        let trainer = Trainer::new(&config, world);
        for (place, own) in self.environments().iter().enumerate() {
            let has_tools = |played: &MetaEpisode| {
                played.episodes.iter().any(|episode| !episode.opening.tools.is_empty())
            };
            if !own.is_held_out()
                && !trainer.sample("sample", place, SAMPLES)?.iter().all(has_tools)
            {
                return Ok(self.clone());
            }
        }
        self.calling()
    }

    /// Has notes quote where that was asked for, or where every environment's episodes are too wordy
    /// to copy and nothing teaches what else to write. Quotes get a share of an episode's tokens.
    fn with_note_form(&self, world: &World) -> Result<Self> {
        let Recipe { train, warm_start, .. } = &self.recipe;
        let is_asked = self.quotes_at(0) || train.free_notes_from > 0;
        let is_untaught = |own: &Self| {
            own.is_open("warm_start.note")
                && own.recipe.warm_start.demonstrations.as_os_str().is_empty()
        };
        let is_open = ["prompt.wording.ask_note", "policy.note_lead", NOTE_FORM]
            .into_iter()
            .all(|key| self.is_open(key))
            && !self.has_tuned_preset()
            // An untrained baseline keeps its own words.
            && train.updates > 0
            && train.init_from.is_empty()
            && !self.has_own_memory()
            && self.environments().iter().all(is_untaught);
        if !(self.can_quote() && self.writes_notes() && (is_asked || is_open)) {
            return Ok(self.clone());
        }
        // Every seed of a recipe gets the same form.
        let roomy = self.raised(PROMPT, LONGEST_PROMPT)?.edit(|recipe| recipe.seed = 0)?;
        let trainer = Trainer::new(&roomy, world);
        let mut longest = 0;
        // The script would follow a teacher, and find labels that random play cannot.
        let mut find_labels = !self.has_teaching();
        for (place, own) in self.environments().iter().enumerate() {
            if own.is_held_out() {
                continue;
            }
            let played = trainer.sample("sample", place, SAMPLES)?;
            let episodes = Vec::from_iter(played.iter().flat_map(|played| &played.episodes));
            let tokens = episodes.iter().map(|episode| shown_tokens(episode)).sum::<usize>();
            let mean = tokens / episodes.len().max(1);
            let is_scripted =
                warm_start.steps > 0 && episodes.iter().any(|episode| episode.summary().is_some());
            if !is_asked && (mean <= WORDY || is_scripted) {
                return Ok(self.clone());
            }
            longest = longest.max(mean);
            find_labels = find_labels && trainer.labelled_share(place, SAMPLES)? >= LABELLED;
        }
        let limit = (longest / EPISODE_PER_NOTE).clamp(SHORTEST_QUOTES, LONGEST_QUOTES);
        self.quoting(find_labels)?.suggesting([(NOTE, (limit as i64).into())])
    }

    /// Makes room for the prompts, notes and calls of `world`'s tasks, where their limits were left to a preset.
    pub fn fitted(&self, world: &World) -> Result<Self> {
        if !self.recipe.policy.url.is_empty() || FITTED.iter().all(|key| self.is_chosen(key)) {
            return Ok(self.clone());
        }
        let roomy = self.raised(PROMPT, LONGEST_PROMPT)?;
        let trainer = Trainer::new(&roomy, world);
        let environments = self.environments();
        let samples = (0..environments.len()).map(|place| trainer.sample("sample", place, SAMPLES));
        let samples = samples.collect::<Result<Vec<_>>>()?;
        let all = || environments.iter().zip(&samples);

        // Training would write other notes for it, so an environment that is held out has no say.
        let notes = all().filter(|(own, _)| !own.is_held_out()).flat_map(|(own, played)| {
            played.iter().flat_map(|played| &played.episodes).map(|episode| own.note_needs(episode))
        });
        let config = self.raised(NOTE, notes.max().unwrap_or(0).min(LONGEST_NOTE))?;
        let mut episodes = samples.iter().flatten().flat_map(|played| &played.episodes);
        let has_tools = episodes.any(|episode| !episode.opening.tools.is_empty());
        let config = if has_tools { config.raised(ACTION, CALL)? } else { config };
        let config = match config.is_better_without_lists(&samples[0]) {
            true => config.defaulting(LISTS, false.into())?,
            false => config,
        };
        // A template spends as much again on saying how to call them.
        let frame = if has_tools { 2 * FRAME } else { FRAME };

        let mut needed = 0;
        for (own, played) in all() {
            let prompter = Prompter::of(own)?;
            let prompt =
                played.iter().map(|played| longest(&prompter, played, own.counter())).max();
            let later = own.recipe.meta.episodes as usize - 1;
            let notes =
                if own.writes_notes() { later * config.recipe.policy.note_tokens } else { 0 };
            // Half as much again, for longer play and for words of several tokens.
            needed = needed.max(prompt.unwrap_or(0) * 3 / 2 + notes + frame);
        }
        match needed > config.recipe.prompt.max_tokens {
            true => config.raised(PROMPT, needed.next_multiple_of(256).min(LONGEST_PROMPT)),
            false => Ok(config),
        }
    }

    /// Whether a new tiny model would be shown lists of calls in JSON. They would be most of its
    /// prompt, and constrained decoding holds it to them anyway.
    fn is_better_without_lists(&self, played: &[MetaEpisode]) -> bool {
        let Recipe { policy, train, .. } = &self.recipe;
        let is_new =
            policy.model == "tiny" && policy.known_words.is_empty() && train.init_from.is_empty();
        let episodes = played.iter().flat_map(|played| &played.episodes);
        let mut listed =
            episodes.flat_map(|episode| episode.opening.observation.actions.iter().flatten());
        is_new
            && !self.is_mix()
            && policy.decoding == Answering::Constrained
            && listed.any(|action| script::as_json(action).is_some())
    }

    /// How to count a text's tokens before there is a tokenizer. A tiny model spells the words of a
    /// task that it never met in bytes.
    fn counter(&self) -> fn(&str) -> usize {
        let is_new = self.is_held_out() || !self.recipe.train.init_from.is_empty();
        let has_own_words = self.recipe.policy.model == "tiny" && self.known_words().is_none();
        if is_new && has_own_words { str::len } else { least_tokens }
    }

    /// The tokens that a note on `episode` needs, or 0 if the budget will do.
    fn note_needs(&self, episode: &EpisodeRecord) -> usize {
        if !self.writes_notes() || self.quotes_at(0) {
            return 0;
        }
        let needed = match self.recipe.warm_start.steps {
            0 => least_tokens(&episode.observation().text) + OWN_WORDS,
            _ => least_tokens(&script::note(episode, &self.recipe.warm_start.note)),
        };
        if needed > self.recipe.policy.note_tokens { needed * 3 / 2 } else { 0 }
    }
}

/// The tokens of the observations of `episode`, where a line that repeats counts once.
fn shown_tokens(episode: &EpisodeRecord) -> usize {
    let later = episode.steps.iter().map(|step| &step.result.observation);
    let seen = [&episode.opening.observation].into_iter().chain(later);
    HashSet::<&str>::from_iter(seen.flat_map(|seen| seen.text.lines()))
        .into_iter()
        .map(rough_tokens)
        .sum()
}

/// The tokens of the longest prompt of `played`, by `count`.
fn longest(prompter: &Prompter, played: &MetaEpisode, count: fn(&str) -> usize) -> usize {
    let mut layout = prompter.layout.clone();
    layout.max_tokens = usize::MAX;
    let last = played.episodes.split_last().and_then(|(episode, earlier)| {
        let ask = if prompter.memory.takes_notes() { Ask::Note } else { Ask::Action };
        layout.prompt(&prompter.recall(earlier, episode), episode, &[], ask, count).ok()
    });
    let asked = played.turns.iter().map(|turn| count(&turn.prompt));
    asked.chain(last.map(|prompt| prompt.tokens)).max().unwrap_or(0)
}
