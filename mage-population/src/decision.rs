//! The decision points from which exploitability is computed.

use mage_env::{Opening, Step};

/// A point of a first episode at which a player has two actions.
///
/// See [`GameKind::decisions`](crate::GameKind::decisions).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decision {
    /// How the episode began for the player.
    pub opening: Opening,
    /// The player's actions since, with their results.
    pub steps: Vec<(String, Step)>,
    /// The action whose probability is wanted.
    pub action: String,
}
