//! Reading the settings again, and changing those that can change.

use std::fs;
use std::future::pending;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use sigverify_files::read_text;
use sigverify_runtime::Warning;
use tokio::signal::unix::Signal;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{error, info, warn};

use super::reload_socket::ReloadSocket;
use super::service::Service;
use super::systemd::{InheritedSockets, ServiceManager};
use crate::config::{Config, Flags, Host, Reloadable, Topic};
use crate::observe::log::{self, ALWAYS};

/// The longest that a reload waits for files and names, unless `threads.stall_timeout` is shorter.
const READ_TIMEOUT: Duration = Duration::from_secs(20);

/// The most reads that may be stuck at once. A read that has timed out cannot be cancelled, and
/// keeps its thread.
const MAX_STUCK_READS: usize = 32;

/// Where the settings come from.
pub(crate) struct ConfigSource {
    pub flags: Flags,
    pub inherited: InheritedSockets,
    pub host: Host,
}

/// A reload that has been read and checked, but not yet applied.
struct Change {
    /// The settings that will be in force afterwards.
    config: Config,
    reloadable: Reloadable,
    warnings: Vec<Warning>,
    /// The changed keys that need a restart.
    pending: Vec<String>,
}

impl ConfigSource {
    pub(crate) fn read(&self) -> anyhow::Result<Config> {
        let mut config = self.flags.clone().into_config()?;
        self.inherited.merge_into(&mut config)?;
        Ok(config)
    }

    /// Reads the configuration again, with checks against accidents. A spent pipe, or a file that
    /// is caught while it is rewritten, can be a valid configuration that nobody meant.
    fn read_again(&self, running: &Config) -> anyhow::Result<Config> {
        let path = self.flags.config.as_ref();
        ensure!(
            !path.is_some_and(|path| fs::metadata(path).is_ok_and(|file| file.file_type().is_fifo())),
            "--config is a pipe, which can be read only once; use a file, or restart"
        );
        let wanted = self.read()?;
        let is_blank = |path: &PathBuf| read_text(path).is_ok_and(|text| text.trim().is_empty());
        ensure!(
            wanted == *running || !path.is_some_and(is_blank),
            "the configuration file is empty; if the defaults are meant, put a comment in it"
        );
        ensure!(
            wanted.forward.is_some() || wanted.forward() == running.forward(),
            "the configuration no longer has `forward`, so traffic would move to the default, {}; if that is meant, write it",
            wanted.forward()[0]
        );
        Ok(wanted)
    }

    fn change_from(&self, running: &Config, identity: [u8; 32]) -> anyhow::Result<Change> {
        let wanted = self.read_again(running)?;
        // A reload refuses any file that the next start would refuse, so that the mistake shows
        // now.
        let next_start = wanted.validate()?.resolve(&self.host)?;
        next_start.require()?;
        let problems = next_start.problems_with(Topic::Configuration);
        let warnings = problems.map(|problem| problem.text.clone()).collect();

        let config = running.reloaded(&wanted);
        let mut pending = config.changed_keys(&wanted, "");
        if wanted.identity.is_some()
            && wanted.identity == running.identity
            && next_start.spec.identity.public_key() != identity
        {
            pending.push("identity".into());
        }
        let reloadable = config
            .validate()
            .and_then(|settings| settings.resolve_reloadable());
        Ok(Change {
            reloadable: reloadable.context("with the settings that only a restart changes")?,
            config,
            warnings,
            pending,
        })
    }
}

/// Reloads at each SIGHUP or `sigverifyd reload`, for ever. Signals that come meanwhile cause one
/// more reload.
pub(crate) async fn serve(
    mut hangup: Signal,
    socket: Option<ReloadSocket>,
    source: Arc<ConfigSource>,
    mut running: Config,
    service: &Arc<Service>,
    manager: &ServiceManager,
) {
    let (status, readers) = (&service.status, Arc::new(Semaphore::new(MAX_STUCK_READS)));
    let request = async || match &socket {
        Some(socket) => socket.request().await,
        None => pending().await,
    };
    loop {
        let request = tokio::select! {
            _ = hangup.recv() => None,
            request = request() => Some(request),
        };
        manager.reloading().await;
        let result = reload(&source, &running, service, &readers).await;
        let cause = result
            .map(|config| running = config)
            .err()
            .map(|error| format!("{error:#}"));
        status.reloads.count(cause.is_none());
        if let Some(cause) = &cause {
            error!(cause, "cannot reload");
            manager
                .ready("Forwarding, but the last reload failed")
                .await;
        } else {
            info!(target: ALWAYS, forward = %log::destinations(&status.monitor), "reloaded");
            manager.ready("Forwarding").await;
        }
        if let Some(request) = request {
            request.reply(cause.as_deref().map_or(Ok(()), Err)).await;
        }
    }
}

/// Returns the settings that are in force afterwards. What may block runs on other
/// threads, since the watchdog must be notified meanwhile.
async fn reload(
    source: &Arc<ConfigSource>,
    running: &Config,
    service: &Arc<Service>,
    readers: &Arc<Semaphore>,
) -> anyhow::Result<Config> {
    let permit = Arc::clone(readers).try_acquire_owned();
    let permit = permit.context("too many earlier reloads are still stuck on a file; restart")?;
    let (source, running, spec) = (Arc::clone(source), running.clone(), service.daemon.spec());
    let (identity, limit) = (
        spec.identity.public_key(),
        READ_TIMEOUT.min(spec.stall_timeout),
    );
    let read = spawn_blocking(move || {
        let _permit = permit;
        source.change_from(&running, identity)
    });
    let change = timeout(limit, read).await.ok().with_context(|| {
        format!("reading the files and names of the configuration took over {limit:?}; is one a pipe, or on a dead mount?")
    })???;

    let service = Arc::clone(service);
    spawn_blocking(move || service.update(change.reloadable)).await??;
    log::set_level(change.config.log.level);
    change
        .warnings
        .iter()
        .for_each(|warning| warn!("{warning}"));
    if !change.pending.is_empty() {
        let keys = change.pending.join(",");
        warn!(target: ALWAYS, keys, "these settings changed, but need a restart");
    }
    Ok(change.config)
}
