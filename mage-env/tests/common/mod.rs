//! What the tests of several environments share.

use mage_env::{Env, Outcome, Reset, Split};

/// The share of the first `count` tasks that the teacher has won by each of `episodes`.
pub fn teachers_passes(env: &mut dyn Env, split: Split, count: u32, episodes: u32) -> Vec<f64> {
    let mut won = vec![0.0; episodes as usize];
    for task in 0..count {
        let mut request = Reset::new(split, task);
        let first = (1..=episodes).position(|episode| {
            request.move_to(episode);
            env.reset(&request).unwrap();
            let steps = std::iter::from_fn(|| env.teacher().map(|own| env.step(&own).unwrap()));
            steps.inspect(|step| assert!(step.valid)).any(|step| step.outcome == Some(Outcome::Win))
        });
        won[first.unwrap_or(episodes as usize)..].iter_mut().for_each(|wins| *wins += 1.0);
    }
    won.into_iter().map(|wins| wins / f64::from(count)).collect()
}
