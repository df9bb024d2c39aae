//! The demo's sender and its stand-in for the validator, over either transport.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use sigverify_host::EventFd;
use sigverify_quic::{Client, ClientOptions, Driver, Identity, Limits, Peer, ServerState};
use sigverify_traffic::Generated;
use sigverify_udp::{Io, Listener, Receiver, SendOptions, SendStatus, Sender};

use super::TIMEOUT;
use crate::config::url::Scheme;

const POLL_TIME: Duration = Duration::from_micros(100);

pub(crate) enum Ends {
    Udp {
        sender: Box<Sender>,
        receiver: Receiver,
    },
    Quic {
        client: Client,
        arrivals: crossbeam_channel::Receiver<Vec<u8>>,
        _threads: [Driver; 2],
    },
}

impl Ends {
    pub(crate) fn new(
        scheme: Scheme,
        daemon: SocketAddr,
        validator: Listener,
    ) -> anyhow::Result<Self> {
        if scheme == Scheme::Udp {
            return Ok(Self::Udp {
                sender: Sender::connect(daemon, &SendOptions::default())?.into(),
                receiver: Receiver::new(&[validator], Io::Mmsg, EventFd::new()?)?,
            });
        }
        let options = ClientOptions {
            timeout: TIMEOUT,
            ..ClientOptions::default()
        };
        let limits = Limits {
            handshake_timeout: TIMEOUT,
            stream_timeout: TIMEOUT,
            ..Limits::default()
        };
        let client = Client::new(daemon, &Identity::generate(), options);
        let state = ServerState::new(&Identity::generate(), limits);
        // The channel needs no bound of its own, since the sender's window limits what is in
        // flight.
        let (arrive, arrivals) = crossbeam_channel::unbounded();
        let consumer = move |_: &Peer, bytes: &[u8]| drop(arrive.send(bytes.to_vec()));
        Ok(Self::Quic {
            _threads: [
                Driver::client(&client)?,
                Driver::server(validator, state, consumer)?,
            ],
            client,
            arrivals,
        })
    }

    /// Returns how many of the packets, from the first, there was room for.
    pub(crate) fn send(&mut self, packets: &[Generated]) -> anyhow::Result<usize> {
        let bytes = packets.iter().map(|packet| &packet.bytes[..]);
        let mut all_sent = true;
        let mut note = |status| all_sent &= status == SendStatus::Sent;
        let count = match self {
            Self::Udp { sender, .. } => {
                sender.send(bytes).iter().for_each(|&status| note(status));
                packets.len()
            }
            Self::Quic { client, .. } => client.send(bytes, note),
        };
        ensure!(all_sent, "cannot send on loopback");
        Ok(count)
    }

    /// Shows `each` what has arrived, and returns how many. If that is nothing, it waits a moment.
    pub(crate) fn receive(
        &mut self,
        max: usize,
        mut each: impl FnMut(&[u8]),
    ) -> anyhow::Result<usize> {
        match self {
            Self::Udp { receiver, .. } => {
                let count = receiver.receive(max, |datagram| each(datagram.bytes));
                let count = count.context("cannot receive")?;
                if count == 0 {
                    receiver.wait(POLL_TIME)?;
                }
                Ok(count)
            }
            Self::Quic { arrivals, .. } => {
                let first = arrivals.recv_timeout(POLL_TIME);
                let waiting = first.into_iter().chain(arrivals.try_iter()).take(max);
                Ok(waiting.inspect(|bytes| each(bytes)).count())
            }
        }
    }
}
