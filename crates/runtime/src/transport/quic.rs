//! A QUIC thread's servers. A thread that is only a worker also sleeps on this ingress, without any
//! servers.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use anyhow::Context;
use sigverify_base::{Account, Clock, Limits, Nanos, Source};
use sigverify_host::EventFd;
use sigverify_pipeline::{Arrival, Connection, Identity, Intake};
use sigverify_quic::{Consumer, Peer, Server, ServerState, Sleep};
use sigverify_udp::Io;

use crate::transport::Ingress;
use crate::{OpenListener, Scheme, Spec};

pub(super) struct QuicIngress {
    /// The servers, each with its listener's number.
    servers: Vec<(usize, Server)>,
    event: EventFd,
    names_io: bool,
}

impl QuicIngress {
    /// Makes a server for each of this thread's sockets. A connection lives on one thread, so no
    /// two threads share a socket.
    pub(crate) fn new(
        spec: &Spec,
        listeners: &[OpenListener],
        states: &[(usize, Arc<ServerState>)],
        thread: usize,
    ) -> anyhow::Result<Self> {
        let (threads, mut servers) = (spec.layout.ingest_threads(Scheme::Quic), Vec::new());
        for &(number, ref state) in states {
            // The deal starts at the listener's number, or listeners that each inherited a single
            // socket would all go to the first thread.
            let sockets = listeners[number].sockets().iter().zip(number..);
            for (socket, _) in sockets.filter(|(_, turn)| turn % threads == thread) {
                let server = Server::new(socket, Arc::clone(state));
                servers.push((number, server.context("cannot set a socket up for QUIC")?));
            }
        }
        Ok(Self {
            servers,
            event: EventFd::new().context("cannot make an eventfd")?,
            // If there are UDP listeners too, the metrics name only the interface that `--io` chose
            // for those.
            names_io: spec.layout.ingest_threads(Scheme::Udp) == 0,
        })
    }
}

impl Ingress for QuicIngress {
    fn waker(&self) -> Waker {
        self.event.waker()
    }

    fn io(&self) -> Option<&'static str> {
        self.names_io.then_some(Io::Mmsg.name())
    }

    /// Always returns 0, since only a wait finds out which sockets are readable. The wait ends
    /// at once if a server has more to do.
    fn receive(&mut self, intake: &mut Intake, clock: Instant) -> io::Result<usize> {
        for (listener, server) in &mut self.servers {
            server.receive(&mut IntakeConsumer::new(intake, *listener, clock));
        }
        Ok(0)
    }

    fn respond(&mut self, intake: &mut Intake, clock: Instant) {
        for (listener, server) in &mut self.servers {
            server.respond(&mut IntakeConsumer::new(intake, *listener, clock));
        }
    }

    fn wait(&mut self, mut sleep: Sleep) -> io::Result<()> {
        for (_, server) in &self.servers {
            server.prepare(&mut sleep);
        }
        sleep.run(&self.event);
        Ok(())
    }

    fn close(&mut self, intake: Option<&mut Intake>, clock: Instant) -> io::Result<()> {
        if let Some(intake) = intake {
            for (listener, mut server) in self.servers.drain(..) {
                server.close(&mut IntakeConsumer::new(intake, listener, clock));
            }
        }
        Ok(())
    }
}

/// Puts one listener's transactions into the intake.
struct IntakeConsumer<'a> {
    intake: &'a mut Intake,
    listener: usize,
    now: Nanos,
}

impl<'a> IntakeConsumer<'a> {
    fn new(intake: &'a mut Intake, listener: usize, clock: Instant) -> Self {
        Self {
            intake,
            listener,
            now: clock.now(),
        }
    }

    fn connection<'b>(&self, peer: &Peer, account: &'b Account) -> Connection<'b> {
        Connection {
            address: peer.address.ip(),
            identity: identity(peer),
            key: (peer.key != Peer::ANONYMOUS).then_some(peer.key),
            listener: self.listener,
            account,
        }
    }
}

/// A peer's identity, if it has stake. Keys cost nothing, so a peer without stake is known by its
/// address.
fn identity(peer: &Peer) -> Option<Identity> {
    let key = peer.key;
    peer.weight.map(|weight| Identity { key, weight })
}

impl Consumer for IntakeConsumer<'_> {
    fn take(&mut self, peer: &Peer, account: &Account, transaction: &[u8]) {
        let arrival = Arrival {
            bytes: transaction,
            oversized: false,
            address: peer.address.ip(),
            port: peer.address.port(),
            identity: identity(peer),
            listener: self.listener,
        };
        self.intake.accept_stream(&arrival, account, self.now);
    }

    fn window(&self, peer: &Peer, account: &Account, rtt: Duration) -> u32 {
        self.intake.window(&self.connection(peer, account), rtt)
    }

    fn stream_credit(&mut self, peer: &Peer, account: &Account, window: u32, unused: u32) -> u32 {
        let connection = self.connection(peer, account);
        self.intake
            .stream_credit(&connection, window, unused, self.now)
    }

    fn has_room(&self, peer: &Peer, account: &Account, pending: usize) -> bool {
        self.intake
            .has_room(&self.connection(peer, account), pending)
    }

    fn source(&self, peer: &Peer) -> Option<Source> {
        self.intake.source(peer.address.ip(), identity(peer))
    }

    fn limits(&self) -> Option<Limits> {
        self.intake.limits(self.listener)
    }

    fn is_available(&self) -> bool {
        self.intake.is_available(self.listener)
    }

    fn refuses(&self, address: IpAddr) -> bool {
        self.intake.source(address, None).is_none()
    }
}
