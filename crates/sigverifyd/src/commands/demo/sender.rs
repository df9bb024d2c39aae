//! The demo's sender, over either transport.

use anyhow::ensure;
use sigverify_quic::{Client, ClientOptions, Driver, Identity};
use sigverify_runtime::{Endpoint, Scheme};
use sigverify_traffic::Generated;
use sigverify_udp::{SendOptions, SendStatus};

use super::TIMEOUT;

pub(crate) enum Sender {
    Udp(Box<sigverify_udp::Sender>),
    Quic { client: Client, _thread: Driver },
}

impl Sender {
    pub(crate) fn connect(daemon: Endpoint) -> anyhow::Result<Self> {
        if daemon.scheme == Scheme::Udp {
            let sender = sigverify_udp::Sender::connect(daemon.address, &SendOptions::default())?;
            return Ok(Self::Udp(sender.into()));
        }
        let options = ClientOptions {
            timeout: TIMEOUT,
            ..ClientOptions::default()
        };
        let client = Client::new(daemon.address, &Identity::generate(), options);
        let _thread = Driver::client(&client)?;
        Ok(Self::Quic { client, _thread })
    }

    /// Returns how many of the packets, from the first, there was room for.
    pub(crate) fn send(&mut self, packets: &[Generated]) -> anyhow::Result<usize> {
        let bytes = packets.iter().map(|packet| &packet.bytes[..]);
        let mut all_sent = true;
        let mut note = |status| all_sent &= status == SendStatus::Sent;
        let count = match self {
            Self::Udp(sender) => {
                sender.send(bytes).iter().for_each(|&status| note(status));
                packets.len()
            }
            Self::Quic { client, .. } => client.send(bytes, note),
        };
        ensure!(all_sent, "cannot send on loopback");
        Ok(count)
    }
}
