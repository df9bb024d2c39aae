//! Keeps a [`Chain`] up to date from a Solana node's JSON-RPC.
//!
//! A [`Feed`] has two jobs, each for a thread of its own: [`Feed::poll`] follows the chain's tip,
//! and [`Feed::look_up`] reads accounts. Both block on the node, and are told the time. After a
//! [`Problem`], the rules stay on until their snapshot lapses, unless the node is of another
//! cluster.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod history;
mod leader;
mod node;
mod problem;
mod progress;
mod tip;

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sigverify_chain::{Chain, Rule};
use sigverify_stakes::Rpc;

pub use node::CallCounts;
use node::Node;
pub use problem::{Cause, Problem};
use tip::Tip;

/// A look-up's reply may be this many slots older than the snapshot, since polls go on meanwhile.
const MAX_LOOKUP_AGE: u64 = 2;

/// Where the state comes from.
#[derive(Clone)]
pub struct Settings {
    /// The node to follow.
    pub rpc: Rpc,
    /// The validator whose leader slots matter.
    pub leader: Option<[u8; 32]>,
    /// The cluster that the node must belong to.
    pub genesis_hash: Option<[u8; 32]>,
    /// Without `genesis_hash`, the followed node must be in the same cluster as this one. Without
    /// either, it must stay in the cluster where it was first seen.
    pub reference: Option<Rpc>,
    /// The most calls a second for account look-ups.
    pub lookup_rate: NonZeroU32,
}

impl Settings {
    /// A slower answer is too old to be of use, and counts as a failure.
    const TIMEOUT: Duration = Duration::from_secs(2);

    /// With 100 keys in each call, that is four times the payers that mainnet has in a second.
    pub const DEFAULT_LOOKUP_RATE: NonZeroU32 = NonZeroU32::new(20).unwrap();

    /// Follows the node at `url`. It connects to nothing yet.
    pub fn new(url: &str) -> anyhow::Result<Self> {
        Ok(Self {
            rpc: Rpc::new(url, Self::TIMEOUT)?,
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
    /// Copies of what the tip knows, so that a look-up never waits for a poll.
    is_minimal: AtomicBool,
    slot: AtomicU64,
    problem: Mutex<Option<Problem>>,
}

impl Feed {
    /// How often to call [`Self::poll`]. Solana's public endpoints allow 40 calls of one
    /// method in ten seconds, and 100 in all.
    pub const POLL_INTERVAL: Duration = Duration::from_millis(300);

    /// Makes a feed, without calling the node yet.
    pub fn new(settings: &Settings, chain: Arc<Chain>) -> Self {
        Self {
            chain,
            node: Node::new(settings.rpc.clone()),
            lookup_rate: settings.lookup_rate,
            tip: Mutex::new(Tip::new(settings)),
            is_minimal: AtomicBool::new(false),
            slot: AtomicU64::new(0),
            problem: Mutex::default(),
        }
    }

    /// Reads the tip and publishes a snapshot. `now` is on the clock of the chain's readers.
    pub fn poll(&self, now: Duration) -> Result<(), Problem> {
        let mut tip = lock(&self.tip);
        let result = tip.poll(&self.node, &self.chain, now);
        self.is_minimal.store(tip.is_minimal, Relaxed);
        self.slot.store(tip.slot(), Relaxed);
        *lock(&self.problem) = result.clone().err();
        result
    }

    /// The first slot of the window that the validator was leading at the last poll. The validator
    /// is [`Settings::leader`], or else the node. This waits for a poll that is under way.
    pub fn leader_window(&self) -> Option<u64> {
        lock(&self.tip).leader_window()
    }

    /// The most keys for one [`Self::look_up`], as far as the node has shown.
    pub fn keys_per_lookup(&self) -> usize {
        if self.is_minimal.load(Relaxed) {
            1
        } else {
            self.node.max_keys()
        }
    }

    /// How long to leave between look-ups.
    pub fn lookup_interval(&self) -> Duration {
        Duration::from_secs(1) / self.lookup_rate.get()
    }

    /// Reads up to [`Self::keys_per_lookup`] accounts in one call, which is sent at `now`. After an
    /// error, the chain's table is left as it was.
    pub fn look_up(&self, keys: &[[u8; 32]], now: Duration) -> Result<(), Problem> {
        let reply = match keys {
            [key] if self.is_minimal.load(Relaxed) => self.node.balance(key),
            _ => self.node.accounts(keys),
        };
        let (slot, accounts) =
            reply.inspect_err(|problem| *lock(&self.problem) = Some(problem.clone()))?;
        if self.slot.load(Relaxed).saturating_sub(slot) > MAX_LOOKUP_AGE {
            return Err(Problem::new(
                Cause::Stale,
                "it read the accounts at an old slot",
            ));
        }
        for (key, account) in keys.iter().zip(&accounts) {
            self.chain.set_account(key, account, nanos(now));
        }
        Ok(())
    }

    /// What the last poll, or a look-up since then, found wrong.
    pub fn problem(&self) -> Option<Problem> {
        lock(&self.problem).clone()
    }

    /// The rules that are on.
    pub fn rules(&self, now: Duration) -> Vec<Rule> {
        let view = self.chain.view(nanos(now));
        Rule::ALL
            .iter()
            .copied()
            .filter(|&rule| view.is_on(rule))
            .collect()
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
