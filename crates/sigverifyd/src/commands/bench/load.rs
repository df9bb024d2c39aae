//! The QUIC senders and the stand-in for the validator that `bench --daemon` puts around the daemon.
//! They run in the daemon's process, so each reports the CPU time that it took.

use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::ensure;
use rustix::time::{ClockId, clock_gettime};
use sigverify_host::EventFd;
use sigverify_quic::{ClientOptions, Identity, Limits, Peer, Pool, Server, ServerState, Sleep};
use sigverify_traffic::Generated;
use sigverify_udp::Listener;

/// A run fails if nothing moves for this long.
pub(super) const TIMEOUT: Duration = Duration::from_secs(20);

/// The senders that one thread drives. Each has an address and a connection of its own.
pub(super) const SENDERS_PER_THREAD: usize = 8;

/// The load's threads look this often whether the run is over.
const LONGEST_SLEEP: Duration = Duration::from_millis(2);

pub(super) fn cpu_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// One thread's senders.
pub(super) struct Senders {
    pools: Vec<Pool>,
    event: EventFd,
}

impl Senders {
    pub(super) fn new(thread: usize, daemon: SocketAddr) -> anyhow::Result<Self> {
        let pool = |sender| {
            let number = (thread * SENDERS_PER_THREAD + sender) as u32;
            let options = ClientOptions {
                connections: NonZeroU16::MIN,
                from: Some(Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + number).into()),
                timeout: TIMEOUT,
                ..ClientOptions::default()
            };
            Pool::new(daemon, &Identity::generate(), options)
        };
        Ok(Self {
            pools: (0..SENDERS_PER_THREAD).map(pool).collect(),
            event: EventFd::new()?,
        })
    }

    /// Sends `packets` as fast as the daemon allows, and serves the connections until `is_over`.
    pub(super) fn send(&mut self, mut packets: &[Generated], is_over: &AtomicBool) {
        while !is_over.load(Relaxed) {
            let mut sleep = Sleep::new(LONGEST_SLEEP);
            for pool in &mut self.pools {
                pool.receive();
                let sent = pool.send(packets.iter().map(|packet| &packet.bytes[..]), |_| ());
                packets = &packets[sent..];
                pool.transmit();
                pool.prepare(&mut sleep);
            }
            sleep.run(&self.event);
        }
    }
}

pub(super) struct Destination {
    server: Server,
    event: EventFd,
    pub address: SocketAddr,
}

impl Destination {
    pub(super) fn bind() -> anyhow::Result<Self> {
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), &Default::default())?;
        let limits = Limits {
            handshake_timeout: TIMEOUT,
            stream_timeout: TIMEOUT,
            ..Limits::default()
        };
        let state = ServerState::new(&Identity::generate(), limits);
        Ok(Self {
            server: Server::new(&listener, state)?,
            event: EventFd::new()?,
            address: listener.local_addr(),
        })
    }

    pub(super) fn close(&mut self) {
        self.server.close(&mut |_: &Peer, _: &[u8]| ());
    }

    /// Serves the daemon until `count` transactions have come.
    pub(super) fn receive(&mut self, count: usize) -> anyhow::Result<()> {
        let arrived = Cell::new(0);
        let mut consumer = |_: &Peer, _: &[u8]| arrived.set(arrived.get() + 1);
        let mut last_arrival = Instant::now();
        loop {
            let before = arrived.get();
            self.server.receive(&mut consumer);
            self.server.respond(&mut consumer);
            let after = arrived.get();
            if after >= count {
                return Ok(());
            }
            if after > before {
                last_arrival = Instant::now();
            }
            ensure!(
                last_arrival.elapsed() < TIMEOUT,
                "only {after} of {count} valid transactions came through the daemon"
            );
            let mut sleep = Sleep::new(LONGEST_SLEEP);
            self.server.prepare(&mut sleep);
            sleep.run(&self.event);
        }
    }
}
