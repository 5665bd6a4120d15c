//! ReMA (arXiv 2503.09501): a planner and an executor that share their weights, and are both trained.
//!
//! A turn has one importance ratio, the mean of its tokens', which is clipped as a whole. Both
//! roles get the episode's reward, and none for format. The tiny model is taught plans that name a
//! random action, so its plans add a step to learn and no reasoning.

use std::sync::Arc;

use crate::methods::builtin::BuiltinMethod;
use crate::methods::grpo;
use crate::methods::method::Parts;
use crate::parts::{Aggregation, Cue, Moment, Objective, Scaffold, Scored, Term};
use crate::recipe::Recipe;

const PRESET: &str = "\
# ReMA: a planner's turn and an executor's, each with one importance ratio.
preset = 'keypad'
train.method = 'rema'
[recipes.tiny]
train.updates = 200";

pub(super) const METHOD: BuiltinMethod = BuiltinMethod {
    uses: &["method.ablated"],
    preset: Some(PRESET),
    ..BuiltinMethod::new("rema", parts)
};

fn parts(recipe: &Recipe) -> Parts {
    if recipe.method.ablated {
        return grpo::parts(recipe);
    }
    Parts {
        scaffold: Some(Arc::new(PlanThenAct)),
        objective: Some(Arc::new(TurnRatio { clip: recipe.loss.clip.or([0.2, 0.2]) })),
        ..grpo::parts(recipe)
    }
}

struct PlanThenAct;

impl Scaffold for PlanThenAct {
    fn next(&self, moment: &Moment<'_>) -> Option<Cue> {
        let mut cue = Cue::act();
        match moment.turns.last() {
            _ if moment.episode.done() => return None,
            None => cue = Cue::aside("You are the planner. Say what to do next.", "Try {action}"),
            Some(plan) => cue.remarks.push(format!("You are the executor. Plan: {}", plan.content)),
        }
        Some(cue)
    }

    fn plans(&self) -> bool {
        true
    }
}

/// One ratio for a turn, the mean of its tokens', which is clipped as a whole.
struct TurnRatio {
    /// How far it may go below 1, and above.
    clip: [f64; 2],
}

impl Objective for TurnRatio {
    fn terms(&self, scored: &Scored<'_>) -> Vec<Term> {
        let advantage = scored.advantage;
        let mean = scored.ratios().sum::<f64>() / scored.logprobs.len() as f64;
        let bound = if advantage >= 0.0 { 1.0 + self.clip[1] } else { 1.0 - self.clip[0] };
        let clipped = (mean - bound) * advantage > 0.0;
        let term = |ratio: f64| match clipped {
            true => Term { loss: -advantage * bound, slope: 0.0, clipped },
            false => Term { loss: -advantage * ratio, slope: -advantage * ratio, clipped },
        };
        scored.ratios().map(term).collect()
    }

    fn aggregation(&self) -> Aggregation {
        Aggregation::Turns
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Turn;

    #[test]
    fn a_turn_is_clipped_by_the_mean_of_its_ratios_and_not_by_any_one() {
        let gradients = |ratios: [f64; 2], advantage| {
            let (turn, now) = (Turn::default(), ratios.map(f64::ln));
            let terms =
                TurnRatio { clip: [0.2; 2] }.terms(&Scored::new(&turn, advantage, &now, &[0.0; 2]));
            Vec::from_iter(terms.iter().map(|term| (term.slope * 1e6).round() / 1e6))
        };
        assert_eq!(gradients([1.6, 0.6], 2.0), [-3.2, -1.2]);
        // Their geometric mean, which GSPO takes, is 1.
        assert_eq!(gradients([2.0, 0.5], 2.0), [0.0, 0.0]);
        assert_eq!(gradients([2.0, 0.5], -1.0), [2.0, 0.5]);
        assert_eq!(gradients([0.9, 0.6], -1.0), [0.0, 0.0]);
    }
}
