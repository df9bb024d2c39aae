//! The state that all of a pipeline's threads share. None of it has a lock.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use arc_swap::ArcSwap;
use polymur_hash::PolymurHash;
use sigverify_base::{RateLimiter, Table};
use sigverify_chain::Chain;

use crate::activity::{Ledger, Role};
use crate::config::Config;
use crate::copy::SiblingPool;
use crate::credit::Credit;
use crate::doubtful_rate::DoubtfulRate;
use crate::established::EstablishedTable;
use crate::parking::ParkedWorkers;
use crate::policy::{Policy, PolicySnapshot};
use crate::pool::CHUNK;
use crate::repeats::RepeatTable;

pub(crate) struct Shared {
    pub hasher: PolymurHash,
    pub repeats: RepeatTable,
    pub established: EstablishedTable,
    pub limiters: Table<RateLimiter>,
    pub siblings: SiblingPool,
    pub chain: Option<Arc<Chain>>,
    pub doubtful_rate: DoubtfulRate,
    pub parked: Arc<ParkedWorkers>,
    pub snapshot: ArcSwap<PolicySnapshot>,
    /// The version of `snapshot`, which is cheaper to load than the snapshot itself.
    pub version: AtomicU64,
    /// The version of the snapshot that each worker follows, or `u64::MAX` if it does not run.
    versions: Box<[AtomicU64]>,
}

impl Shared {
    pub(crate) fn new(config: &Config, secret: u128, chain: Option<Arc<Chain>>) -> Self {
        let snapshot = PolicySnapshot::new(Policy::default(), 0);
        Self {
            hasher: PolymurHash::new(secret),
            repeats: RepeatTable::new(config.repeat_memory * config.workers, config.repeat_window),
            established: EstablishedTable::new(),
            limiters: Table::default(),
            siblings: SiblingPool::new(2 * Self::backlog_size(config) / CHUNK),
            chain,
            doubtful_rate: DoubtfulRate::default(),
            parked: Arc::new(ParkedWorkers::new(config.workers)),
            snapshot: ArcSwap::from_pointee(snapshot),
            version: AtomicU64::new(0),
            versions: (0..config.verifiers()).map(|_| u64::MAX.into()).collect(),
        }
    }

    /// The bytes that the shared state takes, if this many `backlogs` are full of packets that have
    /// siblings.
    pub(crate) fn memory(config: &Config, backlogs: usize) -> usize {
        RepeatTable::memory(config.repeat_memory * config.workers, config.repeat_window)
            + EstablishedTable::MEMORY
            + 2 * Table::<RateLimiter>::MEMORY
            + (backlogs + 3) * Self::backlog_size(config) / CHUNK * SiblingPool::EACH
    }

    /// The size of each destination's pool. Each pool has room for all acknowledged transactions,
    /// since they may all wait for one destination.
    pub(crate) fn backlog_size(config: &Config) -> usize {
        config.workers * config.destination_memory + config.stream_intakes * Credit::reserve(config)
    }

    /// The ledger for a role of the calling thread.
    pub(crate) fn ledger(&self, role: Role, history_memory: usize) -> Arc<Ledger> {
        // A thread's first view of the chain allocates, so take one now, before any packet comes.
        drop(self.chain.as_ref().map(|chain| chain.view(0)));
        Arc::new(Ledger::new(role, &self.hasher, history_memory))
    }

    /// The latest snapshot, unless its version is `current`.
    #[inline]
    pub(crate) fn snapshot_after(&self, current: u64) -> Option<Arc<PolicySnapshot>> {
        (self.version.load(Acquire) > current).then(|| self.snapshot.load_full())
    }

    /// Promises that the worker will send no more parcels by an older snapshot than `version`.
    pub(crate) fn set_version(&self, worker: usize, version: u64) {
        self.versions[worker].store(version, Release);
    }

    pub(crate) fn have_workers_reached(&self, version: u64) -> bool {
        let mut versions = self.versions.iter();
        versions.all(|followed| followed.load(Acquire) >= version)
    }
}
