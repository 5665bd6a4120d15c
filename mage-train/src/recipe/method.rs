//! The keys that several methods share.

use std::path::PathBuf;

use super::key::{Form, OwnKeys};

section! {
    /// The keys of the method that `train.method` names.
    MethodKeys {
        /// An ablation: switch off what sets the method apart. docs/method.md says what that is.
        ablated: bool = false => shared(),
        /// For a method that learns from an expert: a file of its transcripts, in place of the environment's teacher.
        transcripts: PathBuf = "" => form(Form::Path).shared(),
        /// For a method that learns from an expert: in a game, the script that is the expert.
        expert: String = "" => shared(),
        ;
        /// The keys that belong to one method, such as `beta`.
        #[serde(flatten)]
        own: OwnKeys,
    }
}
