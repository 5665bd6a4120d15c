//! The crate's modules import one another in one direction only.

use std::fs;
use std::path::{Path, PathBuf};

/// Each may use those before it.
const ROOMS: [&str; 12] = [
    "error", "policy", "peers", "device", "settings", "model", "files", "text", "kernels",
    "module", "engine", "api",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

#[test]
fn no_room_imports_from_a_later_one() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    assert_eq!(fs::read_dir(&src).unwrap().count(), ROOMS.len() + 1, "a room is not listed");
    for (place, room) in ROOMS.iter().enumerate() {
        for file in sources(&src.join(room)) {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.split("#[cfg(test)]").next().unwrap().lines();
            let code = code.filter(|line| !line.trim_start().starts_with("//"));
            for path in code.flat_map(|line| line.split("crate::").skip(1)) {
                let used = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                assert!(ROOMS[..=place].contains(&used), "{} uses crate::{path}", file.display());
            }
        }
    }
}
