//! A timeout that many sleeps share.
//!
//! If poll(2) is given a timeout that ends before the scheduler's next tick, the kernel programs
//! the CPU's timer when the sleep begins, and again when a packet ends it. In a virtual machine,
//! each of those is an exit to the hypervisor. A timerfd(2) stays set from one sleep to the next.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

/// How late the alarm may ring. It is the kernel's default slack for a timeout.
const SLACK: Duration = Duration::from_micros(50);

/// A longer timeout is cut to this, so that every time fits the kernel's type and ours.
const LONGEST: Duration = Duration::from_secs(86_400);

/// A descriptor that becomes readable when a sleep should end. Only one thread uses it.
#[derive(Debug)]
pub(crate) struct Alarm {
    timer: OwnedFd,
    made: Instant,
    /// When the timer expires, in nanoseconds since `made`.
    rings_at: AtomicU64,
}

impl Alarm {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            made: Instant::now(),
            rings_at: AtomicU64::new(0),
        })
    }

    /// Makes the alarm ring in the second half of `timeout`, which must not be zero. If it is set
    /// for such a time already, this makes no system call.
    pub(crate) fn ring_within(&self, timeout: Duration) -> io::Result<()> {
        let (now, timeout) = (self.made.elapsed(), timeout.min(LONGEST));
        let rings_at = Duration::from_nanos(self.rings_at.load(Relaxed));
        if now + timeout / 2 < rings_at && rings_at <= now + timeout + SLACK {
            return Ok(());
        }
        let once = Itimerspec {
            it_interval: Timespec::default(),
            it_value: timeout.try_into().map_err(io::Error::other)?,
        };
        // Setting the timer also forgets that it has expired, so it never needs to be read.
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        self.rings_at
            .store((now + timeout).as_nanos() as u64, Relaxed);
        Ok(())
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use rustix::time::timerfd_gettime;

    use super::*;

    #[test]
    fn it_is_set_again_only_if_it_would_ring_late_or_in_the_first_half() {
        let alarm = Alarm::new().unwrap();
        let minutes_left = |minutes: u64| {
            alarm
                .ring_within(Duration::from_secs(60 * minutes))
                .unwrap();
            let left = timerfd_gettime(&alarm).unwrap().it_value;
            (left.tv_sec + 59) / 60
        };
        assert_eq!([10, 19, 21, 20].map(minutes_left), [10, 10, 21, 20]);
        assert_eq!(minutes_left(u64::MAX / 60), 24 * 60);
    }
}
