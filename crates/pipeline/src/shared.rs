//! The state that all of a pipeline's threads share. None of it has a lock.

use std::array;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use polymur_hash::PolymurHash;
use sigverify_chain::Chain;

use crate::Config;
use crate::chain::ChainRules;
use crate::credit::DepartureTable;
use crate::destination::Listeners;
use crate::established::EstablishedTable;
use crate::limiter_table::LimiterTable;
use crate::repeats::{RepeatTable, Scope};

pub(crate) struct Shared {
    pub hasher: PolymurHash,
    pub repeats: RepeatTable,
    pub established: EstablishedTable,
    pub limiters: LimiterTable,
    pub departures: DepartureTable,
    pub routing: Routing,
    pub chain: Option<Arc<ChainRules>>,
}

impl Shared {
    pub fn new(config: &Config, secret: u128, chain: Option<Arc<Chain>>) -> Self {
        Self {
            hasher: PolymurHash::new(secret),
            repeats: RepeatTable::new(config.repeat_memory * config.workers, config.repeat_window),
            established: EstablishedTable::new(),
            limiters: LimiterTable::new(),
            departures: DepartureTable::new(config.intakes),
            routing: Routing::new(config.workers),
            chain: chain.map(|chain| Arc::new(ChainRules::new(chain, config.intakes))),
        }
    }

    pub fn memory(config: &Config) -> usize {
        RepeatTable::memory(config.repeat_memory * config.workers, config.repeat_window)
            + EstablishedTable::MEMORY
            + LimiterTable::MEMORY
            + DepartureTable::memory(config.intakes)
    }
}

/// What workers tell intakes about the destinations.
pub(crate) struct Routing {
    /// By listener, the destinations of its unstaked senders and of its staked ones.
    scopes: [[AtomicU64; 2]; Listeners::MAX],
    /// By worker, the listeners that have a destination which is not down.
    available: Box<[AtomicU64]>,
    /// The listeners whose destinations all have a rate limit.
    capped: AtomicU64,
    workers_made: AtomicUsize,
}

impl Routing {
    fn new(workers: usize) -> Self {
        Self {
            scopes: array::from_fn(|_| Default::default()),
            available: (0..workers).map(|_| AtomicU64::new(0)).collect(),
            capped: AtomicU64::new(0),
            workers_made: AtomicUsize::new(0),
        }
    }

    /// Returns the index to give to [`Routing::set_available`].
    pub fn add_worker(&self) -> usize {
        self.workers_made.fetch_add(1, Relaxed) % self.available.len()
    }

    #[inline]
    pub fn scope(&self, listener: usize, is_staked: bool) -> Scope {
        Scope(self.scopes[listener][usize::from(is_staked)].load(Relaxed))
    }

    pub fn set_scopes(&self, scopes: &[[Scope; 2]; Listeners::MAX]) {
        for (shared, scope) in self.scopes.iter().flatten().zip(scopes.as_flattened()) {
            shared.store(scope.0, Relaxed);
        }
    }

    pub fn is_available(&self, listener: usize) -> bool {
        let mut workers = self.available.iter();
        listener < Listeners::MAX && workers.any(|set| set.load(Relaxed) >> listener & 1 == 1)
    }

    pub fn is_capped(&self, listener: usize) -> bool {
        listener < Listeners::MAX && self.capped.load(Relaxed) >> listener & 1 == 1
    }

    /// `uncapped` are the senders that have a destination without a rate limit.
    pub fn set_uncapped(&self, uncapped: Listeners) {
        let capped = !uncapped.whole();
        // Every worker reports this at every step, and a store would take the line from the rest.
        if self.capped.load(Relaxed) != capped {
            self.capped.store(capped, Relaxed);
        }
    }

    pub fn set_available(&self, worker: usize, listeners: Listeners) {
        self.available[worker].store(listeners.whole(), Relaxed);
    }
}
