//! The daemon together with the stake poller, the chain feed and the capture of rejected packets.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use sigverify_chain_feed::Feed;
use sigverify_runtime::Daemon;
use tracing::warn;

use super::chain;
use super::stakes::StakeUpdater;
use crate::config::{Plan, RejectSettings, Reloadable};
use crate::observe::rejects::Recorder;
use crate::observe::status::Status;

pub struct Service {
    pub daemon: Arc<Daemon>,
    pub status: Arc<Status>,
    stakes: StakeUpdater,
    recorder: Mutex<Recorder>,
}

impl Service {
    /// Returns once a packet sent to any listener will be handled.
    pub fn start(plan: Plan) -> anyhow::Result<Self> {
        let (daemon, warnings) = Daemon::open(plan.spec)?;
        // The threads that are started from here on inherit the lack.
        if !daemon.spec().xdp.is_empty() {
            drop_capabilities()?;
        }
        warnings.iter().for_each(|warning| warn!("{warning}"));
        let monitor = daemon.monitor();
        let feed = (plan.chain.zip(monitor.chain().cloned()))
            .map(|(settings, chain)| Arc::new(Feed::new(&settings, chain)));
        if let Some(feed) = &feed {
            chain::start(feed, monitor.clock())?;
        }
        let status = Arc::new(Status::new(&daemon, feed));
        (status.allow_remote_activity).store(plan.allow_remote_activity, Relaxed);
        let daemon = Arc::new(daemon);
        let service = Self {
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
    pub fn update(&self, wanted: Reloadable) -> anyhow::Result<()> {
        let warnings = self.daemon.update(&wanted.policy)?;
        warnings.iter().for_each(|warning| warn!("{warning}"));
        (self.status.allow_remote_activity).store(wanted.allow_remote_activity, Relaxed);
        self.stakes.set_overrides(wanted.overrides);
        self.record_rejects(wanted.rejects.as_ref())
    }

    /// Waits until every packet has its outcome.
    pub fn stop(&self) -> anyhow::Result<()> {
        self.daemon.stop()?;
        self.recorder().finish();
        Ok(())
    }

    fn record_rejects(&self, settings: Option<&RejectSettings>) -> anyhow::Result<()> {
        let mut recorder = self.recorder();
        if recorder.settings() != settings {
            self.daemon
                .set_reject_observer(recorder.restart(settings)?)?;
        }
        Ok(())
    }

    fn recorder(&self) -> MutexGuard<'_, Recorder> {
        self.recorder.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Gives up the calling thread's capabilities, which XDP needs only while it is set up.
pub fn drop_capabilities() -> anyhow::Result<()> {
    sigverify_host::drop_capabilities().context("cannot give up capabilities")
}
