//! The places in a method where a program may put a part of its own.

/// What a part does. A run records each swapped part's name under its role's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Environment,
    Tasks,
    Scaffold,
    Memory,
    Shaping,
    LearnedShaping,
    Returns,
    Estimator,
    Objective,
    Learning,
    Learner,
}

impl Role {
    /// Each role's name, in the order of the variants.
    pub const NAMES: [&str; Self::Learner as usize + 1] = [
        "environment",
        "tasks",
        "scaffold",
        "memory",
        "shaping",
        "learned_shaping",
        "returns",
        "estimator",
        "objective",
        "learning",
        "learner",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}
