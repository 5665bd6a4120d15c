//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;
use crate::error::Result;

/// Ends the name of a file that is being written.
pub(super) const PARTIAL: &str = ".partial";

pub(super) fn replace(dir: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let (scratch, path) = (dir.join(format!(".{name}{PARTIAL}")), dir.join(name));
    let write = || {
        let mut file = File::create(&scratch)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&scratch, &path)?;
        sync_folder(dir)
    };
    write().map_err(|error| Error::write(&path, error))
}

pub(super) fn write_json(dir: &Path, name: &str, value: &impl Serialize) -> Result<()> {
    let bytes = serde_json::to_vec(value).map_err(|error| Error::write(&dir.join(name), error))?;
    replace(dir, name, &bytes)
}

/// `None` if there is no such file.
pub(super) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|error| Error::read(path, error)),
    }
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes).map_err(|e| Error::read(path, e));
    read(path)?.map(parse).transpose()
}

/// A file's CRC-32.
pub(super) fn checksum(path: &Path) -> io::Result<u32> {
    let (mut file, mut hasher) = (File::open(path)?, crc32fast::Hasher::new());
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = io::Read::read(&mut file, &mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(hasher.finalize())
}

/// Makes a rename within `dir` last through a power cut. Windows cannot open a folder, and need
/// not.
pub(super) fn sync_folder(dir: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(dir)?.sync_all() } else { Ok(()) }
}
