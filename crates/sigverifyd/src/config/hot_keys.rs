//! The keys to build tables for at the start.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Context;
use sigverify_files::hot_keys;

/// The operator's keys, each once.
pub(crate) fn read_preload(path: Option<&Path>) -> anyhow::Result<Vec<[u8; 32]>> {
    let mut keys = path.map(hot_keys::read).transpose()?.unwrap_or_default();
    remove_repeats(&mut keys);
    Ok(keys)
}

/// Appends the keys that the last run saved. Fails if this run could not save its own.
pub(crate) fn add_saved(keys: &mut Vec<[u8; 32]>, path: &Path) -> anyhow::Result<()> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)
        .with_context(|| format!("cannot save hot keys in the folder {folder:?}"))?;
    // An unreadable file is an error, since going on would later replace a file that may not be
    // ours.
    if path.exists() {
        keys.extend(
            hot_keys::read(path).context(
                "cannot start from the saved hot keys; remove that file or choose another",
            )?,
        );
        remove_repeats(keys);
    }
    Ok(())
}

fn remove_repeats(keys: &mut Vec<[u8; 32]>) {
    let mut seen = HashSet::new();
    keys.retain(|key| seen.insert(*key));
}
