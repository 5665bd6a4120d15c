//! Finds and reads the games in the folder that `alfworld-download` fills.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::pddl;
use super::room::Room;
use crate::Error;

const SOURCE: &str = "`alfworld-download`, from the Python package alfworld, fetches the games, \
    by default into ~/.cache/alfworld";

pub(super) type AlfGame = (PathBuf, Arc<Room>);

/// The solvable games of the split `name`, in a fixed order that mixes the kinds of task.
pub(super) fn load(data: &Path, name: &str) -> Result<Vec<AlfGame>, Error> {
    let splits = data.join("json_2.1.1");
    let folder = splits.join(name);
    // ALFWorld's own loader leaves these two kinds of task out as well.
    let is_played =
        |task: &PathBuf| !["movable", "Sliced"].iter().any(|own| stem(task).contains(own));
    let tasks = folders(&folder).into_iter().filter(is_played);
    let mut trials = Vec::from_iter(tasks.flat_map(|task| folders(&task)));
    trials.sort_by_cached_key(|trial| (crc32fast::hash(stem(trial).as_bytes()), trial.clone()));

    let mut games = Vec::new();
    for file in trials.iter().map(|trial| trial.join("game.tw-pddl")).filter(|file| file.exists()) {
        let room = fs::read_to_string(&file).map_err(|error| error.to_string());
        let room = room.and_then(|json| pddl::read(&json)).map_err(|cause| {
            Error::Input(format!("cannot play {}: {cause}. {SOURCE}", file.display()))
        })?;
        games.extend(room.map(|room| (file, Arc::new(room))));
    }
    if games.is_empty() {
        let found = Vec::from_iter(folders(&splits).iter().map(|split| stem(split))).join(", ");
        return Err(Error::Input(format!(
            "{} holds no solvable game.tw-pddl (splits found: {}). {SOURCE}",
            folder.display(),
            if found.is_empty() { "none" } else { &found },
        )));
    }
    Ok(games)
}

fn folders(parent: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let mut all = Vec::from_iter(entries.map(|entry| entry.path()).filter(|path| path.is_dir()));
    all.sort();
    all
}

fn stem(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
