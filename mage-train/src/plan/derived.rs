//! What follows from several keys together.

use mage_context::{KnownWords, Layout, Memory, Style};
use mage_env::seed;
use mage_policy::{Device, Sampling, Settings};
use mage_population::GameKind;

use super::Plan;
use crate::envs::Hosting;
use crate::error::{Error, Result};
use crate::names::Checkpoint;
use crate::parts::Role;
use crate::recipe::{Answering, ModelKind, NoteForm};

/// Tokens allowed for a listed action, and for the marks around thinking.
const LISTED_ACTION: usize = 128;

impl Plan {
    /// How to hold and run the model on `device`.
    pub fn settings(&self, device: Device) -> Settings {
        let policy = &self.recipe.policy;
        let mut settings = Settings::default();
        settings.device = device;
        settings.precision = policy.precision;
        settings.moments = policy.moments;
        settings.lora_rank = policy.lora_rank;
        settings.lora_layers = policy.lora_layers;
        settings.lora_alpha = policy.lora_alpha as f32;
        settings.system = self.recipe.prompt.system.clone();
        settings.seed = seed::derive("adapters", &[self.recipe.seed]);
        let listed = if self.quotes_at(0) { Layout::PASSAGE_BYTES } else { LISTED_ACTION };
        let response =
            policy.thinking_budget + policy.action_tokens.max(policy.note_tokens) + listed;
        settings.context = self.recipe.prompt.max_tokens + response;
        let or_planned = |size: usize| if size == 0 { Settings::PLANNED } else { size };
        settings.micro_batch = or_planned(policy.micro_batch);
        settings.cache_tokens = or_planned(policy.cache_tokens);
        settings.recompute = policy.recompute;
        settings.thinking = policy.thinking || policy.thinking_budget > 0;
        settings.portable = policy.portable;
        settings
    }

    /// How to hold and run a model that only plays, and so needs no memory for training.
    pub fn playing_settings(&self, device: Device) -> Settings {
        let mut settings = self.settings(device);
        settings.training = false;
        settings
    }

    /// Whether any loss reads the reference.
    pub(crate) fn reads_reference(&self) -> bool {
        let has_term =
            !(self.recipe.loss.action.kl.is_zero() && self.recipe.loss.note.kl.is_zero());
        let method = &self.method;
        let by_objective = has_term || method.objective.reads_reference();
        method.learning.as_ref().map_or(by_objective, |learning| learning.reads_reference())
    }

    /// Whether an episode's prompt holds anything of the earlier ones.
    pub fn has_memory(&self) -> bool {
        (self.recipe.meta.memory != Memory::None || self.has_own_memory())
            && self.training_episodes() > 1
    }

    /// Whether the method or a program has a memory in place of `meta.memory`.
    pub(crate) fn has_own_memory(&self) -> bool {
        self.method.has_own_memory || self.has_part(Role::Memory)
    }

    /// Whether a later episode reads a note on an earlier one.
    pub(crate) fn writes_notes(&self) -> bool {
        self.has_memory() && self.method.memory.takes_notes()
    }

    /// Whether each note rewrites one memory of fixed size.
    pub(crate) fn rewrites(&self) -> bool {
        self.recipe.meta.memory == Memory::Rewrite && !self.has_own_memory()
    }

    /// Whether the notes of `update`, and of the policy that it leaves, are quotes.
    pub(crate) fn quotes_at(&self, update: u32) -> bool {
        let is_freed = (1..=update).contains(&self.recipe.train.free_notes_from);
        self.recipe.policy.notes == NoteForm::Quotes && self.can_quote() && !is_freed
    }

    /// Quoting needs constrained decoding of a local model's own words.
    pub(crate) fn can_quote(&self) -> bool {
        let policy = &self.recipe.policy;
        policy.decoding == Answering::Constrained
            && !self.is_served()
            && policy.known_words.is_empty()
    }

    /// Whether `update` prepares for free notes, by imitating quotes over the whole vocabulary.
    pub(crate) fn imitates_quotes_at(&self, update: u32) -> bool {
        self.recipe.train.free_notes_from > 0
            && self.quotes_at(update)
            && update > self.replay_updates()
    }

    /// Whether its model is behind a chat endpoint.
    pub fn is_served(&self) -> bool {
        self.model() == ModelKind::Served
    }

    /// Whether its tokenizer has only the words of the tasks that it trains on.
    pub(crate) fn has_task_vocabulary(&self) -> bool {
        self.model() == ModelKind::Tiny && self.recipe.policy.known_words.is_empty()
    }

    pub(crate) fn game(&self) -> Option<GameKind> {
        if let Hosting::Game(game) = self.builtin().hosting {
            Some(game(&self.recipe))
        } else {
            None
        }
    }

    /// Whether the environment is a user's own, or follows a standard.
    pub(crate) fn is_outside(&self) -> bool {
        matches!(self.builtin().hosting, Hosting::Program(_) | Hosting::Standard(_))
    }

    /// Whether the environment is a package of games, with bots of its own.
    pub(crate) fn is_game_package(&self) -> bool {
        matches!(self.builtin().hosting, Hosting::GamePackage(_))
    }

    /// The environment's name, with its game's if it has several.
    pub(crate) fn environment(&self) -> String {
        let env = &self.recipe.env;
        if self.is_game_package() { format!("{} {}", env.name, env.game) } else { env.name.clone() }
    }

    /// A sentence to show beside its figures, where generated tasks stand in for missing data.
    pub fn stand_in(&self) -> Option<&'static str> {
        self.environments().iter().find_map(|env| (env.builtin().stand_in)(&env.recipe))
    }

    /// The words of `env.command` after the program, but for those that are files.
    pub(crate) fn arguments(&self) -> Vec<&String> {
        let words = self.trained().flat_map(|env| env.recipe.env.command.iter().skip(1));
        words.filter(|word| !std::path::Path::new(word).is_absolute()).collect()
    }

    /// A served model has no weights here.
    pub(crate) fn refuse_served(&self) -> Result<()> {
        if !self.is_served() {
            return Ok(());
        }
        let cause = "a served model can be evaluated, but not trained. It can fill the memory of \
            a method that leaves it frozen, and its transcripts can teach a local one, through \
            warm_start.demonstrations";
        Err(self.error("policy.url", cause))
    }

    pub(crate) fn init_checkpoint(&self) -> Result<Checkpoint> {
        let parsed = self.recipe.train.init_checkpoint.parse();
        parsed.map_err(|error: Error| self.error("train.init_checkpoint", error))
    }

    /// The first updates, whose prompts show histories in place of the built-in notes.
    pub(crate) fn history_updates(&self) -> u32 {
        let meta = &self.recipe.meta;
        let applies = self.has_memory()
            && meta.memory.has_notes()
            && !self.rewrites()
            && !self.has_own_memory()
            && meta.replay_share == 0.0;
        if applies { (meta.history_share * f64::from(self.schedule_updates())) as u32 } else { 0 }
    }

    /// The first updates, which are on replays.
    pub(crate) fn replay_updates(&self) -> u32 {
        let applies = self.has_memory() && self.method.learning.is_none();
        if applies {
            (self.recipe.meta.replay_share * f64::from(self.schedule_updates())) as u32
        } else {
            0
        }
    }

    /// The first updates, on histories or on replays, whose cost says nothing of the later ones'.
    pub(crate) fn early_updates(&self) -> u32 {
        self.history_updates().max(self.replay_updates())
    }

    /// The turns after which an episode of update `update` is cut short, if any are.
    pub(crate) fn turn_limit(&self, update: u32) -> Option<usize> {
        let limit = self.recipe.meta.turn_limit.at(update, self.schedule_updates());
        (limit > 0.0).then(|| limit.round().max(1.0) as usize)
    }

    pub(crate) fn layout(&self) -> Layout {
        let prompt = &self.recipe.prompt;
        let mut layout = Layout::default();
        // A server's own context is its limit.
        let is_unlimited = self.is_served() && !self.is_given("prompt.max_tokens");
        layout.max_tokens = if is_unlimited { usize::MAX } else { prompt.max_tokens };
        layout.memory_tokens = self.recipe.meta.memory_tokens;
        layout.recent_steps = Some(prompt.recent_steps);
        layout.earlier_observations = prompt.earlier_observations;
        layout.list_actions = prompt.list_actions;
        layout.show_reward = prompt.show_reward;
        layout.wording = prompt.wording.clone();
        layout.style = if self.recipe.policy.decoding == Answering::Free {
            Style::Tagged
        } else {
            Style::Bare
        };
        layout
    }

    /// The model's words, if it reads all others as spare tokens.
    pub(crate) fn known_words(&self) -> Option<KnownWords> {
        let words = &self.recipe.policy.known_words;
        (!words.is_empty()).then(|| KnownWords::new(words))
    }

    /// Episodes in a meta-episode of training.
    pub(crate) fn training_episodes(&self) -> u32 {
        if self.method.single_episodes { 1 } else { self.recipe.meta.episodes }
    }

    /// The mean of that over the environments, by their weights.
    pub(crate) fn mean_episodes(&self) -> f64 {
        let sum: f64 =
            self.trained().map(|env| f64::from(env.training_episodes()) * env.weight()).sum();
        sum / self.trained().map(Self::weight).sum::<f64>()
    }

    pub(crate) fn has_league(&self) -> bool {
        self.trained().any(|env| env.recipe.has_league())
    }

    /// Single-episode methods get larger groups, so that every method plays as many episodes.
    pub(crate) fn group_size(&self) -> usize {
        self.recipe.train.group * (self.recipe.meta.episodes / self.training_episodes()) as usize
    }

    pub(crate) fn schedule_updates(&self) -> u32 {
        let train = &self.recipe.train;
        if train.schedule_updates == 0 { train.updates } else { train.schedule_updates }
    }

    pub(crate) fn warm_steps(&self) -> u32 {
        let is_new = self.recipe.train.init_from.is_empty() && !self.is_served();
        if is_new { self.recipe.warm_start.steps } else { 0 }
    }

    /// Whether RL starts from a tiny model that has imitated only random actions, in every environment.
    pub(crate) fn starts_at_random(&self) -> bool {
        let is_new = self.model() == ModelKind::Tiny && self.recipe.train.init_from.is_empty();
        is_new && !(self.warm_steps() > 0 && self.has_teaching())
    }

    /// Whether a teacher, hindsight or demonstrations would give the warm start its actions, in any environment.
    pub(crate) fn has_teaching(&self) -> bool {
        self.environments().iter().any(|env| {
            let keys = &env.recipe.warm_start;
            keys.teacher || keys.hindsight || !keys.demonstrations.as_os_str().is_empty()
        })
    }

    /// Whether the policy is an adapter whose start writes notes that no script chose the content of.
    pub(crate) fn has_untaught_notes(&self) -> bool {
        let is_untaught = self.warm_steps() == 0 || self.quotes_at(0);
        self.writes_notes() && is_untaught && self.recipe.policy.lora_rank > 0
    }

    pub(crate) fn eval_sampling(&self) -> Sampling {
        let mut sampling = Sampling::new(self.recipe.eval.temperature as f32);
        sampling.top_k = self.recipe.eval.top_k;
        sampling.top_p = self.recipe.eval.top_p as f32;
        sampling
    }
}
