//! The open destinations.

use sigverify_pipeline::{Destination, DestinationFigures, Route};
use sigverify_quic::PoolStatus;
use sigverify_udp::SendStats;

use crate::endpoint::Endpoint;
use crate::spec::DestinationSpec;
use crate::transport::EgressStatus;

/// A destination that the workers can send to.
#[derive(Clone)]
pub struct OpenDestination {
    /// The destination's settings in the policy that is in force.
    pub spec: DestinationSpec,
    pub(crate) queue: Destination,
    pub(crate) egress: EgressStatus,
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

    /// What has become of its packets.
    pub fn figures(&self) -> DestinationFigures {
        self.queue.counters().snapshot()
    }

    /// Its socket's figures, which are all zero for QUIC.
    pub fn udp(&self) -> SendStats {
        match &self.egress {
            EgressStatus::Udp(udp) => udp.counters.snapshot(),
            EgressStatus::Quic(_) => SendStats::default(),
        }
    }

    /// Its connections, if it speaks QUIC.
    pub fn quic(&self) -> Option<&PoolStatus> {
        match &self.egress {
            EgressStatus::Udp(_) => None,
            EgressStatus::Quic(pool) => Some(pool),
        }
    }

    /// Whether, as far as its transport can tell, a packet sent now would arrive.
    pub fn is_up(&self) -> bool {
        match &self.egress {
            EgressStatus::Udp(udp) => udp.is_up(),
            EgressStatus::Quic(pool) => pool.is_connected(),
        }
    }

    /// Something that has gone wrong since this was last called, safe to print.
    pub fn take_error(&self) -> Option<String> {
        match &self.egress {
            EgressStatus::Udp(udp) => udp.error.swap(None).map(|error| error.to_string()),
            EgressStatus::Quic(pool) => pool.take_error(),
        }
    }
}
