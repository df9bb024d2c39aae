//! The hot-key file: a base58 public key a line, the most important first.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::read::{Lines, Problem};
use crate::{Encoding, ReadError};

/// Far more than any cache holds.
const MAX_KEYS: usize = 1 << 22;

/// The keys in the file's order, each once. Comments, quotes, stray spaces and
/// the way the file was saved make no difference.
pub fn read(path: &Path) -> Result<Vec<[u8; 32]>, ReadError> {
    read_keys(path).map_err(|problem| problem.in_file(path))
}

fn read_keys(path: &Path) -> Result<Vec<[u8; 32]>, Problem> {
    let mut lines = Lines::open(path)?;
    let mut keys = Vec::new();
    let mut seen = HashSet::new();
    while let Some(line) = lines.next_line()? {
        let key = parse_key(&line.text).map_err(|why| {
            let message = format!("{why}; expected one base58 public key a line");
            Problem::at_line(line.number, message)
        })?;
        if seen.insert(key) {
            keys.push(key);
        }
        if keys.len() > MAX_KEYS {
            return Err(Problem::new(format!("holds more than {MAX_KEYS} keys")));
        }
    }
    Ok(keys)
}

fn parse_key(text: &str) -> Result<[u8; 32], String> {
    let base58 = Encoding::Base58;
    let bytes = base58
        .decode(text)
        .ok_or_else(|| base58.explain_failure(text))?;
    <[u8; 32]>::try_from(&bytes[..]).map_err(|_| format!("{} bytes, not 32", bytes.len()))
}

/// Writes the lines of a hot-key file.
pub fn write(mut out: impl Write, keys: impl IntoIterator<Item = [u8; 32]>) -> io::Result<()> {
    for key in keys {
        writeln!(out, "{}", Encoding::Base58.encode(&key))?;
    }
    out.flush()
}

/// Replaces the file at `path` in one step: after a crash it holds either the
/// old keys or the new. A symbolic link is followed, and permissions are kept.
pub fn save(path: &Path, keys: impl IntoIterator<Item = [u8; 32]>) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let existing = fs::metadata(&path).ok();
    if existing
        .as_ref()
        .is_some_and(|metadata| !metadata.is_file())
    {
        return Err(io::Error::other("not a regular file"));
    }
    let folder = path.parent().unwrap_or(&path);
    let mut draft = tempfile::Builder::new()
        .prefix(".hot-keys-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    if let Some(metadata) = existing {
        draft.as_file().set_permissions(metadata.permissions())?;
    }
    write(BufWriter::new(&mut draft), keys)?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    File::open(folder)?.sync_all()
}
