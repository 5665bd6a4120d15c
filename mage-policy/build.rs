//! Fingerprints the GPU kernels' source, so that none compiled from another version is reused.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

const KERNELS: &str = "src/kernels/gpu";

fn add(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|bytes| bytes.hash(hasher));
    }
    let mut paths =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| add(path, hasher))
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    add(Path::new(KERNELS), &mut hasher)?;
    println!("cargo::rerun-if-changed={KERNELS}");
    println!("cargo::rustc-env=MAGE_KERNELS={:016x}", hasher.finish());
    Ok(())
}
