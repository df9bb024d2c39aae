//! Replaying over QUIC.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{anyhow, ensure};
use sigverify_quic::{Client, ClientOptions, Driver, Identity};
use sigverify_traffic::Packet;
use sigverify_udp::SendStatus;

use super::{SendCounts, udp};
use crate::commands::identity;
use crate::commands::interrupt::Interrupt;
use crate::commands::output::note;

/// How long the destination may be away, or take nothing, before the replay gives up.
const TIMEOUT: Duration = Duration::from_secs(10);

const RETRY_INTERVAL: Duration = Duration::from_micros(200);

/// Agave allows no more connections from one staked peer.
const MAX_CONNECTIONS: usize = 16;

/// Connections to one destination: a pool for each source address.
pub(crate) struct QuicTransport {
    clients: Vec<Client>,
    threads: Vec<Driver>,
    interrupt: Interrupt,
}

impl QuicTransport {
    /// Returns once connected, so that the handshakes don't count against the rate.
    pub(crate) fn connect(
        destination: SocketAddr,
        options: &udp::Options,
        identity: Option<&Path>,
        interrupt: Interrupt,
    ) -> anyhow::Result<Self> {
        let identity = identity.map_or_else(|| Ok(Identity::generate()), identity::read)?;
        let mut sources: Vec<_> = options.from.iter().copied().map(Some).collect();
        sources.resize(sources.len().max(1), None);
        let connections = usize::from(options.sockets.unwrap_or(1)).div_ceil(sources.len());
        ensure!(
            connections <= MAX_CONNECTIONS,
            "QUIC can have at most {MAX_CONNECTIONS} --sockets for each --from address"
        );
        let settings = ClientOptions {
            connections: NonZeroU16::try_from(connections as u16)?,
            timeout: TIMEOUT,
            linger: TIMEOUT,
            ..ClientOptions::default()
        };
        let client = |from| Client::new(destination, &identity, ClientOptions { from, ..settings });
        let clients: Vec<_> = sources.into_iter().map(client).collect();
        let transport = Self {
            threads: clients
                .iter()
                .map(Driver::client)
                .collect::<io::Result<_>>()?,
            clients,
            interrupt,
        };
        let start = Instant::now();
        let is_connecting = |client: &Client| client.stats().handshakes == 0;
        while transport.clients.iter().any(is_connecting) && transport.pause(start)? {}
        Ok(transport)
    }

    /// Sends the batch, waiting for streams if need be.
    pub(crate) fn send(
        &mut self,
        mut batch: &[Packet],
        counts: &mut SendCounts,
    ) -> anyhow::Result<()> {
        let mut last_progress = Instant::now();
        while !batch.is_empty() {
            let before = batch.len();
            self.clients.rotate_left(1);
            for client in &self.clients {
                let (mut packets, failed_before) = (batch.iter(), counts.failed);
                let count = client.send(
                    batch.iter().map(|packet| &packet.bytes[..]),
                    |fate| match (fate, packets.next()) {
                        (SendStatus::Sent, Some(packet)) => {
                            counts.packets += 1;
                            counts.bytes += packet.bytes.len() as u64;
                        }
                        _ => counts.failed += 1,
                    },
                );
                batch = &batch[count..];
                if counts.failed > failed_before {
                    let cause = client.take_error().unwrap_or("they are too long".into());
                    counts.failure = Some(io::Error::other(cause));
                }
            }
            if batch.len() < before {
                last_progress = Instant::now();
            } else if !self.pause(last_progress)? {
                break;
            }
        }
        Ok(())
    }

    /// Waits a moment for the destination. Returns false if the replay has been stopped.
    fn pause(&self, waiting_since: Instant) -> anyhow::Result<bool> {
        if waiting_since.elapsed() > TIMEOUT {
            let cause = self.clients.iter().find_map(|client| client.take_error());
            let cause = cause.unwrap_or("it does not answer, or allows no streams".into());
            return Err(anyhow!(
                "the destination has taken nothing for {TIMEOUT:?}: {cause}; is a QUIC server listening there?"
            ));
        }
        thread::sleep(RETRY_INTERVAL);
        Ok(!self.interrupt.is_raised())
    }

    /// Waits for the acknowledgements, and counts what had none as failed.
    pub(crate) fn finish(self, counts: &mut SendCounts) {
        self.clients.iter().for_each(Client::close);
        drop(self.threads);
        let stats = || self.clients.iter().map(|client| client.stats());
        if let lost @ 1.. = stats().map(|stats| stats.unacknowledged).sum::<u64>() {
            counts.failed += lost;
            counts.failure = Some(io::Error::other(
                "their connection ended before they were acknowledged",
            ));
        }
        let throttled = stats().map(|stats| stats.throttled).max();
        if let Some(time) = throttled.filter(|time| time.as_secs() > 0) {
            note(format_args!(
                "note: the destination held the replay back for {time:.1?}; a staked --identity may get more"
            ));
        }
    }
}
