//! Writing results and notes, to readers that may go away.

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Context;
pub(crate) use sigverify_files::printable;
use sigverify_traffic::{Encoding, Format, Writer};

/// A line on standard error. Unlike `eprintln!`, it never panics.
pub(crate) fn note(line: fmt::Arguments) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// "1 packet", "2 packets".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The path of an `--output` flag, unless the output goes to standard output.
pub(crate) fn file(flag: Option<&Path>) -> Option<&Path> {
    flag.filter(|path| path.as_os_str() != "-")
}

/// Starts a recording of packets in a new file, or else on standard output.
pub(crate) fn recording(path: Option<&Path>, format: Option<Format>) -> anyhow::Result<Recording> {
    let format = format.or_else(|| Format::from_extension(path?));
    let format = format.unwrap_or(Format::Text(Encoding::Base64));
    let name = path.map_or("standard output".into(), |path| format!("{path:?}"));
    let create = || {
        let out: Box<dyn Write> = match path {
            Some(path) => Box::new(File::create(path)?),
            None => Box::new(io::stdout()),
        };
        Writer::new(BufWriter::with_capacity(256 << 10, out), format)
    };
    let writer = create().with_context(|| format!("cannot create {name}"))?;
    Ok(Recording {
        writer,
        format,
        name,
    })
}

pub(crate) struct Recording {
    pub writer: Writer<BufWriter<Box<dyn Write>>>,
    pub format: Format,
    pub name: String,
}

/// Whether the output was written. A reader that closes the pipe early, as `head` does,
/// is no error.
pub(crate) fn delivered(result: io::Result<()>, name: impl fmt::Display) -> anyhow::Result<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot write to {name}")),
    }
}
