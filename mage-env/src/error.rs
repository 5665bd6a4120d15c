//! What can go wrong in an environment.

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
}

impl Error {
    /// The error for a `kind` of thing ("opponent") called `name` that is not among `known`.
    pub fn unknown(kind: &str, name: &str, known: &[impl AsRef<str>]) -> Self {
        let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
        let nearest = known.iter().min_by_key(|k| strsim::damerau_levenshtein(name, k));
        let hint = nearest.map(|k| format!("; did you mean `{k}`?")).unwrap_or_default();
        Self::Input(format!("unknown {kind} `{name}`{hint} (known: {})", known.join(", ")))
    }
}
