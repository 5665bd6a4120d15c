//! TOML text, and the name by which errors point into it.

use std::io::Read;
use std::path::{Path, PathBuf};

use toml::de::DeTable;

use super::layer::Layer;
use crate::Error;
use crate::error::Result;

const MAX_BYTES: u64 = 1 << 20;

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
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| Error::read(path, error))? as u64 > MAX_BYTES {
            return Err(Error::read(path, "a configuration may have at most 1 MiB"));
        }
        let text = decode(path, &bytes)?;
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

/// The text of a file that a key names.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    decode(path, &std::fs::read(path).map_err(|error| Error::read(path, error))?)
}
