//! A two-player game with both seats in the caller's hands, and what each seat learns of it.

use std::collections::BTreeMap;

use crate::{Observation, Opening, Outcome, Seat, Step};

/// A two-player game after a reset or a move: see [`Env::reset_both`](crate::Env::reset_both).
///
/// Players who move at once take turns, and the second is not shown the first's move.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Position {
    /// Whose turn it is, or `None` once the episode is over.
    pub turn: Option<Seat>,
    /// The first seat's view, and then the second's.
    pub views: [View; 2],
    /// Whether the last action was legal.
    pub valid: bool,
    /// Whether a limit, such as one on turns, ended the episode before its rules did.
    pub truncated: bool,
    /// Named numbers to report, which no player sees.
    pub metrics: BTreeMap<String, f64>,
}

impl Position {
    /// A position that a legal move, or a reset, has led to.
    pub fn new(turn: Option<Seat>, views: [View; 2]) -> Self {
        Self { turn, views, valid: true, truncated: false, metrics: BTreeMap::new() }
    }
}

/// One seat's side of a [`Position`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct View {
    /// The rules as this seat is told them. Only those that come with the reset are read.
    pub instructions: String,
    /// What this seat sees. This is read only on its turn and at the end.
    pub observation: Observation,
    /// This seat's reward for the last move, whoever made that move.
    pub reward: f64,
    /// How the episode ended for this seat, once it has.
    pub outcome: Option<Outcome>,
    /// Once it has ended, the episode's facts as this seat saw them.
    pub summary: Option<String>,
}

impl View {
    /// A view with no rules and no reward.
    pub fn new(observation: Observation) -> Self {
        Self { instructions: String::new(), observation, reward: 0.0, outcome: None, summary: None }
    }
}

/// Turns one episode's positions into what one seat would get from a one-player [`Env`](crate::Env).
#[derive(Clone, Debug)]
pub struct Perspective {
    seat: Seat,
    /// From the reset until this seat's first turn.
    instructions: Option<String>,
    has_opened: bool,
    /// Whether the last position was this seat's turn.
    has_moved: bool,
    /// Since its last turn.
    reward: f64,
    joint_reward: f64,
    valid: bool,
    metrics: BTreeMap<String, f64>,
}

impl Perspective {
    /// The perspective of `seat`, for an episode that is about to start.
    pub fn new(seat: Seat) -> Self {
        Self {
            seat,
            instructions: None,
            has_opened: false,
            has_moved: false,
            reward: 0.0,
            joint_reward: 0.0,
            valid: true,
            metrics: BTreeMap::new(),
        }
    }

    /// Takes in the next position. The seat's first turn gives its opening, and each later turn or
    /// the end gives the result of its last action. An end before its first turn gives both.
    pub fn see(&mut self, position: &Position) -> (Option<Opening>, Option<Step>) {
        let view = &position.views[self.seat as usize];
        let done = position.turn.is_none();
        let instructions = self.instructions.get_or_insert_with(|| view.instructions.clone());
        self.reward += view.reward;
        self.joint_reward += position.views[0].reward + position.views[1].reward;
        self.metrics.extend(position.metrics.clone());
        if self.has_moved {
            self.valid = position.valid;
        }
        self.has_moved = position.turn == Some(self.seat);
        if !self.has_moved && !done {
            return (None, None);
        }
        let is_first = !std::mem::replace(&mut self.has_opened, true);
        let opening =
            is_first.then(|| Opening::new(std::mem::take(instructions), view.observation.clone()));
        let step = (done || !is_first).then(|| Step {
            reached: None,
            observation: view.observation.clone(),
            reward: std::mem::take(&mut self.reward),
            done,
            valid: self.valid,
            outcome: view.outcome,
            summary: view.summary.clone(),
            truncated: position.truncated,
            metrics: std::mem::take(&mut self.metrics),
            joint_reward: std::mem::take(&mut self.joint_reward),
        });
        (opening, step)
    }
}
