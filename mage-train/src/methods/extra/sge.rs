//! Strategy-Guided Exploration (arXiv 2603.02045): the variety is in a strategy, and the action
//! follows it.
//!
//! A later episode is shown the earlier ones' strategies, and whether they failed. That holds in a
//! test too, where the paper reflects only in training. Strategies have the weight and the KL
//! penalty of actions.

use std::sync::Arc;

use mage_context::{EpisodeRecord, Layout, MemoryKind, Piece};

use super::bank::has_succeeded;
use crate::methods::builtin::BuiltinMethod;
use crate::methods::grpo;
use crate::methods::method::Parts;
use crate::parts::{Cue, Moment, Scaffold, within_task};
use crate::recipe::{MethodKeys, Recipe, Section};

const PRESET: &str = "\
# Strategy-Guided Exploration: a strategy at a high temperature, an action at a low one, and another strategy after a failure.
preset = 'oracle'
train.method = 'sge'";

pub(super) const METHOD: BuiltinMethod = BuiltinMethod {
    keys: Keys::keys,
    uses: &["method.ablated"],
    preset: Some(PRESET),
    ..BuiltinMethod::new("sge", parts)
};

section! {
    Keys {
        /// sge: the sampling temperature of a strategy in training.
        strategy_temperature: f64 = 1.2 => within(0.001, 1000.0),
        /// sge: the sampling temperature of an action in training.
        action_temperature: f64 = 0.7 => within(0.001, 1000.0),
    }
}

fn parts(recipe: &Recipe) -> Parts {
    Parts {
        scaffold: Some(Arc::new(StrategyFirst::new(&recipe.method))),
        memory: Some(within_task(Tried { is_shown: !recipe.method.ablated })),
        single_episodes: false,
        ..grpo::parts(recipe)
    }
}

struct StrategyFirst {
    /// For a strategy, and for an action.
    temperatures: [Option<f32>; 2],
}

impl StrategyFirst {
    fn new(method: &MethodKeys) -> Self {
        let keys: Keys = method.own.get();
        let own = |temperature: f64| (!method.ablated).then_some(temperature as f32);
        Self { temperatures: [keys.strategy_temperature, keys.action_temperature].map(own) }
    }
}

impl Scaffold for StrategyFirst {
    fn next(&self, moment: &Moment<'_>) -> Option<Cue> {
        if moment.episode.done() {
            return None;
        }
        let mut cue = Cue::act();
        match moment.turns.last() {
            None => cue = Cue::aside("Give a short strategy for your next move.", "Try {action}"),
            Some(strategy) => cue.remarks.push(format!("Strategy: {}", strategy.content)),
        }
        cue.temperature = self.temperatures[usize::from(!cue.is_aside)];
        Some(cue)
    }

    fn plans(&self) -> bool {
        true
    }
}

/// The strategies of the task's earlier episodes, and how they fared.
struct Tried {
    is_shown: bool,
}

impl MemoryKind for Tried {
    fn recall(&self, earlier: &[EpisodeRecord], _: &Layout) -> Vec<Piece> {
        let line = |episode: &EpisodeRecord| {
            let verdict =
                if has_succeeded(episode) { "This worked" } else { "This failed, so find another" };
            Piece::line(&format!("{verdict}: {}", episode.asides.join(", ")))
        };
        earlier.iter().filter(|_| self.is_shown).map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{episode, keys, opening};
    use super::*;
    use crate::data::Turn;

    #[test]
    fn a_strategy_is_drawn_hot_followed_cold_and_shown_again_if_it_fails() {
        let scaffold = StrategyFirst::new(&keys());
        let episode_so_far = &opening("cat");
        let next = |turns: &[Turn]| {
            let moment =
                Moment { episode: episode_so_far, turns, takes_notes: false, is_training: true };
            scaffold.next(&moment).unwrap()
        };
        let strategy = next(&[]);
        assert_eq!((strategy.is_aside, strategy.temperature), (true, Some(1.2)));
        let action = next(&[Turn { content: "Be bold".into(), ..Turn::default() }]);
        assert_eq!((action.is_aside, action.temperature), (false, Some(0.7)));
        assert_eq!(action.remarks, ["Strategy: Be bold"]);

        let mut failed = episode("cat", "cake", 0.0);
        failed.asides.push("Be bold".into());
        let shown = Tried { is_shown: true }.recall(&[failed], &Layout::default());
        assert_eq!(shown, [Piece::line("This failed, so find another: Be bold")]);
    }
}
