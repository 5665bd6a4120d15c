//! The keys of what is played: the environment, its opponents, a meta-episode, and evaluation.

use std::collections::BTreeMap;
use std::path::PathBuf;

use mage_context::Memory;
use mage_population::{LeagueSampling, Member, Seats};
use serde::{Deserialize, Serialize};

use super::Recipe;
use super::key::{Form, OwnKeys};
use crate::names::LEAGUE;

impl Recipe {
    fn has_opponents(&self) -> bool {
        !self.population.opponents.is_empty()
    }

    /// The opponents of any update.
    pub(crate) fn training_opponents(&self) -> impl Iterator<Item = &Member> {
        self.population.opponents.iter().chain(&self.population.early_opponents)
    }

    pub(crate) fn has_league(&self) -> bool {
        self.training_opponents().any(|member| member.name.eq_ignore_ascii_case(LEAGUE))
    }

    fn may_have_league(&self) -> bool {
        self.has_league() || !self.mix.is_empty()
    }
}

section! {
    /// The environment.
    EnvKeys {
        /// The environment's name.
        name: String = "process" => basic(),
        /// process: the program and its arguments. No shell sees them.
        command: Vec<String> = [] => form(Form::Command).local().shared().basic(),
        /// The folder of the data set. Without one, alfworld generates its rooms.
        data: PathBuf = "" => form(Form::Path).local().shared().basic(),
        /// The game's id in its package.
        game: String = "" => shared().basic(),
        /// The environment's id in its package. MiniGrid's and BabyAI's are Gymnasium's.
        id: String = "" => shared().basic(),
        /// The turns in an episode. 0 is the environment's own limit, or else 50, and 10 in alfworld.
        /// In openspiel's roshambo, the throws. 0 is 10.
        turns: u32 = 0_u32 => within(0.0, 65_536.0).shared().basic(),
        /// The interpreter that has the environment's package.
        python: PathBuf = "python3" => form(Form::Program).local().shared(),
        /// How many child processes play the environment.
        workers: usize = 1_usize => within(1.0, 256.0).local().shared(),
        /// Seconds that a child process may take over a reply.
        timeout: f64 = 60.0 => within(0.001, 86_400.0).local().shared(),
        /// The run stops once faults have spoiled more than this share of its last 200 groups.
        max_faults: f64 = 0.1 => within(0.0, 1.0).free(),
        /// The keys of an environment written in Rust, the arguments that make one of Gymnasium's or
        /// GEM's, or those that reset an OpenEnv server's.
        options: serde_json::Map<String, serde_json::Value> = serde_json::Map::new()
            => form(Form::Table).shared(),
        ;
        /// The keys that belong to one built-in environment, such as `boxes`.
        #[serde(flatten)]
        own: OwnKeys,
    }
}

section! {
    /// The opponents in training.
    PopulationKeys {
        /// The agent's seat: first | second | both
        seat: Seats = Seats::First => one_of(&["first", "second", "both"]).shared().basic(),
        /// Names and weights. Empty outside two-player games. A name is a script's, or else self,
        /// league, run:FOLDER, run:FOLDER@CHECKPOINT, model:ID or served:MODEL@URL.
        opponents: Vec<Member> = [] => form(Form::Opponents).shared().basic(),
        /// The opponents of the first early_updates, such as ones that are easier to tell apart.
        early_opponents: Vec<Member> = [] => form(Form::Opponents).only(Recipe::has_opponents),
        /// How many updates meet early_opponents.
        early_updates: u32 = 0_u32 => only(Recipe::has_opponents),
        /// fixed: by weight. prioritised: toward those against whom the agent falls furthest short.
        sampling: OpponentSampling = OpponentSampling::Fixed => one_of(&["fixed", "prioritised"]).only(Recipe::has_opponents),
    }
}

section! {
    /// The snapshots that the opponent `league` stands for.
    LeagueKeys {
        /// Updates between snapshots of the agent. Until the first, `league` is `self`.
        every: u32 = 50_u32 => within(1.0, 1e8).only(Recipe::may_have_league),
        /// The most that are kept. The lowest rated makes way for a new one.
        size: usize = 8_usize => within(1.0, 1024.0).only(Recipe::may_have_league),
        /// Which snapshots are sampled most. rating: the highest rated. shortfall: those that the agent has
        /// lately lost to. uniform: all alike.
        sampling: LeagueSampling = LeagueSampling::Rating
            => one_of(&["rating", "shortfall", "uniform"]).only(Recipe::may_have_league),
    }
}

/// How training samples its opponents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OpponentSampling {
    /// By weight.
    Fixed,
    /// Toward those against whom the agent falls furthest short.
    Prioritised,
}

section! {
    /// The shape of a meta-episode.
    MetaKeys {
        /// Episodes in a meta-episode: the tries that the agent gets at one task.
        episodes: u32 = 3_u32 => within(1.0, 10_000.0).basic(),
        /// What earlier episodes leave in the prompt: reflection | history | both | none, or for long
        /// matches a memory of fixed size, rewrite | window
        memory: Memory = Memory::Reflection
            => one_of(&["reflection", "history", "both", "rewrite", "window", "none"]).basic(),
        /// The size of the memory under rewrite and window. A word, a digit or a mark counts as a token.
        memory_tokens: usize = 128_usize => within(1.0, 65_536.0)
            .only(|recipe| recipe.meta.has_fixed_memory()),
        /// The share of updates, from the first, that show histories in place of notes, so that the
        /// agent learns to read before it has to write. No evaluation is affected.
        history_share: f64 = 0.0 => within(0.0, 1.0),
        /// The share of updates, from the first, that are on replays: the agent imitates the best-paid
        /// actions of random play, and any note is paid by how likely it makes them. It overrides history_share.
        replay_share: f64 = 0.0 => within(0.0, 1.0),
        /// End a meta-episode at its first win.
        stop_on_win: bool = false => basic(),
        /// Cut an episode short after this many turns: a number, or [first, last]. 0 is never.
        /// Evaluation takes the last.
        turn_limit: super::Schedule = 0.0 => form(Form::Schedule).within(0.0, 65_536.0),
        /// An episode that is not over after this many turns is a fault of the environment's.
        max_turns: usize = 1000_usize => within(1.0, 65_536.0).raisable(),
    }
}

impl MetaKeys {
    pub(crate) fn has_fixed_memory(&self) -> bool {
        matches!(self.memory, Memory::Rewrite | Memory::Window)
    }
}

section! {
    /// Validation and the test.
    EvalKeys {
        /// Updates between validations, which give the curves and the best checkpoint. 0 is never.
        every: u32 = 100_u32 => free().basic(),
        /// Tasks in a validation.
        validation_tasks: u32 = 1000_u32 => within(1.0, 1e8),
        /// Test tasks at the end of a run, and in `mage eval`. 0 ends a run without a test.
        tasks: u32 = 2000_u32 => free().basic(),
        /// The most meta-episodes played at once. Fewer are, where their prompts would overflow the cache.
        batch: usize = 512_usize => within(1.0, 65_536.0).free(),
        /// The sampling temperature in evaluation.
        temperature: f64 = 0.1 => within(0.001, 1000.0).basic(),
        /// Nucleus sampling: keep the likeliest tokens that hold this share of the probability.
        top_p: f64 = 1.0 => within(1e-6, 1.0),
        /// Keep this many of the likeliest tokens. 0 keeps all.
        top_k: usize = 0_usize,
        /// kuhn: also give what a best reply would win from the agent's first hand.
        exploitability: bool = false => free().shared(),
        /// Known values of the last episode's reward, to show beside it: { "best possible" = 0.75 }
        reference: BTreeMap<String, f64> = [] => form(Form::Numbers).free().basic(),
        /// The agent's seat: first | second | both. Empty is the population's.
        seat: EvalSeat = EvalSeat::AsInTraining => one_of(&["first", "second", "both", ""]).only(Recipe::has_opponents),
        /// Names and weights. Empty is the population's.
        opponents: Vec<Member> = [] => form(Form::Opponents).only(Recipe::has_opponents),
    }
}

/// The agent's seat in evaluation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum EvalSeat {
    /// The population's.
    #[serde(rename = "")]
    AsInTraining,
    /// Seats of its own.
    #[serde(untagged)]
    Own(Seats),
}
