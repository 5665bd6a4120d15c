//! The keys of learning: the warm start and the updates.

use std::path::PathBuf;

use super::key::Form;
use super::{NoteForm, Recipe, Schedule};

const MAX_COUNT: f64 = 65_536.0;

fn has_warm_start(recipe: &Recipe) -> bool {
    recipe.warm_start.steps > 0
}

section! {
    /// Supervised fine-tuning before RL.
    WarmStartKeys {
        /// Steps of supervised fine-tuning before RL: random legal actions, and notes that state the facts.
        steps: u32 = 300_u32 => basic(),
        /// Meta-episodes in a step.
        tasks: usize = 16_usize => within(1.0, MAX_COUNT).only(has_warm_start),
        /// Further tasks in a step, each played once and with no note. They suit a teacher that
        /// always wins. With meta.replay_share and no teacher they teach replays' labels instead, and
        /// the other tasks then teach only notes.
        single_tasks: usize = 0_usize => within(0.0, MAX_COUNT).only(has_warm_start),
        /// End a meta-episode at its first win, so that notes are taught only on lost episodes. It suits
        /// a teacher that often loses.
        stop_on_win: bool = false => only(has_warm_start),
        /// The learning rate: a number, or [first, last] for a linear schedule.
        learning_rate: Schedule = [0.006, 0.002] => form(Form::Schedule).within(0.0, 1.0).only(has_warm_start),
        /// Imitate the environment's solver instead of random actions. Games have none.
        teacher: bool = false => only(has_warm_start).basic(),
        /// With no teacher, imitate random play as if it had aimed at the goals that it reached, in
        /// single_tasks. The other tasks then teach only notes. The environment must name its goals.
        hindsight: bool = false => only(has_warm_start),
        /// With a teacher, the share of turns on which a random action is played, though not imitated.
        noise: f64 = 0.2 => within(0.0, 1.0).only(|recipe| has_warm_start(recipe) && recipe.warm_start.teacher),
        /// The share of random actions that are sampled from those that the memory mentions, whatever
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
    /// The RL updates.
    TrainKeys {
        /// The training method.
        method: String = "mage" => basic(),
        /// RL updates. Each plays a batch of groups and learns from it. 0 stops after the warm start.
        updates: u32 = 600_u32 => free().basic(),
        /// Groups in an update. Each plays one task.
        tasks: usize = 16_usize => within(1.0, MAX_COUNT).basic(),
        /// An update plays fewer groups where that keeps its distinct tokens near this number, and one
        /// on histories near 40% of it. 0 is no budget.
        token_budget: usize = 0_usize,
        /// In a mix, move the weights toward the environments whose reward is changing fastest.
        follow_progress: bool = false => only(|recipe| !recipe.mix.is_empty()),
        /// Meta-episodes in a group, which share a task and a baseline. Unless you set it, it shrinks until two groups fit the budget.
        group: usize = 8_usize => within(1.0, MAX_COUNT).basic(),
        /// Rollouts with the same prompt share this many sampled notes, so that each note is generated once
        /// and scored many times. 0 samples a note for every rollout.
        notes_per_prompt: u32 = 0_u32 => within(0.0, MAX_COUNT),
        /// The rollouts of a group share this many sampled first episodes, each of which is computed once.
        /// 0 samples one for every rollout.
        first_episodes: u32 = 0_u32 => within(0.0, MAX_COUNT),
        /// The update from which notes that began as quotes are free text. Those between the
        /// replays and it also imitate the policy's best-paid quotes. 0 is never.
        free_notes_from: u32 = 0_u32 => free().only(|recipe| recipe.policy.notes == NoteForm::Quotes),
        /// Where actions are tool calls, replays episodes with other calls after each update, and imitates
        /// the best paid.
        replay_calls: bool = false,
        /// The learning rate: a number, or [first, last] for a linear schedule.
        learning_rate: Schedule = [0.005, 0.0002] => form(Form::Schedule).within(0.0, 1.0).basic(),
        /// A trust region: an optimiser step is scaled back until its KL divergence per token is at most
        /// about this. 0 is no limit.
        max_step_kl: f64 = 0.0 => within(0.0, 100.0),
        /// The updates that every linear schedule spans, after which it holds. 0 is all of them.
        schedule_updates: u32 = 0_u32,
        /// Move the tiny model's matrices, or a pretrained model's adapters, by Muon and not AdamW.
        /// A tiny model that is wider than 256, or has adapters, keeps AdamW.
        muon: bool = true,
        /// AdamW's weight decay.
        weight_decay: f64 = 0.01 => within(0.0, 1.0),
        /// The gradient is clipped to this norm.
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
        init_from: String = "" => form(Form::Path).basic(),
        /// Which of its checkpoints: last, best, start or an update's number.
        init_checkpoint: String = "last" => only(|recipe| !recipe.train.init_from.is_empty()),
    }
}
