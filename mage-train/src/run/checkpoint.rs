//! A checkpoint folder: written whole or not at all, and verified before it is trusted.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use mage_policy::Policy;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::Result;
use crate::priorities::Priorities;

const FORMAT: u64 = 1;
const MANIFEST: &str = "manifest.json";
const STATE: &str = "state.json";
/// A folder being written or removed. Nothing reads it.
const SCRATCH: &str = ".partial";

/// How far a run has come. `Update(0)` is the policy as RL began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    WarmStep(u32),
    Update(u32),
}

impl Stage {
    pub fn name(self) -> String {
        match self {
            Self::WarmStep(step) => format!("warm-{step:06}"),
            Self::Update(update) => format!("update-{update:06}"),
        }
    }

    fn parse(name: &str) -> Option<Self> {
        match name.split_once('-')? {
            ("warm", step) => step.parse().ok().map(Self::WarmStep),
            ("update", update) => update.parse().ok().map(Self::Update),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Best {
    pub update: u32,
    pub score: f64,
}

/// All that the loop carries from one step to the next, beside the policy. Schedules and draws
/// follow from the stage.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct State {
    pub stage: Stage,
    pub best: Option<Best>,
    pub priorities: Priorities,
}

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

    pub fn save(&self, state: &State, policy: &dyn Policy) -> Result<()> {
        let (scratch, path) = (self.0.join(SCRATCH), self.path(state.stage));
        let fail = |error| Error::write(&path, error);
        self.remove(state.stage).and_then(|()| fs::create_dir_all(&scratch)).map_err(fail)?;
        let written = policy.save(&scratch).map_err(Error::from).and_then(|()| {
            seal(&scratch, state)
                .and_then(|()| fs::rename(&scratch, &path))
                .and_then(|()| sync_folder(&self.0))
                .map_err(fail)
        });
        // On a full disk, what was half written is the first thing to free.
        written.inspect_err(|_| drop(fs::remove_dir_all(&scratch)))
    }

    /// Keeps the `keep` newest up to `now`, the best that each of them names, and the start. Any
    /// past `now` is a damaged one that the run fell back from, and must not take a sound one's
    /// place.
    pub fn prune(&self, now: Stage, keep: usize) -> Result<()> {
        let stages: Vec<Stage> = self.stages().into_iter().filter(|&stage| stage <= now).collect();
        let (recent, older) = stages.split_at(keep.min(stages.len()));
        let best = |stage: &Stage| {
            Some(Stage::Update(
                read_json::<State>(&self.path(*stage).join(STATE)).ok()?.best?.update,
            ))
        };
        let kept: Vec<Stage> = recent.iter().filter_map(best).chain([Stage::Update(0)]).collect();
        let mut unwanted = older.iter().filter(|stage| !kept.contains(stage));
        unwanted.try_for_each(|&stage| {
            self.remove(stage).map_err(|error| Error::write(&self.path(stage), error))
        })
    }

    /// Renames first, so that a checkpoint is never seen half removed.
    fn remove(&self, stage: Stage) -> io::Result<()> {
        let scratch = self.0.join(SCRATCH);
        let unless_absent = |result: io::Result<()>| {
            result.or_else(|e| if e.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(e) })
        };
        unless_absent(fs::remove_dir_all(&scratch))?;
        unless_absent(
            fs::rename(self.path(stage), &scratch).and_then(|()| fs::remove_dir_all(&scratch)),
        )
    }

    /// The checkpoint's state, or else what is damaged. A newer format is an error, not damage.
    pub fn verify(&self, stage: Stage) -> Result<std::result::Result<State, String>> {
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
    pub fn latest(&self, warn: &mut dyn FnMut(String)) -> Result<Option<State>> {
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

/// Adds the state and the manifest, and syncs everything.
fn seal(dir: &Path, state: &State) -> io::Result<()> {
    fs::write(dir.join(STATE), serde_json::to_vec_pretty(state)?)?;
    fs::write(
        dir.join(MANIFEST),
        serde_json::to_vec_pretty(&Manifest { format: FORMAT, files: checksums(dir)? })?,
    )?;
    for entry in fs::read_dir(dir)? {
        File::options().append(true).open(entry?.path())?.sync_all()?;
    }
    sync_folder(dir)
}

fn checksums(dir: &Path) -> io::Result<BTreeMap<String, u32>> {
    let (mut all, mut buffer) = (BTreeMap::new(), vec![0; 1 << 16]);
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.path().is_file() {
            let (mut file, mut hasher) = (File::open(entry.path())?, crc32fast::Hasher::new());
            while let length @ 1.. = file.read(&mut buffer)? {
                hasher.update(&buffer[..length]);
            }
            all.insert(entry.file_name().to_string_lossy().into(), hasher.finalize());
        }
    }
    Ok(all)
}

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> std::result::Result<T, String> {
    let read = || Ok::<T, io::Error>(serde_json::from_slice(&fs::read(path)?)?);
    read().map_err(|error| format!("{}: {error}", path.file_name().unwrap_or_default().display()))
}

/// Makes a rename within `dir` last through a power cut. Windows cannot open a folder, and need
/// not.
pub(super) fn sync_folder(dir: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(dir)?.sync_all() } else { Ok(()) }
}
