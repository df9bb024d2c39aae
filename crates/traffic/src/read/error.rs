//! What went wrong, and where.

use std::io;
use std::path::Path;

/// A file that cannot be read. The message names the file, the line or record,
/// and the cause, and holds no control characters.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ReadError(String);

/// An error or a warning that does not yet know its file.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Problem(String);

impl Problem {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub(super) fn at_line(line: u64, message: impl AsRef<str>) -> Self {
        Self(format!("line {line}: {}", message.as_ref()))
    }

    /// Something that occurs `count` times, first at `line`.
    pub(super) fn at_lines(line: u64, count: u64, message: &str) -> Self {
        match count {
            ..=1 => Self::at_line(line, message),
            _ => Self(format!("line {line} and {} more: {message}", count - 1)),
        }
    }

    pub(super) fn in_file(self, path: &Path) -> ReadError {
        let message = if super::is_stdin(path) {
            format!("standard input: {}", self.0)
        } else {
            format!("{}: {}", path.display(), self.0)
        };
        ReadError(sigverify_files::printable(&message))
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}
