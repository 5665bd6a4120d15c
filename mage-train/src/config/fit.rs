//! Fitting a configuration to its task, from a few scripted meta-episodes. In order: the form of notes,
//! the limits on tokens, the recipe for tool calls, and the sizes of groups and tests.

use std::collections::HashSet;

use mage_context::{EpisodeRecord, rough_tokens};
use toml::Value;

use super::limits::{LISTS, SAMPLES, episodes, limits, roomy};
use super::sizes::{SIZES, sizes};
use super::{Config, presets};
use crate::data::{self, MetaEpisode};
use crate::error::Result;
use crate::layers::{Entry, KEYS, Layer, Origin};
use crate::plan::{LIMITS, Plan};
use crate::recipe::{Key, MIX, ModelKind, Recipe};
use crate::trainer::Trainer;
use crate::world::World;

const NOTES: &str = "policy.notes";
/// The recipes for quotes, with the tiny model and with a pretrained one, and for tool calls.
const RECIPES: [&str; 3] = ["quotes", "pretrained-quotes", "pretrained-calls"];
/// An episode that shows more tokens than this is quoted from.
const WORDY: usize = 64;
/// Replays are used where they label at least this share of the tasks.
const LABELLED: f64 = 0.25;
/// Quotes get one token for this many of the episode's, within these bounds.
const EPISODE_PER_NOTE: usize = 5;
const SHORTEST_QUOTES: usize = 32;
const LONGEST_QUOTES: usize = 128;
/// The episodes of a match, for which the recipes count their tasks.
const USUAL_EPISODES: usize = 3;

type Suggestions = Vec<(&'static str, Value)>;

impl Config {
    /// Fits to `world`'s tasks whatever the user has not set: the form of notes, the [limits](Self::fitted)
    /// of prompts and responses, and the sizes of groups, validation and test. A new [`Run`](crate::Run)
    /// does this itself.
    pub fn fitted_for_training(&self, world: &World) -> Result<Self> {
        if self.model() == ModelKind::Served {
            return Ok(self.clone());
        }
        let (may_quote, may_call) = (may_quote(self), may_replay_calls(self));
        let probe = (may_quote || may_call).then(|| Probe::of(self, world)).transpose()?;
        let mut config = self.clone();
        if let Some(probe) = probe.as_ref().filter(|probe| may_quote && probe.suits_quotes(self)) {
            config = config.quoting(probe)?;
        }
        config = config.with_fewer_warm_tasks()?.fitted(world)?;
        let has_tools = |probe: &Probe| {
            probe.played.iter().flat_map(|(_, all)| all).all(MetaEpisode::has_tools)
        };
        if may_call && !config.quotes_at(0) && probe.as_ref().is_some_and(has_tools) {
            config = config.suggesting("tool calls", recipe(RECIPES[2])?)?;
        }
        let sizes =
            sizes(&config, world)?.into_iter().map(|(key, size)| (key, (size as i64).into()));
        config.suggesting("the cost of an episode", sizes.collect())
    }

    /// Raises the limits on prompts, notes and tool calls to what `world`'s tasks need, unless the user set them.
    pub fn fitted(&self, world: &World) -> Result<Self> {
        self.fitting("the length of an episode", limits(self, world)?)
    }

    /// Keeps what `run` was fitted to, and its values of the keys that have no effect on it.
    pub(crate) fn fitted_as(&self, run: &Plan) -> Result<Self> {
        let mut suggested = Vec::from_iter(SIZES.into_iter().chain([NOTES]));
        suggested.extend(presets::layer(&RECIPES.map(String::from))?.entries.into_keys());
        let is_kept = |key: &&Key| match key.name.as_str() {
            "parts" | MIX => false,
            name if LIMITS.contains(&name) || name == LISTS => true,
            name => (suggested.contains(&name) && self.origin(name).is_general()) || !run.uses(key),
        };
        let kept =
            KEYS.iter().filter(is_kept).map(|key| (key.name.as_str(), run.value(key).clone()));
        self.fitting("the run's task when it began", kept.collect())
    }

    /// Has notes quote, with the recipe for that. A warm start that has a teacher is left as it is.
    fn quoting(&self, probe: &Probe) -> Result<Self> {
        const REASON: &str = "wordy episodes";
        let config = self.fitting(REASON, vec![(NOTES, "quotes".into())])?;
        let mut values = Vec::new();
        if config.quotes_at(0) {
            values = recipe(RECIPES[usize::from(self.model() != ModelKind::Tiny)])?;
            let has_histories = self.recipe.meta.history_share > 0.0
                && !self.origin("meta.history_share").is_general();
            // The script would follow a teacher, and find labels that random play cannot.
            let has_replays = !self.has_teaching() && probe.finds_labels()? && !has_histories;
            values.retain(|&(key, _)| match key {
                "meta.replay_share" | "warm_start.single_tasks" => has_replays,
                // A rewrite pays for its length by what it pushes out of the memory.
                "credit.length_penalty" => !self.rewrites(),
                _ => !(self.has_teaching() && key.starts_with("warm_start.")),
            });
        }
        let longest = probe.played.iter().map(|(_, played)| mean_tokens(played)).max().unwrap_or(0);
        let limit = (longest / EPISODE_PER_NOTE).clamp(SHORTEST_QUOTES, LONGEST_QUOTES);
        values.push(("policy.note_tokens", (limit as i64).into()));
        config.suggesting(REASON, values)
    }

    /// Keeps a step of the warm start at its usual number of episodes, where a memory of fixed size
    /// allows long matches.
    fn with_fewer_warm_tasks(&self) -> Result<Self> {
        const REASON: &str = "the length of a match";
        let Recipe { meta, warm_start, .. } = &self.recipe;
        let episodes = (meta.episodes as usize).max(USUAL_EPISODES);
        let fewer = |(key, tasks): (&'static str, usize)| {
            let is_due =
                meta.has_fixed_memory() && !matches!(self.origin(key), Origin::Fitted(REASON));
            is_due.then(|| (key, ((tasks * USUAL_EPISODES).div_ceil(episodes) as i64).into()))
        };
        let counts = [
            ("warm_start.tasks", warm_start.tasks),
            ("warm_start.single_tasks", warm_start.single_tasks),
        ];
        self.suggesting(REASON, counts.into_iter().filter_map(fewer).collect())
    }

    /// Sets those of `values` that neither the user nor a task's preset has set.
    fn suggesting(&self, reason: &'static str, mut values: Suggestions) -> Result<Self> {
        values.retain(|(key, _)| self.origin(key).is_general());
        self.fitting(reason, values)
    }

    /// Sets those of `values` that the user has not set.
    fn fitting(&self, reason: &'static str, values: Suggestions) -> Result<Self> {
        let changed = values.into_iter().filter(|(key, value)| self.values[key].value != *value);
        let layer: Layer =
            changed.map(|(key, value)| (key, Entry::new(value, Origin::Fitted(reason)))).collect();
        self.changed(|sources| sources.fitted.entries.extend(layer.entries))
    }
}

fn recipe(name: &str) -> Result<Suggestions> {
    Ok(presets::layer(&[name.into()])?
        .entries
        .into_iter()
        .map(|(key, entry)| (key, entry.value))
        .collect())
}

/// A preset that sets the length of a run was tuned with its notes and its recipe as they are.
fn is_tuned(plan: &Plan) -> bool {
    matches!(plan.origin("train.updates"), Origin::Preset(_))
}

fn asks_for_quotes(plan: &Plan) -> bool {
    plan.quotes_at(0) || plan.recipe.train.free_notes_from > 0
}

/// Whether quotes were asked for, or else nothing says or teaches what a note should be.
fn may_quote(plan: &Plan) -> bool {
    let train = &plan.recipe.train;
    let is_untaught = |env: &Plan| {
        env.origin("warm_start.note").is_general()
            && env.recipe.warm_start.demonstrations.as_os_str().is_empty()
    };
    let wording = ["prompt.wording.ask_note", "policy.note_lead", NOTES];
    let is_open = wording.iter().all(|key| plan.origin(key).is_general())
        && !is_tuned(plan)
        // An untrained baseline keeps its own words.
        && train.updates > 0
        && train.init_from.is_empty()
        && !plan.has_own_memory()
        && plan.environments().iter().all(is_untaught);
    plan.can_quote() && plan.writes_notes() && (asks_for_quotes(plan) || is_open)
}

fn may_replay_calls(plan: &Plan) -> bool {
    plan.recipe.train.replay_calls && plan.method.learning.is_none() && !is_tuned(plan)
}

/// Scripted play of each environment that is trained on.
struct Probe {
    trainer: Trainer,
    /// With each environment's index.
    played: Vec<(usize, Vec<MetaEpisode>)>,
}

impl Probe {
    fn of(plan: &Plan, world: &World) -> Result<Self> {
        // Every seed gets the same recipe.
        let trainer = Trainer::new(&roomy(plan)?.edited(|recipe| recipe.seed = 0)?, world);
        let trained = plan.environments().iter().enumerate().filter(|(_, env)| !env.is_held_out());
        let played =
            trained.map(|(index, _)| Ok((index, trainer.sample("sample", index, SAMPLES)?)));
        Ok(Self { played: played.collect::<Result<_>>()?, trainer })
    }

    /// Whether quotes were asked for, or every environment has no summary to teach and is too wordy to
    /// copy. Copies of any length would flood a memory of fixed size.
    fn suits_quotes(&self, plan: &Plan) -> bool {
        let is_wordy = |(_, played): &(usize, Vec<MetaEpisode>)| {
            let has_summary = episodes(played).any(|episode| episode.summary().is_some());
            (mean_tokens(played) > WORDY || plan.rewrites())
                && !(has_summary && plan.recipe.warm_start.steps > 0)
        };
        asks_for_quotes(plan) || self.played.iter().all(is_wordy)
    }

    fn finds_labels(&self) -> Result<bool> {
        self.played.iter().try_fold(true, |all, &(index, _)| {
            Ok(all && self.trainer.labelled_share(index, SAMPLES)? >= LABELLED)
        })
    }
}

fn mean_tokens(played: &[MetaEpisode]) -> usize {
    episodes(played).map(shown_tokens).sum::<usize>() / episodes(played).count().max(1)
}

/// The tokens of the observations of `episode`, where a line that repeats counts once.
fn shown_tokens(episode: &EpisodeRecord) -> usize {
    let seen = data::observations(episode);
    HashSet::<&str>::from_iter(seen.flat_map(|seen| seen.text.lines()))
        .into_iter()
        .map(rough_tokens)
        .sum()
}
