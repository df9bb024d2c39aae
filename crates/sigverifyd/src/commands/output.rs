//! Writing results and notes, to readers that may go away.

use std::fmt;
use std::io::{self, Write};

use anyhow::Context;

/// A line on standard error. Unlike `eprintln!`, it never panics.
pub(crate) fn note(line: fmt::Arguments) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// "1 packet", "2 packets".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Text from outside, with whatever could steer a terminal written as an escape.
pub(crate) fn printable(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}

pub(crate) fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// Whether the output was written. A reader that closes the pipe early, as `head` does,
/// is no error.
pub(crate) fn delivered(result: io::Result<()>, name: impl fmt::Display) -> anyhow::Result<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(error) if is_closed_pipe(&error) => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot write to {name}")),
    }
}
