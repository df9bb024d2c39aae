//! A QUIC destination: one pool of connections, which all workers write to.

use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use sigverify_pipeline::{Destination, SendStatus};
use sigverify_quic::Client;
use tokio::sync::mpsc::UnboundedSender;

use crate::transport::Egress;
use crate::{DestinationStats, lock};

pub(in crate::transport) struct QuicEgress {
    client: Client,
    /// The QUIC thread that drives the client.
    thread: UnboundedSender<Client>,
    running: Mutex<Weak<RunningClient>>,
}

/// Closes the connections when the last worker is done with them.
struct RunningClient(Client);

impl Drop for RunningClient {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl QuicEgress {
    pub fn new(client: Client, thread: UnboundedSender<Client>) -> Self {
        Self {
            client,
            thread,
            running: Mutex::default(),
        }
    }
}

impl Egress for QuicEgress {
    /// The first call starts the client. Workers then always hold a sender, until the
    /// destination is removed for good.
    fn sender(&self, _worker: usize) -> Box<dyn Destination + Send> {
        let mut running = lock(&self.running);
        Box::new(QuicSender(running.upgrade().unwrap_or_else(|| {
            // This fails only if the thread has died, which stops the daemon.
            let _ = self.thread.send(self.client.clone());
            let started = Arc::new(RunningClient(self.client.clone()));
            *running = Arc::downgrade(&started);
            started
        })))
    }

    fn is_up(&self) -> bool {
        self.client.is_connected()
    }

    fn redial_older_than(&self, time: Instant) {
        self.client.redial_older_than(time);
    }

    fn add_stats(&self, stats: &mut DestinationStats) {
        stats.quic = Some(self.client.stats());
    }

    fn take_error(&self) -> Option<String> {
        self.client.take_error()
    }
}

/// What finds no room in the connections waits in the destination's queue.
struct QuicSender(Arc<RunningClient>);

impl Destination for QuicSender {
    fn send(&mut self, packets: &[&[u8]], statuses: &mut [SendStatus]) {
        let mut statuses = statuses.iter_mut();
        self.0.0.send(packets.iter().copied(), |result| {
            if let Some(status) = statuses.next() {
                *status = result;
            }
        });
        statuses.for_each(|status| *status = SendStatus::Blocked);
    }

    fn is_down(&self) -> bool {
        !self.0.0.is_connected()
    }
}
