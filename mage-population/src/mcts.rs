//! Monte Carlo tree search that also proves wins, draws and losses.

use std::ops::Range;

use mage_env::{Error, Game, Seat};
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use crate::opponent::{Opponent, Random, no_move};

const EXPLORATION: f64 = 1.4;
const WIN: f64 = 1.0;
const MAX_SIMULATIONS: u32 = 100_000;

/// UCT with one random rollout a leaf and proven results backed up, for zero-sum games that hide
/// nothing and pay 1 for a win.
pub struct Mcts<G: Game> {
    simulations: u32,
    /// The root, then each expanded node's children side by side. Kept between moves for its
    /// storage.
    nodes: Vec<Node<G::Move>>,
    path: Vec<usize>,
}

/// Values are those of `mover`, who chose the move that leads here.
struct Node<M> {
    choice: Option<M>,
    mover: Seat,
    visits: u32,
    total: f64,
    proven: Option<f64>,
    children: Range<usize>,
}

impl<M> Node<M> {
    fn new(choice: Option<M>, mover: Seat) -> Self {
        Self { choice, mover, visits: 0, total: 0.0, proven: None, children: 0..0 }
    }

    fn urgency(&self, log_parent_visits: f64) -> f64 {
        let visits = f64::from(self.visits);
        match self.proven {
            Some(value) => value,
            None if self.visits == 0 => f64::INFINITY,
            None => self.total / visits + EXPLORATION * (log_parent_visits / visits).sqrt(),
        }
    }
}

impl<G: Game> Mcts<G> {
    /// A player that runs from 1 to 100,000 `simulations` a move, or stops once the result is
    /// proven.
    pub fn new(simulations: u32) -> Result<Self, Error> {
        if !(1..=MAX_SIMULATIONS).contains(&simulations) {
            let problem =
                format!("MCTS takes 1 to {MAX_SIMULATIONS} simulations, not {simulations}");
            return Err(Error::Input(problem));
        }
        Ok(Self { simulations, nodes: Vec::new(), path: Vec::new() })
    }

    fn simulate(&mut self, mut game: G, rng: &mut ChaCha8Rng) -> Result<(), Error> {
        let mut at = 0;
        self.path.clear();
        self.path.push(at);
        while let Some(mover) = game.to_move().filter(|_| self.nodes[at].visits > 0) {
            if self.nodes[at].children.is_empty() {
                self.expand(at, &game, mover, rng);
            }
            let log_visits = f64::from(self.nodes[at].visits).ln();
            at = self.best_child(at, |child| child.urgency(log_visits))?;
            game.play(self.nodes[at].choice.ok_or_else(no_move)?)?;
            self.path.push(at);
        }

        let mut proving = game.to_move().is_none();
        if proving {
            self.nodes[at].proven = Some(game.payoff(self.nodes[at].mover));
        }
        while game.to_move().is_some() {
            game.play(Random.choose(&game, rng)?)?;
        }

        while let Some(at) = self.path.pop() {
            let node = &mut self.nodes[at];
            node.visits += 1;
            node.total += game.payoff(node.mover);
            if proving && !node.children.is_empty() {
                proving = self.prove(at);
            }
        }
        Ok(())
    }

    fn expand(&mut self, at: usize, game: &G, mover: Seat, rng: &mut ChaCha8Rng) {
        let start = self.nodes.len();
        self.nodes.extend(game.moves().map(|choice| Node::new(Some(choice), mover)));
        // Ties go to the first child, so the shuffle is what breaks them at random.
        self.nodes[start..].shuffle(rng);
        self.nodes[at].children = start..self.nodes.len();
    }

    /// Settles a node's value if a child is a proven win, or all are proven.
    fn prove(&mut self, at: usize) -> bool {
        let children = &self.nodes[self.nodes[at].children.clone()];
        let best = children.iter().filter_map(|child| child.proven).fold(f64::MIN, f64::max);
        let settled = best >= WIN || children.iter().all(|child| child.proven.is_some());
        if settled {
            let moves_again = children[0].mover == self.nodes[at].mover;
            self.nodes[at].proven = Some(if moves_again { best } else { -best });
        }
        settled
    }

    fn best_child<K: PartialOrd>(
        &self,
        at: usize,
        key: impl Fn(&Node<G::Move>) -> K,
    ) -> Result<usize, Error> {
        let keyed = self.nodes[at].children.clone().map(|child| (child, key(&self.nodes[child])));
        let best = keyed.reduce(|best, next| if next.1 > best.1 { next } else { best });
        best.map(|(child, _)| child).ok_or_else(no_move)
    }
}

impl<G: Game> Opponent<G> for Mcts<G> {
    fn choose(&mut self, game: &G, rng: &mut ChaCha8Rng) -> Result<G::Move, Error> {
        let mover = game.to_move().ok_or_else(no_move)?;
        self.nodes.clear();
        self.nodes.push(Node::new(None, mover));
        // The first simulation visits only the root, and may be the only one.
        self.expand(0, game, mover, rng);
        for _ in 0..self.simulations {
            self.simulate(game.clone(), rng)?;
            if self.nodes[0].proven.is_some() {
                break;
            }
        }
        let best = self.best_child(0, |c| (c.proven.unwrap_or(0.0), c.visits, c.total))?;
        self.nodes[best].choice.ok_or_else(no_move)
    }
}
