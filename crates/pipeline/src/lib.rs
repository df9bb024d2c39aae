//! The packet pipeline of sigverifyd, without sockets or a clock.
//!
//! ```text
//!  Intake                                                       Worker
//!  rules → parse → chain rules → repeats → fair queue ─batches→ verify → a fair queue for each Destination
//! ```
//!
//! An [`Intake`] and a [`Worker`] are each driven by one thread, through
//! calls that never block; one thread may drive one of each. Any intake's
//! batch can go to any worker. They allocate, or wait for a lock, only when they
//! are made or reconfigured. The one [`Scheduler`] decides who is served
//! in every queue, and [`Intake::stream_credit`] slows senders that have flow control.
//!
//! Every packet given to [`Intake::accept`] ends in exactly one [`Outcome`].

#![forbid(unsafe_code)]

mod activity;
mod address;
mod arrival;
mod batch;
mod buffer;
mod chain;
mod counters;
mod credit;
mod destination;
mod egress;
mod established;
mod handoff;
mod histogram;
mod intake;
mod intake_queue;
mod limiter_table;
mod memory;
mod observer;
mod parking;
mod policy;
mod pool;
mod range_map;
mod rate;
mod repeats;
mod rules;
mod scheduler;
mod shared;
mod time;
mod worker;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::Receiver;
use sigverify_chain::Chain;

pub use activity::{Activity, SenderClass, SenderStats, SignatureRecord, ThreadActivity, Verdict};
pub use address::SourceAddress;
pub use arrival::{Arrival, Identity};
pub use chain::ChainAction;
pub use counters::{Count, Counter, Counters, Outcome, RefusalReason, Snapshot, Stage, WouldDrop};
pub use credit::CreditRequest;
#[expect(deprecated)]
pub use destination::Outlet;
#[deprecated = "renamed to `SendStatus`"]
pub use destination::SendStatus as Fate;
pub use destination::{
    Destination, DestinationCounters, DestinationState, Listeners, Route, SendStatus,
};
pub use histogram::Latencies;
pub use intake::Intake;
#[deprecated = "renamed to `RejectObserver`"]
pub use observer::RejectObserver as Witness;
pub use observer::{RejectObserver, Rejection};
pub use rate::{Rate, RateLimiter};
pub use rules::{SourceRules, Treatment};
pub use scheduler::{Scheduler, Source};
pub use time::{Clock, Nanos};
pub use worker::{Verify, Worker};

/// Sizes and time limits. Memory is in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// How many intakes will be made.
    pub intakes: usize,
    /// How many workers will be made.
    pub workers: usize,
    /// Each intake's packet pool; at least [`Config::MIN_QUEUE_MEMORY`].
    pub queue_memory: usize,
    /// A packet that has waited this long for a worker is shed. One that came
    /// with [credit](Intake::stream_credit) may wait ten times as long.
    pub queue_wait: Duration,
    /// How long a packet's copies are dropped for. Zero lets them all through.
    pub repeat_window: Duration,
    /// The repeat table's size for each worker. The whole table is rounded
    /// down to a power of two.
    pub repeat_memory: usize,
    /// What each worker adds to each destination's queue; at least [`Config::MIN_QUEUE_MEMORY`].
    pub destination_memory: usize,
    /// A packet that a destination has not sent after this long is given up. One
    /// that came with credit may wait ten times as long, while the destination is sending.
    pub destination_wait: Duration,
}

impl Config {
    /// The smallest queue that has room for a whole batch and more.
    pub const MIN_QUEUE_MEMORY: usize = 2 * batch::MAX_BYTES;

    /// The longest that a packet can wait in the queues, and so the longest that a drain takes.
    pub fn longest_drain(&self) -> Duration {
        let wait = self.queue_wait.saturating_add(self.destination_wait);
        wait.saturating_mul(credit::WAIT_FACTOR as u32)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            intakes: 1,
            workers: 1,
            queue_memory: 16 << 20,
            queue_wait: Duration::from_millis(500),
            repeat_window: Duration::from_secs(2),
            repeat_memory: 16 << 20,
            destination_memory: 1 << 20,
            destination_wait: Duration::from_millis(500),
        }
    }
}

/// What intakes and workers have in common.
///
/// Make each of them on the thread that will drive it, so that its memory is
/// near that CPU, and then drop every clone of this: workers are finished once
/// no `Pipeline` and no [`Intake`] is left.
#[derive(Clone)]
pub struct Pipeline {
    config: Config,
    shared: Arc<shared::Shared>,
    backlogs: Arc<Mutex<egress::Backlogs>>,
    to_workers: Arc<handoff::JobSender>,
    from_intakes: Receiver<handoff::Job>,
}

impl Pipeline {
    /// `secret` keys the hashes of packets and sources. Whoever knows it can
    /// have another's packets dropped, so it must be random.
    ///
    /// # Panics
    /// If there is no intake or no worker, or a queue is below its minimum.
    pub fn new(config: &Config, secret: u128) -> Self {
        Self::with_chain(config, secret, None)
    }

    /// Like [`Pipeline::new`]. With a `chain`, transactions that cannot land are refused,
    /// and doubtful ones share [a rate](SourceRules::with_doubtful_rate).
    pub fn with_chain(config: &Config, secret: u128, chain: Option<Arc<Chain>>) -> Self {
        assert!(config.intakes > 0 && config.workers > 0);
        assert!(config.queue_memory.min(config.destination_memory) >= Config::MIN_QUEUE_MEMORY);
        let (to_workers, from_intakes) =
            crossbeam_channel::bounded(config.intakes * handoff::waiting_limits(config).end());
        Self {
            config: *config,
            shared: Arc::new(shared::Shared::new(config, secret, chain)),
            backlogs: Arc::new(Mutex::new(egress::Backlogs::new(config))),
            to_workers: Arc::new(handoff::JobSender::new(to_workers, config.workers)),
            from_intakes,
        }
    }
}
