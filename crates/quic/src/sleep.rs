//! One thread's wait for its servers and pools.

use std::iter::once;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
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

    /// Returns when a socket is readable, `event` is woken or the time is over.
    pub fn run(self, event: &EventFd) {
        let sockets = self.sockets.iter();
        let sockets = sockets.map(|socket| PollFd::new(socket, PollFlags::IN));
        let mut watched: Vec<_> = once(PollFd::new(event, PollFlags::IN))
            .chain(sockets)
            .collect();
        // After a signal or a lack of memory nothing is ready, and the caller sleeps again.
        let mut wait = |time| _ = poll(&mut watched, Timespec::try_from(time).ok().as_ref());
        let time = self.deadline.saturating_duration_since(Instant::now());
        let has_slept = !time.is_zero() && event.sleep_in(|| wait(time)).is_some();
        if !has_slept && !self.sockets.is_empty() {
            wait(Duration::ZERO);
        }
        let mut ready = watched.iter().map(|entry| !entry.revents().is_empty());
        if ready.next() == Some(true) {
            event.clear();
        }
        for (socket, _) in self.sockets.iter().zip(ready).filter(|(_, ready)| *ready) {
            socket.mark_readable();
        }
    }
}
