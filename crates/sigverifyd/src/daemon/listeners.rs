//! The listening sockets, and which thread reads which.

use std::net::SocketAddr;
use std::sync::Arc;

use sigverify_quic::Gate;
use sigverify_udp::Listener;
use tracing::warn;

use super::plan::Plan;
use super::systemd::Inherited;
use crate::config::url::{Scheme, Url};

pub struct ListenerView {
    /// Its place in `listen`.
    pub number: usize,
    /// All on one address: one for each ingest thread, or as many as were inherited.
    pub sockets: Vec<Listener>,
    /// Only a QUIC listener has one.
    pub gate: Option<Arc<Gate>>,
}

impl ListenerView {
    pub fn address(&self) -> SocketAddr {
        self.sockets[0].local_addr()
    }

    pub fn url(&self) -> Url {
        let scheme = self.gate.as_ref().map_or(Scheme::Udp, |_| Scheme::Quic);
        Url::new(scheme, self.address())
    }

    pub fn drops(&self) -> u64 {
        self.sockets.iter().map(Listener::drops).sum()
    }

    /// The sockets for one of `threads`. With too few to go round, UDP threads
    /// share them; QUIC threads can't, since a connection lives on one thread.
    pub fn share(&self, thread: usize, threads: usize) -> impl Iterator<Item = Listener> {
        let count = self.sockets.len();
        let is_own = move |index: &usize| match self.gate {
            _ if count >= threads => index % threads == thread,
            None => *index == thread % count,
            Some(_) => (self.number + index) % threads == thread,
        };
        ((0..count).filter(is_own)).map(|index| self.sockets[index].clone())
    }
}

/// Binds each of the plan's listeners that is not inherited.
pub fn open(plan: &Plan, inherited: &Inherited) -> anyhow::Result<Vec<ListenerView>> {
    let mut listeners = Vec::new();
    for (number, &(scheme, address)) in plan.listen.iter().enumerate() {
        let mut sockets = inherited.adopt(address, &plan.listen_options)?;
        if sockets.is_empty() {
            let count = plan.layout.ingest_threads;
            sockets = Listener::bind_group(address, &plan.listen_options, count)?;
        }
        let gate = || Gate::new(&plan.quic.identity, plan.quic.limits);
        listeners.push(ListenerView {
            number,
            sockets,
            gate: (scheme == Scheme::Quic).then(gate),
        });
    }
    // The cause is the same for every socket.
    let mut sockets = listeners.iter().flat_map(|view| &view.sockets);
    if let Some(warning) = sockets.find_map(Listener::buffer_warning) {
        warn!("{warning}");
    }
    Ok(listeners)
}
