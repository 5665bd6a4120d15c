//! A checkpoint folder: written whole or not at all, and verified before it is trusted.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::{checksum, file_names, sync_folder, unless_absent};
use super::state::{RunState, Stage};
use crate::error::{Error, Result};

const FORMAT: u64 = 1;
pub(super) const MANIFEST: &str = "manifest.json";
const STATE: &str = "state.json";
/// A folder being written, and one being removed. Nothing reads them.
const SCRATCH: &str = ".partial";
const REMOVED: &str = ".removed";

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u64,
    /// The CRC-32 of every other file.
    files: BTreeMap<String, u32>,
}

/// A run's `checkpoints` folder.
pub(crate) struct Checkpoints(pub PathBuf);

impl Checkpoints {
    pub fn path(&self, stage: Stage) -> PathBuf {
        self.0.join(stage.name())
    }

    /// The newest first.
    pub fn stages(&self) -> Vec<Stage> {
        let names =
            fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let mut stages: Vec<Stage> =
            names.filter_map(|name| Stage::parse(name.to_str()?)).collect();
        stages.sort_by(|a, b| b.cmp(a));
        stages
    }

    /// `fill` writes all else that it holds into the folder that it is given.
    pub fn save(&self, state: &RunState, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let scratch = self.0.join(SCRATCH);
        let path = self.path(state.stage);
        let fail = |error| Error::write(&path, error);
        unless_absent(fs::remove_dir_all(&scratch))
            .and_then(|()| fs::create_dir_all(&scratch))
            .map_err(fail)?;
        let written = fill(&scratch).and_then(|()| {
            seal(&scratch, state)
                .and_then(|()| self.remove(state.stage))
                .and_then(|()| fs::rename(&scratch, &path))
                .and_then(|()| sync_folder(&self.0))
                .map_err(fail)
        });
        // On a full disk, what was half written is the first thing to free.
        written.inspect_err(|_| drop(fs::remove_dir_all(&scratch)))
    }

    /// Keeps the `keep` newest up to `now`, the best that each of them names, and the start. Any
    /// past `now` is a damaged one that the run fell back from, and must not take a sound one's
    /// place. While another process [holds](Self::hold) them, all stay until the next time, as
    /// does one that is held by itself.
    pub fn prune(&self, now: Stage, keep: usize) -> Result<()> {
        let folder = File::open(&self.0);
        if folder.as_ref().is_ok_and(is_held) {
            return Ok(());
        }
        let stages: Vec<Stage> = self.stages().into_iter().filter(|&stage| stage <= now).collect();
        let (recent, older) = stages.split_at(keep.min(stages.len()));
        let best = |stage: &Stage| {
            Some(Stage::Update(
                read_json::<RunState>(&self.path(*stage).join(STATE)).ok()?.best?.update,
            ))
        };
        let kept: Vec<Stage> = recent.iter().filter_map(best).chain([Stage::Update(0)]).collect();
        let is_pinned =
            |stage: &Stage| File::open(self.path(*stage)).is_ok_and(|folder| is_held(&folder));
        let mut unwanted = older.iter().filter(|stage| !kept.contains(stage) && !is_pinned(stage));
        unwanted.try_for_each(|&stage| {
            self.remove(stage).map_err(|error| Error::write(&self.path(stage), error))
        })
    }

    /// Keeps any from being pruned until the file is dropped, on systems that lock folders.
    pub fn hold(&self) -> Option<File> {
        hold(&self.0)
    }

    /// Renames first, so that a checkpoint is never seen half removed.
    fn remove(&self, stage: Stage) -> io::Result<()> {
        let scratch = self.0.join(REMOVED);
        unless_absent(fs::remove_dir_all(&scratch))?;
        unless_absent(
            fs::rename(self.path(stage), &scratch).and_then(|()| fs::remove_dir_all(&scratch)),
        )
    }

    /// The checkpoint's state, or else what is damaged. A newer format is an error, not damage.
    pub fn verify(&self, stage: Stage) -> Result<std::result::Result<RunState, String>> {
        let dir = self.path(stage);
        let format = read_json::<serde_json::Value>(&dir.join(MANIFEST))
            .ok()
            .and_then(|manifest| manifest["format"].as_u64());
        if let Some(format) = format.filter(|&format| format > FORMAT) {
            return Err(Error::read(
                &dir,
                format!(
                    "it has format {format}, and this mage reads up to \
                     format {FORMAT}: upgrade mage"
                ),
            ));
        }
        let check = || {
            let manifest: Manifest = read_json(&dir.join(MANIFEST))?;
            let found = checksums(&dir).map_err(|error| error.to_string())?;
            match manifest.files.iter().find(|(name, checksum)| found.get(*name) != Some(checksum))
            {
                Some((name, _)) => Err(format!("{name} is missing or fails its checksum")),
                None => read_json(&dir.join(STATE)),
            }
        };
        Ok(check().map_err(|cause| format!("{} is damaged: {cause}", dir.display())))
    }

    /// The newest sound checkpoint. Each damaged one on the way is given to `warn`.
    pub fn latest(&self, warn: &mut dyn FnMut(String)) -> Result<Option<RunState>> {
        let stages = self.stages();
        for &stage in &stages {
            match self.verify(stage)? {
                Ok(state) => return Ok(Some(state)),
                Err(damage) => warn(format!("{damage}; trying the one before")),
            }
        }
        if stages.is_empty() {
            Ok(None)
        } else {
            Err(Error::read(&self.0, "every checkpoint is damaged"))
        }
    }
}

/// A shared lock on a folder, on systems that have them.
pub(super) fn hold(dir: &Path) -> Option<File> {
    File::open(dir).ok().filter(|folder| folder.lock_shared().is_ok())
}

/// If not, `folder` is now locked until it is dropped.
fn is_held(folder: &File) -> bool {
    matches!(folder.try_lock(), Err(fs::TryLockError::WouldBlock))
}

/// Adds the state and the manifest, and syncs everything.
fn seal(dir: &Path, state: &RunState) -> io::Result<()> {
    fs::write(dir.join(STATE), serde_json::to_vec_pretty(state)?)?;
    fs::write(
        dir.join(MANIFEST),
        serde_json::to_vec_pretty(&Manifest { format: FORMAT, files: checksums(dir)? })?,
    )?;
    for name in file_names(dir)? {
        File::options().write(true).open(dir.join(name))?.sync_all()?;
    }
    sync_folder(dir)
}

fn checksums(dir: &Path) -> io::Result<BTreeMap<String, u32>> {
    file_names(dir)?
        .into_iter()
        .map(|name| Ok((name.clone(), checksum(&dir.join(name))?)))
        .collect()
}

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> std::result::Result<T, String> {
    let read = || Ok::<T, io::Error>(serde_json::from_slice(&fs::read(path)?)?);
    read().map_err(|error| format!("{}: {error}", path.file_name().unwrap_or_default().display()))
}
