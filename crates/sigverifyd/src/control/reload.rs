//! SIGHUP: reading the settings again, and changing those that can change.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;

use anyhow::{Context, ensure};
use sigverify_runtime::Warning;
use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;
use tracing::{error, info, warn};

use super::service::Service;
use super::systemd::{InheritedSockets, ServiceManager};
use crate::config::{Config, Flags, Host, Topic};
use crate::observe::log::{self, ALWAYS};

/// Where the settings come from.
pub struct ConfigSource {
    pub flags: Flags,
    pub inherited: InheritedSockets,
    pub host: Host,
}

impl ConfigSource {
    pub fn read(&self) -> anyhow::Result<(Config, Vec<Warning>)> {
        let mut config = self.flags.clone().into_config()?;
        let warnings = self.inherited.replace_listen(&mut config)?;
        Ok((config, warnings))
    }

    /// A spent pipe, or a file caught while it is rewritten, reads as nothing. That is
    /// a valid configuration, and would send every packet to the default destination.
    fn read_again(&self, running: &Config) -> anyhow::Result<(Config, Vec<Warning>)> {
        let file = (self.flags.config.as_ref()).and_then(|path| fs::metadata(path).ok());
        ensure!(
            !file.as_ref().is_some_and(|file| file.file_type().is_fifo()),
            "--config is a pipe, which can be read only once; use a file, or restart"
        );
        let (wanted, warnings) = self.read()?;
        ensure!(
            wanted == *running || file.is_none_or(|file| file.len() > 0),
            "the configuration file is empty; if the defaults are meant, put a comment in it"
        );
        Ok((wanted, warnings))
    }
}

/// Reloads at each signal, for ever. Signals that come meanwhile make one more.
pub async fn serve(
    mut hangup: Signal,
    source: Arc<ConfigSource>,
    mut running: Config,
    service: &Arc<Service>,
    manager: &ServiceManager,
) {
    let status = &service.status;
    loop {
        hangup.recv().await;
        manager.reloading().await;
        let (source, service, before) = (Arc::clone(&source), Arc::clone(service), running.clone());
        // Files and names may be slow to read, and the watchdog must be fed meanwhile.
        let result = spawn_blocking(move || reload(&source, &before, &service)).await;
        let result = result.unwrap_or_else(|panic| Err(panic.into()));
        status.reloads.count(result.is_ok());
        let text = match result {
            Ok(config) => {
                running = config;
                info!(target: ALWAYS, forward = %log::destinations(&status.monitor), "reloaded");
                "Forwarding"
            }
            Err(error) => {
                let cause = format!("{error:#}");
                error!(cause, "cannot reload, so the old settings stay in force");
                "Forwarding with the old settings: the last reload failed"
            }
        };
        manager.ready(text).await;
    }
}

/// Returns the settings that are in force afterwards.
fn reload(source: &ConfigSource, running: &Config, service: &Service) -> anyhow::Result<Config> {
    let (wanted, warnings) = source.read_again(running)?;
    // A file that the next start would refuse is bad now too.
    let next_start = wanted.validate()?.resolve(&source.host)?;
    next_start.require()?;
    let next = running.reloaded(&wanted);
    let mut pending = next.changed_keys(&wanted);
    if wanted.identity.is_some()
        && wanted.identity == running.identity
        && next_start.spec.identity.public_key() != service.daemon.spec().identity.public_key()
    {
        pending.push("identity".into());
    }

    let reloadable = next
        .validate()
        .and_then(|settings| settings.resolve_reloadable());
    service.update(reloadable.context("with the settings that only a restart changes")?)?;
    log::set_level(next.log.level);
    let warnings = warnings.iter().map(String::as_str);
    (warnings.chain(
        next_start
            .problems_with(Topic::Configuration)
            .map(|problem| &*problem.text),
    ))
    .for_each(|warning| warn!("{warning}"));
    if !pending.is_empty() {
        let keys = pending.join(",");
        warn!(target: ALWAYS, keys, "these settings changed, but need a restart");
    }
    Ok(next)
}
