//! Waking a thread that sleeps on file descriptors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Wake, Waker};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;
use smallvec::SmallVec;

use crate::alarm::Alarm;

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const NOTIFIED: u8 = 2;

/// Parks and unparks a thread on an eventfd(2), so that the thread can wait for
/// sockets at the same time.
///
/// One thread waits, and any thread may wake it. Waking a thread that is not asleep
/// makes no system call, and ends its next wait at once. Memory written before a
/// wake-up is visible after the wait that it ends. A wait may also end spuriously.
#[derive(Clone, Debug)]
pub struct EventFd(Arc<Shared>);

// Two cores write to this, so it gets a cache line of its own.
#[derive(Debug)]
#[repr(align(64))]
struct Shared {
    state: AtomicU8,
    event: OwnedFd,
    alarm: Alarm,
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(NOTIFIED, Ordering::AcqRel) == ASLEEP {
            // The write fails only once the counter has reached 2^64 - 2.
            let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
        }
    }
}

impl EventFd {
    /// Makes an eventfd with no wake-up pending.
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(Shared {
            state: AtomicU8::new(AWAKE),
            event: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            alarm: Alarm::new()?,
        })))
    }

    /// Ends the current wait, or else the next one.
    pub fn wake(&self) {
        self.0.wake_by_ref();
    }

    /// A waker that calls [`Self::wake`].
    pub fn waker(&self) -> Waker {
        Waker::from(Arc::clone(&self.0))
    }

    /// Sleeps until a wake-up, or for up to `timeout`. A thread that also
    /// waits for sockets uses [`Self::sleep_in`] instead.
    pub fn wait(&self, timeout: Duration) {
        self.sleep_in(|| drop(self.poll([], timeout, |_| ())));
    }

    /// Runs `sleep`, unless a wake-up has come since the last wait.
    ///
    /// `sleep` must return when this descriptor becomes readable, as [`Self::poll`] does.
    pub fn sleep_in<T>(&self, sleep: impl FnOnce() -> T) -> Option<T> {
        let notified = self.0.state.swap(ASLEEP, Ordering::AcqRel) == NOTIFIED;
        let result = (!notified).then(sleep);
        // Unlike a store, a swap acquires the writes of a thread that woke us meanwhile.
        self.0.state.swap(AWAKE, Ordering::AcqRel);
        result
    }

    /// Blocks until this descriptor or one of `sockets` is readable, or for up to `timeout`.
    /// `on_readable` gets the position of each socket that is. An error is one that will not pass.
    pub fn poll<'a>(
        &'a self,
        sockets: impl IntoIterator<Item = BorrowedFd<'a>>,
        timeout: Duration,
        on_readable: impl FnMut(usize),
    ) -> io::Result<()> {
        let watch = |descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN);
        let mut watched: SmallVec<[_; 16]> = sockets.into_iter().map(watch).collect();
        let socket_count = watched.len();
        watched.push(watch(self.as_fd()));
        if !timeout.is_zero() {
            self.0.alarm.ring_within(timeout)?;
            watched.push(watch(self.0.alarm.as_fd()));
        }
        let at_once = timeout.is_zero().then(Timespec::default);
        match poll(&mut watched, at_once.as_ref()) {
            // After a signal or a lack of memory nothing is ready, and the caller sleeps again.
            Ok(_) | Err(Errno::INTR | Errno::NOMEM) => {}
            Err(error) => return Err(error.into()),
        }
        let is_ready = |position: &usize| !watched[*position].revents().is_empty();
        (0..socket_count).filter(is_ready).for_each(on_readable);
        if is_ready(&socket_count) {
            // Reading resets the eventfd's counter, so that the next poll blocks again.
            _ = rustix::io::read(self, &mut [0; 8]);
        }
        Ok(())
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.event.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;
    use std::thread;
    use std::time::Instant;

    use super::*;

    const LONG: Duration = Duration::from_secs(30);

    #[test]
    fn waking_a_running_thread_skips_the_kernel_and_ends_one_wait() {
        let event = EventFd::new().unwrap();
        event.wake();
        event.wake();
        assert!(rustix::io::read(&event, &mut [0; 8]).is_err());
        assert_eq!(event.sleep_in(|| ()), None);

        // The alarm that ended the first wait must not end the second.
        for _ in 0..2 {
            let start = Instant::now();
            event.wait(Duration::from_millis(20));
            assert!(start.elapsed() >= Duration::from_millis(20));
        }
    }

    #[test]
    fn no_wake_up_is_lost_between_two_threads_taking_turns() {
        let events = [EventFd::new().unwrap(), EventFd::new().unwrap()];
        let turn = AtomicU32::new(0);
        let play = |me: usize| {
            let other = events[1 - me].waker();
            for my_turn in (me as u32..4000).step_by(2) {
                let start = Instant::now();
                while turn.load(Ordering::Relaxed) != my_turn {
                    events[me].wait(LONG);
                }
                turn.store(my_turn + 1, Ordering::Relaxed);
                other.wake_by_ref();
                assert!(start.elapsed() < LONG, "slept through a wake-up");
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| play(0));
            play(1);
        });
    }
}
