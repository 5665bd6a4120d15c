//! The keys of what is played: the environment, its opponents, a meta-episode, and evaluation.

use std::collections::BTreeMap;
use std::path::PathBuf;

use mage_context::Memory;
use mage_env::{AlfWorld, Structure};
use mage_population::{LeagueSampling, Member, Seats};
use serde::{Deserialize, Serialize};

use super::Recipe;
use super::key::Form;
use crate::names::LEAGUE;

const ENVIRONMENTS: [&str; 19] = [
    "kuhn",
    "tictactoe",
    "sokoban",
    "minesweeper",
    "webshop",
    "alfworld",
    "textarena",
    "openspiel",
    "gymnasium",
    "gem",
    "openenv",
    "process",
    "bandit",
    "darkroom",
    "oracle",
    "witness",
    "helpdesk",
    "keypad",
    "family",
];
const STRUCTURES: [&str; 10] = [
    "elimination",
    "told",
    "excluded",
    "lookup",
    "noisy",
    "drift",
    "advice",
    "liar",
    "order",
    "combination",
];
/// Those that are Python packages.
const PACKAGES: &[&str] = &["textarena", "openspiel", "gymnasium", "gem", "openenv"];

impl Recipe {
    fn plays(&self, names: &[&str]) -> bool {
        names.contains(&self.env.name.as_str())
    }

    /// Whether its environment is one of the many that follow a standard.
    pub(crate) fn follows_standard(&self) -> bool {
        self.plays(&["gymnasium", "gem", "openenv"])
    }

    fn is_bridged(&self) -> bool {
        self.plays(PACKAGES) || self.plays(&["process"])
    }

    fn may_be_a_game(&self) -> bool {
        self.plays(&["kuhn", "tictactoe", "textarena", "openspiel", "process"])
    }

    fn has_opponents(&self) -> bool {
        !self.population.opponents.is_empty()
    }

    /// Whom any update meets.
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
        /// kuhn | tictactoe | sokoban | minesweeper | webshop | alfworld | textarena | openspiel |
        /// gymnasium | gem | openenv | process | bandit | darkroom | oracle | witness | helpdesk |
        /// keypad | family
        name: String = "process" => one_of(&ENVIRONMENTS),
        /// kuhn: replay one deal in every episode.
        same_deal: bool = false => only(|r| r.plays(&["kuhn"])),
        /// sokoban: boxes in a level.
        boxes: usize = 2_usize => within(1.0, 3.0).only(|r| r.plays(&["sokoban"])),
        /// oracle: what it costs to ask.
        price: f64 = 1.5 => within(0.0, 1e6).only(|r| r.plays(&["oracle"])),
        /// helpdesk: how often a wrong fix works, and the right one fails.
        flukes: f64 = 0.1 => within(0.0, 0.5).only(|r| r.plays(&["helpdesk"])),
        /// family: what is hidden. elimination | told | excluded | lookup | noisy | drift | advice |
        /// liar | order | combination
        structure: Structure = Structure::Elimination => one_of(&STRUCTURES).only(|r| r.plays(&["family"])),
        /// family: the most options that a task has. Each structure has a range of its own.
        most_options: usize = 8_usize => within(2.0, 8.0).only(|r| r.plays(&["family"])),
        /// webshop, alfworld: the folder of the data set. Without one, alfworld generates its rooms.
        data: PathBuf = "" => form(Form::Path).local().only(|r| r.plays(&["webshop", "alfworld"])),
        /// webshop: pay 10 times a purchase's score, and not 10 for a score of 1 and otherwise 0.
        graded: bool = false => only(|r| r.plays(&["webshop"])),
        /// webshop: hold out goals, as the paper does, and not whole products.
        split_by_goal: bool = false => only(|r| r.plays(&["webshop"])),
        /// alfworld: the games to train on: a split in env.data, or generated, or curriculum, whose
        /// generated rooms have every size.
        train_split: String = "train" => only(|r| r.plays(&["alfworld"])),
        /// alfworld: the games to test on: a split in env.data, such as valid_unseen, or generated.
        test_split: String = "valid_seen" => only(|r| r.plays(&["alfworld"])),
        /// textarena, openspiel: the game's id.
        game: String = "" => only(|r| r.plays(&["textarena", "openspiel"])),
        /// gymnasium, gem: the environment's id. MiniGrid's and BabyAI's are Gymnasium's.
        id: String = "" => only(|r| r.plays(&["gymnasium", "gem"])),
        /// openenv: the server's address, such as http://127.0.0.1:8000
        url: String = "" => local().only(|r| r.plays(&["openenv"])),
        /// The turns in an episode. 0 is the environment's own limit, or else 50, and 10 in alfworld.
        /// In openspiel's roshambo, the throws. 0 is 10.
        turns: u32 = 0_u32 => within(0.0, 65_536.0).only(|r| r.plays(PACKAGES) || r.plays(&["alfworld"])),
        /// The interpreter that has the environment's package.
        python: PathBuf = "python3" => local().only(|r| r.plays(PACKAGES)),
        /// process: the program and its arguments. No shell sees them.
        command: Vec<String> = [] => form(Form::Words).local().only(|r| r.plays(&["process"])),
        /// Child processes.
        workers: usize = 1_usize => within(1.0, 256.0).local().only(Recipe::is_bridged),
        /// Seconds that a child may take over a reply.
        timeout: f64 = 60.0 => within(0.001, 86_400.0).local().only(Recipe::is_bridged),
        /// The run stops once faults have spoiled more than this share of its last 200 groups.
        max_faults: f64 = 0.1 => within(0.0, 1.0).free(),
        /// The keys of an environment written in Rust, the arguments that make one of Gymnasium's or
        /// GEM's, or those that reset an OpenEnv server's.
        options: serde_json::Map<String, serde_json::Value> = serde_json::Map::new()
            => form(Form::Table).only(|r| r.plays(&["process"]) || r.follows_standard()),
    }
}

impl EnvKeys {
    /// ALFWorld's splits to train and to test on. Without data, generated rooms stand in for games.
    pub(crate) fn alfworld_splits(&self) -> [&str; 2] {
        let has_data = !self.data.as_os_str().is_empty();
        [&self.train_split, &self.test_split].map(|name| match &*name.to_lowercase() {
            AlfWorld::CURRICULUM => AlfWorld::CURRICULUM,
            AlfWorld::GENERATED => AlfWorld::GENERATED,
            "train" | "valid_train" | "valid_seen" | "valid_unseen" if !has_data => {
                AlfWorld::GENERATED
            }
            _ => name,
        })
    }
}

section! {
    /// Whom training meets.
    PopulationKeys {
        /// The agent's seat: first | second | both
        seat: Seats = Seats::First => one_of(&["first", "second", "both"]).only(Recipe::may_be_a_game),
        /// Names and weights. Empty outside two-player games. A name is a script's, or else self,
        /// league, run:FOLDER, run:FOLDER@CHECKPOINT, model:ID or served:MODEL@URL.
        opponents: Vec<Member> = [] => form(Form::Opponents).only(Recipe::may_be_a_game),
        /// Whom the first early_updates meet instead, such as opponents that are easier to tell apart.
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
        /// Whom a group meets most. rating: the highest rated. shortfall: those that the agent has
        /// lately lost to. uniform: all alike.
        sampling: LeagueSampling = LeagueSampling::Rating
            => one_of(&["rating", "shortfall", "uniform"]).only(Recipe::may_have_league),
    }
}

/// How training draws its opponents.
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
        /// Episodes in a meta-episode.
        episodes: u32 = 3_u32 => within(1.0, 256.0),
        /// What earlier episodes leave in the prompt: reflection | history | both | none
        memory: Memory = Memory::Reflection => one_of(&["reflection", "history", "both", "none"]),
        /// The share of updates, from the first, that show histories in place of notes, so that the
        /// agent learns to read before it has to write. No evaluation is affected.
        history_share: f64 = 0.0 => within(0.0, 1.0),
        /// The share of updates, from the first, that are on replays: the agent imitates the best-paid
        /// actions of random play, and a note is paid by how likely it makes them. It overrides history_share.
        replay_share: f64 = 0.0 => within(0.0, 1.0),
        /// End a meta-episode at its first win.
        stop_on_win: bool = false,
        /// Cut an episode short after this many turns: a number, or [first, last]. 0 is never.
        /// Evaluation takes the last.
        turn_limit: super::Schedule = 0.0 => form(Form::Schedule).within(0.0, 65_536.0),
        /// An episode that is not over after this many turns is a fault of the environment's.
        max_turns: usize = 1000_usize => within(1.0, 65_536.0).raisable(),
    }
}

section! {
    /// Validation and the test.
    EvalKeys {
        /// Updates between validations, which give the curves and the best checkpoint. 0 is never.
        every: u32 = 100_u32 => free(),
        /// Tasks in a validation.
        validation_tasks: u32 = 1000_u32 => within(1.0, 1e8),
        /// Test tasks at the end of a run, and in `mage eval`. 0 ends a run without a test.
        tasks: u32 = 2000_u32 => free(),
        /// The most meta-episodes played at once. Fewer are, where their prompts would overflow the cache.
        batch: usize = 512_usize => within(1.0, 65_536.0).free(),
        /// The temperature of evaluation.
        temperature: f64 = 0.1 => within(0.001, 1000.0),
        /// Keep the likeliest tokens that hold this share of the probability.
        top_p: f64 = 1.0 => within(1e-6, 1.0),
        /// Keep this many of the likeliest tokens. 0 keeps all.
        top_k: usize = 0_usize,
        /// kuhn: also give what a best reply would win from the agent's first hand.
        exploitability: bool = false => free().only(|r| r.plays(&["kuhn"])),
        /// Known values of the last episode's reward, to show beside it: { "best possible" = 0.75 }
        reference: BTreeMap<String, f64> = [] => form(Form::Numbers).free(),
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
    /// These.
    #[serde(untagged)]
    Own(Seats),
}
