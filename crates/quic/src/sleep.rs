//! One thread's wait for its servers and pools.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sigverify_host::EventFd;

use crate::socket::Socket;

/// The sockets that end a thread's next sleep, and the time at which it ends anyway.
///
/// Servers and pools read only the sockets that a sleep has found readable. So a busy thread
/// also sleeps between its steps, although for no time.
pub struct Sleep {
    sockets: Vec<Arc<Socket>>,
    deadline: Instant,
}

impl Sleep {
    /// A sleep of at most `timeout`.
    pub fn new(timeout: Duration) -> Self {
        Self {
            sockets: Vec::new(),
            deadline: Instant::now() + timeout,
        }
    }

    pub(crate) fn watch(&mut self, socket: &Arc<Socket>) {
        self.sockets.push(Arc::clone(socket));
    }

    pub(crate) fn end_by(&mut self, time: Instant) {
        self.deadline = self.deadline.min(time);
    }

    /// How long the sleep would last from now.
    pub fn timeout(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Returns when a socket is readable, `event` is woken or the time is over. It may return sooner.
    pub fn run(self, event: &EventFd) {
        let poll = |timeout| {
            let sockets = self.sockets.iter().map(AsFd::as_fd);
            _ = event.poll(sockets, timeout, |ready| {
                self.sockets[ready].mark_readable()
            });
        };
        let timeout = self.timeout();
        let has_slept = !timeout.is_zero() && event.sleep_in(|| poll(timeout)).is_some();
        if !has_slept && !self.sockets.is_empty() {
            poll(Duration::ZERO);
        }
    }
}
