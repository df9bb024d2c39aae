//! Whether a path may be used for the capture of rejected packets.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use sigverify_traffic::{Format, Writer};

pub(crate) const HEADER_LEN: usize = 24;

/// Fails if the capture could not be written, or would replace something else.
pub(crate) fn check(path: &Path) -> anyhow::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)
        .with_context(|| format!("cannot write in the folder {folder:?}"))?;
    for path in [&path, &older(&path)] {
        replaceable_len(path).with_context(|| format!("{path:?}"))?;
    }
    Ok(())
}

/// Where the older half of the capture goes.
pub(crate) fn older(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".1");
    name.into()
}

/// The length of what is at `path`, which must be a capture if it is anything.
pub(crate) fn replaceable_len(path: &Path) -> io::Result<Option<u64>> {
    match capture_len(path) {
        // The file may also vanish midway, since a reload may look while the writer renames it.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn capture_len(path: &Path) -> io::Result<u64> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_file() {
        let mut start = Vec::new();
        File::open(path)?
            .take(HEADER_LEN as u64)
            .read_to_end(&mut start)?;
        if header()?.starts_with(&start) {
            return Ok(metadata.len());
        }
    }
    Err(io::Error::other(
        "it is not a capture of this daemon's, and would be replaced; choose another name",
    ))
}

pub(crate) fn header() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    Writer::new(&mut bytes, Format::Pcap)?;
    Ok(bytes)
}
