//! SIGHUP: reading the settings again, and changing those that can change.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;
use tracing::{error, info, warn};

use super::config::{Config, Flags, IoChoice};
use super::engine::Engine;
use super::logs::{self, ALWAYS};
use super::plan::Plan;
use super::reporter;
use super::systemd::{Inherited, Manager};
use crate::config::options::BackendChoice;

/// Where the settings come from.
pub struct Origin {
    pub flags: Flags,
    pub inherited: Inherited,
}

impl Origin {
    /// A spent pipe, or a file caught while it is rewritten, reads as nothing. That is
    /// a valid configuration, and would send every packet to the default destination.
    fn read_again(&self, running: &Config) -> anyhow::Result<Config> {
        let file = (self.flags.config.as_ref()).and_then(|path| fs::metadata(path).ok());
        ensure!(
            !file.as_ref().is_some_and(|file| file.file_type().is_fifo()),
            "--config is a pipe, which can be read only once; use a file, or restart"
        );
        let mut wanted = self.flags.clone().into_config()?;
        self.inherited.impose(&mut wanted)?;
        ensure!(
            wanted == *running || file.is_none_or(|file| file.len() > 0),
            "the configuration file is empty; if the defaults are meant, put a comment in it"
        );
        Ok(wanted)
    }
}

/// Reloads at each signal, for ever. Signals that come meanwhile make one more.
pub async fn serve(
    mut hangup: Signal,
    origin: Origin,
    mut running: Config,
    engine: &Arc<Engine>,
    manager: &Manager,
) {
    let (origin, monitor) = (Arc::new(origin), &engine.monitor);
    loop {
        hangup.recv().await;
        manager.reloading().await;
        let (origin, engine, before) = (Arc::clone(&origin), Arc::clone(engine), running.clone());
        // Files and names may be slow to read, and the watchdog must be fed meanwhile.
        let result = spawn_blocking(move || reload(&origin, &before, &engine)).await;
        let result = result.unwrap_or_else(|panic| Err(panic.into()));
        monitor.reloads.count(result.is_ok());
        let status = match result {
            Ok(config) => {
                running = config;
                info!(target: ALWAYS, forward = %reporter::destinations(monitor), "reloaded");
                "Forwarding"
            }
            Err(error) => {
                let cause = format!("{error:#}");
                error!(cause, "cannot reload, so the old settings stay in force");
                "Forwarding with the old settings: the last reload failed"
            }
        };
        manager.ready(status).await;
    }
}

/// Returns the settings that are in force afterwards.
fn reload(origin: &Origin, running: &Config, engine: &Engine) -> anyhow::Result<Config> {
    let wanted = origin.read_again(running)?;
    // A file that the next start would refuse is bad now too.
    let whole = plan(wanted.clone())?;
    let next = running.reloaded(&wanted);
    let mut pending = next.changed_keys(&wanted);
    if whole.quic.identity_lasts
        && wanted.identity == running.identity
        && whole.quic.identity.public_key() != engine.plan.quic.identity.public_key()
    {
        pending.push("identity".into());
    }

    let mut usable = next.clone();
    // The workers know better than their last save, and the identity is not replaced.
    (usable.hot_keys.save, usable.identity) = (None, None);
    let plan = plan(usable).context("with the settings that only a restart changes")?;
    engine.reconfigure(&plan)?;
    logs::set_level(next.log.level);
    if !pending.is_empty() {
        let keys = pending.join(",");
        warn!(target: ALWAYS, keys, "these settings changed, but need a restart");
    }
    Ok(next)
}

/// Leaves the CPU and io_uring alone: they were tried, and warned of, at the start.
fn plan(mut config: Config) -> anyhow::Result<Plan> {
    if config.verifier.backend == BackendChoice::Auto {
        config.verifier.backend = BackendChoice::Portable;
    }
    config.udp.io = IoChoice::Mmsg;
    Plan::new(&config)
}
