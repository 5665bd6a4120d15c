//! The keys of learning: the warm start, the updates, credit, advantages and the loss.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Schedule;
use super::key::Form;

const MAX_COUNT: f64 = 65_536.0;

section! {
    /// Imitation before RL.
    WarmStart {
        /// Steps of imitation before RL: random legal actions, and notes that state the facts.
        steps: u32 = 300_u32,
        /// Meta-episodes in a step.
        tasks: usize = 32_usize => within(1.0, MAX_COUNT),
        /// Further tasks in a step, each played once and with no note. They suit a teacher that
        /// always wins.
        single_tasks: usize = 0_usize => within(0.0, MAX_COUNT),
        /// A number, or [first, last] for a straight line.
        learning_rate: Schedule = [0.005, 0.0005] => form(Form::Schedule).within(0.0, 1.0),
        /// Imitate the environment's solver instead of random actions. Games have none.
        teacher: bool = false,
        /// With a teacher, the share of turns on which a random action is played, though not imitated.
        noise: f64 = 0.2 => within(0.0, 1.0),
        /// The share of random actions that are drawn from those that the memory mentions, whatever
        /// it says of them. That teaches the agent to read it.
        recall: f64 = 0.0 => within(0.0, 1.0).since(3),
        /// The note to imitate where the environment gives no summary. It may hold the episode's
        /// {actions}, its last {observation} and its {reward}.
        note: String = "I got {reward} with {actions}." => since(2),
        /// A file of transcripts to imitate instead, as `mage eval` writes them.
        demonstrations: PathBuf = "" => form(Form::Path).since(2),
    }
}

section! {
    /// The updates.
    Train {
        /// mage | lamer | gigpo | grpo
        method: Method = Method::Mage => one_of(&["mage", "lamer", "gigpo", "grpo"]),
        /// 0 stops after the warm start.
        updates: u32 = 1200_u32 => free(),
        /// Groups in an update.
        tasks: usize = 32_usize => within(1.0, MAX_COUNT),
        /// An update plays fewer groups where that keeps its distinct tokens near this number, and one
        /// on histories near 40% of it. 0 is no budget.
        token_budget: usize = 0_usize => since(6),
        /// Meta-episodes in a group.
        group: usize = 8_usize => within(1.0, MAX_COUNT),
        /// The members of a group meet the same luck, and differ only in the agent's own draws.
        shared_luck: bool = false => since(6),
        /// The most notes that an update draws for one prompt. Members that share one share its cost,
        /// and each tries it out. 0 gives every member its own.
        notes_per_prompt: u32 = 0_u32 => within(0.0, MAX_COUNT).since(6),
        /// A number, or [first, last] for a straight line.
        learning_rate: Schedule = [0.001, 0.00005] => form(Form::Schedule).within(0.0, 1.0),
        /// A step is shortened until it changes actions and notes by about this KL divergence a token
        /// at most. 0 is no limit.
        max_step_kl: f64 = 0.0 => within(0.0, 100.0).since(6),
        /// The updates that every [first, last] spans, after which it holds. 0 is all of them.
        schedule_updates: u32 = 0_u32,
        /// Move the tiny model's matrices by Muon and not AdamW, in the warm start too. A pretrained
        /// model, one wider than 256, and LoRA keep AdamW.
        muon: bool = false => since(3),
        /// Move LoRA's adapters by Muon and not AdamW.
        muon_adapters: bool = false => since(6),
        /// AdamW's decay.
        weight_decay: f64 = 0.01 => within(0.0, 1.0),
        /// The most that the norm of the whole gradient may be.
        max_grad_norm: f64 = 1.0 => within(1e-6, 1e6),
        /// Passes over each update's turns.
        epochs: u32 = 1_u32 => within(1.0, 256.0),
        /// The most turns in an optimiser step. An update's steps are of one size. 0 is all turns.
        minibatch: usize = 0_usize,
        /// Fill each step from all groups in turn. Every rank then has work, but fewer tokens are shared.
        spread: bool = false => since(0),
        /// Updates, or steps of the warm start, between checkpoints.
        checkpoint_every: u32 = 100_u32 => within(1.0, 1e8).free(),
        /// Recent checkpoints kept, beside the start and the best.
        keep: usize = 3_usize => within(1.0, 1e8).free(),
        /// Start from the model of this run folder, tokenizer included, with no warm start.
        init_from: String = "" => form(Form::Path),
        /// Which of its checkpoints: last, best, start or an update's number.
        init_checkpoint: String = "last" => since(2),
    }
}

/// A method of training.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Method {
    /// Meta-episodes, with differential credit.
    Mage,
    /// Meta-episodes, with cumulative credit.
    Lamer,
    /// Single episodes, with episode and step advantages.
    Gigpo,
    /// Single episodes, with the episode advantage alone.
    Grpo,
}

impl Method {
    /// Whether it trains on meta-episodes, and so has a memory.
    pub(crate) fn is_meta(self) -> bool {
        matches!(self, Self::Mage | Self::Lamer)
    }

    pub(crate) fn credit(self) -> CreditKind {
        match self {
            Self::Mage => CreditKind::Differential,
            Self::Lamer => CreditKind::Cumulative,
            Self::Gigpo | Self::Grpo => CreditKind::Single,
        }
    }

    pub(crate) fn has_step_advantage(self) -> bool {
        self != Self::Grpo
    }
}

section! {
    /// From rewards to scores and returns.
    Credit {
        /// auto (the method's own) | differential | cumulative | single
        kind: CreditKind = CreditKind::Auto
            => one_of(&["auto", "differential", "cumulative", "single"]),
        /// The discount within an episode.
        gamma_step: f64 = 0.95 => within(0.0, 1.0),
        /// The discount across episodes.
        gamma_traj: f64 = 0.6 => within(0.0, 1.0),
        /// Multiplies rewards in training. Reports keep the environment's units.
        reward_scale: f64 = 1.0 => within(1e-6, 1e6),
        /// Taken from the score of a turn with an invalid response.
        invalid_penalty: f64 = 0.5,
        /// The most taken from the score of a turn whose free text is long.
        length_penalty: f64 = 0.0,
    }
}

/// What an episode is credited with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CreditKind {
    /// The method's own.
    Auto,
    /// Its gain over the episode before, and later gains.
    Differential,
    /// Its own rewards, and later episodes'.
    Cumulative,
    /// Its own rewards alone.
    Single,
}

section! {
    /// From scores and returns to advantages.
    Advantage {
        /// The weight of the episode advantage. grpo and gigpo need it, so there 0 means 1.
        episode: f64 = 1.0,
        /// The weight of the step advantage. grpo leaves it out.
        step: f64 = 1.0,
        /// Divide each by its set's standard deviation.
        normalise: bool = false,
        /// An ablation: each member of a group meets an opponent of its own.
        mixed_groups: bool = false,
        /// An ablation when false: in a mixed group, anchors mix opponents too.
        anchor_by_opponent: bool = true,
        /// Anchors are kept apart by episode.
        anchor_by_episode: bool = false,
        /// A turn's anchor is its whole prompt, so that it is compared only with answers to the same.
        anchor_by_prompt: bool = false => since(6),
        /// The step advantage compares only what a turn can change: its return without the previous
        /// episode's reward, less its own penalties.
        causal: bool = false => since(3),
        /// A turn that is alone at its anchor is compared with all the turns of its episode.
        fallback: bool = false => since(3),
    }
}

section! {
    /// From advantages to a loss.
    Loss {
        /// PPO's clip, on both sides.
        clip: f64 = 0.2 => within(0.0, 1.0),
        /// The most that a ratio counts for under a negative advantage.
        dual_clip: f64 = 3.0 => within(1.0, 1e8),
        /// Take one mean over all tokens, as the paper does, and not one each for actions and notes.
        pooled: bool = false,
        /// Divide advantages by the standard deviation of the update's episode rewards, so that the
        /// same entropy and KL terms suit rewards of any size.
        standardise: bool = false => since(3),
        /// Bound the KL term's slope, and not its value, so that it still pulls back a token that has
        /// become rare. The paper bounds the value.
        soft_kl_cap: bool = true => since(5),
        ;
        /// The actions' part.
        action: LossPart,
        /// The notes' part.
        note: LossPart,
    }
}

section! {
    /// The loss on actions, or on notes.
    LossPart {
        /// The weight of this part of the loss.
        weight: f64 = 1.0 => under("loss.note.", 0.6),
        /// The entropy bonus: a number, or [first, last].
        entropy: Schedule = [0.6, 0.0] => form(Form::Schedule).under("loss.note.", 0.0),
        /// The pull towards the policy as RL began: a number, or [first, last].
        kl: Schedule = 0.0 => form(Form::Schedule).under("loss.note.", 2.4),
        /// Divide entropy and kl by the episodes trained on. Differential credit shares one episode's worth of
        /// reward among all, so the same values then suit any number of them.
        divide_by_episodes: bool = false => since(5),
    }
}
