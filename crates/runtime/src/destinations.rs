//! The open destinations.

use std::sync::Arc;
use std::time::Instant;

use sigverify_pipeline::{
    Counter, Destination, DestinationCounters, DestinationState, Listeners, Route,
};
use sigverify_quic::ClientStats;
use sigverify_udp::SendStats;

use crate::transport::{Egress, Transports};
use crate::{DestinationSpec, Endpoint};

/// A destination that the workers can send to.
#[derive(Clone)]
pub struct OpenDestination {
    pub(crate) spec: DestinationSpec,
    egress: Arc<dyn Egress>,
    pub(crate) state: Arc<DestinationState>,
    /// One for each worker.
    counters: Arc<[Arc<DestinationCounters>]>,
}

/// A destination's figures, summed over the workers.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct DestinationStats {
    /// Packets sent.
    pub sent: u64,
    /// Their bytes.
    pub sent_bytes: u64,
    /// Packets that could not be sent.
    pub failed: u64,
    /// Packets that were dropped from a full queue.
    pub overflowed: u64,
    /// Packets that waited too long.
    pub expired: u64,
    /// Packets that are waiting now.
    pub queued: u64,
    /// All zero for another transport.
    pub udp: SendStats,
    /// `None` for another transport.
    pub quic: Option<ClientStats>,
}

impl OpenDestination {
    /// Opens the `wanted` destinations. One that is `open` already keeps its sockets,
    /// connections, queues and counters.
    pub(crate) fn open_all(
        wanted: &[DestinationSpec],
        open: &[Self],
        transports: &Transports,
        workers: usize,
    ) -> anyhow::Result<Vec<Self>> {
        let open_one = |&spec: &DestinationSpec| {
            if let Some(same) = open.iter().find(|old| old.endpoint() == spec.endpoint) {
                return Ok(Self {
                    spec,
                    ..same.clone()
                });
            }
            Ok(Self {
                spec,
                egress: transports.egress(spec.endpoint)?,
                state: Arc::default(),
                counters: (0..workers).map(|_| Arc::default()).collect(),
            })
        };
        wanted.iter().map(open_one).collect()
    }

    pub(crate) fn route(&self, worker: usize) -> SendableRoute {
        SendableRoute {
            sender: self.egress.sender(worker),
            listeners: self.spec.listeners,
            counters: Arc::clone(&self.counters[worker]),
            state: Arc::clone(&self.state),
        }
    }

    /// Where it is.
    pub fn endpoint(&self) -> Endpoint {
        self.spec.endpoint
    }

    /// The senders whose transactions it gets.
    pub fn listeners(&self) -> Listeners {
        self.spec.listeners
    }

    /// Has the connections that were begun before `time` replaced, without a gap.
    pub fn redial_older_than(&self, time: Instant) {
        self.egress.redial_older_than(time);
    }

    /// Whether, as far as its transport can tell, a packet sent now would arrive.
    pub fn is_up(&self) -> bool {
        self.egress.is_up()
    }

    /// The figures now.
    pub fn stats(&self) -> DestinationStats {
        let sum = |counter: fn(&DestinationCounters) -> &Counter| {
            self.counters.iter().map(|own| counter(own).get()).sum()
        };
        let mut stats = DestinationStats {
            sent: sum(|own| &own.sent),
            sent_bytes: sum(|own| &own.sent_bytes),
            failed: sum(|own| &own.failed),
            overflowed: sum(|own| &own.overflowed),
            expired: sum(|own| &own.expired),
            queued: sum(|own| &own.queued),
            ..DestinationStats::default()
        };
        self.egress.add_stats(&mut stats);
        stats
    }

    /// The latest thing to go wrong since this was last called, safe to print.
    pub fn take_error(&self) -> Option<String> {
        self.egress.take_error()
    }
}

/// A [`Route`] that can be sent to its worker's thread.
pub(crate) struct SendableRoute {
    sender: Box<dyn Destination + Send>,
    listeners: Listeners,
    counters: Arc<DestinationCounters>,
    state: Arc<DestinationState>,
}

impl From<SendableRoute> for Route {
    fn from(route: SendableRoute) -> Self {
        Self::new(route.sender, route.listeners, route.counters, route.state)
    }
}
