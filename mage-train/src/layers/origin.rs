//! Why a key has its value.

use std::fmt;
use std::sync::Arc;

/// Where a value came from. A text is `NAME:LINE`, unless it says otherwise.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    /// The key's own default.
    Default,
    /// The general recipe for a pretrained model.
    ModelRecipe(Arc<str>),
    /// A preset, or a recipe that it names.
    Preset(Arc<str>),
    /// The sizes for a GPU.
    Device(Arc<str>),
    /// The run whose weights the model starts from.
    StartingRun,
    /// A measurement of the task. The text says which.
    Fitted(&'static str),
    /// Fixed when the run began.
    Pinned,
    /// The settings of another model than the one that plays with them.
    OtherModel,
    /// A run's `config.toml`, which may be someone else's.
    Stored(Arc<str>),
    /// The user's file.
    File(Arc<str>),
    /// A `KEY=VALUE` setting, which is the text.
    Setting(Arc<str>),
    /// A program's edit of the recipe. It replaces a table whole.
    Edit,
    /// The entry of this name, in a mix that has this origin.
    MixEntry(Arc<str>, Box<Origin>),
}

impl Origin {
    fn root(&self) -> &Self {
        if let Self::MixEntry(_, mix) = self { mix } else { self }
    }

    /// Whether the user gave it, now or for a stored run. No pass changes such a value.
    pub fn is_chosen(&self) -> bool {
        matches!(self.root(), Self::Stored(_) | Self::File(_) | Self::Setting(_) | Self::Edit)
    }

    pub fn is_stored(&self) -> bool {
        matches!(self.root(), Self::Stored(_))
    }

    /// Whether nobody tuned it for this task, so that a recipe for the task's shape may replace it.
    pub fn is_general(&self) -> bool {
        matches!(self, Self::Default | Self::ModelRecipe(_) | Self::Fitted(_))
    }

    pub fn is_default(&self) -> bool {
        matches!(self, Self::Default)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("the defaults"),
            Self::ModelRecipe(at) => write!(f, "the model's recipe, {at}"),
            Self::Preset(at) => write!(f, "preset {at}"),
            Self::Device(at) => write!(f, "the sizes for a GPU, {at}"),
            Self::StartingRun => f.write_str("the run that has the weights"),
            Self::Fitted(by) => write!(f, "fitted to {by}"),
            Self::Pinned => f.write_str("fixed when the run began"),
            Self::OtherModel => f.write_str("the learner's settings"),
            Self::Stored(at) | Self::File(at) => f.write_str(at),
            Self::Setting(text) => write!(f, "the setting {text}"),
            Self::Edit => f.write_str("an edit"),
            Self::MixEntry(name, mix) => write!(f, "{mix}, the entry `{name}`"),
        }
    }
}
