//! Writing to the terminal, or to whatever stands in for it.

use std::io::{self, Write};

use mage_train::Error;

use crate::Result;

/// Writes a result. A reader that has gone, such as `head`, is no error.
pub fn show(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::Failed(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes to standard error. There is nowhere to report that this failed.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", inert(text));
}

/// Text from a model or an environment, with nothing in it that a terminal would obey.
pub fn inert(text: &str) -> String {
    text.chars()
        .map(
            |c| {
                if c.is_control() && c != '\n' && c != '\t' {
                    char::REPLACEMENT_CHARACTER
                } else {
                    c
                }
            },
        )
        .collect()
}
