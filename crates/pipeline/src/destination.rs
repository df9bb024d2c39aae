//! Where verified packets go.

use std::sync::Arc;

use crate::counters::Counter;

/// What a socket or a destination did with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendStatus {
    /// It was sent. Over UDP that means that the kernel took it.
    Sent,
    /// It cannot be sent.
    Failed,
    /// There is no room now, so it should be offered again later.
    Blocked,
}

/// One worker's sender to one destination. It must not block.
pub trait Destination {
    /// Tries to send `packets`, and writes the result for each to `statuses`.
    fn send(&mut self, packets: &[&[u8]], statuses: &mut [SendStatus]);
}

/// A set of listeners, by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listeners(u64);

impl Listeners {
    /// How many listeners there can be.
    pub const MAX: usize = 64;
    /// Every listener.
    pub const ALL: Self = Self(u64::MAX);
    pub(crate) const NONE: Self = Self(0);

    /// Whether the listener with this number is in the set.
    pub fn includes(self, listener: usize) -> bool {
        listener < Self::MAX && self.contains(listener as u8)
    }

    pub(crate) fn contains(self, listener: u8) -> bool {
        self.0 >> listener & 1 == 1
    }
}

impl FromIterator<usize> for Listeners {
    fn from_iter<I: IntoIterator<Item = usize>>(listeners: I) -> Self {
        Self(listeners.into_iter().fold(0, |set, listener| {
            assert!(listener < Self::MAX);
            set | 1 << listener
        }))
    }
}

/// One worker's counters for one destination.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct DestinationCounters {
    /// Packets sent.
    pub sent: Counter,
    /// Their bytes.
    pub sent_bytes: Counter,
    /// Packets that the destination could not send.
    pub failed: Counter,
    /// Packets that found its queue full.
    pub overflowed: Counter,
    /// Packets that waited too long in its queue.
    pub expired: Counter,
    /// Packets in its queue now.
    pub queued: Counter,
}

/// A destination, with the packets that it is to get.
pub struct Outlet {
    /// What sends the packets.
    pub destination: Box<dyn Destination>,
    /// It gets the valid packets that arrived on these listeners.
    pub listeners: Listeners,
    /// Its counters. No two workers may share them.
    pub counters: Arc<DestinationCounters>,
}
