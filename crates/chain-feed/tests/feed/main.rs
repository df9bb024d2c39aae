//! The feed and the rules together, against a mock node and in virtual time.

mod accounts;
mod blockhashes;
mod leader;
mod problems;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use sigverify_chain::{Chain, Needs, Reason, View};
use sigverify_chain_feed::{Cause, Feed, Settings};
use sigverify_testkit::{Node, RENT_MINIMUM, Transfer, blockhash};
use sigverify_transaction::Transaction;

const PAYER: [u8; 32] = [1; 32];
const SOL: u64 = 1_000_000_000;

struct Rig {
    node: Node,
    feed: Feed,
    now: Duration,
    /// The time between polls.
    step: Duration,
    serial: Cell<u8>,
}

impl Rig {
    fn new() -> Self {
        Self::with(Node::start(), |_| {})
    }

    /// [`PAYER`] is funded, and the feed has polled once.
    fn with(node: Node, adjust: impl FnOnce(&mut Settings)) -> Self {
        node.state().fund(PAYER, SOL);
        let mut settings = Settings::new(node.url()).unwrap();
        adjust(&mut settings);
        let feed = Feed::new(&settings, Arc::new(Chain::new(7)));
        let now = Duration::ZERO;
        let mut rig = Self {
            node,
            feed,
            now,
            step: Duration::from_secs(1),
            serial: Cell::new(1),
        };
        rig.poll();
        rig
    }

    /// Lets a step pass, and polls.
    fn poll(&mut self) -> Option<Cause> {
        self.now += self.step;
        self.feed
            .poll(self.now)
            .err()
            .map(|problem| problem.cause())
    }

    /// Adds blocks of `fork`, polling often enough to miss none.
    fn grow(&mut self, fork: u8, blocks: usize) {
        for done in (0..blocks).step_by(100) {
            self.node.state().add_blocks(fork, 100.min(blocks - done));
            assert_eq!(self.poll(), None);
        }
    }

    fn view(&self) -> View<'_> {
        self.feed.chain().view(self.now.as_nanos() as u64)
    }

    /// What the rules need for a transaction, after the look-ups that they ask for.
    fn needs(&self, bytes: &[u8]) -> Result<Needs, Reason> {
        let body = Transaction::parse(bytes).unwrap().body();
        let needs = self
            .view()
            .needs(&body, self.feed.chain().fingerprint(bytes))?;
        let doubt = self.view().check(&needs).err();
        for key in self
            .view()
            .lookups(&body, &needs, doubt)
            .into_iter()
            .flatten()
        {
            let _ = self.feed.look_up(&[*key], self.now);
        }
        Ok(needs)
    }

    fn check(&self, transfer: &Transfer) -> Result<(), Reason> {
        let needs = self.needs(&transfer.encode(|_| [0; 64]))?;
        self.view().check(&needs)
    }

    /// Forwards a transaction that differs from all before it in its signature.
    fn forward(&self, transfer: &Transfer) -> Result<(), Reason> {
        let serial = self.serial.replace(self.serial.get() + 1);
        self.forward_bytes(&transfer.encode(|_| [serial; 64]))
    }

    /// Checks it, and charges it as a worker would after verifying.
    fn forward_bytes(&self, bytes: &[u8]) -> Result<(), Reason> {
        let needs = self.needs(bytes)?;
        let result = self.view().check(&needs);
        self.view().charge(&needs);
        result
    }

    fn at_age(&self, age: usize) -> Transfer {
        Transfer::new(PAYER, self.node.state().hash_at_age(age), 1)
    }

    fn rules(&self) -> String {
        let rules = self.feed.rules(self.now);
        Vec::from_iter(rules.iter().map(|rule| rule.label())).join(" ")
    }
}
