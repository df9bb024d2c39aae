//! Keeps the listeners' stakes up to date. After a failure the last good ones stay in force.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use sigverify_quic::Stakes;
use sigverify_runtime::{Daemon, Scheme, Warning};
use sigverify_stakes::{Lamports, Rpc};
use tracing::{info, warn};

use super::saved_stakes;
use crate::config::stakes::{Overrides, StakeSettings, stake_map};
use crate::observe::status::{StakeSourceStatus, Status};

/// Until the endpoint's first good answer, it is asked at least this often.
const FIRST_RETRY: Duration = Duration::from_secs(5);

/// The polling thread and reloads both change the stakes through this.
#[derive(Clone)]
pub(crate) struct StakeUpdater(Arc<Mutex<State>>);

struct State {
    daemon: Arc<Daemon>,
    status: Arc<Status>,
    threshold: u32,
    cluster: StakeSource,
    overrides: StakeSource,
    overrides_path: Option<PathBuf>,
    /// The warnings about the overrides file, so that only new ones are logged.
    warnings: Vec<Warning>,
    has_warned_of_identity: bool,
}

struct StakeSource {
    name: &'static str,
    lamports: Lamports,
    /// What the last attempt came to, so that only changes are logged.
    outcome: Option<Result<(), String>>,
}

impl StakeUpdater {
    /// Applies the saved stakes and the overrides at once, and then polls on a thread that ends with the process.
    pub(crate) fn start(
        daemon: &Arc<Daemon>,
        status: &Arc<Status>,
        settings: StakeSettings,
        overrides: Option<Overrides>,
    ) -> anyhow::Result<Self> {
        let has_source = settings.rpc.is_some() || overrides.is_some();
        status
            .stakes
            .rpc
            .in_use
            .store(settings.rpc.is_some(), Relaxed);
        status.stakes.threshold.set(settings.threshold.into());
        let mut cluster = StakeSource::new("rpc");
        let saved = settings.save.as_deref().filter(|_| settings.rpc.is_some());
        if let Some((lamports, time)) = saved.and_then(saved_stakes::load) {
            info!(
                nodes = lamports.len(),
                "using the saved stakes until the RPC answers"
            );
            cluster.lamports = lamports;
            status.stakes.rpc.last_success.store(Some(Arc::new(time)));
        }
        let updater = Self(Arc::new(Mutex::new(State {
            daemon: Arc::clone(daemon),
            status: Arc::clone(status),
            threshold: settings.threshold,
            cluster,
            overrides: StakeSource::new("overrides"),
            overrides_path: None,
            warnings: Vec::new(),
            has_warned_of_identity: false,
        })));
        updater.set_overrides(overrides);
        if daemon.spec().listeners_of(Scheme::Quic).next().is_some() {
            let poller = updater.clone();
            let thread = thread::Builder::new().name("stakes".into());
            thread
                .spawn(move || poller.poll(&settings))
                .context("cannot start the thread that polls the stakes")?;
        } else if has_source {
            warn!("the stakes have no use, since no listener is quic://");
        }
        Ok(updater)
    }

    /// Applies these overrides, and polls their file from now on.
    pub(crate) fn set_overrides(&self, overrides: Option<Overrides>) {
        let state = &mut *self.lock();
        let status = &state.status.stakes.overrides;
        status.in_use.store(overrides.is_some(), Relaxed);
        state.overrides_path = overrides.as_ref().map(|file| file.path.clone());
        match overrides {
            Some(file) => {
                state.warnings = file.warnings;
                state.overrides.update(Ok(file.lamports), status);
            }
            None => state.overrides.lamports.clear(),
        }
        state.publish();
    }

    /// The endpoint and the file may both be slow, so neither is read under the lock.
    fn poll(&self, settings: &StakeSettings) {
        let (status, mut has_warned) = (Arc::clone(&self.lock().status), false);
        loop {
            if let Some(answer) = settings.rpc.as_ref().map(Rpc::fetch) {
                let save = settings.save.as_ref().filter(|_| answer.is_ok());
                let mut state = self.lock();
                state.cluster.update(answer, &status.stakes.rpc);
                state.publish();
                drop(state);
                if let Some(path) = save
                    && let Err(error) = saved_stakes::save(path, &status.stakes.cluster.load())
                    && !std::mem::replace(&mut has_warned, true)
                {
                    warn!(?path, %error, "cannot save the stakes; correct stakes.save");
                }
            }
            let mut pause = settings.interval;
            if settings.rpc.is_some() && status.stakes.rpc.successes.get() == 0 {
                pause = pause.min(FIRST_RETRY);
            }
            thread::sleep(pause);
            let path = self.lock().overrides_path.clone();
            if let Some(result) = path.as_deref().map(Overrides::read) {
                let state = &mut *self.lock();
                // A reload may have named another file meanwhile.
                if state.overrides_path == path {
                    let lamports = result.map(|file| {
                        if file.warnings != state.warnings {
                            file.warnings.iter().for_each(|warning| warn!("{warning}"));
                        }
                        state.warnings = file.warnings;
                        file.lamports
                    });
                    state
                        .overrides
                        .update(lamports, &state.status.stakes.overrides);
                    state.publish();
                }
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn publish(&mut self) {
        let (cluster, overrides) = (&self.cluster.lamports, &self.overrides.lamports);
        let own = self.daemon.spec().identity.public_key();
        if cluster.contains_key(&own) && !std::mem::replace(&mut self.has_warned_of_identity, true)
        {
            warn!(
                "the identity is a validator's key, which should not be on a public-facing daemon; \
                 make one of its own with `sigverifyd identity new FILE`"
            );
        }
        // The overrides file may be the validator's, which gives the daemon itself stake. That
        // entry is left out.
        let others = |stakes: &Lamports| {
            stakes
                .clone()
                .into_iter()
                .filter(|(key, _)| *key != own)
                .collect::<Vec<_>>()
        };
        let stakes = Stakes::new(others(cluster), others(overrides), self.threshold);
        let peers = stakes.peers() as u64;
        self.daemon.set_stakes(Arc::new(stakes));
        let status = &self.status.stakes;
        status.peers.set(peers);
        status.override_count.set(others(overrides).len() as u64);
        status.cluster.store(Arc::new(stake_map(cluster)));
        let total = cluster.values().copied().fold(0, u64::saturating_add);
        status.total.set(total);
    }
}

impl StakeSource {
    fn new(name: &'static str) -> Self {
        Self {
            name,
            lamports: Lamports::new(),
            outcome: None,
        }
    }

    fn update(&mut self, result: anyhow::Result<Lamports>, status: &StakeSourceStatus) {
        let outcome = result.map(|lamports| self.lamports = lamports);
        let outcome = outcome.map_err(|error| format!("{error:#}"));
        let (source, nodes) = (self.name, self.lamports.len());
        match &outcome {
            _ if self.outcome.as_ref() == Some(&outcome) => {}
            Ok(()) => info!(source, nodes, "read the stakes"),
            Err(cause) => warn!(
                source,
                nodes, cause, "cannot read the stakes, so keeping the last"
            ),
        }
        if outcome.is_ok() {
            status.last_success.store(Some(Arc::new(SystemTime::now())));
            status.successes.add(1);
        } else {
            status.failures.add(1);
        }
        self.outcome = Some(outcome);
    }
}
