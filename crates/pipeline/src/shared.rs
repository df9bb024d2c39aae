//! The state that all of a pipeline's threads share. None of it has a lock.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use arc_swap::ArcSwap;
use polymur_hash::PolymurHash;
use sigverify_chain::Chain;

use crate::chain_rules::ChainRules;
use crate::config::Config;
use crate::copy::SiblingPool;
use crate::credit::Credit;
use crate::established::EstablishedTable;
use crate::limiter_table::LimiterTable;
use crate::parking::ParkedWorkers;
use crate::policy::{Policy, PolicySnapshot};
use crate::pool::CHUNK;
use crate::repeats::RepeatTable;

pub(crate) struct Shared {
    pub hasher: PolymurHash,
    pub repeats: RepeatTable,
    pub established: EstablishedTable,
    pub limiters: LimiterTable,
    pub siblings: SiblingPool,
    pub chain: Option<Arc<ChainRules>>,
    pub parked: Arc<ParkedWorkers>,
    pub snapshot: ArcSwap<PolicySnapshot>,
    /// The version of that snapshot, which is cheaper to look at.
    pub version: AtomicU64,
    /// The version of the snapshot that each worker follows, or `u64::MAX` once it has ended.
    versions: Box<[AtomicU64]>,
}

impl Shared {
    pub(crate) fn new(config: &Config, secret: u128, chain: Option<Arc<Chain>>) -> Self {
        let snapshot = PolicySnapshot::new(Policy::default(), 0);
        Self {
            hasher: PolymurHash::new(secret),
            repeats: RepeatTable::new(config.repeat_memory * config.workers, config.repeat_window),
            established: EstablishedTable::new(),
            limiters: LimiterTable::new(),
            siblings: SiblingPool::new(2 * Self::backlog_size(config) / CHUNK),
            chain: chain.map(|chain| Arc::new(ChainRules::new(chain))),
            parked: Arc::new(ParkedWorkers::new(config.workers)),
            snapshot: ArcSwap::from_pointee(snapshot),
            version: AtomicU64::new(0),
            versions: (0..config.workers).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    /// The bytes that it takes, with this many backlogs whose packets have siblings.
    pub(crate) fn memory(config: &Config, backlogs: usize) -> usize {
        RepeatTable::memory(config.repeat_memory * config.workers, config.repeat_window)
            + EstablishedTable::MEMORY
            + LimiterTable::MEMORY
            + (backlogs + 3) * Self::backlog_size(config) / CHUNK * SiblingPool::EACH
    }

    /// The size of each destination's pool. All acknowledged transactions may wait in any one.
    pub(crate) fn backlog_size(config: &Config) -> usize {
        config.workers * config.destination_memory + config.stream_intakes * Credit::reserve(config)
    }

    /// The latest snapshot, unless that is `current`.
    #[inline]
    pub(crate) fn snapshot_after(&self, current: &PolicySnapshot) -> Option<Arc<PolicySnapshot>> {
        (self.version.load(Acquire) > current.version).then(|| self.snapshot.load_full())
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
