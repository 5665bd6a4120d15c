//! Writing to the terminal, or to whatever stands in for it, and to files.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use mage_train::Error;
use serde_json::json;
use tempfile::{NamedTempFile, TempPath};

use crate::Result;
use crate::host::host;

static MUTED: AtomicBool = AtomicBool::new(false);

/// Silences notes and progress, as in every rank but the first.
pub fn mute() {
    MUTED.store(true, Ordering::Relaxed);
}

pub fn is_muted() -> bool {
    MUTED.load(Ordering::Relaxed)
}

/// A file that appears whole, or not at all.
pub struct Whole {
    path: PathBuf,
    /// Where it is written meanwhile. A pipe or a device has no such place.
    scratch: Option<TempPath>,
    file: BufWriter<File>,
}

impl Whole {
    pub fn create(path: &Path) -> Result<Self> {
        let opened = match path.parent().filter(|_| path.is_file() || !path.exists()) {
            // `tempfile`'s own way to create a file lets only its owner read it.
            Some(dir) => tempfile::Builder::new()
                .suffix(".partial")
                .make_in(dir, |scratch| File::create_new(scratch))
                .map(NamedTempFile::into_parts)
                .map(|(file, scratch)| (file, Some(scratch))),
            None => File::create(path).map(|file| (file, None)),
        };
        let (file, scratch) = opened.map_err(|error| Error::Input(cannot_write(path, &error)))?;
        Ok(Self { path: path.into(), scratch, file: BufWriter::new(file) })
    }

    pub fn write(&mut self, text: &str) -> Result<()> {
        self.file
            .write_all(text.as_bytes())
            .map_err(|error| Error::Failed(cannot_write(&self.path, &error)))
    }

    pub fn finish(mut self) -> Result<()> {
        let persist = |()| self.scratch.map_or(Ok(()), |scratch| Ok(scratch.persist(&self.path)?));
        let finished = self.file.flush().and_then(persist);
        finished.map_err(|error| Error::Failed(cannot_write(&self.path, &error)))
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}

/// Writes a file whole, or leaves it as it was.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    let mut file = Whole::create(path)?;
    file.write(text)?;
    file.finish()
}

/// Refuses a `path` that holds anything but `what`, which always has `mark` near its start.
pub fn check_ours(path: &Path, what: &str, mark: &str) -> Result<()> {
    let mut start = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(1024).read_to_end(&mut start));
    if path.exists() && !String::from_utf8_lossy(&start).contains(mark) {
        let path = path.display();
        return Err(Error::Input(format!("{path} exists and is not {what}: choose another place")));
    }
    Ok(())
}

/// Writes a result. A reader that has gone, such as `head`, is no error.
pub fn show(text: &str) -> Result<()> {
    if let Some(host) = host() {
        host.tell(&json!({"type": "result", "text": text.trim_end()}));
        return Ok(());
    }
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

/// Says why the command ends.
pub fn failure(error: &Error) {
    match host() {
        Some(host) => host.tell(&json!({"type": "error", "text": inert(&error.to_string())})),
        None => note(&format!("error: {error}")),
    }
}

pub fn warn(warnings: impl IntoIterator<Item = String>) {
    warnings.into_iter().for_each(|warning| note(&format!("warning: {warning}")));
}

/// What mage's own crates log as a warning, on any rank.
pub fn show_logged_warnings() {
    struct Warnings;
    impl log::Log for Warnings {
        fn enabled(&self, about: &log::Metadata<'_>) -> bool {
            about.target().starts_with("mage_")
        }

        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                alarm(&format!("warning: {}", record.args()));
            }
        }

        fn flush(&self) {}
    }
    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

/// Writes to standard error, muted or not. There is nowhere to report that this failed.
pub fn alarm(text: &str) {
    match host() {
        Some(host) => host.tell(&json!({"type": "note", "text": inert(text)})),
        None => drop(writeln!(io::stderr(), "{}", inert(text))),
    }
}

/// Text from a model or an environment, with nothing in it that a terminal would obey.
pub fn inert(text: &str) -> String {
    let obeyed = |c: char| c.is_control() && c != '\n' && c != '\t';
    text.replace(obeyed, "\u{fffd}")
}

/// `text` as one word of a command, with nothing in it that a shell would obey.
pub fn shell_word(text: &str) -> String {
    match text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
