//! One interface over io_uring and `recvmmsg`.

use std::io;
use std::time::Duration;

use sigverify_host::EventFd;

use crate::sys::mmsg::MmsgReceiver;
use crate::sys::uring::UringReceiver;
use crate::{Datagram, Listener, UringUnavailable};

/// How datagrams are taken from the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Io {
    /// io_uring: a multishot receive into a ring of provided buffers. Linux 6.1 or later.
    Uring,
    /// `recvmmsg`, which works everywhere.
    Mmsg,
}

impl Io {
    /// The name used in flags, logs and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uring => "uring",
            Self::Mmsg => "mmsg",
        }
    }
}

/// Receives from several sockets, in turn, so that a flood on one can't starve the others.
///
/// Datagrams are lent to a callback and their buffers reused at once, so intake
/// never depends on what the caller does with its copies. A receiver stays on the
/// thread that made it.
pub struct Receiver {
    backend: Backend,
    event_fd: EventFd,
}

enum Backend {
    Uring(Box<UringReceiver>),
    Mmsg(MmsgReceiver),
}

impl Receiver {
    /// Starts receiving. Waking `event_fd` ends a [`Self::wait`].
    ///
    /// [`Io::Uring`] can fail even after [`probe_uring`](crate::probe_uring) has
    /// passed, since each ring counts against the locked-memory limit.
    pub fn new(listeners: &[Listener], io: Io, event_fd: EventFd) -> io::Result<Self> {
        let sockets: Vec<_> = listeners.iter().map(Listener::shared).collect();
        let backend = match io {
            Io::Uring => UringReceiver::new(&sockets, &event_fd)
                .map(|receiver| Backend::Uring(Box::new(receiver)))
                .map_err(|cause| io::Error::new(cause.kind(), UringUnavailable(cause)))?,
            Io::Mmsg => Backend::Mmsg(MmsgReceiver::new(&sockets)),
        };
        Ok(Self { backend, event_fd })
    }

    /// Hands up to `max` waiting datagrams to `each`, and returns how many. Never blocks.
    ///
    /// Transient errors are handled here, so an error means that a socket is unusable.
    pub fn receive(&mut self, max: usize, each: impl FnMut(Datagram<'_>)) -> io::Result<usize> {
        match &mut self.backend {
            Backend::Uring(backend) => backend.receive(max, each),
            Backend::Mmsg(backend) => backend.receive(max, each),
        }
    }

    /// Sleeps until a datagram is waiting, the eventfd is woken or `timeout` has
    /// passed. It may return sooner.
    pub fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        // Capped at a day, the timeout fits the kernel's types.
        let timeout = timeout.min(Duration::from_secs(86_400));
        let slept = self.event_fd.sleep_in(|| match &mut self.backend {
            Backend::Uring(backend) => backend.wait(timeout),
            Backend::Mmsg(backend) => backend.wait(&self.event_fd, timeout),
        });
        slept.unwrap_or(Ok(()))
    }

    /// Stops reading the sockets. [`Self::receive`] still delivers the datagrams that
    /// were read already, and then returns 0. The rest stay in the sockets, for a
    /// process that shares or inherits them.
    pub fn stop_intake(&mut self) -> io::Result<()> {
        match &mut self.backend {
            Backend::Uring(backend) => backend.stop_intake()?,
            Backend::Mmsg(backend) => backend.stop_intake(),
        }
        Ok(())
    }
}
