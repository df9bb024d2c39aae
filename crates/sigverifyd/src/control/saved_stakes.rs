//! The cluster's stakes on disk, so that a start does not depend on the RPC answering.

use std::fs;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use sigverify_stakes::Lamports;
use tracing::warn;

use crate::config::stakes::{Overrides, StakeMap, overrides_text};

/// Stakes change once an epoch, which lasts about a day. After this long, too many have changed for
/// the saved ones to be of use.
const MAX_AGE: Duration = Duration::from_secs(7 * 86_400);

/// The stakes and the time that they are from, if the file has recent ones.
pub(crate) fn load(path: &Path) -> Option<(Lamports, SystemTime)> {
    let time = fs::metadata(path).ok()?.modified().ok()?;
    if time.elapsed().unwrap_or_default() > MAX_AGE {
        return None;
    }
    let file = Overrides::read(path).inspect_err(|error| warn!("stakes.save: {error:#}"));
    Some((file.ok()?.lamports, time))
}

/// Replaces the file atomically.
pub(crate) fn save(path: &Path, stakes: &StakeMap) -> io::Result<()> {
    sigverify_files::replace(path, &overrides_text(stakes))
}
