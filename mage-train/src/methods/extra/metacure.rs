//! MetaCURE (arXiv 2006.08170): every episode but the last explores, and is paid for what it finds
//! out about the task. The last exploits.
//!
//! An exploring action earns ln p(result | task) − ln p(result | history). Unlike in the paper, one
//! model plays both roles, on-policy, and its memory takes the place of a task embedding. Both
//! predictors are tables of counts, so they suit tasks whose observations recur. An action that no
//! other member of the group took earns nothing, so groups should be large.

use std::collections::BTreeMap;
use std::sync::Arc;

use mage_context::EpisodeRecord;
use mage_env::seed;

use crate::data::{Experience, Group, Kind, MetaEpisode};
use crate::methods::builtin::BuiltinMethod;
use crate::methods::method::Parts;
use crate::parts::{Credit, Cumulative, LearnedShaping, Returns, Reward, Shaping};
use crate::recipe::{Recipe, Section};

const PRESET: &str = "\
# MetaCURE: early episodes are paid for information, and the last for reward.
preset = 'oracle'
train.method = 'metacure'
[recipes.tiny]
train = { updates = 200, group = 16 }";

pub(super) const METHOD: BuiltinMethod = BuiltinMethod {
    keys: Keys::keys,
    uses: &["method.ablated"],
    preset: Some(PRESET),
    ..BuiltinMethod::new("metacure", parts)
};

section! {
    Keys {
        /// metacure: what the environment's reward counts for to the explorer, beside a nat of information.
        extrinsic: f64 = 0.1,
    }
}

fn parts(Recipe { meta, method, credit, .. }: &Recipe) -> Parts {
    let Keys { extrinsic } = method.own.get();
    let episodes = meta.episodes;
    let information =
        Information { episodes, extrinsic, is_paid: !method.ablated, counts: Counts::new() };
    let returns = Cumulative { gamma_step: credit.gamma_step, gamma_traj: 1.0 };
    Parts {
        learned_shaping: Some(Arc::new(information)),
        returns: Some(Arc::new(Apart { episodes, returns })),
        ..Parts::default()
    }
}

/// How many observations a coarser prediction counts for, beside a finer one's own.
const PRIOR: f64 = 0.5;
/// The chance of a result that nothing has predicted.
const UNSEEN: f64 = 0.01;
/// Past this many contexts, every count is halved and the rarest are lost.
const MOST_CONTEXTS: usize = 50_000;

/// Hashes of what a step's result is predicted from, and of that result.
#[derive(Clone, Copy)]
struct Transition {
    /// The state and the action.
    choice: u64,
    /// The state and the action, with all of the meta-episode before them.
    history: u64,
    /// The reward and the next observation.
    result: u64,
}

/// By episode, and then by step.
fn transitions(episodes: &[EpisodeRecord]) -> Vec<Vec<Transition>> {
    let mut past = 0;
    let of_episode = |episode: &EpisodeRecord| {
        let mut seen = &episode.opening.observation;
        let mut all = Vec::new();
        for step in &episode.steps {
            let choice = seed::derive(&step.action, &[seed::derive(seen.anchor(), &[])]);
            seen = &step.result.observation;
            let result = seed::derive(&seen.text, &[step.result.reward.to_bits()]);
            let history = seed::derive("history", &[past, choice]);
            past = seed::derive("past", &[history, result]);
            all.push(Transition { choice, history, result });
        }
        all
    };
    episodes.iter().map(of_episode).collect()
}

/// How often each context has had each result.
type Counts = BTreeMap<u64, BTreeMap<u64, u32>>;

/// The chance of `result` by those `seen`, each with its count, and by a `coarser` prediction.
fn refine(coarser: f64, result: u64, seen: impl Iterator<Item = (u64, u32)>) -> f64 {
    let mut alike = PRIOR * coarser;
    let mut all = PRIOR;
    for (other, count) in seen {
        alike += if other == result { count.into() } else { 0.0 };
        all += f64::from(count);
    }
    alike / all
}

fn against(opponent: &str, choice: u64) -> u64 {
    seed::derive(opponent, &[choice])
}

/// The explorer's reward: ln p(result | the task) − ln p(result | the history).
#[derive(Clone)]
struct Information {
    episodes: u32,
    extrinsic: f64,
    is_paid: bool,
    counts: Counts,
}

persists_by!(Information, counts);

impl Information {
    /// In nats. `earlier` are its own meta-episode's, and `others` the rest of its group's, which
    /// share its task. In a game, all earlier play against the `opponent` does too.
    fn of(
        &self,
        step: Transition,
        earlier: &[Transition],
        others: &[Transition],
        opponent: Option<&str>,
    ) -> f64 {
        let stored =
            |context| self.counts.get(&context).into_iter().flatten().map(|(&a, &b)| (a, b));
        let among = |steps: &[Transition]| {
            let alike = steps.iter().filter(|other| other.choice == step.choice);
            Vec::from_iter(alike.map(|other| (other.result, 1))).into_iter()
        };
        let anywhere = refine(UNSEEN, step.result, stored(step.choice));
        let by_history = refine(anywhere, step.result, among(earlier));
        let by_history = refine(by_history, step.result, stored(step.history));
        let known = opponent.into_iter().flat_map(|name| stored(against(name, step.choice)));
        (refine(by_history, step.result, among(others).chain(known)) / by_history).ln()
    }
}

impl Shaping for Information {
    fn shape(&self, group: &Group, rewards: &mut [Reward]) {
        let all = Vec::from_iter(group.members.iter().map(|member| transitions(&member.episodes)));
        let mut rewards = rewards.iter_mut();
        for (place, member) in group.members.iter().enumerate() {
            let others = all[..place].iter().chain(&all[place + 1..]);
            let others = Vec::from_iter(others.flatten().flatten().copied());
            let mut steps = Vec::from_iter(all[place].iter().map(|episode| episode.iter()));
            let mut earlier = Vec::new();
            for (turn, reward) in member.turns.iter().zip(&mut rewards) {
                if turn.kind != Kind::Act || turn.episode >= self.episodes {
                    continue;
                }
                reward.value *= self.extrinsic;
                let step = steps.get_mut(turn.episode as usize - 1).and_then(Iterator::next);
                if let Some(&step) = step.filter(|_| self.is_paid) {
                    reward.value += self.of(step, &earlier, &others, member.opponent.as_deref());
                    earlier.push(step);
                }
            }
        }
    }
}

impl LearnedShaping for Information {
    fn commit(&mut self, groups: &[Vec<Experience>]) {
        for member in groups.iter().flatten() {
            let explored =
                transitions(&member.episodes).into_iter().take(self.episodes as usize - 1);
            for Transition { choice, history, result } in explored.flatten() {
                let known = member.opponent.as_deref().map(|name| against(name, choice));
                for context in [choice, history].into_iter().chain(known) {
                    *self.counts.entry(context).or_default().entry(result).or_default() += 1;
                }
            }
        }
        while self.counts.len() > MOST_CONTEXTS {
            self.counts.retain(|_, results| {
                results.values_mut().for_each(|count| *count /= 2);
                results.retain(|_, count| *count > 0);
                !results.is_empty()
            });
        }
    }
}

/// The explorer's actions answer for its own rewards, and all other turns for the exploiter's.
struct Apart {
    episodes: u32,
    returns: Cumulative,
}

impl Returns for Apart {
    fn credits(&self, member: &MetaEpisode, rewards: &[Reward]) -> Vec<Credit> {
        let explores =
            member.turns.iter().map(|turn| turn.kind == Kind::Act && turn.episode < self.episodes);
        let [explorer, exploiter] = [true, false].map(|side| {
            let mut own = rewards.to_vec();
            let others =
                own.iter_mut().zip(explores.clone()).filter(|(_, explores)| *explores != side);
            others.for_each(|(reward, _)| reward.value = 0.0);
            self.returns.credits(member, &own)
        });
        explores
            .enumerate()
            .map(|(at, explores)| if explores { explorer[at] } else { exploiter[at] })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{episode, member};
    use super::*;
    use crate::data::Turn;

    #[test]
    fn the_explorer_is_paid_what_knowing_the_task_adds_and_none_of_the_last_reward() {
        let mut information =
            Information { episodes: 2, extrinsic: 0.3, is_paid: true, counts: Counts::new() };
        let pulled = |reward| episode("Pull.", "red", reward);
        information.commit(&[[0.0, 0.0, 0.0, 1.0].map(|reward| member([pulled(reward)])).into()]);
        let turns = [1, 2].map(|episode| Turn { episode, ..Turn::default() }).into();
        let played =
            MetaEpisode { turns, episodes: vec![pulled(1.0); 2], ..MetaEpisode::default() };
        let mut rewards = [Reward { value: 1.0, penalty: 0.0 }; 4];
        information.shape(&Group { members: vec![played.clone(); 2] }, &mut rewards);

        // One pull in four has paid, and in this task both of the other member's did.
        let by_history = (1.0 + 0.5 * (1.005 / 4.5)) / 4.5;
        let by_task = (2.0 + 0.5 * by_history) / 2.5;
        let paid = 0.3 + f64::ln(by_task / by_history);
        assert!((rewards[0].value - paid).abs() < 1e-12 && rewards[1].value == 1.0);

        let apart = Apart { episodes: 2, returns: Cumulative { gamma_step: 1.0, gamma_traj: 1.0 } };
        let returns =
            apart.credits(&played, &rewards[..2]).into_iter().map(|credit| credit.returns);
        assert_eq!(Vec::from_iter(returns), [rewards[0].value, 1.0]);
    }
}
