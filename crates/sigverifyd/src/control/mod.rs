//! The main thread of `run`: the start, signals, reloads and the service manager.

mod chain;
mod hot_keys;
mod reload;
mod reload_socket;
mod saved_stakes;
mod service;
mod stakes;
mod systemd;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;
use tracing::{error, info, warn};

use crate::config::{self, Config, Flags, Host, HotKeys, IoChoice};
use crate::observe::status::Status;
use crate::observe::{self, http, log};
use reload::ConfigSource;
use reload_socket::ReloadSocket;
pub(crate) use reload_socket::request_reload;
use service::{Service, drop_capabilities};
use systemd::{InheritedSockets, ServiceManager};

/// The longest that a stop waits for the guard, which looks four times a second.
const BYPASS_TIME: Duration = Duration::from_millis(1500);

/// Runs the daemon until a signal stops it.
pub(crate) fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let source = ConfigSource {
        flags,
        inherited: InheritedSockets::from_env()?,
        host: Host::default(),
    };
    let config = source.read()?;
    let _log = match config.udp.io {
        // The log's thread gives up its capabilities too. An error is ignored here, since the other
        // threads will get the same one and report it.
        IoChoice::Xdp => log::start_with(&config.log, || drop(drop_capabilities()))?,
        _ => log::start(&config.log)?,
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("control")
        .build();
    let runtime = runtime.context("cannot start the control thread's runtime")?;
    let result = runtime.block_on(control(&config, Arc::new(source)));
    runtime.shutdown_background();
    result
}

async fn control(config: &Config, source: Arc<ConfigSource>) -> anyhow::Result<ExitCode> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let mut told_to_stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let hangup = signal(SignalKind::hangup())?;
    // Without a handler for SIGXFSZ, reaching the limit on a file's size would kill the daemon.
    // With one, it is an error like a full disk.
    let _ = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    let manager = ServiceManager::from_env()?;

    // Reading a file or looking up a name may take for ever, and Ctrl-C must work meanwhile. So
    // another thread does that.
    let resolve = {
        let (config, source) = (config.clone(), Arc::clone(&source));
        move || {
            let plan = config.validate()?.resolve(&source.host)?;
            // tokio may reuse this thread after the start, so it must not keep its capabilities.
            if config.udp.io == IoChoice::Xdp {
                drop_capabilities()?;
            }
            anyhow::Ok(plan)
        }
    };
    let mut plan = tokio::select! {
        plan = spawn_blocking(resolve) => plan??,
        () = told_to_stop() => return Ok(ExitCode::SUCCESS),
    };
    plan.require()?
        .iter()
        .for_each(|warning| warn!("{warning}"));
    let (http, warning) = http::bind(config.metrics.as_deref())?;
    warning.inspect(|warning| warn!("{warning}"));
    source.inherited.add_to(&mut plan.spec)?;
    let max_memory = plan.max_memory();
    let (files_needed, files_allowed) = config::open_files(&plan.spec);
    let service = Arc::new(Service::start(plan)?);
    let (daemon, monitor) = (&service.daemon, service.daemon.monitor());
    observe::lower_priority();
    let socket = ReloadSocket::bind().inspect_err(|error| {
        warn!(%error, "`sigverifyd reload` will not work, though SIGHUP does");
    });
    log::started(daemon, max_memory, http.local_addr()?);
    let spare_files = files_allowed.saturating_sub(files_needed);
    tokio::spawn(http::serve(http, Arc::clone(&service.status), spare_files));
    manager.ready("Forwarding").await;

    let result = tokio::select! {
        () = told_to_stop() => tokio::select! {
            result = stop(&service, &manager, &config.hot_keys) => result,
            () = told_to_stop() => Err(anyhow!("a second signal ended the drain, so some packets have no outcome")),
        },
        error = daemon.failure() => Err(error),
        _ = async {
            tokio::join!(
                log::rates(monitor, config.log.stats_interval),
                log::losses(monitor),
                log::quic_destinations(&service.status, config.identity.is_some()),
                log::quic_hints(monitor),
                service.follow_agave(),
                hot_keys::save_periodically(daemon, &config.hot_keys),
                manager.feed_watchdog(monitor),
                reload::serve(hangup, socket.ok(), source, config.clone(), &service, &manager),
            )
        } => unreachable!("these go on for ever"),
    };
    log::totals(monitor);
    Ok(match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error!("{error:#}");
            ExitCode::FAILURE
        }
    })
}

async fn stop(
    service: &Arc<Service>,
    manager: &ServiceManager,
    settings: &HotKeys,
) -> anyhow::Result<()> {
    info!("stopping");
    manager.stopping();
    await_bypass(&service.status).await;
    let (service, path) = (Arc::clone(service), settings.save.clone());
    let drain = move || {
        let result = service.stop();
        if let Some(path) = path {
            hot_keys::save(&path, &service.daemon);
        }
        result
    };
    spawn_blocking(drain).await?
}

/// Goes on serving until the guard sends new senders to the validator. A sender whose connection
/// was closed before that would reconnect to a port where nobody answers.
async fn await_bypass(status: &Status) {
    status.is_stopping.store(true, Relaxed);
    let start = Instant::now();
    let is_diverted = || {
        status
            .guard
            .status()
            .is_some_and(|guard| guard.is_diverting())
    };
    while is_diverted() && start.elapsed() < BYPASS_TIME {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
