//! The listening sockets.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use sigverify_udp::Listener;

use crate::{Endpoint, ListenerSpec, Spec};

/// The kernel tears a killed process's io_uring down in the background, and until
/// then the ring holds its sockets' ports.
const PORT_RELEASE_TIME: Duration = Duration::from_secs(1);

/// A listener whose sockets are bound.
#[derive(Clone, Debug)]
pub struct OpenListener {
    endpoint: Endpoint,
    /// The sockets, all on one address: one for each ingest thread, or as many as were inherited.
    sockets: Vec<Listener>,
}

impl OpenListener {
    pub(crate) fn open(listener: &ListenerSpec, spec: &Spec) -> io::Result<Self> {
        let Endpoint { scheme, address } = listener.endpoint;
        let mut sockets = listener.sockets.clone();
        if sockets.is_empty() {
            sockets = bind(address, spec, spec.layout.ingest_threads(scheme))?;
        }
        let endpoint = Endpoint::new(scheme, sockets[0].local_addr());
        Ok(Self { endpoint, sockets })
    }

    /// Where it is, with the real port if the spec had port 0.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// Its sockets, which can tell how full they are.
    pub fn sockets(&self) -> &[Listener] {
        &self.sockets
    }

    /// How many datagrams the kernel has dropped at its sockets.
    pub fn drops(&self) -> u64 {
        self.sockets.iter().map(Listener::drops).sum()
    }
}

fn bind(address: SocketAddr, spec: &Spec, count: usize) -> io::Result<Vec<Listener>> {
    let deadline = Instant::now() + PORT_RELEASE_TIME;
    loop {
        match Listener::bind_group(address, &spec.listen_options, count) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}
