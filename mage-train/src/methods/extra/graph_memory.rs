//! Trainable graph memory (arXiv 2511.07800): tasks lead to paths, and paths to strategies in words,
//! by edges that REINFORCE trains.
//!
//! Half of a group tries one strategy and a quarter goes without, and the difference moves the
//! edges. The rest, and a test, get the most relevant few. Unlike in the paper, a path is a list of
//! actions, a strategy is the model's note on a group's best episode and not a contrast of two, and
//! the graph and the model train together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mage_context::{EpisodeRecord, Piece};
use mage_env::seed;
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

use super::bank::{Bank, Meanings, RetrievalKeys, has_succeeded, task_text};
use crate::data::Experience;
use crate::error::Result;
use crate::methods::builtin::BuiltinMethod;
use crate::methods::grpo;
use crate::methods::method::Parts;
use crate::parts::{Cue, MemoryStore, Moment, Query, Reflexion, Scaffold};
use crate::recipe::{MethodKeys, Recipe, Section};

const PRESET: &str = "\
# GRPO, guided by strategies from a graph whose edges are trained.
preset = 'helpdesk'
train.method = 'graph-memory'";

pub(super) const METHOD: BuiltinMethod = BuiltinMethod {
    keys: RetrievalKeys::keys,
    uses: &["method.ablated"],
    preset: Some(PRESET),
    ..BuiltinMethod::new("graph-memory", parts)
};

fn parts(recipe: &Recipe) -> Parts {
    Parts {
        scaffold: Some(Arc::new(Conclude)),
        memory: Some(Arc::new(Graph::new(&recipe.method))),
        ..grpo::parts(recipe)
    }
}

/// The nearest tasks, whose edges a query follows.
const NEIGHBOURS: usize = 4;
/// The most edges out of a node.
const MOST_EDGES: usize = 8;
const LEARNING_RATE: f64 = 0.1;

/// Has the model put each episode of training into words.
struct Conclude;

impl Scaffold for Conclude {
    fn next(&self, moment: &Moment<'_>) -> Option<Cue> {
        Reflexion.next(moment).filter(|_| moment.is_training || !moment.episode.done())
    }

    fn has_last_word(&self) -> bool {
        true
    }
}

/// The weight of the edge to each path, or to each strategy.
type Edges = BTreeMap<String, f64>;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Nodes {
    tasks: Bank<Edges>,
    paths: BTreeMap<String, Edges>,
}

/// One way from a query to a strategy.
struct Route {
    likeness: f64,
    task: u64,
    path: String,
    strategy: String,
    weights: [f64; 2],
}

/// What a prompt shows.
enum Guidance {
    None,
    Drawn(String),
    Best,
}

#[derive(Clone)]
struct Graph {
    keys: RetrievalKeys,
    is_ablated: bool,
    meanings: Meanings,
    nodes: Nodes,
}

persists_by!(Graph, nodes);

fn task(episode: &EpisodeRecord) -> String {
    task_text(episode, &episode.opening.observation.text)
}

/// Each strategy's sum, over its routes, of the likeness times both weights.
fn relevance(routes: &[Route]) -> Vec<(&str, f64)> {
    let mut all = BTreeMap::new();
    for Route { likeness, strategy, weights, .. } in routes {
        *all.entry(strategy.as_str()).or_default() += likeness * weights[0] * weights[1];
    }
    all.into_iter().collect()
}

/// The softmax of the relevance.
fn chances(routes: &[Route]) -> Vec<(&str, f64)> {
    let all = relevance(routes);
    let most = all.iter().map(|&(_, score)| score).fold(f64::MIN, f64::max);
    let total: f64 = all.iter().map(|(_, score)| (score - most).exp()).sum();
    all.into_iter().map(|(strategy, score)| (strategy, (score - most).exp() / total)).collect()
}

/// In training a quarter of the members go unguided, and half try out one strategy.
fn guidance(routes: &[Route], seed: Option<u64>) -> Guidance {
    let Some(mut rng) = seed.map(|seed| seed::rng("guidance", &[seed])) else {
        return Guidance::Best;
    };
    match rng.random_range(0..4) {
        0 => Guidance::None,
        1 => Guidance::Best,
        _ => chances(routes)
            .choose_weighted(&mut rng, |&(_, chance)| chance)
            .map_or(Guidance::None, |&(strategy, _)| Guidance::Drawn(strategy.into())),
    }
}

fn link(edges: &mut Edges, to: &str) {
    if edges.len() < MOST_EDGES {
        edges.entry(to.into()).or_insert(1.0);
    }
}

impl Graph {
    fn new(method: &MethodKeys) -> Self {
        let keys: RetrievalKeys = method.own.get();
        let meanings = Meanings(keys.embedder.clone());
        Self { keys, is_ablated: method.ablated, meanings, nodes: Nodes::default() }
    }

    fn routes(&self, episode: &EpisodeRecord) -> Vec<Route> {
        let Nodes { tasks, paths } = &self.nodes;
        let count = if self.keys.recalled == 0 { 0 } else { NEIGHBOURS };
        let mut routes = Vec::new();
        for &(task, likeness) in &*tasks.nearest(&self.meanings, &task(episode), count) {
            for (path, &first) in tasks.get(task).into_iter().flatten() {
                routes.extend(paths.get(path).into_iter().flatten().map(|(strategy, &second)| {
                    Route {
                        likeness,
                        task,
                        path: path.clone(),
                        strategy: strategy.clone(),
                        weights: [first, second],
                    }
                }));
            }
        }
        routes
    }

    /// A step up `gain` × log p(`drawn`). No weight falls below 0, where two would make a strong route.
    fn reinforce(&mut self, routes: &[Route], drawn: &str, gain: f64) {
        let chances = BTreeMap::from_iter(chances(routes));
        for Route { likeness, task, path, strategy, weights } in routes {
            let surprise = f64::from(strategy == drawn) - chances[strategy.as_str()];
            let edges = [
                self.nodes.tasks.get_mut(*task).and_then(|edges| edges.get_mut(path)),
                self.nodes.paths.get_mut(path).and_then(|edges| edges.get_mut(strategy)),
            ];
            for (weight, other) in edges.into_iter().zip([weights[1], weights[0]]) {
                let step = LEARNING_RATE * gain * surprise * likeness * other;
                weight.into_iter().for_each(|weight| *weight = (*weight + step).max(0.0));
            }
        }
    }

    /// Adds the best of a group's episodes, if it succeeded or beat another.
    fn grow(&mut self, episodes: &[&EpisodeRecord]) -> Option<()> {
        let best = episodes.iter().max_by(|a, b| a.reward().total_cmp(&b.reward()))?;
        let stands_out = episodes.iter().any(|other| other.reward() < best.reward());
        let strategy = best.note.as_ref().filter(|_| stands_out || has_succeeded(best))?;
        let Nodes { tasks, paths } = &mut self.nodes;
        let text = task(best);
        let known = tasks.iter().find(|(_, other, _)| *other == text).map(|(id, ..)| id);
        let id = known.unwrap_or_else(|| tasks.push(text, Edges::new(), self.keys.capacity));
        link(tasks.get_mut(id)?, &best.actions_text());
        link(paths.entry(best.actions_text()).or_default(), strategy);
        Some(())
    }
}

impl MemoryStore for Graph {
    fn recall(&self, query: &Query<'_>) -> Vec<Piece> {
        let routes = self.routes(query.episode);
        let line = |strategy: &str| Piece::line(&format!("Strategy: {strategy}"));
        match guidance(&routes, query.seed) {
            Guidance::None => Vec::new(),
            Guidance::Drawn(strategy) => vec![line(&strategy)],
            Guidance::Best => {
                let mut all = relevance(&routes);
                all.sort_by(|a, b| b.1.total_cmp(&a.1));
                all.iter()
                    .take(self.keys.recalled)
                    .rev()
                    .map(|(strategy, _)| line(strategy))
                    .collect()
            }
        }
    }

    fn takes_notes(&self) -> bool {
        true
    }

    fn outlives_tasks(&self) -> bool {
        true
    }

    fn prepare(&self) -> Result<()> {
        self.meanings.prepare()
    }

    fn commit(&mut self, groups: &[Vec<Experience>]) {
        // What each member was shown follows from the graph as it was.
        let before = self.clone();
        for group in groups {
            let played =
                group.iter().filter_map(|member| Some((member.seed, member.episodes.first()?)));
            let mut unguided = Vec::new();
            let mut trials = Vec::new();
            for (seed, episode) in played.clone().filter(|_| !self.is_ablated) {
                let routes = before.routes(episode);
                match guidance(&routes, Some(seed)) {
                    Guidance::None => unguided.push(episode.reward()),
                    Guidance::Drawn(strategy) => trials.push((routes, strategy, episode.reward())),
                    Guidance::Best => {}
                }
            }
            let without = unguided.iter().sum::<f64>() / unguided.len() as f64;
            for (routes, drawn, with) in trials.iter().filter(|_| !unguided.is_empty()) {
                self.reinforce(routes, drawn, with - without);
            }
            self.grow(&Vec::from_iter(played.map(|(_, episode)| episode)));
        }
        let Nodes { tasks, paths } = &mut self.nodes;
        let reached = BTreeSet::from_iter(tasks.iter().flat_map(|(.., edges)| edges.keys()));
        paths.retain(|path, _| reached.contains(path));
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{episode, keys, member, opening, recalled};
    use super::*;

    #[test]
    fn the_edges_to_a_strategy_grow_by_its_gain_over_going_without() {
        let mut graph = Graph::new(&keys());
        for (animal, food) in [("cat", "cake"), ("lion", "meat")] {
            let mut won = episode(animal, food, 1.0);
            won.note = Some(format!("Give {food}."));
            graph.commit(&[vec![member([won])]]);
        }
        let cat = opening("cat");
        assert_eq!(recalled(&graph, &cat), ["Strategy: Give cake."]);

        let routes = graph.routes(&cat);
        let seeded = |is_wanted: fn(Guidance) -> bool, reward| {
            let seed = (0..).find(|&seed| is_wanted(guidance(&routes, Some(seed)))).unwrap();
            Experience { seed, ..member([episode("cat", "meat", reward)]) }
        };
        let with =
            seeded(|shown| matches!(shown, Guidance::Drawn(one) if one == "Give meat."), 5.0);
        let without = seeded(|shown| matches!(shown, Guidance::None), 2.0);
        graph.commit(&[vec![with, without]]);

        // Relevances of 1 and 0.8 give cake a chance of 0.5498, and meat has gained 3.
        let step = 0.1 * 3.0 * 0.5498;
        let weight = |path: &str| *graph.nodes.paths[path].values().next().unwrap();
        assert!((weight("meat") - (1.0 + 0.8 * step)).abs() < 1e-4);
        assert!((weight("cake") - (1.0 - step)).abs() < 1e-4);
        assert_eq!(graph.nodes.tasks.get(1).unwrap()["meat"], weight("meat"));
        assert_eq!(recalled(&graph, &cat), ["Strategy: Give meat."]);
    }
}
