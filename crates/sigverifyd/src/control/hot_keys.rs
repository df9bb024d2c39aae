//! Saving the learnt hot keys, so that the next run starts warm.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::future::pending;
use std::path::Path;
use std::sync::Arc;

use sigverify_ed25519::SharedTables;
use sigverify_files::hot_keys;
use sigverify_runtime::Daemon;
use tokio::task::spawn_blocking;
use tracing::{debug, warn};

use crate::config::HotKeys;

/// Saves the hot keys at each `save_interval`. Never returns.
pub(crate) async fn save_periodically(daemon: &Arc<Daemon>, settings: &HotKeys) {
    let Some(path) = &settings.save else {
        return pending().await;
    };
    loop {
        tokio::time::sleep(settings.save_interval).await;
        let (daemon, path) = (Arc::clone(daemon), path.clone());
        // A panic in the save has been logged already, and the next save may fare better.
        let _ = spawn_blocking(move || save(&path, &daemon)).await;
    }
}

/// Saves the keys of all NUMA nodes, most used first. A failure costs only a cold start.
pub(crate) fn save(path: &Path, daemon: &Daemon) {
    let reports = daemon
        .monitor()
        .hot_key_tables()
        .flat_map(SharedTables::hot_keys);
    let keys = merge(reports.map(|key| (key.public_key, key.uses)));
    if keys.is_empty() {
        return;
    }
    let count = keys.len();
    match sigverify_files::replace(path, &hot_keys::text(keys)) {
        Ok(()) => debug!(count, ?path, "saved the hot keys"),
        Err(error) => warn!(?path, %error, "cannot save the hot keys"),
    }
}

fn merge(reports: impl IntoIterator<Item = ([u8; 32], u32)>) -> Vec<[u8; 32]> {
    let mut uses = HashMap::<_, u64>::new();
    for (key, count) in reports {
        *uses.entry(key).or_default() += u64::from(count);
    }
    let mut keys: Vec<_> = uses.keys().copied().collect();
    keys.sort_by_cached_key(|key| (Reverse(uses[key]), *key));
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_ranked_by_their_uses_on_all_nodes() {
        let reports = [(1, 5), (2, 4), (3, 0), (2, 4)].map(|(key, uses)| ([key; 32], uses));
        assert_eq!(merge(reports), [[2; 32], [1; 32], [3; 32]]);
    }
}
