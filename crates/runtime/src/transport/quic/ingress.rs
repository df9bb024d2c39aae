//! A QUIC thread's tokio runtime, with its servers and the clients that it drives.

use std::io;
use std::net::IpAddr;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use anyhow::Context;
use sigverify_pipeline::{Arrival, Clock, CreditRequest, Identity, Intake, Nanos, Source};
use sigverify_quic::{Client, Consumer, Peer, Server, ServerState};
use sigverify_udp::{Io, Listener};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;

use crate::transport::Ingress;

pub(in crate::transport) struct QuicIngress {
    servers: Vec<Server>,
    /// The listener's number for each server.
    listeners: Vec<usize>,
    new_clients: UnboundedReceiver<Client>,
    clients: JoinSet<()>,
    woken: Arc<NotifyWaker>,
    names_io: bool,
    /// Last, as the servers' sockets are registered with it.
    runtime: Runtime,
}

#[derive(Default)]
struct NotifyWaker(Notify);

impl Wake for NotifyWaker {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl QuicIngress {
    pub fn new<'a>(
        sockets: impl Iterator<Item = (usize, &'a Listener, Arc<ServerState>)>,
        new_clients: UnboundedReceiver<Client>,
        names_io: bool,
    ) -> anyhow::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.context("cannot start a QUIC thread's runtime")?;
        let serve = |(number, socket, state)| {
            let _context = runtime.enter();
            Ok((number, Server::new(socket, state)?))
        };
        let served: io::Result<_> = sockets.map(serve).collect();
        let (listeners, servers) = served.context("cannot set a socket up for QUIC")?;
        Ok(Self {
            servers,
            listeners,
            new_clients,
            clients: JoinSet::new(),
            woken: Arc::default(),
            names_io,
            runtime,
        })
    }
}

impl Ingress for QuicIngress {
    fn waker(&self) -> Waker {
        Arc::clone(&self.woken).into()
    }

    fn io(&self) -> Option<&'static str> {
        self.names_io.then_some(Io::Mmsg.name())
    }

    /// Always returns 0, since the clients run only during [`Self::wait`], and that
    /// returns at once if a server has more to do.
    fn receive(&mut self, intake: &mut Intake, clock: Instant) -> io::Result<usize> {
        // Dispatching first lets the servers grant streams for the room that it makes.
        intake.dispatch(&clock);
        for (server, &listener) in self.servers.iter_mut().zip(&self.listeners) {
            server.step(&mut IntakeConsumer::new(intake, listener, clock));
            intake.dispatch(&clock);
        }
        Ok(0)
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                Some(client) = self.new_clients.recv() => {
                    self.clients.spawn(async move { client.run().await });
                }
                Some(ended) = self.clients.join_next() => {
                    ended.unwrap_or_else(|error| resume_unwind(error.into_panic()));
                }
                () = Server::wait(&self.servers) => {}
                // Busy workers wake the thread all the time, and the clients must still run.
                () = self.woken.0.notified() => yield_now().await,
                () = sleep(timeout) => {}
            }
        });
        Ok(())
    }

    fn close(&mut self, intake: Option<&mut Intake>, clock: Instant) -> io::Result<()> {
        if let Some(intake) = intake {
            for (server, &listener) in self.servers.drain(..).zip(&self.listeners) {
                server.close(&mut IntakeConsumer::new(intake, listener, clock));
            }
        }
        Ok(())
    }

    /// Clients end once the workers have let go of them.
    fn is_finished(&self) -> bool {
        self.clients.is_empty() && self.new_clients.is_empty()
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
}

/// Keys cost nothing, so a peer without stake is known by its address.
fn identity(peer: &Peer) -> Option<Identity> {
    let key = peer.key;
    peer.weight.map(|weight| Identity { key, weight })
}

impl Consumer for IntakeConsumer<'_> {
    fn take(&mut self, peer: &Peer, transaction: &[u8]) {
        let arrival = Arrival {
            bytes: transaction,
            oversized: false,
            address: peer.address.ip(),
            port: peer.address.port(),
            identity: identity(peer),
            listener: self.listener,
        };
        self.intake.accept(&arrival, self.now);
    }

    fn stream_credit(&mut self, peer: &Peer, wanted: u32, unused: u32, rtt: Duration) -> u32 {
        let mut request =
            CreditRequest::new(peer.address.ip(), identity(peer), self.listener, wanted);
        request.key = (peer.key != Peer::ANONYMOUS).then_some(peer.key);
        request.unused = unused;
        request.rtt = rtt;
        self.intake.stream_credit(&request, self.now)
    }

    fn source(&self, peer: &Peer) -> Option<Source> {
        self.intake.source(peer.address.ip(), identity(peer))
    }

    fn is_available(&self) -> bool {
        self.intake.is_available(self.listener)
    }

    fn refuses(&self, address: IpAddr) -> bool {
        self.intake.source(address, None).is_none()
    }
}
