//! What can go wrong in training or evaluation.

use std::fmt::Display;
use std::path::Path;

/// A failure, sorted by whose it is.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, name or file that the user gave is wrong.
    #[error("{0}")]
    Input(String),
    /// Something broke while running.
    #[error("{0}")]
    Failed(String),
    /// The caller's stop flag was raised.
    #[error("interrupted")]
    Interrupted,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn read(path: &Path, cause: impl Display) -> Self {
        Self::Input(format!("cannot read {}: {cause}", path.display()))
    }

    pub(crate) fn write(path: &Path, cause: impl Display) -> Self {
        Self::Failed(format!("cannot write {}: {cause}", path.display()))
    }
}

impl From<mage_env::Error> for Error {
    fn from(error: mage_env::Error) -> Self {
        match error {
            mage_env::Error::Input(cause) => Self::Input(cause),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<mage_policy::Error> for Error {
    fn from(error: mage_policy::Error) -> Self {
        match error {
            mage_policy::Error::Failed(cause) => Self::Failed(cause),
            other => Self::Input(other.to_string()),
        }
    }
}

impl From<mage_context::Error> for Error {
    fn from(error: mage_context::Error) -> Self {
        Self::Input(format!("{error}: raise prompt.max_tokens"))
    }
}
