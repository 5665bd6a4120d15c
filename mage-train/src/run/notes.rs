//! The notes that each checkpoint writes on the same few validation tasks.

use serde::{Deserialize, Serialize};

use super::Run;
use crate::data::{self, MetaEpisode};
use crate::error::Result;
use crate::folder::files;

pub(super) const FOLDER: &str = "notes";
/// The validation tasks of each environment that are played.
pub(super) const TASKS: u32 = 3;

/// A checkpoint's note on the first episode of a validation task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NoteSample {
    /// The checkpoint's update. 0 is the policy as RL began.
    pub update: u32,
    /// In a mix, its entry's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    /// The validation task.
    pub task: u32,
    /// The first observation, and the one after each action.
    pub observations: Vec<String>,
    /// The actions, which may differ between checkpoints.
    pub actions: Vec<String>,
    /// The note. It is empty if the agent wrote none.
    pub note: String,
}

impl NoteSample {
    pub(super) fn of(update: u32, played: &MetaEpisode) -> Option<Self> {
        let episode = played.episodes.first()?;
        let seen = data::observations(episode);
        Some(Self {
            update,
            environment: played.environment.clone(),
            task: played.task,
            observations: seen.map(|seen| seen.text.clone()).collect(),
            actions: episode.steps.iter().map(|step| step.action.clone()).collect(),
            note: episode.note.clone().unwrap_or_default(),
        })
    }
}

impl Run {
    /// The notes of every checkpoint that the run has made, pruned ones included, oldest first.
    pub fn note_samples(&self) -> Result<Vec<NoteSample>> {
        let dir = self.dir().join(FOLDER);
        let mut all = Vec::new();
        for update in files::numbered(&dir, "update-", ".json") {
            let own: Option<Vec<NoteSample>> = files::read_json(&dir.join(file_name(update)))?;
            all.extend(own.unwrap_or_default());
        }
        Ok(all)
    }
}

pub(super) fn file_name(update: u32) -> String {
    format!("update-{update:06}.json")
}
