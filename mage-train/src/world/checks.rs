//! Checking a world before its figures are trusted.

use std::collections::HashSet;

use mage_env::conformance::{self, Leak, Violation};
use mage_env::{Reset, Split, seed};

use super::World;
use crate::error::{Error, Result};
use crate::plan::Plan;

/// The tasks of the short check.
const SHORT: u32 = 16;
/// For each task of a check, the training and the test tasks whose openings are compared.
const COMPARED: [u32; 2] = [25, 5];
/// With fewer different openings than this, what tells tasks apart is hidden.
const MANY: usize = 50;
/// The share of a test that may open as training does.
const TOLERATED: f64 = 0.05;

impl World {
    /// Runs [`conformance::check`] on an episode of each of `tasks` tasks from each split. In
    /// a game that hands over both seats, it runs [`conformance::check_both`] too.
    pub fn check(&self, plan: &impl AsRef<Plan>, tasks: u32) -> Result<()> {
        let plan = plan.as_ref();
        let check = |env: &Plan| self.part(env).check_one(env, tasks).map_err(|e| env.charged(e));
        plan.environments().iter().try_for_each(check)
    }

    fn check_one(&self, plan: &Plan, tasks: u32) -> Result<()> {
        let mut instances = (0..4).map(|_| self.seated(plan)).collect::<Result<Vec<_>>>()?;
        let request = |(split, task): (Split, u32)| {
            let mut request = Reset::new(split, task);
            request.seed = task.into();
            request.move_to(if task % 2 == 0 { 1 } else { plan.recipe.meta.episodes });
            request
        };
        let splits = [Split::Train, Split::Validation, Split::Test];
        let requests =
            splits.into_iter().flat_map(|split| (0..tasks).map(move |task| (split, task)));
        let requests = requests.map(request);
        let failed = |v: Violation| Error::Failed(v.to_string());
        let mut make = || instances.pop().expect("each check makes two");
        conformance::check(&mut make, requests.clone()).map_err(failed)?;
        let first = request((Split::Train, 0));
        if plan.pool()?.is_some() && self.seated(plan)?.reset_both(&first)?.is_some() {
            conformance::check_both(make, requests).map_err(failed)?;
        }
        Ok(())
    }

    /// Looks briefly for state that [leaks](Leak) between episodes, in each environment that is not
    /// built in. A fault is left for play to deal with.
    pub fn leak(&self, plan: &impl AsRef<Plan>) -> Result<Option<Leak>> {
        let plan = plan.as_ref();
        let requests = Vec::from_iter((0..SHORT).map(|task| Reset::new(Split::Train, task)));
        for own in plan.environments().iter().filter(|own| own.is_outside()) {
            let world = self.part(own);
            match conformance::leak(&mut *world.seated(own)?, &mut *world.seated(own)?, &requests) {
                Err(error @ mage_env::Error::Input(_)) => return Err(own.charged(error.into())),
                Ok(Some(leak)) => return Ok(Some(leak)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// A sentence for each environment with many tasks whose test opens as its training does. The
    /// more `tasks`, the more are compared.
    pub fn overlaps(&self, plan: &impl AsRef<Plan>, tasks: u32) -> Result<Vec<String>> {
        let plan = plan.as_ref();
        let overlap = |env: &Plan| self.part(env).overlap(env, tasks).map_err(|e| env.charged(e));
        plan.environments().iter().filter_map(|env| overlap(env).transpose()).collect()
    }

    fn overlap(&self, plan: &Plan, tasks: u32) -> Result<Option<String>> {
        let mut env = self.seated(plan)?;
        let mut shown = |split, task| {
            let opening = match env.reset(&Reset::new(split, task)) {
                Err(mage_env::Error::Ended(ended)) => ended.0,
                opening => opening?,
            };
            Ok::<_, Error>(seed::derive(&(opening.instructions + &opening.observation.text), &[]))
        };
        let [trained, tested] = COMPARED.map(|each| each.saturating_mul(tasks.clamp(20, 1000)));
        // Training draws its tasks from all numbers, and a test takes the first.
        let drawn =
            (0..trained).map(|count| (seed::derive("overlap", &[count.into()]) >> 33) as u32);
        let training =
            drawn.map(|task| shown(Split::Train, task)).collect::<Result<HashSet<_>>>()?;
        let test = (0..tested).map(|task| shown(Split::Test, task)).collect::<Result<Vec<_>>>()?;
        let shared = test.iter().filter(|own| training.contains(own)).count();
        Ok((training.len() >= MANY && shared as f64 > TOLERATED * f64::from(tested)).then(|| {
            format!(
                "the splits of {} overlap: {shared} of {tested} test tasks open exactly as one of \
                 {trained} training tasks does, so a test may reward what was learned by heart",
                plan.name().map_or_else(|| plan.environment(), String::from)
            )
        }))
    }
}
