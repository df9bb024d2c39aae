//! The chain rules, applied to recorded transactions as the chain stands now.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Context;
use sigverify_chain::{Chain, Reason, Rule};
use sigverify_chain_feed::{Feed, Settings};
use sigverify_transaction::Transaction;

use crate::config::PublicKey;

const FAILED: &str = "cannot rely on --chain-rpc";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Also say which valid transactions cannot land, or may not, by asking this JSON-RPC node
    #[arg(long, value_name = "URL")]
    chain_rpc: Option<String>,

    /// With that, doubt every transaction unless this validator leads soon
    #[arg(long, value_name = "PUBLIC_KEY", requires = "chain_rpc")]
    chain_leader: Option<PublicKey>,
}

pub struct ChainCheck {
    feed: Feed,
    clock: Instant,
    /// The last poll's time stands for the present, since the rules were on then.
    polled_at: Duration,
}

impl Args {
    /// Fails at once if the node is of no use.
    pub fn connect(&self) -> anyhow::Result<Option<ChainCheck>> {
        let Some(url) = &self.chain_rpc else {
            return Ok(None);
        };
        let mut settings = Settings::new(url).context("--chain-rpc")?;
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
    pub fn check(&mut self, transactions: &[Transaction]) -> anyhow::Result<Vec<Option<Reason>>> {
        let now = self.poll()?;
        for keys in self
            .unknown_accounts(transactions, now)
            .chunks(self.feed.keys_per_lookup())
        {
            (self.feed.look_up(keys, self.clock.elapsed())).context(FAILED)?;
            sleep(self.feed.lookup_interval());
        }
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
    pub fn rules(&self) -> String {
        let rules = self.feed.rules(self.polled_at);
        Vec::from_iter(rules.into_iter().map(Rule::label)).join(", ")
    }

    fn unknown_accounts(&self, transactions: &[Transaction], now: u64) -> Vec<[u8; 32]> {
        let view = self.feed.chain().view(now);
        let wanted = transactions.iter().filter_map(|transaction| {
            let body = transaction.body();
            Some(view.lookups(&body, &view.needs(&body, 0).ok()?, None))
        });
        let mut keys = Vec::from_iter(wanted.flatten().flatten().copied());
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// Polls if that is due, and returns the present in nanoseconds.
    fn poll(&mut self) -> anyhow::Result<u64> {
        let now = self.clock.elapsed();
        if now >= self.polled_at + Feed::POLL_INTERVAL {
            self.feed.poll(now).context(FAILED)?;
            self.polled_at = now;
        }
        Ok(self.polled_at.as_nanos() as u64)
    }
}
