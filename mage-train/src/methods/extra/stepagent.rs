//! StepAgent (arXiv 2411.03817): the agent acts at each step of an expert's episode, and DPO prefers
//! the expert's action to its own.
//!
//! The expert is a file of transcripts, a game's script, or else the environment's teacher. The
//! memory is the history, since an expert writes no notes, and the agent's own play only gives the
//! curves. The paper's other form, with a discriminator, is not built.

use std::sync::Arc;

use mage_context::Memory;
use mage_env::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::data::Experience;
use crate::error::Result;
use crate::methods::builtin::BuiltinMethod;
use crate::methods::method::Parts;
use crate::parts::{Learning, Situation, Student, within_task};
use crate::recipe::{MethodKeys, Recipe, Section};

const PRESET: &str = "\
# StepAgent: DPO prefers a teacher's action to the agent's own, at each step.
preset = 'darkroom'
train.method = 'stepagent'
[recipes.tiny]
# Its own play only gives the curves.
train = { updates = 100, group = 1 }";

pub(super) const METHOD: BuiltinMethod = BuiltinMethod {
    keys: Keys::keys,
    uses: &["method.ablated", "method.transcripts", "method.expert"],
    preset: Some(PRESET),
    ..BuiltinMethod::new("stepagent", parts)
};

section! {
    Keys {
        /// stepagent: DPO's β.
        beta: f64 = 0.1 => within(1e-6, 1e3),
    }
}

fn parts(recipe: &Recipe) -> Parts {
    Parts {
        memory: Some(within_task(Memory::History)),
        learning: Some(Arc::new(Preference::new(&recipe.method))),
        ..Parts::default()
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Preference {
    beta: f64,
    /// Whether it only imitates the expert.
    imitates: bool,
}

impl Preference {
    fn new(keys: &MethodKeys) -> Self {
        Self { beta: keys.own.get::<Keys>().beta, imitates: keys.ablated }
    }

    /// −ln σ(β m) and its gradient, where the margin m is how much more the expert's action has gained
    /// on the reference than the agent's has.
    fn loss(&self, margin: f64) -> (f64, f64) {
        let scaled = self.beta * margin;
        ((-scaled).max(0.0) + (-scaled.abs()).exp().ln_1p(), -self.beta / (1.0 + scaled.exp()))
    }
}

impl Learning for Preference {
    fn learn(
        &mut self,
        student: &mut dyn Student,
        _: &[Vec<Experience>],
        rng: &mut ChaCha8Rng,
    ) -> Result<()> {
        let tasks = student.expert()?;
        let mut situations = Vec::new();
        let mut expert = Vec::new();
        for episodes in &tasks {
            for (index, whole) in episodes.iter().enumerate() {
                let steps = whole.steps.iter().enumerate();
                for (taken, step) in
                    steps.filter(|(_, step)| step.result.valid && !step.action.is_empty())
                {
                    let situation =
                        Situation { earlier: &episodes[..index], episode: whole.after(taken) };
                    expert.push(student.saying(&situation, &step.action)?);
                    situations.push(situation);
                }
            }
        }
        let share = 1.0 / expert.len().max(1) as f64;
        if self.imitates {
            let loss = -share * student.logprobs(&expert)?.iter().sum::<f64>();
            return student.step(&expert, &vec![-share; expert.len()], loss);
        }

        let pairs = expert.into_iter().zip(student.act(&situations, rng)?);
        let pairs = pairs.filter(|(expert, own)| expert.content != own.content);
        let turns = Vec::from_iter(pairs.flat_map(|(expert, own)| [expert, own]));
        let now = student.logprobs(&turns)?;
        let before = student.reference(&turns)?;
        let mut total = 0.0;
        let mut gradients = Vec::new();
        for (now, before) in now.chunks(2).zip(before.chunks(2)) {
            let (loss, slope) = self.loss((now[0] - before[0]) - (now[1] - before[1]));
            total += share * loss;
            gradients.extend([share * slope, -share * slope]);
        }
        student.step(&turns, &gradients, total)
    }

    fn reads_reference(&self) -> bool {
        !self.imitates
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::keys;
    use super::Preference;

    #[test]
    fn the_loss_is_dpos() {
        // With β = 0.5, a margin of 2 ln 3 makes the expert's action the winner three times in four.
        let (loss, slope) = Preference::new(&keys()).loss(2.0 * 3.0_f64.ln());
        assert!((loss - (4.0_f64 / 3.0).ln()).abs() < 1e-12 && (slope - -0.125).abs() < 1e-12);
        assert_eq!(Preference::new(&keys()).loss(-4000.0), (2000.0, -0.5));
    }
}
