//! The demo's sender and its stand-in for the validator, over either transport.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use sigverify_host::Doorbell;
use sigverify_quic::{Background, Client, ClientOptions, Gate, Identity, Limits, Peer};
use sigverify_traffic::Generated;
use sigverify_udp::{Fate, Io, Listener, Receiver, SendOptions, Sender};

use super::PATIENCE;
use crate::config::url::Scheme;

const NAP: Duration = Duration::from_micros(100);

pub enum Ends {
    Udp {
        sender: Box<Sender>,
        receiver: Receiver,
    },
    Quic {
        client: Client,
        arrivals: crossbeam_channel::Receiver<Vec<u8>>,
        _threads: [Background; 2],
    },
}

impl Ends {
    pub fn new(scheme: Scheme, daemon: SocketAddr, validator: Listener) -> anyhow::Result<Self> {
        if scheme == Scheme::Udp {
            return Ok(Self::Udp {
                sender: Sender::connect(daemon, &SendOptions::default())?.into(),
                receiver: Receiver::new(&[validator], Io::Mmsg, Doorbell::new()?)?,
            });
        }
        let options = ClientOptions {
            timeout: PATIENCE,
            ..ClientOptions::default()
        };
        let limits = Limits {
            handshake_timeout: PATIENCE,
            stream_timeout: PATIENCE,
            ..Limits::default()
        };
        let client = Client::new(daemon, &Identity::generate(), options);
        let gate = Gate::new(&Identity::generate(), limits);
        // The sender's window bounds it.
        let (arrive, arrivals) = crossbeam_channel::unbounded();
        let inlet = move |_: &Peer, bytes: &[u8]| drop(arrive.send(bytes.to_vec()));
        Ok(Self::Quic {
            _threads: [
                Background::client(&client)?,
                Background::server(validator, gate, inlet)?,
            ],
            client,
            arrivals,
        })
    }

    /// Returns how many of the packets, from the first, there was room for.
    pub fn send(&mut self, packets: &[Generated]) -> anyhow::Result<usize> {
        let bytes = packets.iter().map(|packet| &packet.bytes[..]);
        let mut all_sent = true;
        let mut note = |fate| all_sent &= fate == Fate::Sent;
        let count = match self {
            Self::Udp { sender, .. } => {
                sender.send(bytes).iter().for_each(|&fate| note(fate));
                packets.len()
            }
            Self::Quic { client, .. } => client.send(bytes, note),
        };
        ensure!(all_sent, "cannot send on loopback");
        Ok(count)
    }

    /// Shows `each` what has arrived, and returns how many. If that is nothing, it naps.
    pub fn receive(&mut self, max: usize, mut each: impl FnMut(&[u8])) -> anyhow::Result<usize> {
        match self {
            Self::Udp { receiver, .. } => {
                let count = receiver.receive(max, |datagram| each(datagram.bytes));
                let count = count.context("cannot receive")?;
                if count == 0 {
                    receiver.wait(NAP)?;
                }
                Ok(count)
            }
            Self::Quic { arrivals, .. } => {
                let first = arrivals.recv_timeout(NAP);
                let waiting = first.into_iter().chain(arrivals.try_iter()).take(max);
                Ok(waiting.inspect(|bytes| each(bytes)).count())
            }
        }
    }
}
