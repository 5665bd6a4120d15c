//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// Ends the name of a file that is being written.
pub(crate) const PARTIAL: &str = ".partial";

pub(crate) fn replace(dir: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let path = dir.join(name);
    let write = || {
        // With no random part in its name, it takes the place of any that a killed run has left.
        let mut scratch = tempfile::Builder::new()
            .prefix(&format!(".{name}{PARTIAL}"))
            .rand_bytes(0)
            .make_in(dir, |scratch| File::create(scratch))?;
        scratch.write_all(bytes)?;
        scratch.as_file().sync_all()?;
        scratch.persist(&path)?;
        sync_folder(dir)
    };
    write().map_err(|error| Error::write(&path, error))
}

pub(crate) fn write_json(dir: &Path, name: &str, value: &impl Serialize) -> Result<()> {
    let bytes = serde_json::to_vec(value).map_err(|error| Error::write(&dir.join(name), error))?;
    replace(dir, name, &bytes)
}

/// The numbers between `prefix` and `suffix` in the names of the files in `dir`, in order.
pub(crate) fn numbered(dir: &Path, prefix: &str, suffix: &str) -> Vec<u32> {
    let number = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()
    };
    let mut all =
        Vec::from_iter(fs::read_dir(dir).into_iter().flatten().flatten().filter_map(number));
    all.sort_unstable();
    all
}

/// `None` if there is no such file.
pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|error| Error::read(path, error)),
    }
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes).map_err(|e| Error::read(path, e));
    read(path)?.map(parse).transpose()
}

/// A file's CRC-32.
pub(crate) fn checksum(path: &Path) -> io::Result<u32> {
    let mut file = File::open(path)?;
    let mut hasher = crc32fast::Hasher::new();
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = io::Read::read(&mut file, &mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(hasher.finalize())
}

/// Makes a rename within `dir` last through a power cut. Windows cannot open a folder, and need
/// not.
pub(crate) fn sync_folder(dir: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(dir)?.sync_all() } else { Ok(()) }
}

pub(crate) fn unless_absent(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Those in `dir` and the folders within it, which a league or a user's own policy makes.
pub(crate) fn file_names(dir: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            names.extend(file_names(&entry.path())?.iter().map(|inner| format!("{name}/{inner}")));
        } else if entry.path().is_file() {
            names.push(name);
        }
    }
    Ok(names)
}
