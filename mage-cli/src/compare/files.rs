//! An experiment's files, which replace nothing but what an earlier run of it wrote.

use std::fs;
use std::path::{Path, PathBuf};

use mage_env::seed;
use mage_train::Error;

use crate::{Result, output};

const ENDINGS: [&str; 5] = ["txt", "md", "csv", "json", "html"];
/// No table is longer, so a file that is need not be read.
const MAX_BYTES: u64 = 1 << 30;

pub struct Files<'a> {
    pub dir: &'a Path,
    pub name: &'a str,
}

impl Files<'_> {
    pub fn path(&self, ending: &str) -> PathBuf {
        self.dir.join(format!("{}.{ending}", self.name))
    }

    /// Has the checksum of each text that was written.
    fn record(&self) -> PathBuf {
        self.dir.join(format!(".{}.written", self.name))
    }

    /// The checksums of those that exist. One that was not written here, or has been edited, is an error.
    pub fn check(&self) -> Result<Vec<String>> {
        let written = fs::read_to_string(self.record()).unwrap_or_default();
        let ours = |path: PathBuf| {
            let is_table =
                path.metadata().is_ok_and(|file| file.is_file() && file.len() < MAX_BYTES);
            let found = is_table
                .then(|| fs::read_to_string(&path).ok())
                .flatten()
                .map(|text| checksum(&text));
            found.filter(|found| written.lines().any(|line| line == found)).ok_or_else(|| {
                let path = path.display();
                Error::Input(format!("{path} exists and is not an experiment's table as it was written: move it, or choose another --out"))
            })
        };
        ENDINGS
            .iter()
            .map(|ending| self.path(ending))
            .filter(|path| path.exists())
            .map(ours)
            .collect()
    }

    /// `texts` are in the order of [`ENDINGS`].
    pub fn write(&self, texts: [String; 5]) -> Result<()> {
        // The record goes first and keeps the old checksums, so that a kill leaves every file known.
        let mut all = self.check()?;
        all.extend(texts.iter().map(|text| checksum(text)));
        output::replace(&self.record(), &all.join("\n"))?;
        ENDINGS
            .iter()
            .zip(&texts)
            .try_for_each(|(ending, text)| output::replace(&self.path(ending), text))
    }
}

fn checksum(text: &str) -> String {
    format!("{:016x}", seed::derive(text, &[]))
}
