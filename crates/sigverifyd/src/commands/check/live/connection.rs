//! One QUIC connection to a TPU, under a new and so unstaked key.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};
use sigverify_quic::{Client, ClientOptions, Driver, Identity};

use crate::config::PublicKey;

const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Connection {
    client: Client,
    _thread: Driver,
}

/// The way to a TPU.
#[derive(Clone, Copy)]
pub(crate) struct Path {
    /// The local address to send from, if not the kernel's choice.
    pub from: Option<IpAddr>,
    pub to: SocketAddr,
}

impl Connection {
    /// Returns once the peer has granted streams. It makes only one attempt.
    pub(crate) fn open(path: Path) -> anyhow::Result<Self> {
        let connection = Self::dial(path)?;
        connection.wait_until(|client| client.is_connected())?;
        Ok(connection)
    }

    /// The identity of whoever answers there, even if that admits no strangers.
    pub(crate) fn identify(path: Path) -> anyhow::Result<PublicKey> {
        let connection = Self::dial(path)?;
        let answered = connection.wait_until(|client| client.server_key().is_some());
        match connection.client.server_key() {
            Some(key) => Ok(PublicKey(key)),
            None => answered.and(Err(anyhow!("it has no identity"))),
        }
    }

    fn dial(path: Path) -> anyhow::Result<Self> {
        let options = ClientOptions {
            connections: NonZeroU16::MIN,
            from: path.from,
            timeout: TIMEOUT,
            ..ClientOptions::default()
        };
        let client = Client::new(path.to, &Identity::generate(), options);
        let _thread = Driver::client(&client)?;
        Ok(Self { client, _thread })
    }

    pub(crate) fn send(&self, transaction: &[u8]) -> anyhow::Result<()> {
        self.wait_until(|client| client.send([transaction], |_| ()) == 1)
    }

    fn wait_until(&self, is_done: impl Fn(&Client) -> bool) -> anyhow::Result<()> {
        let start = Instant::now();
        while !is_done(&self.client) {
            if let Some(error) = self.client.take_error() {
                bail!(error);
            }
            ensure!(
                start.elapsed() < TIMEOUT,
                "it does not answer, or allows no stream"
            );
            thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }
}
