//! Memento (arXiv 2508.16153): a frozen model, and a bank of cases that are chosen by their value.
//!
//! A case is a task, its actions and their reward. Its value is the mean reward of the episodes
//! that recalled it, weighted by how near their tasks are. A test takes the best of the nearest
//! cases, and training samples them by value. Unlike in the paper, one model plays, with no planner
//! or tools, and the value is a kernel mean, not a network.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mage_context::{EpisodeRecord, Piece};
use mage_env::seed;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::bank::{Bank, Meanings, RetrievalKeys, task_text};
use crate::data::Experience;
use crate::error::Result;
use crate::methods::builtin::BuiltinMethod;
use crate::methods::method::Parts;
use crate::parts::{Frozen, MemoryStore, Query};
use crate::recipe::{MethodKeys, Recipe, Section};

const PRESET: &str = "\
# Memento: a frozen model recalls the cases that have served it best.
preset = 'helpdesk'
train.method = 'memento'
[recipes.tiny]
train.updates = 100";

pub(super) const METHOD: BuiltinMethod = BuiltinMethod {
    keys: RetrievalKeys::keys,
    uses: &["method.ablated"],
    preset: Some(PRESET),
    ..BuiltinMethod::new("memento", parts)
};

fn parts(recipe: &Recipe) -> Parts {
    Parts {
        memory: Some(Arc::new(Cases::new(&recipe.method))),
        learning: Some(Arc::new(Frozen)),
        ..Parts::default()
    }
}

/// How many of the nearest cases are valued, for each that is recalled.
const CANDIDATES: usize = 8;
/// A task counts e times less toward a value for each this much that its cosine falls.
const KERNEL_WIDTH: f64 = 0.1;
/// In training, cases are drawn by the softmax of their values over this, as soft Q-learning has it.
const SOFTNESS: f64 = 0.1;
/// The most tasks whose results a case keeps.
const MOST_USES: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
struct Case {
    /// Its task, plan and outcome.
    line: String,
    /// By task, the total reward and the number of the episodes that recalled it, and of its own.
    uses: BTreeMap<String, [f64; 2]>,
}

impl Case {
    /// Episodic control: the mean reward of its uses, by how like the query their tasks were.
    fn value(&self, likeness: &impl Fn(&str) -> f64) -> f64 {
        let mut sums = [0.0; 2];
        for (task, [reward, count]) in &self.uses {
            let weight = ((likeness(task) - 1.0) / KERNEL_WIDTH).exp();
            sums = [sums[0] + weight * reward, sums[1] + weight * count];
        }
        sums[0] / sums[1]
    }

    fn add_use(&mut self, episode: &EpisodeRecord) {
        let task = task(episode);
        if self.uses.len() < MOST_USES || self.uses.contains_key(&task) {
            let [reward, count] = self.uses.entry(task).or_default();
            *reward += episode.reward();
            *count += 1.0;
        }
    }
}

fn task(episode: &EpisodeRecord) -> String {
    task_text(episode, &episode.opening.observation.text)
}

fn line(episode: &EpisodeRecord) -> String {
    let plan = episode.actions_text();
    format!("Case: {} I chose {plan}, and got {}.", task(episode), episode.reward_text())
}

#[derive(Clone)]
struct Cases {
    keys: RetrievalKeys,
    is_ablated: bool,
    meanings: Meanings,
    cases: Bank<Case>,
}

persists_by!(Cases, cases);

impl Cases {
    fn new(method: &MethodKeys) -> Self {
        let keys: RetrievalKeys = method.own.get();
        let meanings = Meanings(keys.embedder.clone());
        Self { keys, is_ablated: method.ablated, meanings, cases: Bank::default() }
    }

    /// From the best, or with a `seed` as they are drawn.
    fn chosen(&self, task: &str, seed: Option<u64>) -> Vec<u64> {
        let count = self.keys.recalled;
        let candidates = if self.is_ablated { count } else { count * CANDIDATES };
        let mut ranked = self.cases.nearest(&self.meanings, task, candidates).to_vec();
        if !self.is_ablated {
            let likeness = self.meanings.likeness_to(task);
            let mut rng = seed.map(|seed| seed::rng(task, &[seed]));
            for (id, score) in &mut ranked {
                let gumbel = rng.as_mut().map_or(0.0, |rng| -(-rng.random::<f64>().ln()).ln());
                *score = self.cases.get(*id).map_or(0.0, |case| case.value(&likeness))
                    + SOFTNESS * gumbel;
            }
            ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        }
        ranked.into_iter().take(count).map(|(id, _)| id).collect()
    }
}

impl MemoryStore for Cases {
    fn recall(&self, query: &Query<'_>) -> Vec<Piece> {
        let ids = self.chosen(&task(query.episode), query.seed);
        let stored = ids.iter().rev().filter_map(|&id| Some(self.cases.get(id)?.line.clone()));
        stored.chain(query.earlier.iter().map(line)).map(|line| Piece::line(&line)).collect()
    }

    fn outlives_tasks(&self) -> bool {
        true
    }

    fn prepare(&self) -> Result<()> {
        self.meanings.prepare()
    }

    fn commit(&mut self, groups: &[Vec<Experience>]) {
        let mut shown = Vec::new();
        for member in groups.iter().flatten() {
            let episodes = member.episodes.iter().filter(|episode| episode.done());
            shown.extend(
                episodes.map(|episode| (episode, self.chosen(&task(episode), Some(member.seed)))),
            );
        }
        let mut known = BTreeSet::from_iter(self.cases.iter().map(|(.., case)| case.line.clone()));
        for (episode, mut ids) in shown {
            if known.insert(line(episode)) {
                let case = Case { line: line(episode), uses: BTreeMap::new() };
                ids.push(self.cases.push(task(episode), case, self.keys.capacity));
            }
            for id in ids {
                self.cases.get_mut(id).into_iter().for_each(|case| case.add_use(episode));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{episode, keys, member, opening, recalled};
    use super::*;

    fn filled(ablated: bool) -> Cases {
        let mut memory = Cases::new(&MethodKeys { ablated, ..keys() });
        memory.commit(&[vec![member([episode("lion", "meat", 1.0)])]]);
        memory.commit(&[vec![member([episode("cat", "cake", -1.0)])]]);
        memory
    }

    #[test]
    fn a_case_is_worth_the_mean_of_its_uses_by_how_near_their_tasks_are() {
        // The lion's case paid 1 there, and -1 where the cat recalled it. Their cosine is 0.8.
        let memory = filled(false);
        let value = memory.cases.get(0).unwrap().value(&memory.meanings.likeness_to("cat"));
        assert!((value - -(1.0_f64.tanh())).abs() < 1e-6, "{value}");
        assert_eq!(
            recalled(&memory, &opening("cat")),
            ["Case: Feed it. lion I chose meat, and got 1."]
        );
        let nearest = recalled(&filled(true), &opening("cat"));
        assert_eq!(nearest, ["Case: Feed it. cat I chose cake, and got -1."]);
    }
}
