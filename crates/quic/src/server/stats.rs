//! A listener's statistics.

use std::net::SocketAddr;
use std::ops::Index;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use sigverify_base::Counter;

use super::refusal::CloseReason;
use super::{BadDatagram, HandshakeFailure, Hint, Refusal};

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
    /// These four are set under the lock of the table that they describe.
    pub staked_connections: Counter,
    pub unstaked_connections: Counter,
    pub handshakes: Counter,
    pub reserved_handshakes: Counter,
    pub admitted: AtomicU64,
    pub retries: AtomicU64,
    pub unavailable: AtomicU64,
    pub staked_streams: AtomicU64,
    pub unstaked_streams: AtomicU64,
    refusals: [AtomicU64; Refusal::ALL.len()],
    handshake_failures: [AtomicU64; HandshakeFailure::ALL.len()],
    bad_datagrams: [AtomicU64; BadDatagram::ALL.len()],
    /// One for each cause of a failed handshake, and then for each of a bad datagram.
    hints: [ArcSwapOption<Hint>; HandshakeFailure::ALL.len() + BadDatagram::ALL.len()],
}

impl Counters {
    pub(crate) fn refusal(&self, refusal: Refusal) {
        self.refusals[refusal as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn close(&self, reason: CloseReason, remote: SocketAddr) {
        match reason {
            CloseReason::Normal => {}
            CloseReason::Refused(refusal) => self.refusal(refusal),
            CloseReason::HandshakeFailed(cause) => self.handshake_failure(cause, remote),
            CloseReason::Unavailable => drop(self.unavailable.fetch_add(1, Relaxed)),
        }
    }

    pub(crate) fn handshake_failure(&self, cause: HandshakeFailure, from: SocketAddr) {
        self.handshake_failures[cause as usize].fetch_add(1, Relaxed);
        self.refusal(Refusal::HandshakeFailed);
        self.add_hint(cause as usize, cause.hint(from));
    }

    pub(crate) fn bad_datagram(&self, cause: BadDatagram, from: SocketAddr) {
        self.bad_datagrams[cause as usize].fetch_add(1, Relaxed);
        // Packets for ended connections are normal, and call for no action.
        if cause != BadDatagram::UnknownConnection {
            self.add_hint(
                HandshakeFailure::ALL.len() + cause as usize,
                cause.hint(from),
            );
        }
    }

    fn add_hint(&self, index: usize, mut hint: Hint) {
        hint.from.set_ip(hint.from.ip().to_canonical());
        // Keeping the first spares a flood any allocation.
        if self.hints[index].load().is_none() {
            self.hints[index].store(Some(Arc::new(hint)));
        }
    }

    pub(crate) fn take_hints(&self) -> Vec<Hint> {
        let hints = self.hints.iter().filter_map(|slot| slot.swap(None));
        hints.map(Arc::unwrap_or_clone).collect()
    }

    pub(crate) fn snapshot(&self) -> ServerStats {
        let load = |counter: &AtomicU64| counter.load(Relaxed);
        ServerStats {
            staked_connections: self.staked_connections.get(),
            unstaked_connections: self.unstaked_connections.get(),
            handshakes: self.handshakes.get(),
            reserved_handshakes: self.reserved_handshakes.get(),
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
