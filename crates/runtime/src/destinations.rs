//! The open destinations.

use std::ops::Deref;
use std::time::Instant;

use sigverify_pipeline::{Destination, DestinationFigures, Listeners, Route};
use sigverify_quic::ClientStats;
use sigverify_udp::SendStats;

use crate::endpoint::Endpoint;
use crate::spec::DestinationSpec;
use crate::transport::EgressStatus;

/// A destination that the workers can send to.
#[derive(Clone)]
pub struct OpenDestination {
    pub(crate) spec: DestinationSpec,
    pub(crate) queue: Destination,
    pub(crate) egress: EgressStatus,
}

/// A destination's figures. It dereferences to those of its queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct DestinationStats {
    /// What became of its packets.
    pub queue: DestinationFigures,
    /// All zero for another transport.
    pub udp: SendStats,
    /// `None` for another transport.
    pub quic: Option<ClientStats>,
}

impl Deref for DestinationStats {
    type Target = DestinationFigures;

    fn deref(&self) -> &DestinationFigures {
        &self.queue
    }
}

impl OpenDestination {
    pub(crate) fn route(&self) -> Route {
        Route {
            destination: self.queue.clone(),
            listeners: self.spec.listeners,
            rate: self.spec.rate,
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
        if let EgressStatus::Quic(pool) = &self.egress {
            pool.redial_older_than(time);
        }
    }

    /// Whether, as far as its transport can tell, a packet sent now would arrive.
    pub fn is_up(&self) -> bool {
        match &self.egress {
            EgressStatus::Udp(udp) => udp.is_up(),
            EgressStatus::Quic(pool) => pool.is_connected(),
        }
    }

    /// The figures now.
    pub fn stats(&self) -> DestinationStats {
        let queue = self.queue.counters().snapshot();
        let (udp, quic) = match &self.egress {
            EgressStatus::Udp(udp) => (udp.counters.snapshot(), None),
            EgressStatus::Quic(pool) => (SendStats::default(), Some(pool.stats())),
        };
        DestinationStats { queue, udp, quic }
    }

    /// Something that has gone wrong since this was last called, safe to print.
    pub fn take_error(&self) -> Option<String> {
        match &self.egress {
            EgressStatus::Udp(udp) => udp.error.swap(None).map(|error| error.to_string()),
            EgressStatus::Quic(pool) => pool.take_error(),
        }
    }
}
