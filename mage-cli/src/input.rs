//! What the user gives beside flags: a configuration, and Ctrl-C.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use mage_train::{Config, Error};

use crate::{Result, output};

/// A preset by its name, or a file by its path.
pub fn config(source: Option<&str>, overrides: &[String]) -> Result<Config> {
    let Some(source) = source else { return Config::new(overrides) };
    let (path, is_preset) = (
        Path::new(source),
        mage_train::presets().any(|(name, _)| name.eq_ignore_ascii_case(source)),
    );
    let looks_like_path =
        path.exists() || path.extension().is_some() || path.components().count() > 1;
    if is_preset || !looks_like_path {
        Config::preset(source, overrides)
    } else {
        Config::file(path, overrides)
    }
}

/// A flag that Ctrl-C and SIGTERM raise. A second signal ends the process at once.
pub fn stop_flag() -> Result<&'static AtomicBool> {
    static STOP: AtomicBool = AtomicBool::new(false);
    let handler = || {
        if STOP.swap(true, Ordering::Relaxed) {
            std::process::exit(130);
        }
        output::note("\nStopping after this step. Interrupt again to stop at once.");
    };
    ctrlc::set_handler(handler)
        .map_err(|error| Error::Failed(format!("cannot catch Ctrl-C: {error}")))?;
    Ok(&STOP)
}
