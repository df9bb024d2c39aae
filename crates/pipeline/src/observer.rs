//! Reporting rejected packets to an observer, such as a capture file.
//!
//! The pipeline does not need a packet's port or whole address once the packet is
//! queued. It keeps the address in side tables, and only while there is an observer.

use std::net::SocketAddr;
use std::sync::Arc;

use sigverify_base::Nanos;

use crate::arrival::Arrival;
use crate::counters::Outcome;
use crate::packet::Meta;
use crate::pool::{self, Pool, PoolPacket};

/// What is known of a rejected packet, besides its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Rejection {
    /// Any but [`Outcome::Forwarded`] and [`Outcome::SendFailed`].
    pub outcome: Outcome,
    /// Who sent it.
    pub source: SocketAddr,
    /// The number of the listener that it came by.
    pub listener: usize,
    /// When it arrived.
    pub arrived: Nanos,
    /// Whether the bytes are only its start.
    pub oversized: bool,
}

/// Sees rejected packets, on whichever thread rejects them. It must not block.
///
/// It also sees those that only [would have been dropped](crate::WouldDrop).
pub trait RejectObserver: Send + Sync {
    /// `parts` are the packet's bytes, in order.
    fn see(&self, rejection: &Rejection, parts: &mut dyn Iterator<Item = &[u8]>);

    /// Whether it has any use for packets with this outcome. If not, a transport may drop them
    /// before they reach an intake.
    fn wants(&self, _outcome: Outcome) -> bool {
        true
    }
}

/// An intake's observer, and the sources of the packets in its pool.
pub(crate) struct PoolSources {
    observer: Arc<dyn RejectObserver>,
    /// Indexed by [`PoolPacket::index`]. A packet that arrived before the observer was set has none.
    sources: Box<[Option<SocketAddr>]>,
}

impl PoolSources {
    pub(crate) fn new(observer: Arc<dyn RejectObserver>, pool: &Pool) -> Self {
        let sources = vec![None; pool.size() / pool::CHUNK].into();
        Self { observer, sources }
    }

    #[cold]
    pub(crate) fn rejected_on_arrival(&self, outcome: Outcome, arrival: &Arrival, now: Nanos) {
        let rejection = Rejection {
            outcome,
            source: (arrival.address, arrival.port).into(),
            listener: arrival.listener,
            arrived: now,
            oversized: arrival.oversized,
        };
        (self.observer).see(&rejection, &mut [arrival.bytes].into_iter());
    }

    #[cold]
    pub(crate) fn stored(&mut self, packet: &PoolPacket, arrival: &Arrival) {
        self.sources[packet.index()] = Some((arrival.address, arrival.port).into());
    }

    #[cold]
    pub(crate) fn dropped(&self, outcome: Outcome, packet: &PoolPacket, meta: &Meta, pool: &Pool) {
        if let Some(source) = self.sources[packet.index()] {
            (self.observer).see(&rejection(outcome, source, meta), &mut pool.parts(packet));
        }
    }

    /// Call it for every packet of the batch, in order.
    #[cold]
    pub(crate) fn batched(&self, packet: &PoolPacket, observed: &mut BatchSources) {
        (observed.observer).get_or_insert_with(|| Arc::clone(&self.observer));
        observed.sources.push(self.sources[packet.index()]);
    }
}

/// The observer and the sources of a batch's packets, so that the worker can report invalid ones.
pub(crate) struct BatchSources {
    observer: Option<Arc<dyn RejectObserver>>,
    sources: Vec<Option<SocketAddr>>,
}

impl BatchSources {
    pub(crate) fn new(packets: usize) -> Self {
        Self {
            observer: None,
            sources: Vec::with_capacity(packets),
        }
    }

    pub(crate) fn clear(&mut self) {
        self.observer = None;
        self.sources.clear();
    }

    #[inline]
    pub(crate) fn invalid(&self, outcome: Outcome, index: usize, bytes: &[u8], meta: &Meta) {
        if let Some(observer) = &self.observer
            && let Some(source) = self.sources[index]
        {
            let rejection = rejection(outcome, source, meta);
            observer.see(&rejection, &mut [bytes].into_iter());
        }
    }
}

fn rejection(outcome: Outcome, source: SocketAddr, meta: &Meta) -> Rejection {
    Rejection {
        outcome,
        source,
        listener: meta.listener.into(),
        arrived: meta.arrived,
        oversized: false,
    }
}
