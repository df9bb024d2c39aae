//! A UDP destination, with a socket for each worker.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use sigverify_pipeline::{Destination, SendStatus};
use sigverify_udp::{SendStats, Sender, route_source};

use crate::transport::Egress;
use crate::try_lock_cell::TryLockCell;
use crate::{DestinationStats, Spec, lock};

/// UDP has no acknowledgements, so a destination counts as down for this long after an error.
const ERROR_MEMORY: Duration = Duration::from_secs(3);

pub(in crate::transport) struct UdpEgress {
    to: SocketAddr,
    sockets: Vec<Arc<WorkerSocket>>,
}

/// It is shared so that it outlasts a change of routes. Only its worker takes the lock.
struct WorkerSocket {
    sender: Mutex<Sender>,
    stats: TryLockCell<SendStats>,
    last_error: TryLockCell<Option<io::Error>>,
    last_error_time: TryLockCell<Option<Instant>>,
}

impl UdpEgress {
    pub fn new(spec: &Spec, to: SocketAddr) -> anyhow::Result<Self> {
        let open = |_| {
            let sender = Sender::open(to, &spec.send_options).context("forward")?;
            Ok(Arc::new(WorkerSocket {
                sender: Mutex::new(sender),
                stats: Default::default(),
                last_error: Default::default(),
                last_error_time: Default::default(),
            }))
        };
        let sockets = (0..spec.layout.workers()).map(open);
        let sockets = sockets.collect::<anyhow::Result<_>>()?;
        Ok(Self { to, sockets })
    }
}

impl Egress for UdpEgress {
    fn sender(&self, worker: usize) -> Box<dyn Destination + Send> {
        Box::new(UdpSender(Arc::clone(&self.sockets[worker])))
    }

    fn is_up(&self) -> bool {
        let errors = self
            .sockets
            .iter()
            .filter_map(|own| *own.last_error_time.read());
        errors
            .max()
            .is_none_or(|latest| latest.elapsed() > ERROR_MEMORY)
            // Asking a worker's socket would make that worker wait for its lock.
            && route_source(None, self.to).is_ok()
    }

    fn add_stats(&self, stats: &mut DestinationStats) {
        for socket in &self.sockets {
            let (sum, own) = (&mut stats.udp, *socket.stats.read());
            sum.trains += own.trains;
            sum.datagrams_in_trains += own.datagrams_in_trains;
            sum.gso_fallbacks += own.gso_fallbacks;
            sum.icmp_errors += own.icmp_errors;
        }
    }

    fn take_error(&self) -> Option<String> {
        let errors = self
            .sockets
            .iter()
            .map(|socket| socket.last_error.read().take());
        errors.fold(None, Option::or).map(|error| error.to_string())
    }
}

struct UdpSender(Arc<WorkerSocket>);

impl Destination for UdpSender {
    fn send(&mut self, packets: &[&[u8]], statuses: &mut [SendStatus]) {
        let mut sender = lock(&self.0.sender);
        statuses.copy_from_slice(sender.send(packets.iter().copied()));
        self.0.stats.publish(sender.stats());
        if let Some(error) = sender.take_error() {
            self.0.last_error.publish(Some(error));
            self.0.last_error_time.publish(Some(Instant::now()));
        }
    }
}
