//! A checkpoint's `state.json`.

use std::collections::BTreeMap;

use mage_population::statistics::Interval;
use mage_population::{League, Priorities};
use serde::{Deserialize, Serialize};

use crate::data::RewardTrend;
use crate::methods::PartStates;
use crate::plan::Plan;
use crate::recipe::MixEntry;
use crate::report::{Metrics, Report};

/// How far a run has come. `Update(0)` is the policy as RL began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    WarmStep(u32),
    Update(u32),
}

impl Stage {
    pub fn name(self) -> String {
        match self {
            Self::WarmStep(step) => format!("warm-{step:06}"),
            Self::Update(update) => format!("update-{update:06}"),
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        match name.split_once('-')? {
            ("warm", step) => step.parse().ok().map(Self::WarmStep),
            ("update", update) => update.parse().ok().map(Self::Update),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Best {
    pub update: u32,
    pub score: f64,
    /// In a mix, which has no one score.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub by_environment: BTreeMap<String, Interval>,
}

impl Best {
    /// The `validation` after `update`.
    pub fn of(update: u32, validation: &Report) -> Self {
        let scores =
            validation.by_environment.iter().map(|(name, report)| (name.clone(), report.score()));
        Self { update, score: validation.score().mean, by_environment: scores.collect() }
    }

    /// In a mix, each environment's gain counts by its weight and in units of its own interval.
    pub fn beats(&self, other: &Self, plan: &Plan) -> bool {
        let gain = |entry: &MixEntry| {
            let [ours, theirs] = [self, other].map(|best| best.by_environment.get(&entry.name));
            let (ours, theirs) = ours.zip(theirs)?;
            Some(entry.weight * (ours.mean - theirs.mean) / ours.ci95.hypot(theirs.ci95))
        };
        match plan.is_mix() {
            true => plan.recipe.mix.iter().filter_map(gain).sum::<f64>() > 0.0,
            false => self.score > other.score,
        }
    }
}

/// All that a run carries from one step to the next, beside the learner. Schedules and sampling follow
/// from the stage.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RunState {
    pub stage: Stage,
    pub best: Option<Best>,
    #[serde(flatten)]
    pub trainer: TrainerState,
    /// This update's figures, if its validation is still owed. They are not yet in the metrics.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unvalidated: Option<Metrics>,
}

/// What a trainer has learned of its tasks and opponents.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TrainerState {
    pub priorities: Priorities,
    /// Its snapshots' weights are in the checkpoint's folder `league`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub league: Option<League<u32>>,
    /// What the token budget allows the next update.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub planned_groups: Option<usize>,
    #[serde(default, skip_serializing_if = "PartStates::is_empty")]
    pub parts: PartStates,
    /// In a mix, by each entry's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub by_environment: BTreeMap<String, EnvironmentState>,
}

/// What a trainer has learned of one environment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct EnvironmentState {
    pub priorities: Priorities,
    /// Kept only in a mix.
    pub rewards: RewardTrend,
}
