//! The results of `mage eval`, kept in their run's folder for its report.

use std::fs;
use std::path::Path;

use mage_env::seed;
use mage_train::{Checkpoint, Error, Report, Run};
use serde::{Deserialize, Serialize};

use crate::{Result, output};

const FOLDER: &str = "evaluations";

/// One evaluation of one checkpoint.
#[derive(Serialize, Deserialize)]
pub struct Kept {
    /// The checkpoint, and how it was evaluated. It names no path and no address.
    pub name: String,
    pub report: Report,
}

/// Keeps `report` in place of any earlier one with the same `settings`, and writes the run's page
/// again. A folder that cannot be written to is left as it is.
pub fn keep(run: &Run, checkpoint: Checkpoint, settings: &[String], report: &Report) -> Result<()> {
    let dir = run.dir().join(FOLDER);
    if fs::create_dir_all(&dir).is_err() {
        return Ok(());
    }
    let saved = run.checkpoint(checkpoint, &mut ())?;
    let stage = saved.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let whole = [&[stage], settings].concat();
    let name = Vec::from_iter(whole.iter().map(|setting| without_places(setting))).join(", ");
    let file = format!("{}-{:016x}.json", whole[0], seed::derive(&whole.join("\n"), &[]));
    let text =
        serde_json::to_string(&Kept { name, report: report.clone() }).map_err(Error::failed)?;
    output::replace(&dir.join(file), &text)?;
    if output::check_ours(&run.dir().join(super::FILE), "a report", super::MARK).is_ok() {
        super::of_run(run.dir())?;
    }
    Ok(())
}

/// `KEY=…` in place of a setting whose value may hold a path, an address or a secret.
fn without_places(setting: &str) -> String {
    let is_private = |key: &str| {
        let key = key.trim().to_lowercase();
        key == "env" || key.starts_with("env.command") || key.starts_with("env.options")
    };
    match setting.split_once('=') {
        Some((key, value)) if value.contains(['/', '\\']) || is_private(key) => format!("{key}=…"),
        _ => setting.into(),
    }
}

/// Those in the run's folder `dir`, by checkpoint.
pub fn read(dir: &Path) -> Result<Vec<Kept>> {
    let entries = fs::read_dir(dir.join(FOLDER)).into_iter().flatten().flatten();
    let paths = entries.map(|entry| entry.path());
    let read = |path: &Path| -> Result<Kept> {
        let damaged =
            |cause: String| Error::Input(format!("cannot read {}: {cause}", path.display()));
        let bytes = fs::read(path).map_err(|error| damaged(error.to_string()))?;
        serde_json::from_slice(&bytes).map_err(|error| damaged(error.to_string()))
    };
    let is_ours = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".json") && !name.starts_with('.')
    };
    let mut all =
        paths.filter(|path| is_ours(path)).map(|path| read(&path)).collect::<Result<Vec<_>>>()?;
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}
