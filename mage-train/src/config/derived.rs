//! What follows from several keys together.

use mage_context::{Layout, Memory, MemoryKind, Style};
use mage_env::seed;
use mage_policy::{Device, Sampling, Settings};
use mage_population::{GameKind, Member, Pool, Seats, check_opponent};

use super::Config;
use crate::error::Result;
use crate::opponents::{FORMS, LEAGUE, Name};
use crate::recipe::{Answering, CreditKind, EvalSeat, OpponentSampling, Recipe, Schedule};
use crate::{Checkpoint, Error};

/// The most meta-episodes in an update.
const MAX_BATCH: usize = 1 << 20;
/// Tokens allowed for the spelling of a listed action, and for the marks around thinking.
const SPELLING: usize = 128;

impl Config {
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
        let response =
            policy.thinking_budget + policy.action_tokens.max(policy.note_tokens) + SPELLING;
        settings.context = self.recipe.prompt.max_tokens + response;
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
        !(self.recipe.loss.action.kl.is_zero() && self.recipe.loss.note.kl.is_zero())
    }

    /// Whether an episode's prompt holds anything of the earlier ones.
    pub fn has_memory(&self) -> bool {
        let Recipe { meta, parts, train, .. } = &self.recipe;
        let any = meta.memory != Memory::None || !parts.memory.is_empty();
        any && train.method.is_meta() && meta.episodes > 1
    }

    /// Whether a later episode reads a note on an earlier one.
    pub(crate) fn writes_notes(&self) -> bool {
        self.has_memory() && self.memory().is_ok_and(MemoryKind::takes_notes)
    }

    pub(super) fn check(&self) -> Result<()> {
        let values = &self.recipe;
        if values.train.tasks * self.group_size() > MAX_BATCH {
            return Err(self.error(
                "train.tasks",
                format!("an update may have at most {MAX_BATCH} meta-episodes"),
            ));
        }
        match (values.policy.decoding, values.policy.thinking, values.policy.thinking_budget) {
            (Answering::Free, _, 1..) => {
                let cause = "it is for constrained decoding; a free response's limit is \
                    policy.action_tokens";
                return Err(self.error("policy.thinking_budget", cause));
            }
            (Answering::Constrained, true, 0) => {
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
        if let Schedule::Line(ends) = values.meta.turn_limit
            && ends.iter().any(|&end| end < 1.0)
        {
            return Err(self.error("meta.turn_limit", "a limit that changes must be at least 1"));
        }
        let warm_start = &values.warm_start;
        if warm_start.teacher && !warm_start.demonstrations.as_os_str().is_empty() {
            return Err(self.error("warm_start.teacher", "demonstrations take a teacher's place"));
        }
        let has_decisions = |game: GameKind| game.decisions().is_ok_and(|all| !all.is_empty());
        if values.eval.exploitability && !self.game().is_some_and(has_decisions) {
            let cause = format!("it is not known for {}", self.environment());
            return Err(self.error("eval.exploitability", cause));
        }
        self.init_checkpoint()?;
        self.pool_at(0)?;
        self.eval_pool().map(drop)
    }

    pub(crate) fn game(&self) -> Option<GameKind> {
        GameKind::named(&self.recipe.env.name, self.recipe.env.same_deal)
    }

    /// Whether the environment is a package of games, with bots of its own.
    pub(crate) fn is_game_package(&self) -> bool {
        matches!(self.recipe.env.name.as_str(), "openspiel" | "textarena")
    }

    /// The environment's name, with its game's if it has several.
    pub(crate) fn environment(&self) -> String {
        let env = &self.recipe.env;
        if self.is_game_package() { format!("{} {}", env.name, env.game) } else { env.name.clone() }
    }

    /// The words of `env.command` after the program, but for those that are files.
    pub(crate) fn arguments(&self) -> Vec<&String> {
        let words = self.recipe.env.command.iter().skip(1);
        words.filter(|word| !std::path::Path::new(word).is_absolute()).collect()
    }

    /// The same with a test against opponents that stay the same. An agent always draws with itself.
    pub(crate) fn with_fixed_test(&self) -> Result<Self> {
        let is_fixed = |member: &&Member| Name::parse(&member.name) != Some(Name::Itself);
        let (own, training) = (&self.recipe.eval.opponents, &self.recipe.population.opponents);
        if !own.is_empty() && !own.iter().any(|member| is_fixed(&member)) {
            let cause = "a test against itself alone cannot show what an agent has learned";
            return Err(self.error("eval.opponents", cause));
        }
        if !own.is_empty() || training.iter().all(|member| is_fixed(&member)) {
            return Ok(self.clone());
        }
        let mut fixed: Vec<Member> = training.iter().filter(is_fixed).cloned().collect();
        if fixed.is_empty() {
            fixed = Pool::new([("random", 1.0)], Seats::Both)?.opponents().to_vec();
        }
        self.edit(|recipe| recipe.eval.opponents = fixed)
    }

    pub(crate) fn has_league(&self) -> bool {
        self.training_opponents().any(|member| member.name.eq_ignore_ascii_case(LEAGUE))
    }

    /// A served model has no weights here.
    pub(crate) fn refuse_served(&self) -> Result<()> {
        if self.recipe.policy.url.is_empty() {
            return Ok(());
        }
        let cause = "a served model can be evaluated, but not trained. Its transcripts can teach a \
            local one, through warm_start.demonstrations";
        Err(self.error("policy.url", cause))
    }

    pub(crate) fn init_checkpoint(&self) -> Result<Checkpoint> {
        let parsed = self.recipe.train.init_checkpoint.parse();
        parsed.map_err(|error: Error| self.error("train.init_checkpoint", error))
    }

    /// The part called `name`, which `key` holds. Only the program that made a run has its parts.
    pub(crate) fn part<'a, T: ?Sized>(
        &self,
        key: &str,
        name: &str,
        part: Option<&'a T>,
    ) -> Result<Option<&'a T>> {
        if part.is_none() && !name.is_empty() {
            return Err(self.error(key, format!("only the program that defines `{name}` has it")));
        }
        Ok(part)
    }

    /// The kind of memory that prompts show.
    pub(crate) fn memory(&self) -> Result<&dyn MemoryKind> {
        let own =
            self.part("parts.memory", &self.recipe.parts.memory, self.parts.memory.as_deref())?;
        let chosen = own.unwrap_or(&self.recipe.meta.memory);
        Ok(if self.recipe.train.method.is_meta() { chosen } else { &Memory::None })
    }

    /// The first updates, whose prompts show histories in place of the built-in notes.
    pub(crate) fn history_updates(&self) -> u32 {
        let Recipe { meta, parts, .. } = &self.recipe;
        let applies = self.has_memory() && meta.memory.has_notes() && parts.memory.is_empty();
        if applies { (meta.history_share * f64::from(self.schedule_updates())) as u32 } else { 0 }
    }

    /// The turns after which an episode of update `update` is cut short, if any are.
    pub(crate) fn turn_limit(&self, update: u32) -> Option<usize> {
        let limit = self.recipe.meta.turn_limit.at(update, self.schedule_updates());
        (limit > 0.0).then(|| limit.round().max(1.0) as usize)
    }

    pub(crate) fn is_prioritised(&self) -> bool {
        self.recipe.population.sampling == OpponentSampling::Prioritised
    }

    /// Whom training meets.
    pub(crate) fn pool(&self) -> Result<Option<Pool>> {
        let population = &self.recipe.population;
        self.pool_of("population.opponents", &population.opponents, population.seat)
    }

    /// Whom update `update` meets.
    pub(crate) fn pool_at(&self, update: u32) -> Result<Option<Pool>> {
        let population = &self.recipe.population;
        if update > population.early_updates || population.early_opponents.is_empty() {
            return self.pool();
        }
        self.pool_of("population.early_opponents", &population.early_opponents, population.seat)
    }

    /// Whom any update meets.
    pub(crate) fn training_opponents(&self) -> impl Iterator<Item = &Member> {
        let population = &self.recipe.population;
        population.opponents.iter().chain(&population.early_opponents)
    }

    /// Whom evaluation meets.
    pub(crate) fn eval_pool(&self) -> Result<Option<Pool>> {
        let (own, training) = (&self.recipe.eval, &self.recipe.population);
        let seats = if let EvalSeat::Own(seats) = own.seat { seats } else { training.seat };
        let opponents = if own.opponents.is_empty() { &training.opponents } else { &own.opponents };
        self.pool_of("eval.opponents", opponents, seats)
    }

    fn pool_of(&self, key: &str, opponents: &[Member], seats: Seats) -> Result<Option<Pool>> {
        if opponents.is_empty() {
            return Ok(None);
        }
        let (name, mut members) = (&self.recipe.env.name, Vec::new());
        for member in opponents {
            let agent = Name::parse(&member.name);
            members.push(match self.game() {
                Some(_) if agent.is_some() => (member.name.clone(), member.weight),
                Some(game) => {
                    check_opponent(game, &member.name)
                        .map_err(|error| self.error(key, format!("in {name}, {error}. {FORMS}")))?;
                    (member.name.to_lowercase(), member.weight)
                }
                None if name == "process" || self.is_game_package() => {
                    (member.name.clone(), member.weight)
                }
                None => return Err(self.error(key, format!("{name} has no opponents"))),
            });
        }
        Pool::new(members, seats).map(Some).map_err(|error| self.error(key, error))
    }

    pub(crate) fn layout(&self) -> Layout {
        let (prompt, mut layout) = (&self.recipe.prompt, Layout::default());
        // A server's own context is its limit.
        let is_unlimited = !self.recipe.policy.url.is_empty() && !self.is_own("prompt.max_tokens");
        layout.max_tokens = if is_unlimited { usize::MAX } else { prompt.max_tokens };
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

    /// Episodes in a meta-episode of training.
    pub(crate) fn training_episodes(&self) -> u32 {
        if self.recipe.train.method.is_meta() { self.recipe.meta.episodes } else { 1 }
    }

    /// Single-episode methods get larger groups, so that every method plays as many episodes.
    pub(crate) fn group_size(&self) -> usize {
        self.recipe.train.group * (self.recipe.meta.episodes / self.training_episodes()) as usize
    }

    pub(crate) fn credit_kind(&self) -> CreditKind {
        match self.recipe.credit.kind {
            CreditKind::Auto => self.recipe.train.method.credit(),
            kind => kind,
        }
    }

    pub(crate) fn schedule_updates(&self) -> u32 {
        let train = &self.recipe.train;
        if train.schedule_updates == 0 { train.updates } else { train.schedule_updates }
    }

    pub(crate) fn warm_steps(&self) -> u32 {
        if self.recipe.train.init_from.is_empty() { self.recipe.warm_start.steps } else { 0 }
    }

    pub(crate) fn eval_sampling(&self) -> Sampling {
        let mut sampling = Sampling::new(self.recipe.eval.temperature as f32);
        (sampling.top_k, sampling.top_p) = (self.recipe.eval.top_k, self.recipe.eval.top_p as f32);
        sampling
    }
}
