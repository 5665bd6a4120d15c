//! TOML text, and the name by which errors point into it.

use std::io::Read;
use std::path::{Path, PathBuf};

use toml::de::DeTable;

use super::layer::Layer;
use crate::Error;
use crate::error::Result;

const MAX_MIB: u64 = 1;

pub(super) struct Source {
    name: String,
    text: String,
    /// What a file's relative paths resolve against.
    dir: Option<PathBuf>,
}

impl Source {
    pub fn builtin(name: String, text: &str) -> Self {
        Self { name, text: text.into(), dir: None }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path, MAX_MIB)?;
        let dir = path.parent().unwrap_or(Path::new("")).into();
        Ok(Self { name: path.display().to_string(), text, dir: Some(dir) })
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

    /// The settings in `table`, which is all of this source or a part.
    pub fn layer(&self, table: DeTable<'_>) -> Result<Layer> {
        let mut layer = Layer::default();
        layer.take(table, "", &|offset| self.origin(offset))?;
        if let Some(dir) = &self.dir {
            layer.anchor(dir);
        }
        Ok(layer)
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

/// UTF-8, or the UTF-16 that a byte-order mark announces, as Windows PowerShell writes it.
fn decode(path: &Path, bytes: &[u8]) -> Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into()),
        (.., true) => Err(Error::read(path, "it is not UTF-8 text")),
    }
}

/// The text of a file of at most `most` MiB.
pub(crate) fn read_text(path: &Path, most: u64) -> Result<String> {
    let unreadable = |error| Error::read(path, error);
    let file = std::fs::File::open(path).map_err(unreadable)?;
    let is_too_long = |bytes: u64| bytes > most << 20;
    let mut bytes = Vec::new();
    // A pipe does not tell its length.
    if is_too_long(file.metadata().map_err(unreadable)?.len())
        || is_too_long(
            file.take((most << 20) + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64
        )
    {
        return Err(Error::read(path, format!("it may have at most {most} MiB")));
    }
    decode(path, &bytes)
}
