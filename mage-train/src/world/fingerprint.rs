//! A number that changes when an environment's rules or words do.

use mage_env::{Error, Observation, Reset, SLOT, Split, seed};
use rand::seq::IndexedRandom;

use super::World;
use crate::plan::Plan;

/// The tasks of each split that are played, and the most turns in each. Run folders hold the
/// result, so how it is found must never change.
const TASKS: u32 = 8;
const TURNS: u64 = 32;

impl World {
    /// A hash of a few episodes with fixed actions. `None` if the environment is built in, fails, or does
    /// not repeat itself.
    pub(crate) fn fingerprint(&self, plan: &Plan) -> Option<u64> {
        let once = || -> Option<u64> {
            let splits = [Split::Train, Split::Test].into_iter();
            let resets =
                splits.flat_map(|split| (0..TASKS).map(move |task| Reset::new(split, task)));
            let episodes = resets.map(|reset| self.replay(plan, &reset));
            Some(seed::derive(&episodes.collect::<Option<String>>()?, &[]))
        };
        if !plan.is_outside() {
            return None;
        }
        once().filter(|&first| once() == Some(first))
    }

    /// All that one episode shows and pays.
    fn replay(&self, plan: &Plan, reset: &Reset) -> Option<String> {
        let mut env = self.seated(plan).ok()?;
        let opening = match env.reset(reset) {
            Err(Error::Ended(ended)) => return Some(ended.1.reward.to_string()),
            opening => opening.ok()?,
        };
        let tools = opening.tools.iter().map(|tool| format!("\n{tool}"));
        let mut all = opening.instructions + &tools.collect::<String>();
        let mut seen = opening.observation;
        for turn in 0..TURNS {
            let path = [reset.task.into(), turn];
            let mut rng = seed::rng("fingerprint", &path);
            let action = match opening.tools.choose(&mut rng) {
                Some(tool) => tool.random_call(&["look"], &mut rng).to_string(),
                None => fixed_action(&seen, seed::derive("fingerprint", &path)),
            };
            let step = env.step(&action).ok()?;
            all += &format!("{}\n{action}\n{}\n", seen.text, step.reward);
            seen = step.observation;
            if step.done {
                break;
            }
        }
        Some(all + &seen.text)
    }
}

fn fixed_action(seen: &Observation, draw: u64) -> String {
    match seen.actions.as_deref() {
        None | Some([]) => "look".into(),
        Some(legal) => legal[(draw % legal.len() as u64) as usize].replace(SLOT, "look"),
    }
}
