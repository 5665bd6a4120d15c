//! TOML text, and the name by which errors point into it.

use std::path::{Path, PathBuf};

use toml::de::DeTable;

use crate::error::{Error, Result};
use crate::text::read_text;

const MAX_MIB: u64 = 1;

pub(super) struct Source {
    name: String,
    text: String,
    /// What a file's relative paths resolve against.
    pub dir: Option<PathBuf>,
    /// Whether it is read for an entry of a mix.
    pub is_used: bool,
}

impl Source {
    pub fn builtin(name: String, text: &str) -> Self {
        Self { name, text: text.into(), dir: None, is_used: false }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path, MAX_MIB)?;
        let dir = path.parent().unwrap_or(Path::new("")).into();
        Ok(Self { name: path.display().to_string(), text, dir: Some(dir), is_used: false })
    }

    pub fn used(self) -> Self {
        Self { is_used: true, ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn table(&self) -> Result<DeTable<'_>> {
        let table = DeTable::parse(&self.text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let line = self.text.lines().nth(self.lines_before(at)).unwrap_or_default();
            let line: String = line.chars().take(80).collect();
            Error::Input(format!("{}: {}, in `{}`", self.origin(at), error.message(), line.trim()))
        })?;
        Ok(table.into_inner())
    }

    pub fn text_at(&self, span: std::ops::Range<usize>) -> &str {
        self.text.get(span).unwrap_or_default()
    }

    /// `NAME:LINE` of the byte at `offset`.
    pub fn origin(&self, offset: usize) -> String {
        format!("{}:{}", self.name, 1 + self.lines_before(offset))
    }

    fn lines_before(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }
}
