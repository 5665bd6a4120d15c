//! What can go wrong with a model.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// A policy's failure.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or a request is out of range.
    #[error("{0}")]
    Input(String),
    /// A model's file is missing, damaged or of a kind that is not supported.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file, or its name on the hub.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The chosen back end cannot be used here.
    #[error("{0}")]
    Backend(String),
    /// Something broke while running: a device, a disk, or the weights.
    #[error("{0}")]
    Failed(String),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn file(path: impl Into<PathBuf>, cause: impl Display) -> Self {
        Self::File { path: path.into(), cause: cause.to_string() }
    }

    pub(crate) fn write(path: &Path, cause: impl Display) -> Self {
        Self::Failed(format!("cannot write {}: {cause}", path.display()))
    }
}
