//! How long the rest of a run will take, from the time that each kind of work has taken.

use std::time::{Duration, Instant};

use mage_env::Split;

use crate::agent::Learner;
use crate::data::Batch;
use crate::eval::Evaluation;
use crate::folder::Stage;
use crate::plan::Plan;
use crate::report::Metrics;
use crate::trainer::{Budget, Trainer};

/// Work that has not come up after this long is timed in a trial.
const TRIAL_AFTER: Duration = Duration::from_secs(15);
/// A trial of fewer seconds than this is mostly warming up, and is made again on other tasks.
const QUICK_TRIAL: f64 = 2.0;
/// The share of a validation that a trial plays, and the fewest tasks.
const TRIAL_SHARE: u32 = 4;
const FEWEST_TRIAL_TASKS: u32 = 4;

/// Seconds for each unit of some work. The first sample is slowed by cold caches, so a second replaces it.
#[derive(Clone, Copy, Default)]
struct Rate {
    seconds: f64,
    units: f64,
    samples: u32,
}

impl Rate {
    fn add(&mut self, seconds: f64, units: f64) {
        let kept = if self.samples > 1 { 1.0 } else { 0.0 };
        self.seconds = kept * self.seconds + seconds;
        self.units = kept * self.units + units;
        self.samples += 1;
    }

    /// The seconds of `units`, or `None` if some are left and none has been timed.
    fn of(self, units: f64) -> Option<f64> {
        if units == 0.0 {
            Some(0.0)
        } else {
            (self.units > 0.0).then(|| units * self.seconds / self.units)
        }
    }
}

/// The updates of one kind: the early ones, on histories or replays, or the later ones.
#[derive(Clone, Copy, Default)]
struct Updates {
    /// By distinct token.
    rate: Rate,
    /// The distinct tokens that the next should have.
    tokens: f64,
}

pub(super) struct Forecast {
    began: Instant,
    has_made_trials: bool,
    warm_steps: Rate,
    /// The gradient and the optimiser's step, by distinct token.
    learning: Rate,
    early: Updates,
    later: Updates,
    /// By task of an evaluation.
    tasks: Rate,
}

impl Forecast {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            has_made_trials: false,
            warm_steps: Rate::default(),
            learning: Rate::default(),
            early: Updates::default(),
            later: Updates::default(),
            tasks: Rate::default(),
        }
    }

    pub fn time_warm_step(&mut self, whole: Duration) {
        self.warm_steps.add(whole.as_secs_f64(), 1.0);
    }

    /// Only a trial reads this, so `tokens` is not called once they are over.
    pub fn time_imitation(&mut self, taken: Duration, tokens: impl FnOnce() -> usize) {
        if !self.has_made_trials && self.began.elapsed() > TRIAL_AFTER / 2 {
            // An update has its forward pass from the rollout, which is a third of the work.
            self.learning.add(taken.as_secs_f64() * 2.0 / 3.0, tokens() as f64);
        }
    }

    pub fn time_update(&mut self, plan: &Plan, batch: &Batch, metrics: &Metrics) {
        let tokens = metrics.distinct_tokens;
        self.learning.add(metrics.seconds - metrics.rollout_seconds, tokens as f64);
        self.add_update(plan, metrics.update, metrics.seconds, [batch.count, tokens]);
    }

    pub fn time_evaluation(&mut self, taken: Duration, tasks: usize) {
        self.tasks.add(taken.as_secs_f64(), tasks as f64);
    }

    fn add_update(&mut self, plan: &Plan, update: u32, seconds: f64, [groups, tokens]: [usize; 2]) {
        let kind = if update <= plan.early_updates() { &mut self.early } else { &mut self.later };
        // An agent that has no tokens still takes time.
        let tokens = tokens.max(1);
        kind.rate.add(seconds, tokens as f64);
        let expected = Budget::of(plan).expected(update, groups, tokens);
        // Updates vary in size, so the latest counts for a quarter.
        let weight = if kind.rate.samples > 2 { 0.25 } else { 1.0 };
        kind.tokens += weight * (expected - kind.tokens);
    }

    /// Whether it is time for [`make_trials`](Self::make_trials), or `None` once they are over.
    pub fn are_trials_due(&self) -> Option<bool> {
        (!self.has_made_trials).then(|| self.began.elapsed() > TRIAL_AFTER)
    }

    /// Times the play of each kind that is yet to come up. `spare` is a trainer that takes no part in
    /// the run, and nothing is learned, so no result changes. A trial that fails gives no forecast.
    /// In the run, this many `ranks` share the work.
    pub fn make_trials(
        &mut self,
        spare: &mut Trainer,
        learner: &mut dyn Learner,
        stage: Stage,
        ranks: usize,
    ) {
        self.has_made_trials = true;
        let plan = &spare.plan.clone();
        let left = Left::after(plan, stage);
        spare.plan_full_updates();
        let first_later = plan.early_updates() + 1;
        let kinds = [(1, left.early, self.early), (first_later, left.later, self.later)];
        for (update, _, _) in
            kinds.into_iter().filter(|(_, left, kind)| kind.rate.of(*left).is_none())
        {
            let mut batch = spare.collect(learner, update);
            if batch.as_ref().is_ok_and(|first| first.seconds < QUICK_TRIAL) {
                // What the first trial left in the policy's cache would make the second too fast.
                spare.plan = plan.edited(|recipe| recipe.seed ^= 1).unwrap_or(plan.clone());
                batch = spare.collect(learner, update);
            }
            let Ok(batch) = batch else { return };
            let tokens = batch.distinct_tokens();
            let passes = tokens as f64 * f64::from(plan.recipe.train.epochs);
            let seconds = batch.seconds + self.learning.of(passes).unwrap_or(batch.seconds);
            self.add_update(plan, update, seconds / ranks as f64, [batch.count, tokens]);
        }
        if self.tasks.of(left.tasks).is_none() {
            let tasks = (plan.recipe.eval.validation_tasks / TRIAL_SHARE).max(FEWEST_TRIAL_TASKS);
            let trial = Evaluation { split: Split::Train, tasks, ..Evaluation::test(plan) };
            let start = Instant::now();
            if let Ok(report) = spare.evaluate_agent(learner, &trial, &mut |_| Ok(())) {
                self.time_evaluation(start.elapsed(), ranks * report.all.tasks as usize);
            }
        }
    }

    /// The time from `stage` to the end of the test, once all that lies between has been timed.
    pub fn after(&self, plan: &Plan, stage: Stage) -> Option<Duration> {
        let left = Left::after(plan, stage);
        let updates = |kind: Updates, left: f64| kind.rate.of(left * kind.tokens.max(1.0));
        let seconds = self.warm_steps.of(left.warm_steps)?
            + updates(self.early, left.early)?
            + updates(self.later, left.later)?
            + self.tasks.of(left.tasks)?;
        Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    }
}

/// The work that is still to do.
struct Left {
    warm_steps: f64,
    /// Updates of each kind.
    early: f64,
    later: f64,
    /// The tasks of all validations, and of each pass over the test.
    tasks: f64,
}

impl Left {
    fn after(plan: &Plan, stage: Stage) -> Self {
        let (eval, updates) = (&plan.recipe.eval, plan.recipe.train.updates);
        let validations_by = |update: u32| update.checked_div(eval.every).unwrap_or(0);
        let (warm_steps, done, validated) = match stage {
            Stage::WarmStep(step) => (plan.warm_steps().saturating_sub(step), 0, 0),
            Stage::Update(done) => (0, done, 1 + validations_by(done)),
        };
        let validations = match validations_by(updates) {
            0 => 0,
            later => (1 + later).saturating_sub(validated),
        };
        // The agent and its start play once each. A shuffled memory needs donors, so it plays twice.
        let passes = 2 + 3 * u32::from(plan.has_memory()) + u32::from(plan.has_untaught_notes());
        let environments = plan.environments();
        let trained = plan.trained().count();
        let early = plan.early_updates().min(updates).saturating_sub(done);
        Self {
            warm_steps: warm_steps.into(),
            early: early.into(),
            later: (updates.saturating_sub(done) - early).into(),
            tasks: f64::from(validations) * f64::from(eval.validation_tasks) * trained as f64
                + f64::from(passes) * f64::from(eval.tasks) * environments.len() as f64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn a_forecast_adds_up_every_phase_and_waits_until_each_is_timed() {
        let keys = [
            "warm_start.steps=10",
            "train.updates=20",
            "eval.every=10",
            "eval.validation_tasks=5",
            "eval.tasks=100",
        ];
        let plan = Config::preset("kuhn", &keys).unwrap();
        let mut forecast = Forecast::new();
        let seconds = |forecast: &Forecast, stage| Some(forecast.after(&plan, stage)?.as_secs());
        [60, 2].into_iter().for_each(|step| forecast.time_warm_step(Duration::from_secs(step)));
        forecast.add_update(&plan, 1, 3.0, [16, 1000]);
        assert_eq!(seconds(&forecast, Stage::WarmStep(2)), None);
        forecast.time_evaluation(Duration::from_secs(5), 5);
        assert_eq!(seconds(&forecast, Stage::WarmStep(2)), Some(8 * 2 + 20 * 3 + 3 * 5 + 5 * 100));
        assert_eq!(seconds(&forecast, Stage::Update(10)), Some(10 * 3 + 5 + 5 * 100));
    }
}
