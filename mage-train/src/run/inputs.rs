//! Checksums of the user's files that a run depends on, so that an edit does not go unseen.

use std::path::{Path, PathBuf};

use mage_population::Member;
use serde::{Deserialize, Serialize};

use super::checkpoint::MANIFEST;
use super::{Run, files};
use crate::Config;
use crate::error::Result;
use crate::opponents::Name;

const FILE: &str = "inputs.json";

/// A run's `inputs.json`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Inputs {
    /// Each file and its CRC-32.
    files: Vec<(PathBuf, u32)>,
    /// Whether the run may have seen other versions of them too.
    mixed: bool,
}

impl Inputs {
    /// The files in `env.command`, the demonstrations, the chat template and the manifests of
    /// runs that are opponents, as they are now.
    pub fn of(config: &Config) -> Self {
        let recipe = &config.recipe;
        let words = recipe.env.command.iter().map(Path::new).filter(|word| word.is_absolute());
        let paths = words.chain([&*recipe.warm_start.demonstrations, &recipe.policy.chat_template]);
        let manifest = |member: &Member| match Name::parse(&member.name)? {
            Name::Run(dir, which) => {
                Some(Run::open(dir).ok()?.checkpoint(which, &mut ()).ok()?.join(MANIFEST))
            }
            _ => None,
        };
        let manifests: Vec<PathBuf> = config.training_opponents().filter_map(manifest).collect();
        let paths = paths.chain(manifests.iter().map(PathBuf::as_path));
        let summed = |path: &Path| Some((path.into(), files::checksum(path).ok()?));
        Self {
            files: paths.filter(|path| path.is_file()).filter_map(summed).collect(),
            mixed: false,
        }
    }

    /// What the run in `dir` has recorded. One of the first release has nothing.
    pub fn recorded(dir: &Path) -> Result<Self> {
        Ok(files::read_json(&dir.join(FILE))?.unwrap_or_default())
    }

    pub fn checksums(&self) -> Vec<u32> {
        self.files.iter().map(|&(_, checksum)| checksum).collect()
    }

    /// Whether a run with these saw `now` from start to end.
    pub fn always_were(&self, now: &Self) -> bool {
        !self.mixed && self.checksums() == now.checksums()
    }

    /// These as the continuation of `before`, and a warning if that is not the same.
    pub fn after(mut self, before: &Self) -> (Self, Option<String>) {
        let known = before.checksums();
        let mut changed = self.files.iter().filter(|(_, checksum)| !known.contains(checksum));
        let warning = changed.next().map(|(path, _)| {
            let how = if known.is_empty() {
                "has no checksum in this run"
            } else {
                "has changed since this run last trained"
            };
            format!("{} {how}, so the run's updates may not all be of one task", path.display())
        });
        self.mixed = before.mixed || warning.is_some();
        (self, warning)
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        files::write_json(dir, FILE, self)
    }
}
