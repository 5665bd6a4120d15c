//! Where a run's environments come from, and what is known of them exactly.

mod checks;
mod fingerprint;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use mage_env::{Bridge, Env, Opening, Position, Reset, Split, Step, seed};
use mage_policy::Device;
use mage_population::{Matchup, Pool};

use crate::envs::{Hosting, Made, MakeEnv, Opened};
use crate::error::{Error, Result};
use crate::names::{Name, is_scripted, public_name};
use crate::parts::Role;
use crate::plan::Plan;

type ExactValues = dyn Fn(&Plan) -> Vec<(String, f64)> + Send + Sync;

/// Makes as many instances of one environment as are wanted. Its clones share any child processes.
#[derive(Clone)]
pub struct World {
    make: MakeEnv,
    exact: Option<Arc<ExactValues>>,
    /// Whether it is the game that its configuration names, and so has that game's exact values.
    is_named_game: bool,
    bridge: Option<Arc<Bridge>>,
    /// Whether a step may wait on something, as none does in a built-in environment.
    pub(crate) may_block: bool,
    pub(crate) device: Option<Device>,
    /// In a mix, each entry's by its name.
    mixed: BTreeMap<String, World>,
}

impl World {
    /// An environment of your own. Configure it as `process`, which assumes nothing about it. Its
    /// own keys go in `env.options`, which [`Plan::options`] reads.
    pub fn new(make: impl Fn() -> Made + Send + Sync + 'static) -> Self {
        Self {
            make: Arc::new(make),
            exact: None,
            is_named_game: false,
            bridge: None,
            may_block: true,
            device: None,
            mixed: BTreeMap::new(),
        }
    }

    /// The environment that `plan` names. Child processes last as long as the world does.
    pub fn of(plan: &impl AsRef<Plan>) -> Result<Self> {
        let plan = plan.as_ref();
        if plan.is_mix() {
            return Self::of_mix(plan, []);
        }
        if plan.lacks_environment() {
            plan.require(&[Role::Environment])?;
            if let Some(make) = plan.program.environment.clone() {
                return Ok(Self::new(move || make()));
            }
        }
        let builtin = plan.builtin();
        if !plan.recipe.env.options.is_empty() && !matches!(builtin.hosting, Hosting::Standard(_)) {
            let cause = "this environment has no options. A child takes arguments";
            return Err(plan.error("env.options", cause));
        }
        if let Some(key) = builtin.requires.iter().find(|key| plan.is_empty(key)) {
            return Err(plan.error(key, format!("{} needs it set", builtin.name)));
        }
        let Opened { make, exact, bridge } = builtin.open(&plan.recipe)?;
        let is_named_game = plan.game().is_some();
        let world = Self {
            is_named_game,
            may_block: bridge.is_some(),
            bridge,
            ..Self::new(move || make())
        };
        Ok(world.with_exact(move |plan| {
            let meta = &plan.recipe.meta;
            let exact = exact.iter().filter(|_| !meta.stop_on_win && meta.turn_limit.is_zero());
            exact
                .flat_map(|exact| exact(meta.episodes))
                .map(|(name, value)| (name.into(), value))
                .collect()
        }))
    }

    /// The environments of `plan`'s mix, with your `own` in place of the entries of their names.
    pub fn of_mix<'a>(
        plan: &impl AsRef<Plan>,
        own: impl IntoIterator<Item = (&'a str, Self)>,
    ) -> Result<Self> {
        let plan = plan.as_ref();
        let mut own = BTreeMap::from_iter(own);
        let mut mixed = BTreeMap::new();
        for entry in plan.environments() {
            let name = entry.name().ok_or_else(|| plan.error("mix", "it has no entries"))?;
            let world = own.remove(name).map_or_else(|| Self::of(entry), Ok);
            mixed.insert(name.to_owned(), world.map_err(|error| entry.charged(error))?);
        }
        if let Some(name) = own.keys().next() {
            return Err(plan.error("mix", format!("it has no entry `{name}`")));
        }
        let names = mixed.keys().cloned().collect::<Vec<_>>().join(", ");
        Ok(Self {
            mixed,
            ..Self::absent(format!("this needs one environment, not the mix of {names}"))
        })
    }

    /// The world of `plan`, which is one of [`Plan::environments`].
    pub(crate) fn part(&self, plan: &Plan) -> Self {
        let Some(name) = plan.name() else { return self.clone() };
        let absent = || Self::absent("a mix needs `World::of` or `World::of_mix`".into());
        self.mixed.get(name).cloned().unwrap_or_else(absent)
    }

    fn absent(cause: String) -> Self {
        Self::new(move || Err(mage_env::Error::Input(cause.clone())))
    }

    /// Adds named values of the last episode's reward, such as the best possible, which every
    /// [`Report`](crate::Report) then carries.
    pub fn with_exact(
        self,
        exact: impl Fn(&Plan) -> Vec<(String, f64)> + Send + Sync + 'static,
    ) -> Self {
        Self { exact: Some(Arc::new(exact)), ..self }
    }

    /// Loads opponents that are models on `device`. By default they take the device that a
    /// [`Run`](crate::Run) trains on, or else the CPU.
    pub fn with_device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// The files of the environment's own code that its children have named so far.
    pub(crate) fn sources(&self) -> Vec<PathBuf> {
        self.bridge.as_ref().map(|bridge| bridge.sources()).unwrap_or_default()
    }

    /// The game's values against `pool`, then this world's own, then those of `eval.reference`.
    pub(crate) fn exact(&self, plan: &Plan, pool: Option<&Pool>) -> Result<BTreeMap<String, f64>> {
        let meta = &plan.recipe.meta;
        let mut all = BTreeMap::new();
        // A limit on turns makes it another game.
        let game = plan.game().filter(|_| self.is_named_game && meta.turn_limit.is_zero());
        if let Some((game, pool)) = game.zip(pool.filter(|pool| is_scripted(pool))) {
            let values = game.exact_values(pool, meta.episodes, meta.stop_on_win)?;
            all.extend(values.into_iter().map(|(name, value)| (name.into(), value)));
        }
        all.extend(self.exact.iter().flat_map(|exact| exact(plan)));
        all.extend(plan.recipe.eval.reference.clone());
        all.retain(|_, value| value.is_finite());
        Ok(all)
    }

    /// A new instance.
    pub fn env(&self) -> Made {
        (self.make)()
    }

    /// A new instance in which a reset that names no opponent or seat gets its task's draw from
    /// `plan`'s population. In a game, `random` stands in for an agent.
    pub fn seated(&self, plan: &impl AsRef<Plan>) -> Result<Box<dyn Env>> {
        let plan = plan.as_ref();
        Ok(Box::new(Seated { env: self.env()?, pool: plan.pool()? }))
    }

    /// Answers the bridge protocol until `requests` ends, with instances like [`World::seated`]'s.
    pub fn serve(
        &self,
        plan: &impl AsRef<Plan>,
        requests: impl Read,
        replies: impl Write,
    ) -> Result<()> {
        let plan = plan.as_ref();
        plan.refuse_mix("serving")?;
        let pool = plan.pool()?;
        let make = || Ok(Box::new(Seated { env: self.env()?, pool: pool.clone() }) as Box<dyn Env>);
        Ok(mage_env::serve(make, requests, replies)?)
    }
}

/// The error for an agent that the environment would not let play.
pub(crate) fn unseated(name: &str) -> Error {
    let name = public_name(name);
    Error::Input(format!(
        "the environment does not hand over its other seat, so `{name}` cannot play"
    ))
}

/// An environment that fills in a missing opponent and seat.
struct Seated {
    env: Box<dyn Env>,
    pool: Option<Pool>,
}

impl Seated {
    fn fill(&self, request: &Reset) -> Reset {
        let mut request = request.clone();
        if let Some(pool) = &self.pool {
            let drawn = matchup(pool, request.split, request.task);
            request.opponent.get_or_insert(drawn.opponent);
            request.seat.get_or_insert(drawn.seat);
        }
        request
    }
}

impl Env for Seated {
    fn reset(&mut self, request: &Reset) -> std::result::Result<Opening, mage_env::Error> {
        let mut filled = self.fill(request);
        let drew_agent = request.opponent.is_none()
            && filled.opponent.as_deref().and_then(Name::parse).is_some();
        if drew_agent && self.env.reset_both(&filled)?.is_some() {
            filled.opponent = Some("random".into());
        }
        self.env.reset(&filled)
    }

    fn reset_both(
        &mut self,
        request: &Reset,
    ) -> std::result::Result<Option<Position>, mage_env::Error> {
        self.env.reset_both(&self.fill(request))
    }

    fn step_both(&mut self, action: &str) -> std::result::Result<Position, mage_env::Error> {
        self.env.step_both(action)
    }

    fn step(&mut self, action: &str) -> std::result::Result<Step, mage_env::Error> {
        self.env.step(action)
    }

    fn teacher(&mut self) -> Option<String> {
        self.env.teacher()
    }
}

/// A task's own opponent and seat. No run's seed enters, so every run meets the same ones.
pub(crate) fn matchup(pool: &Pool, split: Split, task: u32) -> Matchup {
    pool.draw(&mut seed::rng("matchup", &[split as u64, task.into()]))
}
