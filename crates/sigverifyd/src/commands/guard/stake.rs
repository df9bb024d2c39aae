//! The daemon's stake at the validator: how much it is, and since when it has counted.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, ensure};

use super::daemon::KnownDaemon;
use super::overrides::Overrides;
use crate::commands::remote::admin::Admin;
use crate::config::PublicKey;
use crate::config::stakes::{StakeMap, overrides_text, read_overrides};

/// More than all the SOL that exists.
const CLUSTER_LAMPORTS: u64 = 1_000_000_000_000_000_000;

/// Agave's widest window takes 0.385% of the stake, so the daemon gets one part in this many.
const PARTS: u64 = 250;

/// Agave reads its overrides every 5 s, so by this time it has seen new ones.
const DELAY: Duration = Duration::from_millis(5500);

/// The most peers that are lifted back over the threshold. The daemon names them, so without a
/// limit a daemon that was broken into could hand out any amount of stake.
const MAX_LIFTED: usize = 100;

/// Fails if the stakes could overflow the `u64` in which Agave adds up real stake and overrides.
pub(crate) fn ensure_total_fits(overrides: impl IntoIterator<Item = u64>) -> anyhow::Result<()> {
    let total = overrides
        .into_iter()
        .try_fold(CLUSTER_LAMPORTS, u64::checked_add);
    ensure!(
        total.is_some(),
        "the overrides, the daemon's stake and the cluster's would overflow the validator's \
         total; lower them, or --stake"
    );
    Ok(())
}

pub(crate) struct Stake {
    file: PathBuf,
    /// The operator's choice of the amount.
    fixed: Option<u64>,
    /// What the validator is known to have loaded from the guard.
    loaded: Option<StakeMap>,
    /// When the validator loaded the daemon's stake. Loading new overrides for the same daemon
    /// leaves this as it is.
    since: Instant,
    /// Whether the validator may have overrides from a guard, even if a call seemed to fail.
    is_set: bool,
}

impl Stake {
    /// Takes over what an earlier guard has left in `file` since the validator `started`.
    pub(crate) fn new(file: PathBuf, fixed: Option<u64>, started: Option<SystemTime>) -> Self {
        let written = fs::metadata(&file).and_then(|file| file.modified()).ok();
        let written = written.filter(|&time| Some(time) >= started);
        let age = written.and_then(|time| time.elapsed().ok());
        let now = Instant::now();
        Self {
            loaded: written.and_then(|_| read_overrides(&[&file]).ok()),
            since: age.and_then(|age| now.checked_sub(age)).unwrap_or(now),
            is_set: written.is_some(),
            file,
            fixed,
        }
    }

    pub(crate) fn is_set(&self) -> bool {
        self.is_set
    }

    /// For how long the validator has given new connections of `daemon` their stake.
    pub(crate) fn counted_for(&self, daemon: PublicKey) -> Option<Duration> {
        self.loaded.as_ref()?.get(&daemon)?;
        self.since.elapsed().checked_sub(DELAY)
    }

    /// Loads the operator's overrides, with the daemon's stake or without. A validator that has
    /// none from a guard, and needs none, is left alone.
    pub(crate) fn set(
        &mut self,
        admin: &Admin,
        overrides: &Overrides,
        daemon: Option<&KnownDaemon>,
        threshold: u32,
    ) -> anyhow::Result<()> {
        let is_needed = daemon.is_some() || overrides.need_loading;
        if !is_needed && !self.is_set {
            return Ok(());
        }
        let mut wanted = overrides.entries.clone();
        if let Some(daemon) = daemon {
            add_daemon(
                &mut wanted,
                &daemon.cluster,
                daemon.key,
                self.fixed,
                threshold,
            );
            ensure_total_fits(wanted.values().copied())?;
        }
        if self.loaded.as_ref() != Some(&wanted) {
            self.load(admin, wanted, daemon.map(|daemon| daemon.key))?;
        }
        if !is_needed {
            (self.loaded, self.is_set) = (None, false);
            fs::remove_file(&self.file)
                .with_context(|| format!("cannot remove {:?}", self.file))?;
        }
        Ok(())
    }

    fn load(
        &mut self,
        admin: &Admin,
        wanted: StakeMap,
        daemon: Option<PublicKey>,
    ) -> anyhow::Result<()> {
        // A call that fails may still take effect. That leaves the daemon's stake in doubt,
        // unless the old overrides and the new ones both have it.
        let has_daemon = |loaded: &StakeMap| daemon.is_some_and(|key| loaded.contains_key(&key));
        self.loaded = self.loaded.take().filter(has_daemon);
        let stays = self.loaded.is_some();
        self.is_set = true;
        let age = if stays {
            self.since.elapsed()
        } else {
            Duration::ZERO
        };
        self.write(&wanted, age)
            .with_context(|| format!("cannot write {:?}", self.file))?;
        admin.load_overrides(&self.file)?;
        if !stays {
            self.since = Instant::now();
        }
        self.loaded = Some(wanted);
        Ok(())
    }

    /// Writes the overrides. The file's modification time tells the next guard since when the
    /// daemon has had stake.
    fn write(&self, entries: &StakeMap, age: Duration) -> io::Result<()> {
        let mut file = File::create(&self.file)?;
        file.write_all(overrides_text(entries).as_bytes())?;
        // The validator may run as another user, so the file must be readable by all.
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.set_modified(SystemTime::now() - age)
    }
}

/// Adds the daemon to `overrides`, so that nobody else's standing changes.
///
/// Agave counts a peer as unstaked below one part in `threshold` of a total that includes the
/// overrides. The daemon's stake raises that line a little, so the peers that it would pass are
/// lifted over it.
fn add_daemon(
    overrides: &mut StakeMap,
    cluster: &StakeMap,
    daemon: PublicKey,
    fixed: Option<u64>,
    threshold: u32,
) {
    overrides.remove(&daemon);
    let sum = |stakes: &mut dyn Iterator<Item = &u64>| stakes.copied().fold(0, u64::saturating_add);
    let others = cluster
        .iter()
        .filter(|(key, _)| !overrides.contains_key(key));
    let real = sum(&mut others.clone().map(|(_, stake)| stake)).min(CLUSTER_LAMPORTS);
    let total = real.saturating_add(sum(&mut overrides.values()));

    let line = total / u64::from(threshold);
    // A low --tpu-max-streams-per-ms puts the line above the share that the window needs.
    let stake = fixed.unwrap_or(total.div_ceil(PARTS).max(2 * line));
    let new_line = total.saturating_add(stake).div_ceil(threshold.into());
    // The lifts raise the line too, which this margin covers.
    let lifted = new_line + new_line / 20;
    let near = others.chain(overrides.iter());
    let near = near.filter(|(_, stake)| (line.max(1)..lifted).contains(stake));
    let near: Vec<_> = near
        .take(MAX_LIFTED)
        .map(|(&key, _)| (key, lifted))
        .collect();
    overrides.extend(near);
    overrides.insert(daemon, stake);
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    const SOL: u64 = 1_000_000_000;

    /// The keys that Agave counts as staked, and its total.
    fn staked(cluster: &StakeMap, overrides: &StakeMap, threshold: u32) -> (Vec<PublicKey>, f64) {
        let mut all = cluster.clone();
        all.extend(overrides);
        let total = all.values().sum::<u64>() as f64;
        all.retain(|_, stake| *stake as f64 / total >= 1.0 / f64::from(threshold));
        (all.into_keys().collect(), total)
    }

    #[test]
    fn the_daemon_gets_the_widest_window_and_everyone_who_was_staked_stays_so() {
        for seed in 0..200 {
            let random = &mut StdRng::seed_from_u64(seed);
            let threshold = [200, 5_000, 50_000, 500_000][seed as usize % 4];
            // From 100 SOL to three million, with as many in each decade, and 600 million in all.
            let mut entry = || {
                let stake = 10f64.powf(random.random_range(2.0..6.5)) * SOL as f64;
                (PublicKey(random.random()), stake as u64)
            };
            let cluster: StakeMap = (0..2000).map(|_| entry()).collect();
            let operator: StakeMap = (0..seed % 5).map(|_| entry()).collect();
            let (daemon, mut overrides) = (PublicKey([1; 32]), operator.clone());
            add_daemon(&mut overrides, &cluster, daemon, None, threshold);

            let (before, old_total) = staked(&cluster, &operator, threshold);
            let (mut after, total) = staked(&cluster, &overrides, threshold);
            assert!(after.contains(&daemon) && overrides[&daemon] as f64 / total > 0.00385);
            after.retain(|&key| key != daemon);
            assert_eq!(before, after, "seed {seed}");
            let growth = if threshold == 200 { 1.02 } else { 1.005 };
            assert!(total < old_total * growth, "seed {seed}");
        }
    }

    #[test]
    fn a_daemon_that_lies_about_the_cluster_gains_little() {
        let huge = StakeMap::from([(PublicKey([2; 32]), u64::MAX)]);
        let key = |number: u32| PublicKey(std::array::from_fn(|n| number.to_le_bytes()[n % 4]));
        let crowd = (2..50_000).map(|number| (key(number), CLUSTER_LAMPORTS / 50_000));
        for cluster in [huge, crowd.collect()] {
            let mut overrides = StakeMap::new();
            add_daemon(&mut overrides, &cluster, key(1), None, 50_000);
            assert!(overrides.values().sum::<u64>() < CLUSTER_LAMPORTS / 150);
        }
    }
}
