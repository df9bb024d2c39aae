//! The chain rules, applied to recorded transactions as the chain stands now.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Context;
use sigverify_chain::{Chain, Reason, Rule};
use sigverify_chain_feed::{Cause, Feed, Problem, Settings};
use sigverify_stakes::Rpc;
use sigverify_transaction::Transaction;

use crate::config::PublicKey;

const FAILED: &str = "cannot rely on --chain-rpc";

/// How often a call is tried. A refused look-up is tried again with fewer keys, and this many
/// tries are enough to find any provider's limit.
const ATTEMPTS: usize = 10;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Also say which valid transactions cannot land, or may not, by asking this JSON-RPC node
    #[arg(long, value_name = "URL")]
    chain_rpc: Option<String>,

    /// With that, doubt every transaction unless this validator leads soon
    #[arg(long, value_name = "PUBLIC_KEY", requires = "chain_rpc")]
    chain_leader: Option<PublicKey>,
}

pub(crate) struct ChainCheck {
    feed: Feed,
    clock: Instant,
    /// The rules turn themselves off when the last poll is old, as it is after a long look-up.
    /// So they are given that poll's time as the present.
    polled_at: Duration,
}

impl Args {
    /// Fails at once if the node is of no use.
    pub(crate) fn connect(&self) -> anyhow::Result<Option<ChainCheck>> {
        let Some(url) = &self.chain_rpc else {
            return Ok(None);
        };
        let mut settings = Settings::new(url).context("--chain-rpc")?;
        settings.rpc = settings.rpc.patient(Rpc::COMMAND_PATIENCE);
        settings.leader = self.chain_leader.map(|key| key.0);
        let check = ChainCheck {
            feed: Feed::new(&settings, Arc::new(Chain::new(rand::random()))),
            clock: Instant::now(),
            polled_at: Duration::ZERO,
        };
        check.feed.poll(check.polled_at).context(FAILED)?;
        Ok(Some(check))
    }
}

impl ChainCheck {
    /// Checks valid transactions in order, and charges each as if it were forwarded.
    pub(crate) fn check(
        &mut self,
        transactions: &[Transaction],
    ) -> anyhow::Result<Vec<Option<Reason>>> {
        let now = self.poll()?;
        self.look_up(&self.unknown_accounts(transactions, now))?;
        let now = self.poll()?;
        let view = self.feed.chain().view(now);
        let check = |transaction: &Transaction| {
            let fingerprint = self.feed.chain().fingerprint(transaction.message());
            let needs = view.needs(&transaction.body(), fingerprint)?;
            let result = view.check(&needs);
            if !result.is_err_and(Reason::is_certain) {
                view.charge(&needs);
            }
            result
        };
        Ok(transactions.iter().map(check).map(Result::err).collect())
    }

    /// The rules that the node supports.
    pub(crate) fn rules(&self) -> String {
        let rules = self.feed.rules(self.polled_at);
        let labels: Vec<_> = rules.into_iter().map(Rule::label).collect();
        labels.join(", ")
    }

    fn unknown_accounts(&self, transactions: &[Transaction], now: u64) -> Vec<[u8; 32]> {
        let view = self.feed.chain().view(now);
        let wanted = transactions.iter().filter_map(|transaction| {
            let body = transaction.body();
            Some(view.lookups(&body, &view.needs(&body, 0).ok()?, None))
        });
        let mut keys: Vec<_> = wanted.flatten().flatten().copied().collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    fn look_up(&self, mut keys: &[[u8; 32]]) -> anyhow::Result<()> {
        while !keys.is_empty() {
            keys = retry(|| {
                let (some, rest) = keys.split_at(keys.len().min(self.feed.keys_per_lookup()));
                let result = self.feed.look_up(some, self.clock.elapsed());
                sleep(self.feed.lookup_interval());
                result.map(|()| rest)
            })?;
        }
        Ok(())
    }

    /// Polls if that is due, and returns the present in nanoseconds.
    fn poll(&mut self) -> anyhow::Result<u64> {
        if self.clock.elapsed() >= self.polled_at + Feed::POLL_INTERVAL {
            self.polled_at = retry(|| {
                let now = self.clock.elapsed();
                let result = self.feed.poll(now).map(|()| now);
                result.inspect_err(|_| sleep(Feed::POLL_INTERVAL))
            })?;
        }
        Ok(self.polled_at.as_nanos() as u64)
    }
}

/// A rate limit is not tried again, since the client has already waited as long as it may.
fn retry<T>(mut call: impl FnMut() -> Result<T, Problem>) -> anyhow::Result<T> {
    for _ in 1..ATTEMPTS {
        match call() {
            Err(problem) if problem.cause() != Cause::RateLimited => {}
            result => return result.context(FAILED),
        }
    }
    call().context(FAILED)
}
