//! `mage export`.

use std::fs;
use std::io;
use std::path::Path;

use mage_train::{Error, Run};

use crate::progress::Progress;
use crate::{Result, args, output};

/// Within the folder, where its files are written. One that a kill leaves is cleared next time.
const SCRATCH: &str = ".partial";

pub fn run(args: &args::Export) -> Result<()> {
    let run = Run::open(&args.run)?;
    let out = &args.out;
    if fs::read_dir(out)
        .is_ok_and(|entries| entries.flatten().any(|entry| entry.file_name() != SCRATCH))
    {
        return Err(Error::Input(format!("{} is not empty: choose another folder", out.display())));
    }
    let existed = out.exists();
    let scratch = out.join(SCRATCH);
    let _ = fs::remove_dir_all(&scratch);
    fs::create_dir_all(&scratch)
        .map_err(|error| Error::Input(format!("cannot create {}: {error}", out.display())))?;
    let written = run.export(args.checkpoint, &scratch, args.adapter, &mut Progress::default());
    let written = written.and_then(|()| {
        publish(&scratch, out)
            .map_err(|error| Error::Failed(format!("cannot write {}: {error}", out.display())))
    });
    let _ = fs::remove_dir_all(if written.is_err() && !existed { out } else { &scratch });
    written?;
    let is_rounded = run.config().has_rounded_base();
    let base = if is_rounded { ", with its base rounded as int4 had it" } else { "" };
    output::show(&format!("Wrote {}{base}.", out.display()))
}

fn publish(scratch: &Path, out: &Path) -> io::Result<()> {
    let entries = fs::read_dir(scratch)?.collect::<io::Result<Vec<_>>>()?;
    entries.iter().try_for_each(|entry| fs::rename(entry.path(), out.join(entry.file_name())))
}
