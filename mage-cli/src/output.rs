//! Writing to the terminal, or to whatever stands in for it, and to files.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use mage_train::Error;

use crate::Result;

static MUTED: AtomicBool = AtomicBool::new(false);

/// Silences notes and progress, as in every rank but the first.
pub fn mute() {
    MUTED.store(true, Ordering::Relaxed);
}

pub fn is_muted() -> bool {
    MUTED.load(Ordering::Relaxed)
}

/// Writes a file whole, or leaves it as it was.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    let scratch = path.with_added_extension(format!("{}.partial", std::process::id()));
    let written = fs::write(&scratch, text).and_then(|()| fs::rename(&scratch, path));
    written.map_err(|error| {
        let _ = fs::remove_file(&scratch);
        let cause = format!("cannot write {}: {error}", path.display());
        if error.kind() == io::ErrorKind::NotFound {
            Error::Input(cause)
        } else {
            Error::Failed(cause)
        }
    })
}

/// Writes a result. A reader that has gone, such as `head`, is no error.
pub fn show(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::Failed(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn note(text: &str) {
    if !is_muted() {
        alarm(text);
    }
}

/// Writes to standard error, muted or not. There is nowhere to report that this failed.
pub fn alarm(text: &str) {
    let _ = writeln!(io::stderr(), "{}", inert(text));
}

/// Text from a model or an environment, with nothing in it that a terminal would obey.
pub fn inert(text: &str) -> String {
    let obeyed = |c: char| c.is_control() && c != '\n' && c != '\t';
    text.replace(obeyed, "\u{fffd}")
}
