//! TOML text, and the name by which errors point into it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::de::DeTable;

use super::origin::Origin;
use crate::error::{Error, Result};
use crate::text::read_text;

const MAX_MIB: u64 = 1;

pub(crate) struct Source {
    pub name: String,
    pub text: String,
    /// What its relative paths resolve against. A preset has none.
    pub dir: Option<PathBuf>,
    /// The variant that its values' origins have.
    pub kind: fn(Arc<str>) -> Origin,
}

impl Source {
    /// A user's file.
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self {
            name: path.display().to_string(),
            text: read_text(path, MAX_MIB)?,
            dir: Some(path.parent().unwrap_or(Path::new("")).into()),
            kind: Origin::File,
        })
    }

    pub fn table(&self) -> Result<DeTable<'_>> {
        let table = DeTable::parse(&self.text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let line = self.text.lines().nth(self.lines_before(at)).unwrap_or_default();
            let line: String = line.chars().take(80).collect();
            self.error(at, format!("{}, in `{}`", error.message(), line.trim()))
        })?;
        Ok(table.into_inner())
    }

    /// The origin of a value that starts at the byte `offset`.
    pub fn origin(&self, offset: usize) -> Origin {
        (self.kind)(format!("{}:{}", self.name, 1 + self.lines_before(offset)).into())
    }

    pub fn error(&self, offset: usize, cause: impl std::fmt::Display) -> Error {
        Error::Input(format!("{}: {cause}", self.origin(offset)))
    }

    fn lines_before(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }
}
