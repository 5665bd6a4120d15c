//! What can go wrong in an environment.

use crate::{Opening, Step};

/// An environment's failure.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, setting or data file that the user gave is wrong.
    #[error("{0}")]
    Input(String),
    /// `step` was called before `reset`, or after the episode ended.
    #[error("no episode is in progress: call reset first")]
    NoEpisode,
    /// The environment broke while running.
    #[error("{0}")]
    Failed(String),
    /// In a [restarting](crate::Bridge::restarting) bridge, the instance's process broke while it
    /// answered another instance.
    #[error("{0}")]
    Lost(String),
    /// The opponent ended the game before the agent's first turn. This is a result and no fault: it
    /// holds what the agent is shown, and how the game ended for it.
    #[error("the game ended before the agent's first turn")]
    Ended(Box<(Opening, Step)>),
}

impl Error {
    /// The error for a `kind` of thing ("opponent") called `name` that is not among `known`.
    pub fn unknown(kind: &str, name: &str, known: &[impl AsRef<str>]) -> Self {
        let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
        let nearest = nearest(name, known.iter().copied());
        let hint = nearest.map(|k| format!("; did you mean `{k}`?")).unwrap_or_default();
        Self::Input(format!("unknown {kind} `{name}`{hint} (known: {})", known.join(", ")))
    }
}

/// The one of `known` that `name` is most likely a typo for, if any is near enough.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // The distance takes time in proportion to both lengths.
    let name: String = name.to_lowercase().chars().take(100).collect();
    let slips = name.chars().count().div_ceil(4).min(3);
    let scored = known.into_iter().map(|one| (strsim::damerau_levenshtein(&name, one), one));
    scored
        .filter(|(distance, _)| *distance <= slips)
        .min_by_key(|(distance, _)| *distance)
        .map(|s| s.1)
}
