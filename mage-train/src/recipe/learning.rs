//! The keys of learning: the warm start, the updates, credit, advantages and the loss.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::key::Form;
use super::{MethodName, NoteForm, Recipe, Schedule};

const MAX_COUNT: f64 = 65_536.0;

fn has_warm_start(recipe: &Recipe) -> bool {
    recipe.warm_start.steps > 0
}

section! {
    /// Supervised fine-tuning before RL.
    WarmStartKeys {
        /// Steps of supervised fine-tuning before RL: random legal actions, and notes that state the facts.
        steps: u32 = 300_u32,
        /// Meta-episodes in a step.
        tasks: usize = 16_usize => within(1.0, MAX_COUNT).only(has_warm_start),
        /// Further tasks in a step, each played once and with no note. They suit a teacher that
        /// always wins. With meta.replay_share and no teacher they teach replays' labels instead, and
        /// the other tasks then teach only notes.
        single_tasks: usize = 0_usize => within(0.0, MAX_COUNT).only(has_warm_start),
        /// End a meta-episode at its first win, so that notes are taught only on lost episodes. It suits
        /// a teacher that often loses.
        stop_on_win: bool = false => only(has_warm_start),
        /// A number, or [first, last] for a straight line.
        learning_rate: Schedule = [0.006, 0.002] => form(Form::Schedule).within(0.0, 1.0).only(has_warm_start),
        /// Imitate the environment's solver instead of random actions. Games have none.
        teacher: bool = false => only(has_warm_start),
        /// With no teacher, imitate random play as if it had aimed at the goals that it reached, in
        /// single_tasks. The other tasks then teach only notes. The environment must name its goals.
        hindsight: bool = false => only(has_warm_start),
        /// With a teacher, the share of turns on which a random action is played, though not imitated.
        noise: f64 = 0.2 => within(0.0, 1.0).only(|recipe| has_warm_start(recipe) && recipe.warm_start.teacher),
        /// The share of random actions that are drawn from those that the memory mentions, whatever
        /// it says of them. That teaches the agent to read it.
        recall: f64 = 0.5 => within(0.0, 1.0).only(has_warm_start),
        /// The note to imitate where the environment gives no summary. It may hold the episode's
        /// {actions}, its last {observation} and its {reward}.
        note: String = "I got {reward} with {actions}. {observation}" => only(has_warm_start),
        /// A file of transcripts to imitate instead, as `mage eval` writes them.
        demonstrations: PathBuf = "" => form(Form::Path).only(has_warm_start),
    }
}

section! {
    /// The updates.
    TrainKeys {
        /// mage | lamer | gigpo | grpo | a-mem | memento | graph-memory | sge | rema | stepagent |
        /// metacure | sac-glam
        method: MethodName = MethodName::Mage => one_of(&MethodName::ALL),
        /// 0 stops after the warm start.
        updates: u32 = 600_u32 => free(),
        /// Groups in an update.
        tasks: usize = 16_usize => within(1.0, MAX_COUNT),
        /// An update plays fewer groups where that keeps its distinct tokens near this number, and one
        /// on histories near 40% of it. 0 is no budget.
        token_budget: usize = 0_usize,
        /// In a mix, move the weights toward the environments whose reward is changing fastest.
        follow_progress: bool = false => only(|recipe| !recipe.mix.is_empty()),
        /// Meta-episodes in a group. Unless you set it, it shrinks until two groups fit the budget.
        group: usize = 8_usize => within(1.0, MAX_COUNT),
        /// The most notes that an update draws for one prompt. Members that share one share its cost,
        /// and each tries it out. 0 gives every member its own.
        notes_per_prompt: u32 = 0_u32 => within(0.0, MAX_COUNT),
        /// The most different first episodes that a group plays. Members that share one share its cost.
        /// 0 gives every member its own.
        first_episodes: u32 = 0_u32 => within(0.0, MAX_COUNT),
        /// The update from which notes that began as quotes are free text. Those between the
        /// replays and it also imitate the policy's best-paid quotes. 0 is never.
        free_notes_from: u32 = 0_u32 => free().only(|recipe| recipe.policy.notes == NoteForm::Quotes),
        /// Where actions are tool calls, replays episodes with other calls after each update, and imitates
        /// the best paid.
        replay_calls: bool = false,
        /// A number, or [first, last] for a straight line.
        learning_rate: Schedule = [0.005, 0.0002] => form(Form::Schedule).within(0.0, 1.0),
        /// A step is shortened until it changes actions and notes by about this KL divergence a token
        /// at most. 0 is no limit.
        max_step_kl: f64 = 0.0 => within(0.0, 100.0),
        /// The updates that every [first, last] spans, after which it holds. 0 is all of them.
        schedule_updates: u32 = 0_u32,
        /// Move the tiny model's matrices, or a pretrained model's adapters, by Muon and not AdamW.
        /// A tiny model that is wider than 256, or has adapters, keeps AdamW.
        muon: bool = true,
        /// AdamW's decay.
        weight_decay: f64 = 0.01 => within(0.0, 1.0),
        /// The most that the norm of the whole gradient may be.
        max_grad_norm: f64 = 1.0 => within(1e-6, 1e6),
        /// Passes over each update's turns.
        epochs: u32 = 1_u32 => within(1.0, 256.0),
        /// The most turns in an optimiser step. An update's steps are of one size. 0 is all turns.
        minibatch: usize = 0_usize,
        /// Fill each step from all groups in turn. Every rank then has work, but fewer tokens are shared.
        spread: bool = false => only(|recipe| recipe.train.minibatch > 0),
        /// Updates, or steps of the warm start, between checkpoints.
        checkpoint_every: u32 = 100_u32 => within(1.0, 1e8).free(),
        /// Recent checkpoints kept, beside the start and the best.
        keep: usize = 3_usize => within(1.0, 1e8).free(),
        /// Start from the model of this run folder, tokenizer included, with no warm start.
        init_from: String = "" => form(Form::Path),
        /// Which of its checkpoints: last, best, start or an update's number.
        init_checkpoint: String = "last" => only(|recipe| !recipe.train.init_from.is_empty()),
    }
}

section! {
    /// From rewards to scores and returns.
    CreditKeys {
        /// auto (the method's own) | differential | cumulative | single
        kind: CreditKind = CreditKind::Auto
            => one_of(&["auto", "differential", "cumulative", "single"]),
        /// The discount within an episode.
        gamma_step: f64 = 0.95 => within(0.0, 1.0),
        /// The discount across episodes. At the paper's 0.6 a second probe barely pays.
        gamma_traj: f64 = 0.7 => within(0.0, 1.0),
        /// Multiplies rewards in training. Reports keep the environment's units.
        reward_scale: f64 = 1.0 => within(1e-6, 1e6),
        /// Taken from the score of a turn with an invalid response.
        invalid_penalty: f64 = 0.5,
        /// The most taken from the score of a turn whose free text or quotes are long.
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
    AdvantageKeys {
        /// The weight of the episode advantage. grpo and gigpo need it, so there 0 means 1.
        episode: f64 = 0.0,
        /// The weight of the step advantage. grpo leaves it out.
        step: f64 = 1.0,
        /// Divide each by its set's standard deviation.
        normalise: bool = false,
        /// An ablation: each member of a group meets an opponent of its own.
        mixed_groups: bool = false,
        /// An ablation when false: in a mixed group, anchors mix opponents too.
        anchor_by_opponent: bool = true => only(|recipe| recipe.advantage.mixed_groups),
        /// Anchors are kept apart by episode.
        anchor_by_episode: bool = true,
        /// A turn's anchor is its whole prompt, so that it is compared only with answers to the same.
        /// The members of a group then share their luck, so that they meet the same prompts.
        anchor_by_prompt: bool = false,
        /// The step advantage compares only what a turn can change: its return without the previous
        /// episode's reward, less its own penalties.
        causal: bool = true,
        /// A turn that is alone at its anchor is compared with all the turns of its episode.
        fallback: bool = true,
    }
}

section! {
    /// From advantages to a loss.
    LossKeys {
        /// ppo | dr-grpo | dapo | gspo | cispo
        objective: ObjectiveName = ObjectiveName::Ppo
            => one_of(&["ppo", "dr-grpo", "dapo", "gspo", "cispo"]),
        /// How far a ratio may go from 1: auto (the objective's own), a number, or [below, above].
        clip: Clip = Clip::Auto => form(Form::Clip).within(0.0, 100.0),
        /// ppo: the most that a ratio counts for under a negative advantage.
        dual_clip: f64 = 3.0 => within(1.0, 1e8).only(|recipe| recipe.loss.objective == ObjectiveName::Ppo),
        /// Take one mean over all tokens, as the paper does, and not one each for actions and notes.
        pooled: bool = false,
        /// Divide advantages by the standard deviation of the update's episode rewards, so that the
        /// same entropy and KL terms suit rewards of any size. A mix always divides by each
        /// environment's own.
        standardise: bool = true => only(|recipe| recipe.mix.is_empty()),
        /// Bound the KL term's slope, and not its value, so that it still pulls back a token that has
        /// become rare. The paper bounds the value.
        soft_kl_cap: bool = true,
        ;
        /// The actions' part.
        action: ActionLossKeys,
        /// The notes' part.
        note: NoteLossKeys,
    }
}

/// One of the built-in [objectives](crate::parts::Objective).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ObjectiveName {
    /// [`Ppo`](crate::parts::Ppo).
    Ppo,
    /// [`DrGrpo`](crate::parts::DrGrpo).
    DrGrpo,
    /// [`Dapo`](crate::parts::Dapo).
    Dapo,
    /// [`Gspo`](crate::parts::Gspo).
    Gspo,
    /// [`Cispo`](crate::parts::Cispo).
    Cispo,
}

/// How far a ratio may go from 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Clip {
    /// The objective's own.
    Auto,
    /// The same on both sides.
    #[serde(untagged)]
    Both(f64),
    /// Below, and above.
    #[serde(untagged)]
    Each([f64; 2]),
}

impl Clip {
    /// Below and above, for an objective whose `own` are these.
    pub(crate) fn or(self, own: [f64; 2]) -> [f64; 2] {
        match self {
            Self::Auto => own,
            Self::Both(both) => [both; 2],
            Self::Each(each) => each,
        }
    }
}

section! {
    /// The loss on actions.
    ActionLossKeys {
        /// The weight of this part of the loss.
        weight: f64 = 1.0,
        /// The entropy bonus: a number, or [first, last].
        entropy: Schedule = [0.15, 0.0] => form(Form::Schedule),
        /// The pull towards the policy as RL began: a number, or [first, last]. Unlike the entropy
        /// bonus, it revives an action that has become rare.
        kl: Schedule = [0.3, 0.0] => form(Form::Schedule),
        /// Divide entropy and kl by the episodes trained on. Differential credit shares one episode's
        /// worth of reward among all, so the same values then suit any number of them.
        divide_by_episodes: bool = true,
        /// Divide them by the actions of each episode too, since a long one fails if any goes astray.
        divide_by_actions: bool = true,
        /// Where episodes have several actions, the push away from one that has no advantage, times how
        /// far its group's last episodes fell short: a number, or [first, last].
        unlikelihood: Schedule = [0.12, 0.06] => form(Form::Schedule),
        /// Where RL starts from a pretrained model, a teacher, demonstrations or another run, the entropy
        /// bonus and the unlikelihood pause while the mean episode is more uncertain than one choice among eight,
        /// and never fall on free text.
        cap_entropy: bool = true,
    }
}

section! {
    /// The loss on notes, and on a scaffold's asides.
    NoteLossKeys {
        /// The weight of this part of the loss.
        weight: f64 = 0.6,
        /// The entropy bonus: a number, or [first, last].
        entropy: Schedule = 0.0 => form(Form::Schedule),
        /// The pull towards the policy as RL began, which keeps notes true: a number, or [first, last].
        kl: Schedule = 1.2 => form(Form::Schedule),
    }
}
