//! The bound on a listener's memory.
//!
//! Each connection has a fixed allowance. Whatever a peer can make us hold
//! beyond it comes out of one of three budgets: unfinished streams, stream
//! windows wider than the base, and quinn's [buffers](super::buffers).
//! The sizes are those of quinn-proto 0.11, and the simulation checks them against the heap.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use sigverify_base::Limits;

use super::admission::Admission;
use super::consumer::Peer;

/// The streams that any peer may have open.
pub(crate) const BASE_WINDOW: u32 = 128;

/// quinn keeps this for each stream of a window, even after the stream has ended.
pub(crate) const STREAM_MEMORY: usize = 544;

/// A connection with the base window, its keys and its free buffers.
pub(crate) const CONNECTION_MEMORY: usize = 96 << 10;

/// A connection that has not been granted any streams.
pub(crate) const HANDSHAKE_MEMORY: usize = CONNECTION_MEMORY / 2;

/// The longest transaction, and the record of its gaps.
pub(crate) const UNFINISHED_STREAM_MEMORY: usize = 6 << 10;

/// What the connections of one server may hold in buffers, beyond the free part.
pub(crate) const BUFFER_BUDGET: usize = 32 << 20;

/// A server's receive buffers and lists, and what one batch of datagrams can
/// add before the budgets are enforced.
const SERVER_MEMORY: usize = 36 << 20;

/// From this share of the stake, in millionths, a peer may use the whole window budget.
const LARGE_STAKE: u32 = 1000;

/// The most bytes that a listener with these limits and this many [`Server`](crate::Server)s
/// holds, whatever its peers do. The kernel's socket buffers come on top.
pub fn listener_memory(limits: &Limits, servers: usize) -> usize {
    let unfinished = limits.unfinished_streams * UNFINISHED_STREAM_MEMORY;
    Admission::MEMORY
        + (limits.staked_connections + limits.unstaked_connections) * CONNECTION_MEMORY
        + (limits.handshakes + limits.reserved_handshakes()) * HANDSHAKE_MEMORY
        + window_budget(limits) * STREAM_MEMORY
        + servers * (unfinished + BUFFER_BUDGET + SERVER_MEMORY)
}

/// The streams by which all windows together may exceed the base.
fn window_budget(limits: &Limits) -> usize {
    limits
        .staked_connections
        .saturating_mul(128)
        .saturating_add(16_384)
}

/// How much of a listener's window budget is taken.
#[derive(Default)]
pub(crate) struct WindowBudget(AtomicUsize);

impl WindowBudget {
    /// Takes up to `wanted` streams. Unstaked peers stop when a quarter of the budget
    /// is taken and small stakes at a half, so that they cannot use up the rest. Idle
    /// connections stop at half of that, so that they leave some for the busy.
    pub(crate) fn reserve(&self, wanted: u32, peer: &Peer, is_busy: bool, limits: &Limits) -> u32 {
        let ceiling = match peer.weight {
            None => window_budget(limits) / 4,
            Some(..LARGE_STAKE) => window_budget(limits) / 2,
            Some(_) => window_budget(limits),
        };
        let ceiling = if is_busy { ceiling } else { ceiling / 2 };
        let mut reserved = 0;
        let _ = self.0.fetch_update(Relaxed, Relaxed, |taken| {
            reserved = ceiling.saturating_sub(taken).min(wanted as usize);
            (reserved > 0).then_some(taken + reserved)
        });
        reserved as u32
    }

    pub(crate) fn release(&self, streams: u32) {
        if streams > 0 {
            self.0.fetch_sub(streams as usize, Relaxed);
        }
    }
}
