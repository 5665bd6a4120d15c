//! A number that may change over a run.

use serde::{Deserialize, Serialize};

/// A number that may change over a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Schedule {
    /// One value for the whole run.
    Constant(f64),
    /// A straight line from the first to the last.
    Line([f64; 2]),
}

impl Schedule {
    /// The value at `step` of `steps`, counted from 1. Past the last step it holds.
    pub fn at(self, step: u32, steps: u32) -> f64 {
        match self {
            Self::Constant(value) => value,
            Self::Line([first, last]) => {
                let done = f64::from(step.saturating_sub(1)) / f64::from(steps.max(2) - 1);
                first + (last - first) * done.min(1.0)
            }
        }
    }

    pub(crate) fn is_zero(self) -> bool {
        matches!(self, Self::Constant(0.0) | Self::Line([0.0, 0.0]))
    }
}

impl From<f64> for Schedule {
    fn from(value: f64) -> Self {
        Self::Constant(value)
    }
}

impl From<[f64; 2]> for Schedule {
    fn from(ends: [f64; 2]) -> Self {
        Self::Line(ends)
    }
}
