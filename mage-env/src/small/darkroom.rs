//! A room whose goal cannot be seen.

use rand::RngExt;

use super::{choice, ending};
use crate::{Env, Error, Observation, Opening, Reset, Step};

const RULES: &str = "One cell of this 3 by 3 room pays 1. You have 3 moves.";
const MOVES: usize = 3;
/// Each names a move, and the cell that it reaches from the centre.
const POINTS: [&str; 8] =
    ["north", "northeast", "east", "southeast", "south", "southwest", "west", "northwest"];
const OFFSETS: [[i8; 2]; 8] =
    [[0, 1], [1, 1], [1, 0], [1, -1], [0, -1], [-1, -1], [-1, 0], [-1, 1]];

/// Find a hidden goal in a 3 × 3 room, in three moves from its centre.
///
/// A move may be diagonal. Without that, three episodes could not visit all four corners. The
/// teacher goes round the walls until it has found the goal.
#[derive(Clone, Debug, Default)]
pub struct Darkroom {
    walk: Option<Wander>,
    /// The cells that this meta-episode has found empty, and the one that it has found to pay.
    empty: Vec<[i8; 2]>,
    found: Option<[i8; 2]>,
}

#[derive(Clone, Debug)]
struct Wander {
    goal: [i8; 2],
    /// Where each turn ended.
    visited: Vec<[i8; 2]>,
}

impl Darkroom {
    /// The best expected reward in the last of `episodes`, by name: `no_memory` for an agent
    /// without memory, and `best_adaptive` for one with it. Any three cells in a row along the
    /// walls can be searched in one episode.
    pub fn exact_values(episodes: u32) -> Vec<(&'static str, f64)> {
        let each = MOVES as f64 / POINTS.len() as f64;
        vec![("no_memory", each), ("best_adaptive", (each * f64::from(episodes)).min(1.0))]
    }
}

fn name(cell: [i8; 2]) -> &'static str {
    OFFSETS.iter().position(|&offset| offset == cell).map_or("centre", |point| POINTS[point])
}

impl Wander {
    fn here(&self) -> [i8; 2] {
        self.visited.last().copied().unwrap_or_default()
    }

    /// Where a move toward `point` ends, unless a wall is in its way.
    fn toward(&self, point: usize) -> Option<[i8; 2]> {
        let cell = [0, 1].map(|axis| self.here()[axis] + OFFSETS[point][axis]);
        cell.iter().all(|place| place.abs() <= 1).then_some(cell)
    }

    fn observe(&self) -> Observation {
        let open = (0..POINTS.len()).filter(|&point| self.toward(point).is_some());
        Observation::new(format!("At {}.", name(self.here())))
            .with_actions(open.map(|point| POINTS[point]))
    }
}

impl Env for Darkroom {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        if request.episode == 1 {
            *self = Self::default();
        }
        let goal = OFFSETS[request.task_rng().random_range(0..OFFSETS.len())];
        Ok(Opening::new(RULES, self.walk.insert(Wander { goal, visited: Vec::new() }).observe()))
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let mut walk = self.walk.take().ok_or(Error::NoEpisode)?;
        let moved = choice(action, &POINTS).and_then(|point| walk.toward(point));
        walk.visited.push(moved.unwrap_or(walk.here()));
        let here = name(walk.here());
        self.empty.extend(Some(walk.here()).filter(|&cell| cell != walk.goal));
        let mut step = if walk.here() == walk.goal {
            self.found = Some(walk.goal);
            ending(&format!("At {here}. It pays."), 1.0, format!("{here} pays"))
        } else if walk.visited.len() == MOVES {
            let cells: Vec<&str> = walk.visited.iter().copied().map(name).collect();
            ending(&format!("At {here}. Out of moves."), 0.0, format!("not {}", cells.join(" ")))
        } else {
            Step::new(self.walk.insert(walk).observe(), 0.0)
        };
        step.valid = moved.is_some();
        Ok(step)
    }

    fn teacher(&mut self) -> Option<String> {
        let here = self.walk.as_ref()?.here();
        let target = self.found.or(OFFSETS.into_iter().find(|cell| !self.empty.contains(cell)))?;
        Some(name([0, 1].map(|axis| (target[axis] - here[axis]).signum())).into())
    }
}
