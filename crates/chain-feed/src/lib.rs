//! Keeps a [`Chain`] up to date from a Solana node's JSON-RPC.
//!
//! A [`Feed`] has two jobs, each for a thread of its own: [`Feed::poll`] follows the chain's
//! tip, and [`Feed::look_up`] reads accounts. Both block on the node, and are told the time.
//! While either has a [`Problem`], the rules that need a feed are off.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod history;
mod leader;
mod node;
mod problem;
mod tip;

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sigverify_chain::{Chain, Lookups, Rule, Snapshot};
use sigverify_stakes::Rpc;

pub use node::CallCounts;
use node::Node;
pub use problem::{Cause, Problem};
use tip::Tip;

/// Where the state comes from.
#[derive(Clone)]
pub struct Settings {
    /// The node to follow.
    pub rpc: Rpc,
    /// The validator whose leader slots matter.
    pub leader: Option<[u8; 32]>,
    /// The cluster that the node must belong to.
    pub genesis_hash: Option<[u8; 32]>,
    /// Without `genesis_hash`, it must belong to this node's cluster. Without either,
    /// it must stay in the one where it was first seen.
    pub reference: Option<Rpc>,
    /// The most calls a second for account look-ups.
    pub lookup_rate: NonZeroU32,
}

impl Settings {
    /// A slower answer is of no use to a waiting transaction, and counts as a failure.
    const TIMEOUT: Duration = Duration::from_secs(2);

    /// With 100 keys in each call, that is four times the payers that mainnet has in a second.
    pub const DEFAULT_LOOKUP_RATE: NonZeroU32 = NonZeroU32::new(20).unwrap();

    /// Follows the node at `url`. It connects to nothing yet.
    pub fn new(url: &str) -> anyhow::Result<Self> {
        Ok(Self {
            rpc: Rpc::with_idle_connections(url, Self::TIMEOUT, 2)?,
            leader: None,
            genesis_hash: None,
            reference: None,
            lookup_rate: Self::DEFAULT_LOOKUP_RATE,
        })
    }
}

/// The connection between a node and a [`Chain`].
pub struct Feed {
    chain: Arc<Chain>,
    node: Node,
    lookup_rate: NonZeroU32,
    tip: Mutex<Tip>,
    /// Whether the node serves `getMultipleAccounts`.
    has_full_api: AtomicBool,
    problems: Mutex<Problems>,
}

#[derive(Default)]
struct Problems {
    poll: Option<Problem>,
    look_up: Option<Problem>,
}

impl Feed {
    /// How often to call [`Self::poll`]: twice a slot.
    pub const POLL_INTERVAL: Duration = Duration::from_millis(200);

    /// It asks the node nothing yet.
    pub fn new(settings: &Settings, chain: Arc<Chain>) -> Self {
        Self {
            chain,
            node: Node::new(settings.rpc.clone()),
            lookup_rate: settings.lookup_rate,
            tip: Mutex::new(Tip::new(settings)),
            has_full_api: AtomicBool::new(false),
            problems: Mutex::default(),
        }
    }

    /// Reads the tip and publishes a snapshot. `now` is on the clock of the chain's readers.
    pub fn poll(&self, now: Duration) -> Result<(), Problem> {
        let result = lock(&self.tip).read(&self.node, now);
        if let Ok(snapshot) = &result {
            (self.has_full_api).store(snapshot.blockhashes.is_some(), Relaxed);
        }
        let mut problems = lock(&self.problems);
        problems.poll = result.as_ref().err().cloned();
        let snapshot = result.ok().filter(|_| problems.look_up.is_none());
        self.chain.publish(snapshot.unwrap_or_default());
        problems.poll.clone().map_or(Ok(()), Err)
    }

    /// The most keys for one [`Self::look_up`], as of the last poll.
    pub fn keys_per_lookup(&self) -> usize {
        match self.has_full_api.load(Relaxed) {
            true => Lookups::MAX_KEYS,
            false => 1,
        }
    }

    /// How long to leave between look-ups.
    pub fn lookup_interval(&self) -> Duration {
        Duration::from_secs(1) / self.lookup_rate.get()
    }

    /// Reads up to [`Self::keys_per_lookup`] accounts in one call. After a failure the
    /// rules stay off until a look-up works, so try again with any key.
    pub fn look_up(&self, keys: &[[u8; 32]], now: Duration) -> Result<(), Problem> {
        let accounts = match (self.has_full_api.load(Relaxed), keys) {
            (false, [key, ..]) => self.node.balance(key).map(|account| vec![account]),
            _ => self.node.accounts(keys),
        };
        let mut problems = lock(&self.problems);
        problems.look_up = accounts.as_ref().err().cloned();
        let accounts = accounts.inspect_err(|_| self.chain.publish(Snapshot::default()))?;
        for (key, account) in keys.iter().zip(&accounts) {
            self.chain.set_account(key, account, nanos(now));
        }
        Ok(())
    }

    /// Why the rules are off, if the last poll or look-up failed.
    pub fn problem(&self) -> Option<Problem> {
        let problems = lock(&self.problems);
        problems.poll.clone().or_else(|| problems.look_up.clone())
    }

    /// The rules that are on.
    pub fn rules(&self, now: Duration) -> Vec<Rule> {
        let view = self.chain.view(nanos(now));
        Vec::from_iter(Rule::ALL.iter().copied().filter(|&rule| view.is_on(rule)))
    }

    /// The chain that it writes to.
    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    /// How many calls it has made.
    pub fn calls(&self) -> CallCounts {
        self.node.counts()
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
