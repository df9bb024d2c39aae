//! A read-only view of the running daemon, for metrics, health checks and logs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sigverify_ed25519::Stats;
use sigverify_pipeline::{Clock, Counter, Counters, Nanos, Snapshot};
use sigverify_quic::Client;

use super::destinations::LinkState;
use super::listeners::ListenerView;
use super::quic::stakes::StakesView;
use super::rejects::Tally;
use crate::config::url::Url;

/// A value that a packet thread publishes without ever waiting for a reader.
#[derive(Default)]
pub struct Published<T>(Mutex<T>);

impl<T> Published<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Does nothing while the value is being read; the next call makes up for it.
    pub fn publish(&self, value: T) {
        if let Ok(mut slot) = self.0.try_lock() {
            *slot = value;
        }
    }

    pub fn read(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What a packet thread shows of itself besides the pipeline's counters.
#[derive(Default)]
#[repr(align(128))]
pub struct Vitals {
    /// When it last went round its loop.
    pub heartbeat: Counter,
    pub verifier: Published<Stats>,
}

pub struct ThreadView {
    pub name: String,
    pub vitals: Arc<Vitals>,
    pub intake: Option<Arc<Counters>>,
    pub worker: Option<Arc<Counters>>,
}

#[derive(Clone)]
pub struct DestinationView {
    pub url: Url,
    /// Only a QUIC destination has one.
    pub client: Option<Client>,
    /// One for each worker.
    pub links: Vec<Arc<LinkState>>,
}

impl DestinationView {
    pub fn sum(&self, figure: impl Fn(&LinkState) -> u64) -> u64 {
        self.links.iter().map(|link| figure(link)).sum()
    }
}

#[derive(Default)]
pub struct Reloads {
    pub ok: Counter,
    pub failed: Counter,
    pub last_failed: AtomicBool,
}

impl Reloads {
    pub fn count(&self, ok: bool) {
        self.last_failed.store(!ok, Relaxed);
        if ok { &self.ok } else { &self.failed }.add(1);
    }
}

pub struct Monitor {
    pub backend: &'static str,
    pub rule: &'static str,
    pub io: String,
    pub threads: Vec<ThreadView>,
    pub listeners: Vec<ListenerView>,
    pub destinations: Published<Arc<[DestinationView]>>,
    pub stakes: Arc<StakesView>,
    pub reloads: Reloads,
    pub rejects: Arc<Tally>,
    pub clock: Instant,
    pub stall_timeout: Duration,
    pub stopping: Arc<AtomicBool>,
}

impl Monitor {
    pub fn totals(&self) -> Snapshot {
        // Workers first, so that a packet in flight isn't seen to end before it arrives.
        let intakes = self
            .threads
            .iter()
            .filter_map(|thread| thread.intake.as_deref());
        self.workers()
            .map(|(counters, _)| counters)
            .chain(intakes)
            .collect()
    }

    /// As they are now; a reload may change them.
    pub fn destinations(&self) -> Arc<[DestinationView]> {
        Arc::clone(&self.destinations.read())
    }

    /// In the order of their numbers.
    pub fn workers(&self) -> impl Iterator<Item = (&Counters, &Vitals)> {
        let threads = self.threads.iter();
        threads.filter_map(|thread| Some((thread.worker.as_deref()?, &*thread.vitals)))
    }

    /// Of UDP listeners only: a dropped QUIC datagram is not a lost packet.
    pub fn socket_drops(&self) -> u64 {
        let udp = self.listeners.iter().filter(|view| view.gate.is_none());
        udp.map(ListenerView::drops).sum()
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    /// Every packet thread has gone round its loop since this time.
    pub fn oldest_heartbeat(&self) -> Nanos {
        let heartbeats = (self.threads.iter()).map(|thread| thread.vitals.heartbeat.get());
        heartbeats.min().unwrap_or(0)
    }

    /// The names of the packet threads that have stopped making progress.
    pub fn stalled(&self) -> Vec<&str> {
        let now = self.clock.now();
        let silence = |thread: &ThreadView| now.saturating_sub(thread.vitals.heartbeat.get());
        let threads = self.threads.iter();
        threads
            .filter(|thread| Duration::from_nanos(silence(thread)) > self.stall_timeout)
            .map(|thread| thread.name.as_str())
            .collect()
    }
}
