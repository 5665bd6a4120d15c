//! One of a trainer's environments, and how groups are shared out among several.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use mage_env::{Reset, Seat, Split, seed};

use crate::agent::demonstrations::{self, Demonstration};
use crate::data::Group;
use crate::error::Result;
use crate::folder::EnvironmentState;
use crate::names::Name;
use crate::opponents::SharedOpponents;
use crate::plan::Plan;
use crate::rollout::FaultLog;
use crate::world::{World, unseated};

/// Where weights follow progress, the share of groups that still go by the fixed ones.
const FIXED_SHARE: f64 = 0.25;
/// Steps of the golden ratio spread any number of points evenly round a circle.
const STRIDE: f64 = 0.618_033_988_749_895;

/// What a trainer has of each environment.
pub(crate) struct Environment {
    pub plan: Plan,
    pub world: World,
    pub state: EnvironmentState,
    /// Read when first needed.
    demonstrations: OnceLock<Result<Vec<Demonstration>>>,
    expert: OnceLock<Result<Vec<Demonstration>>>,
    faults: Mutex<FaultLog>,
}

impl Environment {
    /// `plan` is one of [`Plan::environments`], and `world` is the whole run's.
    pub fn new(plan: Plan, world: &World) -> Self {
        Self {
            world: world.part(&plan),
            plan,
            state: EnvironmentState::default(),
            demonstrations: OnceLock::new(),
            expert: OnceLock::new(),
            faults: Mutex::default(),
        }
    }

    /// Where its tasks come from outside an evaluation. One that is held out has only a test.
    pub fn split(&self) -> Split {
        if self.plan.is_held_out() { Split::Test } else { Split::Train }
    }

    pub fn has(&self, group: &Group) -> bool {
        group.members.first().is_some_and(|first| first.environment.as_deref() == self.plan.name())
    }

    pub fn faults(&self) -> MutexGuard<'_, FaultLog> {
        self.faults.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn demonstrations(&self) -> Result<&[Demonstration]> {
        let read = || match self.plan.warm_steps() > 0 && !self.plan.is_held_out() {
            true => demonstrations::read(&self.plan, &self.world, "warm_start.demonstrations"),
            false => Ok(Vec::new()),
        };
        self.demonstrations.get_or_init(read).as_deref().map_err(Clone::clone)
    }

    /// The demonstrations in `method.transcripts`.
    pub fn expert(&self) -> Result<&[Demonstration]> {
        let read = || demonstrations::read(&self.plan, &self.world, "method.transcripts");
        self.expert.get_or_init(read).as_deref().map_err(Clone::clone)
    }

    pub fn check_opponents(&self, opponents: &SharedOpponents) -> Result<()> {
        let recipe = &self.plan.recipe;
        let all = recipe.training_opponents().chain(&recipe.eval.opponents);
        for name in BTreeSet::from_iter(all.map(|member| &member.name)) {
            let mut request = Reset::new(self.split(), 0);
            request.opponent = Some(name.clone());
            request.seat = Some(Seat::Second);
            match Name::parse(name) {
                Some(_) if self.world.env()?.reset_both(&request)?.is_none() => {
                    return Err(unseated(name));
                }
                Some(Name::Itself) => {}
                Some(_) => opponents.lock().check(name, &self.plan)?,
                // From the second seat, the bot must move at once.
                None if self.plan.is_game_package() => {
                    if let Err(refusal @ mage_env::Error::Input(_)) =
                        self.world.env()?.reset(&request)
                    {
                        return Err(refusal.into());
                    }
                }
                None => {}
            }
        }
        Ok(())
    }
}

/// Each environment's share of a step's groups.
pub(crate) struct Portions(pub Vec<f64>);

impl Portions {
    /// By weight and, if they are to `follow_progress`, by how fast each one's reward is changing.
    pub fn of(environments: &[Environment], follow_progress: bool) -> Self {
        let scaled = |factor: &dyn Fn(&Environment) -> f64| {
            let weights = environments.iter().map(|env| env.plan.weight() * factor(env));
            let total: f64 = weights.clone().sum();
            (total > 0.0).then(|| Vec::from_iter(weights.map(|weight| weight / total)))
        };
        let fixed = scaled(&|_| 1.0).unwrap_or_else(|| vec![1.0]);
        let Some(moving) = scaled(&|env| env.state.rewards.progress()).filter(|_| follow_progress)
        else {
            return Self(fixed);
        };
        let blend = |(fixed, moving): (f64, f64)| moving + FIXED_SHARE * (fixed - moving);
        Self(fixed.into_iter().zip(moving).map(blend).collect())
    }

    /// All for the one at `place`.
    pub fn only(place: usize) -> Self {
        Self((0..=place).map(|at| f64::from(at == place)).collect())
    }

    /// The environment of group number `group`, in the step that `purpose` and `path` name. Each
    /// has its share on average, and nearly that in every step.
    pub fn draw(&self, purpose: &str, path: [u64; 2], group: usize) -> usize {
        let first = seed::derive("environments", &[seed::derive(purpose, &path)]);
        let mut point = (first as f64 / u64::MAX as f64 + STRIDE * group as f64).fract();
        let mut drawn = 0;
        for (place, share) in self.0.iter().enumerate().filter(|(_, share)| **share > 0.0) {
            drawn = if point >= 0.0 { place } else { drawn };
            point -= share;
        }
        drawn
    }
}
