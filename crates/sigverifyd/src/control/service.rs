//! The daemon together with the stake poller, the chain feed and the capture of rejected packets.

use std::future::pending;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Context;
use sigverify_chain_feed::Feed;
use sigverify_pipeline::RejectObserver;
use sigverify_runtime::{Daemon, Policy};
use sigverify_stakes::Rpc;
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use super::chain;
use super::stakes::StakeUpdater;
use crate::config::{AgaveVersion, Plan, RejectSettings, Reloadable};
use crate::observe::rejects::Recorder;
use crate::observe::status::Status;

/// How often the node is asked for its version, and how often until it has answered.
const VERSION_INTERVAL: Duration = Duration::from_secs(60);
const FIRST_VERSION_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Service {
    pub daemon: Arc<Daemon>,
    pub status: Arc<Status>,
    stakes: StakeUpdater,
    recorder: Mutex<Recorder>,
    rpc: Option<Rpc>,
    inputs: Mutex<PolicyInputs>,
}

/// What the policy in force was made from.
#[derive(Clone)]
struct PolicyInputs {
    configured: Policy,
    following_agave: Vec<usize>,
    agave: AgaveVersion,
    observer: Option<Arc<dyn RejectObserver>>,
}

impl Service {
    /// Returns once a packet sent to any listener will be handled.
    pub(crate) fn start(plan: Plan) -> anyhow::Result<Self> {
        let (daemon, warnings) = Daemon::open(plan.spec)?;
        // Threads that are started from here on inherit this one's lack of capabilities.
        if !daemon.spec().xdp.is_empty() {
            drop_capabilities()?;
        }
        warnings.iter().for_each(|warning| warn!("{warning}"));
        let monitor = daemon.monitor();
        let feed = plan
            .chain
            .zip(monitor.chain().cloned())
            .map(|(settings, chain)| Arc::new(Feed::new(&settings, chain)));
        let daemon = Arc::new(daemon);
        let status = Arc::new(Status::new(&daemon, feed));
        chain::start(&status)?;
        status
            .allow_remote_activity
            .store(plan.allow_remote_activity, Relaxed);
        let service = Self {
            rpc: plan.stakes.rpc.clone(),
            inputs: Mutex::new(PolicyInputs {
                configured: daemon.spec().policy.clone(),
                following_agave: plan.following_agave,
                agave: AgaveVersion::OLDEST_KNOWN,
                observer: None,
            }),
            stakes: StakeUpdater::start(&daemon, &status, plan.stakes, plan.overrides)?,
            recorder: Mutex::new(Recorder::new(&status.monitor, Arc::clone(&status.rejects))),
            daemon,
            status,
        };
        service.record_rejects(plan.rejects.as_ref())?;
        service.daemon.start();
        Ok(service)
    }

    /// Returns when the change is in force.
    pub(crate) fn update(&self, wanted: Reloadable) -> anyhow::Result<()> {
        self.change_policy(|inputs| {
            inputs.configured = wanted.policy;
            inputs.following_agave = wanted.following_agave;
        })?;
        self.status
            .allow_remote_activity
            .store(wanted.allow_remote_activity, Relaxed);
        self.stakes.set_overrides(wanted.overrides);
        self.record_rejects(wanted.rejects.as_ref())
    }

    /// Keeps the default unstaked rate equal to that of the node's version of Agave, which changes
    /// when the validator is upgraded. Never returns.
    pub(crate) async fn follow_agave(self: &Arc<Self>) {
        let Some(rpc) = &self.rpc else {
            return pending().await;
        };
        loop {
            let (service, rpc) = (Arc::clone(self), rpc.clone());
            let followed = spawn_blocking(move || service.read_version(&rpc)).await;
            // A failure is not logged here, because the thread that polls the stakes logs why the
            // node does not answer.
            tokio::time::sleep(match followed {
                Ok(Ok(())) => VERSION_INTERVAL,
                _ => FIRST_VERSION_INTERVAL,
            })
            .await;
        }
    }

    fn read_version(&self, rpc: &Rpc) -> anyhow::Result<()> {
        if lock(&self.inputs).following_agave.is_empty() {
            return Ok(());
        }
        let version = AgaveVersion::fetch(rpc)?;
        if version.unstaked_rate() != lock(&self.inputs).agave.unstaked_rate() {
            self.change_policy(|inputs| inputs.agave = version)?;
            info!(%version, rate = version.unstaked_rate(), "unstaked senders get Agave's rate");
        }
        Ok(())
    }

    /// Changes the inputs, and puts the policy that follows from them in force. After an error the
    /// inputs are as they were.
    fn change_policy(&self, change: impl FnOnce(&mut PolicyInputs)) -> anyhow::Result<()> {
        let mut inputs = lock(&self.inputs);
        let mut next = inputs.clone();
        change(&mut next);
        let mut policy = next.configured.clone();
        for &listener in &next.following_agave {
            policy.packets.limits[listener].unstaked_rate = Some(next.agave.unstaked_rate());
        }
        policy.packets.observer.clone_from(&next.observer);
        if let Some(warning) = self.daemon.update(&policy)? {
            warn!("{warning}");
        }
        *inputs = next;
        Ok(())
    }

    /// Waits until every packet has its outcome.
    pub(crate) fn stop(&self) -> anyhow::Result<()> {
        self.daemon.stop()?;
        lock(&self.inputs).observer = None;
        lock(&self.recorder).finish();
        Ok(())
    }

    fn record_rejects(&self, settings: Option<&RejectSettings>) -> anyhow::Result<()> {
        let mut recorder = lock(&self.recorder);
        if recorder.settings() != settings {
            let observer = recorder.restart(settings)?;
            self.change_policy(|inputs| inputs.observer = observer)?;
        }
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives up the calling thread's capabilities, which XDP needs only while it is set up.
pub(crate) fn drop_capabilities() -> anyhow::Result<()> {
    sigverify_host::drop_capabilities().context("cannot give up capabilities")
}
