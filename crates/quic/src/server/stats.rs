//! A listener's statistics.

use std::net::SocketAddr;
use std::ops::Index;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::refusal::CloseReason;
use super::{BadDatagram, HandshakeFailure, Hint, Refusal};
use crate::lock;

/// A listener's statistics. Index it with a [`Refusal`], a [`HandshakeFailure`]
/// or a [`BadDatagram`] for the count of those.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ServerStats {
    /// Staked slots in use now.
    pub staked_connections: u64,
    /// Other slots in use now.
    pub unstaked_connections: u64,
    /// Handshakes under way now.
    pub handshakes: u64,
    /// Those of them that come from the reserve for staked peers' addresses.
    pub reserved_handshakes: u64,
    /// Connections that were given a slot.
    pub admitted: u64,
    /// Retry packets sent.
    pub retries: u64,
    /// Connections closed or refused because the consumer was not available.
    pub unavailable: u64,
    /// Finished streams from staked peers.
    pub staked_streams: u64,
    /// Finished streams from the others.
    pub unstaked_streams: u64,
    refusals: [u64; Refusal::ALL.len()],
    handshake_failures: [u64; HandshakeFailure::ALL.len()],
    bad_datagrams: [u64; BadDatagram::ALL.len()],
}

macro_rules! index_by {
    ($($cause:ty => $counts:ident),*) => {
        $(impl Index<$cause> for ServerStats {
            type Output = u64;

            fn index(&self, cause: $cause) -> &u64 {
                &self.$counts[cause as usize]
            }
        })*
    };
}

index_by!(Refusal => refusals, HandshakeFailure => handshake_failures, BadDatagram => bad_datagrams);

/// The counters that all of a listener's servers add to.
#[derive(Default)]
pub(super) struct Counters {
    pub admitted: AtomicU64,
    pub retries: AtomicU64,
    pub unavailable: AtomicU64,
    pub staked_streams: AtomicU64,
    pub unstaked_streams: AtomicU64,
    refusals: [AtomicU64; Refusal::ALL.len()],
    handshake_failures: [AtomicU64; HandshakeFailure::ALL.len()],
    bad_datagrams: [AtomicU64; BadDatagram::ALL.len()],
    hints: Mutex<Vec<Hint>>,
}

impl Counters {
    pub fn refusal(&self, refusal: Refusal) {
        self.refusals[refusal as usize].fetch_add(1, Relaxed);
    }

    pub fn close(&self, reason: CloseReason, remote: SocketAddr) {
        match reason {
            CloseReason::Normal => {}
            CloseReason::Refused(refusal) => self.refusal(refusal),
            CloseReason::HandshakeFailed(cause) => self.handshake_failure(cause, remote),
            CloseReason::Unavailable => drop(self.unavailable.fetch_add(1, Relaxed)),
        }
    }

    pub fn handshake_failure(&self, cause: HandshakeFailure, from: SocketAddr) {
        self.handshake_failures[cause as usize].fetch_add(1, Relaxed);
        self.refusal(Refusal::HandshakeFailed);
        self.add_hint(cause.hint(from));
    }

    pub fn bad_datagram(&self, cause: BadDatagram, from: SocketAddr) {
        self.bad_datagrams[cause as usize].fetch_add(1, Relaxed);
        // Packets for ended connections are normal, and call for no action.
        if cause != BadDatagram::UnknownConnection {
            self.add_hint(cause.hint(from));
        }
    }

    fn add_hint(&self, mut hint: Hint) {
        hint.from.set_ip(hint.from.ip().to_canonical());
        // In a flood, threads skip the hint rather than wait for each other.
        if let Ok(mut hints) = self.hints.try_lock() {
            hints.retain(|older| older.cause != hint.cause);
            hints.push(hint);
        }
    }

    pub fn take_hints(&self) -> Vec<Hint> {
        std::mem::take(&mut lock(&self.hints))
    }

    /// The gauges are left at zero.
    pub fn snapshot(&self) -> ServerStats {
        let load = |counter: &AtomicU64| counter.load(Relaxed);
        ServerStats {
            staked_connections: 0,
            unstaked_connections: 0,
            handshakes: 0,
            reserved_handshakes: 0,
            admitted: load(&self.admitted),
            retries: load(&self.retries),
            unavailable: load(&self.unavailable),
            staked_streams: load(&self.staked_streams),
            unstaked_streams: load(&self.unstaked_streams),
            refusals: self.refusals.each_ref().map(load),
            handshake_failures: self.handshake_failures.each_ref().map(load),
            bad_datagrams: self.bad_datagrams.each_ref().map(load),
        }
    }
}
