//! A listener's statistics.

use std::array;
use std::net::SocketAddr;
use std::ops::Index;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use sigverify_base::{counter_keys, labelled};

use super::diagnosis::{BadDatagram, HandshakeFailure, Hint};
use super::refusal::{CloseReason, Refusal};

labelled! {
    /// A figure of a listener's connections.
    ServerCount {
        /// Staked slots in use.
        StakedConnections = "staked",
        /// Other slots in use.
        UnstakedConnections = "unstaked",
        /// Handshakes under way.
        Handshakes = "quic_handshakes",
        /// The handshakes that come from the reserve for staked peers' addresses.
        ReservedHandshakes = "reserved",
        /// Connections that were given a slot.
        Admitted = "quic_admissions",
        /// Retry packets sent, to have an address proven.
        Retries = "quic_retries",
    }
}

counter_keys! {
    ServerKey:
    ServerCount, ServerCount::ALL.len(), |count| count as usize;
    Refusal, Refusal::ALL.len(), |reason| reason as usize;
    HandshakeFailure, HandshakeFailure::ALL.len(), |cause| cause as usize;
    BadDatagram, BadDatagram::ALL.len(), |cause| cause as usize;
}

/// A listener's statistics, indexed by any [`ServerKey`].
#[derive(Clone, Copy, Debug)]
pub struct ServerStats([u64; COUNTERS]);

impl<K: ServerKey> Index<K> for ServerStats {
    type Output = u64;

    fn index(&self, key: K) -> &u64 {
        &self.0[key.index()]
    }
}

/// The counters that all of a listener's servers add to, each with a hint for the log.
/// No stream that is delivered touches them.
pub(super) struct Counters([(AtomicU64, ArcSwapOption<Hint>); COUNTERS]);

impl Counters {
    pub(super) fn new() -> Self {
        Self(array::from_fn(|_| Default::default()))
    }

    pub(super) fn get(&self, key: ServerCount) -> usize {
        self.0[key.index()].0.load(Relaxed) as usize
    }

    pub(super) fn raise(&self, key: impl ServerKey) {
        self.0[key.index()].0.fetch_add(1, Relaxed);
    }

    pub(super) fn lower(&self, key: ServerCount) {
        self.0[key.index()].0.fetch_sub(1, Relaxed);
    }

    pub(super) fn close(&self, reason: CloseReason, remote: SocketAddr) {
        match reason {
            CloseReason::Normal => {}
            CloseReason::Refused(refusal) => self.raise(refusal),
            CloseReason::HandshakeFailed(cause) => self.handshake_failure(cause, remote),
        }
    }

    pub(super) fn handshake_failure(&self, cause: HandshakeFailure, from: SocketAddr) {
        self.raise(cause);
        self.raise(Refusal::HandshakeFailed);
        self.hint(cause, (cause.label(), cause.description()), from);
    }

    pub(super) fn bad_datagram(&self, cause: BadDatagram, from: SocketAddr) {
        self.raise(cause);
        // Packets for ended connections are normal, and call for no action.
        if cause != BadDatagram::UnknownConnection {
            self.hint(cause, (cause.label(), cause.description()), from);
        }
    }

    /// Keeping only the first of each cause spares a flood any allocation.
    fn hint(
        &self,
        key: impl ServerKey,
        (cause, advice): (&'static str, &'static str),
        from: SocketAddr,
    ) {
        let (_, hint) = &self.0[key.index()];
        if hint.load().is_none() {
            let from = (from.ip().to_canonical(), from.port()).into();
            hint.store(Some(Arc::new(Hint {
                cause,
                from,
                advice,
            })));
        }
    }

    pub(super) fn take_hints(&self) -> Vec<Hint> {
        let hints = self.0.iter().filter_map(|(_, hint)| hint.swap(None));
        hints.map(Arc::unwrap_or_clone).collect()
    }

    pub(super) fn snapshot(&self) -> ServerStats {
        ServerStats(self.0.each_ref().map(|(count, _)| count.load(Relaxed)))
    }
}
