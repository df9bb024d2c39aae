//! The ways out: a UDP socket, or a pool of QUIC connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use arc_swap::ArcSwapOption;
use sigverify_base::{Clock, Counter, SendStatus, nanos};
use sigverify_pipeline::Transport;
use sigverify_quic::{Pool, PoolStatus};
use sigverify_udp::{SendCounters, Sender, route_source};

use crate::endpoint::{Endpoint, Scheme};
use crate::spec::Spec;

/// UDP has no acknowledgements, so readers are told that a destination is down for this long
/// after an error.
const ERROR_MEMORY: Duration = Duration::from_secs(3);

/// How often a UDP destination without a route is looked at again.
const ROUTE_INTERVAL: Duration = Duration::from_millis(50);

/// The transport of one destination, which that destination's owner holds.
pub(crate) enum Egress {
    Udp(Box<UdpEgress>),
    Quic(Box<Pool>),
}

/// What other threads can see of an [`Egress`].
#[derive(Clone)]
pub(crate) enum EgressStatus {
    Udp(Arc<UdpStatus>),
    Quic(Arc<PoolStatus>),
}

pub(crate) struct UdpEgress {
    sender: Sender,
    status: Arc<UdpStatus>,
    /// While there is no route, when to look for one again.
    route_due: Option<Instant>,
}

pub(crate) struct UdpStatus {
    to: SocketAddr,
    pub counters: Arc<SendCounters>,
    pub error: ArcSwapOption<io::Error>,
    opened: Instant,
    /// When the latest error is forgotten, in nanoseconds since `opened`.
    failing_until: Counter,
}

impl Egress {
    pub(crate) fn open(to: Endpoint, spec: &Spec) -> anyhow::Result<(Self, EgressStatus)> {
        if to.scheme == Scheme::Quic {
            let pool = Pool::new(to.address, &spec.identity, spec.client_options);
            let status = EgressStatus::Quic(Arc::clone(pool.status()));
            return Ok((Self::Quic(Box::new(pool)), status));
        }
        let sender = Sender::open(to.address, &spec.send_options).context("forward")?;
        let status = Arc::new(UdpStatus {
            to: to.address,
            counters: Arc::clone(sender.counters()),
            error: ArcSwapOption::empty(),
            opened: Instant::now(),
            failing_until: Counter::default(),
        });
        let egress = UdpEgress {
            sender,
            status: Arc::clone(&status),
            route_due: None,
        };
        Ok((Self::Udp(Box::new(egress)), EgressStatus::Udp(status)))
    }

    /// Reads the destination's replies; call this before the outlet's step. Returns whether the
    /// destination may have made room.
    pub(crate) fn receive(&mut self) -> bool {
        match self {
            Self::Quic(pool) => pool.receive(),
            Self::Udp(udp) => {
                if udp.route_due.is_some_and(|due| Instant::now() >= due) {
                    udp.check_route();
                }
                false
            }
        }
    }

    /// Sends the datagrams that QUIC has ready; call this after the outlet's step. Returns whether
    /// the transport may be dropped, which happens only once the outlet `is_finished`.
    pub(crate) fn transmit(&mut self, is_finished: bool) -> bool {
        let Self::Quic(pool) = self else {
            return is_finished;
        };
        if is_finished {
            pool.close();
        }
        pool.transmit();
        pool.is_closed()
    }
}

impl Transport for Egress {
    fn send(&mut self, packets: &[&[u8]], statuses: &mut [SendStatus]) {
        match self {
            Self::Udp(udp) => udp.send(packets, statuses),
            Self::Quic(pool) => {
                let mut statuses = statuses.iter_mut();
                pool.send(packets.iter().copied(), |result| {
                    *statuses.next().expect("each packet has a status") = result;
                });
            }
        }
    }

    /// An ICMP error does not make a UDP destination down, since anyone can forge one and so stop
    /// every sender.
    fn is_down(&self) -> bool {
        match self {
            Self::Udp(udp) => udp.route_due.is_some(),
            Self::Quic(pool) => !pool.status().is_connected(),
        }
    }
}

impl UdpEgress {
    fn send(&mut self, packets: &[&[u8]], statuses: &mut [SendStatus]) {
        statuses.copy_from_slice(self.sender.send(packets.iter().copied()));
        let Some(error) = self.sender.take_error() else {
            return;
        };
        let status = &self.status;
        let until = status.opened.now() + nanos(ERROR_MEMORY);
        status.failing_until.set(until);
        if status.error.load().is_none() {
            status.error.store(Some(Arc::new(error)));
        }
        if self.route_due.is_none() && statuses.contains(&SendStatus::Failed) {
            self.check_route();
        }
    }

    fn check_route(&mut self) {
        let is_missing = self.sender.check_route().is_err();
        self.route_due = is_missing.then(|| Instant::now() + ROUTE_INTERVAL);
    }
}

impl UdpStatus {
    pub(crate) fn is_up(&self) -> bool {
        self.opened.now() >= self.failing_until.get() && route_source(None, self.to).is_ok()
    }
}
