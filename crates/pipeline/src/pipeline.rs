//! Making a pipeline, and changing its policy.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::task::Waker;

use sigverify_chain::Chain;

use crate::activity::{Ledger, Role};
use crate::config::Config;
use crate::destination::Destination;
use crate::handoff::JobSender;
use crate::outlet::Outlet;
use crate::policy::{Policy, PolicySnapshot};
use crate::repeats::Scope;
use crate::shared::Shared;

/// A removed destination may still send what it has queued. If more than this many are doing so,
/// the oldest give their packets up, except those that the latest change removed.
pub(crate) const MAX_REMOVED: usize = 2;

/// What intakes, workers and ledgers are made from.
///
/// Make each of them on the thread that will drive it, so that its memory is near that CPU, and
/// then drop every clone of the `Pipeline`, because workers are finished once no `Pipeline` and no
/// [`Intake`](crate::Intake) is left.
#[derive(Clone)]
pub struct Pipeline {
    pub(crate) config: Config,
    pub(crate) shared: Arc<Shared>,
    pub(crate) to_workers: Arc<JobSender>,
}

/// Opens a pipeline's destinations and sets its policy, from any one thread.
pub struct Control {
    config: Config,
    shared: Arc<Shared>,
    /// The destinations that have no route and may still have packets, oldest first.
    removed: Vec<Destination>,
}

impl Pipeline {
    /// `secret` keys the hashes of packets and sources. Whoever knows it can have another's
    /// packets dropped, so it must be random. With a `chain`, transactions that cannot land are
    /// refused, and doubtful ones share [a rate](Policy::doubtful_rate).
    ///
    /// # Panics
    /// If there is no intake or no worker, or a queue is below its minimum.
    pub fn new(config: &Config, secret: u128, chain: Option<Arc<Chain>>) -> (Self, Control) {
        assert!(config.intakes > 0 && config.workers > 0);
        assert!(config.queue_memory.min(config.destination_memory) >= Config::MIN_QUEUE_MEMORY);
        let shared = Arc::new(Shared::new(config, secret, chain));
        let pipeline = Self {
            config: *config,
            to_workers: Arc::new(JobSender::new(config, &shared.parked)),
            shared: Arc::clone(&shared),
        };
        let control = Control {
            config: *config,
            shared,
            removed: Vec::new(),
        };
        (pipeline, control)
    }

    /// A ledger for one thread that will hold outlets. Of the memory for signatures, intakes get
    /// eight sixteenths, workers one and owners seven. This owner gets the fraction `parts / all`
    /// of the owners' memory.
    pub fn owners_ledger(&self, parts: usize, all: usize) -> Arc<Ledger> {
        let memory = self.config.signature_memory / 16 * 7 * parts / all;
        self.shared.ledger(Role::Owner, memory)
    }
}

impl Control {
    /// Makes a destination, whose outlet goes to the thread that has the waker `owner`.
    /// Destinations with the same `name` share their entries in the repeat table.
    pub fn open(&self, name: &str, owner: Waker) -> Outlet {
        let scope = Scope(self.shared.hasher.hash(name.as_bytes()).max(1));
        let destination = Destination::new(&self.config, scope, owner);
        Outlet::new(&self.config, &self.shared, destination)
    }

    /// Puts a new policy in force. Intakes follow it [when told to](crate::Intake::follow_policy),
    /// and workers and outlets from their next step. A destination to which the policy has no route
    /// is closed, and may not get a route again.
    pub fn set_policy(&mut self, policy: Policy) {
        let old = self.shared.snapshot.load_full();
        let new = Arc::new(PolicySnapshot::new(policy, old.version + 1));
        self.shared.snapshot.store(Arc::clone(&new));
        self.shared.version.store(new.version, Release);

        self.removed
            .retain(|destination| !destination.0.is_abandoned.load(Relaxed));
        let earlier = self.removed.len();
        for destination in old.policy.routes.iter().map(|route| &route.destination) {
            let mut routes = new.policy.routes.iter();
            if !routes.any(|route| route.destination.is(destination)) {
                destination.0.removed_in.store(new.version, Release);
                self.removed.push(destination.clone());
            }
        }
        let excess = self.removed.len().saturating_sub(MAX_REMOVED).min(earlier);
        for destination in self.removed.drain(..excess) {
            destination.0.is_abandoned.store(true, Relaxed);
        }
    }
}
