//! What follows from several keys together.

use mage_context::{Layout, Memory, Style};
use mage_env::seed;
use mage_policy::{Device, Sampling, Settings};
use mage_population::{GameKind, Pool, Seats, check_opponent};

use super::Config;
use super::values::{CreditKind, Decoding, Method, Population};
use crate::error::Result;

/// The most meta-episodes in an update.
const MAX_BATCH: usize = 1 << 20;
/// Tokens allowed for the spelling of a listed action, and for the marks around thinking.
const SPELLING: usize = 128;

impl Config {
    /// How to hold and run the model on `device`.
    pub fn settings(&self, device: Device) -> Settings {
        let policy = &self.values.policy;
        let mut settings = Settings::default();
        settings.device = device;
        settings.precision = policy.precision;
        settings.moments = policy.moments;
        settings.lora_rank = policy.lora_rank;
        settings.lora_layers = policy.lora_layers;
        settings.lora_alpha = policy.lora_alpha;
        settings.seed = seed::derive("adapters", &[self.values.seed]);
        let response =
            policy.thinking_budget + policy.action_tokens.max(policy.note_tokens) + SPELLING;
        settings.context = self.values.prompt.max_tokens + response;
        let or_planned = |size: usize| if size == 0 { Settings::PLANNED } else { size };
        settings.micro_batch = or_planned(policy.micro_batch);
        settings.cache_tokens = or_planned(policy.cache_tokens);
        settings.recompute = policy.recompute;
        settings.thinking = policy.thinking || policy.thinking_budget > 0;
        settings.portable = policy.portable;
        settings
    }

    /// The same for a model that only plays, and needs no memory for learning.
    pub fn playing_settings(&self, device: Device) -> Settings {
        let mut settings = self.settings(device);
        settings.training = false;
        settings
    }

    /// Whether any loss reads the reference.
    pub(crate) fn has_kl(&self) -> bool {
        !(self.values.loss.action.kl.is_zero() && self.values.loss.note.kl.is_zero())
    }

    /// Whether an episode's prompt holds anything of the earlier ones.
    pub fn has_memory(&self) -> bool {
        self.layout().memory != Memory::None && self.values.meta.episodes > 1
    }

    pub(super) fn check(&self) -> Result<()> {
        let values = &self.values;
        if values.train.tasks * self.group_size() > MAX_BATCH {
            return Err(self.error(
                "train.tasks",
                format!("an update may have at most {MAX_BATCH} meta-episodes"),
            ));
        }
        match (values.policy.decoding, values.policy.thinking, values.policy.thinking_budget) {
            (Decoding::Free, _, 1..) => {
                let cause = "it is for constrained decoding; a free response's limit is \
                    policy.action_tokens";
                return Err(self.error("policy.thinking_budget", cause));
            }
            (Decoding::Constrained, true, 0) => {
                return Err(self.error(
                    "policy.thinking",
                    "under constrained decoding it needs a policy.thinking_budget",
                ));
            }
            _ => {}
        }
        if self.game().is_some() && values.warm_start.teacher {
            return Err(self.error("warm_start.teacher", "a game has no teacher"));
        }
        if self.pool()?.is_none() && self.game().is_some() {
            return Err(self.error("population.opponents", "a game needs at least one opponent"));
        }
        if self.is_prioritised() && (self.pool()?.is_none() || values.advantage.mixed_groups) {
            let cause = "prioritised needs opponents, and groups that each meet one of them";
            return Err(self.error("population.sampling", cause));
        }
        self.eval_pool().map(drop)
    }

    pub(crate) fn game(&self) -> Option<GameKind> {
        match self.values.env.name.as_str() {
            "kuhn" => Some(GameKind::Kuhn { same_deal: self.values.env.same_deal }),
            "tictactoe" => Some(GameKind::TicTacToe),
            _ => None,
        }
    }

    pub(crate) fn is_prioritised(&self) -> bool {
        self.values.population.sampling == "prioritised"
    }

    /// Whom training meets.
    pub(crate) fn pool(&self) -> Result<Option<Pool>> {
        let population = &self.values.population;
        self.pool_of("population.opponents", population, &population.seat)
    }

    /// Whom evaluation meets.
    pub(crate) fn eval_pool(&self) -> Result<Option<Pool>> {
        let (own, training) = (&self.values.eval.population, &self.values.population);
        let seat = if own.seat.is_empty() { &training.seat } else { &own.seat };
        self.pool_of("eval.opponents", if own.opponents.is_empty() { training } else { own }, seat)
    }

    fn pool_of(&self, key: &str, population: &Population, seat: &str) -> Result<Option<Pool>> {
        if population.opponents.is_empty() {
            return Ok(None);
        }
        let (name, mut members) = (&self.values.env.name, Vec::new());
        for member in &population.opponents {
            members.push(match self.game() {
                Some(game) => {
                    check_opponent(game, &member.name)
                        .map_err(|error| self.error(key, format!("in {name}, {error}")))?;
                    (member.name.to_lowercase(), member.weight)
                }
                None if name == "process" => (member.name.clone(), member.weight),
                None => return Err(self.error(key, format!("{name} has no opponents"))),
            });
        }
        let seats = match seat {
            "first" => Seats::First,
            "second" => Seats::Second,
            _ => Seats::Both,
        };
        Pool::new(members, seats).map(Some).map_err(|error| self.error(key, error))
    }

    pub(crate) fn layout(&self) -> Layout {
        let mut layout = self.values.prompt.clone();
        layout.memory =
            if self.values.train.method.is_meta() { self.values.meta.memory } else { Memory::None };
        layout.style =
            if self.values.policy.decoding == Decoding::Free { Style::Tagged } else { Style::Bare };
        layout
    }

    /// Episodes in a meta-episode of training.
    pub(crate) fn training_episodes(&self) -> u32 {
        if self.values.train.method.is_meta() { self.values.meta.episodes } else { 1 }
    }

    /// Single-episode methods get larger groups, so that every method plays as many episodes.
    pub(crate) fn group_size(&self) -> usize {
        self.values.train.group * (self.values.meta.episodes / self.training_episodes()) as usize
    }

    pub(crate) fn credit_kind(&self) -> CreditKind {
        match (self.values.credit.kind, self.values.train.method) {
            (CreditKind::Auto, Method::Mage) => CreditKind::Differential,
            (CreditKind::Auto, Method::Lamer) => CreditKind::Cumulative,
            (CreditKind::Auto, _) => CreditKind::Single,
            (kind, _) => kind,
        }
    }

    pub(crate) fn schedule_updates(&self) -> u32 {
        let train = &self.values.train;
        if train.schedule_updates == 0 { train.updates } else { train.schedule_updates }
    }

    pub(crate) fn warm_steps(&self) -> u32 {
        if self.values.train.init_from.is_empty() { self.values.warm_start.steps } else { 0 }
    }

    pub(crate) fn eval_sampling(&self) -> Sampling {
        let mut sampling = Sampling::new(self.values.eval.temperature);
        (sampling.top_k, sampling.top_p) = (self.values.eval.top_k, self.values.eval.top_p);
        sampling
    }
}
