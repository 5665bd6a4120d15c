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
    /// In the order of the variants.
    pub const ALL: [(Self, &str); Self::Learner as usize + 1] = [
        (Self::Environment, "environment"),
        (Self::Tasks, "tasks"),
        (Self::Scaffold, "scaffold"),
        (Self::Memory, "memory"),
        (Self::Shaping, "shaping"),
        (Self::LearnedShaping, "learned_shaping"),
        (Self::Returns, "returns"),
        (Self::Estimator, "estimator"),
        (Self::Objective, "objective"),
        (Self::Learning, "learning"),
        (Self::Learner, "learner"),
    ];
    /// The parts that any play needs.
    pub const OF_PLAY: [Self; 2] = [Self::Scaffold, Self::Memory];
    /// The parts from rewards to a loss, which a `Learning` replaces.
    pub const OF_POLICY_GRADIENT: [Self; 5] =
        [Self::Shaping, Self::LearnedShaping, Self::Returns, Self::Estimator, Self::Objective];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(_, known)| *known == name).map(|&(role, _)| role)
    }
}
