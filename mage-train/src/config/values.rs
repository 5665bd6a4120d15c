//! The configuration as typed values. `presets/defaults.toml` says what each means.

use std::path::PathBuf;

use mage_context::Memory;
use mage_policy::{Moments, Precision, Tiny};
use mage_population::Member;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Values {
    pub seed: u64,
    pub env: Env,
    pub population: Population,
    pub meta: Meta,
    pub prompt: mage_context::Layout,
    pub policy: Policy,
    pub warm_start: WarmStart,
    pub train: Train,
    pub credit: Credit,
    pub advantage: Advantage,
    pub loss: Loss,
    pub eval: Eval,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Env {
    pub name: String,
    pub same_deal: bool,
    pub boxes: usize,
    pub data: PathBuf,
    pub train_split: String,
    pub test_split: String,
    pub game: String,
    pub python: PathBuf,
    pub command: Vec<String>,
    pub workers: usize,
    pub timeout: f64,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Population {
    pub seat: String,
    pub opponents: Vec<Member>,
    /// Evaluation has none: it always draws by weight.
    #[serde(default)]
    pub sampling: String,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Meta {
    pub episodes: u32,
    pub memory: Memory,
    pub stop_on_win: bool,
    pub max_turns: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Decoding {
    Constrained,
    Free,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Policy {
    pub model: String,
    pub decoding: Decoding,
    pub temperature: f32,
    pub action_tokens: usize,
    pub note_tokens: usize,
    pub thinking: bool,
    pub thinking_budget: usize,
    pub lora_rank: usize,
    pub lora_layers: usize,
    pub lora_alpha: f32,
    pub precision: Precision,
    pub moments: Moments,
    pub micro_batch: usize,
    pub cache_tokens: usize,
    pub recompute: bool,
    pub portable: bool,
    pub tiny: Tiny,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct WarmStart {
    pub steps: u32,
    pub tasks: usize,
    pub single_tasks: usize,
    pub learning_rate: Schedule,
    pub teacher: bool,
    pub noise: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Method {
    Mage,
    Lamer,
    Gigpo,
    Grpo,
}

impl Method {
    /// Whether it trains on meta-episodes, and so has a memory.
    pub fn is_meta(self) -> bool {
        matches!(self, Self::Mage | Self::Lamer)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Train {
    pub method: Method,
    pub updates: u32,
    pub tasks: usize,
    pub group: usize,
    pub learning_rate: Schedule,
    pub schedule_updates: u32,
    pub weight_decay: f32,
    pub max_grad_norm: f32,
    pub epochs: u32,
    pub minibatch: usize,
    pub spread: bool,
    pub checkpoint_every: u32,
    pub keep: usize,
    pub init_from: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CreditKind {
    Auto,
    Differential,
    Cumulative,
    Single,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Credit {
    pub kind: CreditKind,
    pub gamma_step: f64,
    pub gamma_traj: f64,
    pub reward_scale: f64,
    pub invalid_penalty: f64,
    pub length_penalty: f64,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Advantage {
    pub episode: f64,
    pub step: f64,
    pub normalise: bool,
    pub mixed_groups: bool,
    pub anchor_by_opponent: bool,
    pub anchor_by_episode: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Loss {
    pub clip: f64,
    pub dual_clip: f64,
    pub pooled: bool,
    pub action: LossPart,
    pub note: LossPart,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct LossPart {
    pub weight: f64,
    pub entropy: Schedule,
    pub kl: Schedule,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Eval {
    pub every: u32,
    pub validation_tasks: u32,
    pub tasks: u32,
    pub batch: usize,
    pub temperature: f32,
    pub top_p: f32,
    pub top_k: usize,
    #[serde(flatten)]
    pub population: Population,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(untagged)]
pub(crate) enum Schedule {
    Constant(f64),
    Line([f64; 2]),
}

impl Schedule {
    pub fn is_zero(self) -> bool {
        matches!(self, Self::Constant(0.0) | Self::Line([0.0, 0.0]))
    }

    /// The value at `step` of `steps`, counted from 1. Past the last step it holds.
    pub fn at(self, step: u32, steps: u32) -> f64 {
        match self {
            Self::Constant(value) => value,
            Self::Line([first, last]) => {
                let done = f64::from(step.saturating_sub(1)) / f64::from(steps.max(2) - 1);
                first + (last - first) * done.min(1.0)
            }
        }
    }
}
