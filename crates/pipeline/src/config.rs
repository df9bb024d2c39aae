//! The sizes and time limits that are fixed when a pipeline is made.

use std::time::Duration;

/// How many times `destination_wait` a packet may wait where that limit is too short to be fair:
/// for its one turn at a slow destination, and while a destination is being closed. An acknowledged
/// transaction never expires, but after this long it goes ahead of its sender's better-paying ones.
pub(crate) const WAIT_FACTOR: u32 = 10;

/// Sizes and time limits. Memory is in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// How many intakes will be made.
    pub intakes: usize,
    /// How many of those intakes will be given streams.
    pub stream_intakes: usize,
    /// How many workers will be made.
    pub workers: usize,
    /// How many more workers will be made only to [help](crate::Worker::help) an intake.
    pub helpers: usize,
    /// How many threads will own destinations.
    pub owners: usize,
    /// The memory for the outcomes of recent signatures, in all threads together. With zero, none
    /// are recorded.
    pub signature_memory: usize,
    /// Each intake's packet pool; at least [`Config::MIN_QUEUE_MEMORY`].
    pub queue_memory: usize,
    /// A datagram that has waited this long for a worker is shed.
    pub queue_wait: Duration,
    /// How long a packet's copies are dropped for. Zero lets them all through.
    pub repeat_window: Duration,
    /// The repeat table's size for each worker. The whole table is rounded
    /// down to a power of two.
    pub repeat_memory: usize,
    /// What each worker adds to each destination's queue; at least [`Config::MIN_QUEUE_MEMORY`].
    pub destination_memory: usize,
    /// A datagram that a destination has not sent after this long is given up, and so is a
    /// stream whose destination has been down for this long.
    pub destination_wait: Duration,
}

impl Config {
    /// The smallest queue that has room for a whole batch and more.
    pub const MIN_QUEUE_MEMORY: usize = 256 << 10;

    pub(crate) fn verifiers(&self) -> usize {
        self.workers + self.helpers
    }

    /// The longest that a drain takes.
    pub fn longest_drain(&self) -> Duration {
        let wait = self.queue_wait.saturating_add(self.destination_wait);
        wait.saturating_mul(WAIT_FACTOR)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            intakes: 1,
            stream_intakes: 0,
            workers: 1,
            helpers: 0,
            owners: 1,
            signature_memory: 16 << 20,
            queue_memory: 16 << 20,
            queue_wait: Duration::from_millis(500),
            repeat_window: Duration::from_secs(2),
            repeat_memory: 16 << 20,
            destination_memory: 1 << 20,
            destination_wait: Duration::from_millis(500),
        }
    }
}
