//! What can go wrong in training or evaluation.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

/// A failure. [`Error::is_input`] tells whose it is.
#[derive(Clone, Debug, thiserror::Error)]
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
    /// Another crate or a part failed, and `source` is its own error.
    #[error("{message}")]
    #[non_exhaustive]
    Caused {
        /// What happened.
        message: String,
        /// Whether the user's input is at fault.
        is_input: bool,
        /// The part's error.
        source: Arc<dyn std::error::Error + Send + Sync>,
    },
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

// A source is only ever read, so a panic leaves it whole.
impl std::panic::UnwindSafe for Error {}
impl std::panic::RefUnwindSafe for Error {}

impl Error {
    /// A failure of your own part's.
    pub fn failed(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::caused(source, false)
    }

    /// Whether a setting, name or file that the user gave is at fault.
    pub fn is_input(&self) -> bool {
        matches!(self, Self::Input(_) | Self::Caused { is_input: true, .. })
    }

    fn caused(source: impl std::error::Error + Send + Sync + 'static, is_input: bool) -> Self {
        Self::Caused { message: source.to_string(), is_input, source: Arc::new(source) }
    }

    /// Puts `context` before the message.
    pub(crate) fn within(mut self, context: impl Display) -> Self {
        if let Self::Input(message) | Self::Failed(message) | Self::Caused { message, .. } =
            &mut self
        {
            *message = format!("{context}: {message}");
        }
        self
    }

    pub(crate) fn read(path: &Path, cause: impl Display) -> Self {
        Self::Input(format!("cannot read {}: {cause}", path.display()))
    }

    pub(crate) fn write(path: &Path, cause: impl Display) -> Self {
        Self::Failed(format!("cannot write {}: {cause}", path.display()))
    }
}

impl From<mage_env::Error> for Error {
    fn from(error: mage_env::Error) -> Self {
        let is_input = matches!(error, mage_env::Error::Input(_));
        Self::caused(error, is_input)
    }
}

impl From<mage_policy::Error> for Error {
    fn from(error: mage_policy::Error) -> Self {
        let is_input = !matches!(error, mage_policy::Error::Failed(_));
        Self::caused(error, is_input)
    }
}

impl From<mage_context::Error> for Error {
    fn from(error: mage_context::Error) -> Self {
        let message = format!("{error}: raise prompt.max_tokens");
        Self::Caused { message, is_input: true, source: Arc::new(error) }
    }
}
