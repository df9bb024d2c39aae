//! One QUIC connection to a TPU, under a new and so unstaked key.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use sigverify_quic::{Client, ClientOptions, Driver, Identity};

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Connection {
    client: Client,
    _thread: Driver,
}

impl Connection {
    /// Returns once the peer has granted streams. It makes only one attempt.
    pub fn open(to: SocketAddr) -> anyhow::Result<Self> {
        let options = ClientOptions {
            connections: NonZeroU16::MIN,
            timeout: TIMEOUT,
            ..ClientOptions::default()
        };
        let client = Client::new(to, &Identity::generate(), options);
        let _thread = Driver::client(&client)?;
        let connection = Self { client, _thread };
        connection.wait_until(Client::is_connected)?;
        Ok(connection)
    }

    pub fn send(&self, transaction: &[u8]) -> anyhow::Result<()> {
        self.wait_until(|client| client.send([transaction], |_| ()) == 1)
    }

    fn wait_until(&self, is_done: impl Fn(&Client) -> bool) -> anyhow::Result<()> {
        let start = Instant::now();
        while !is_done(&self.client) {
            if let Some(error) = self.client.take_error() {
                bail!(error);
            }
            ensure!(start.elapsed() < TIMEOUT, "it allows no stream");
            thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }
}
