//! The chain rules in the pipeline, beside a simulated node.

mod bad_nodes;
mod fees;
mod floods;
mod node;
mod rules;

use std::num::NonZeroU32;
use std::sync::Arc;

use sigverify_chain::Chain;
use sigverify_pipeline::{Arrival, Clock, Config, Identity, Nanos, SourceRules};
use sigverify_testkit::Transfer;
use sigverify_transaction::Transaction;

use self::node::*;
use crate::rig::*;

/// A payer that every rig has looked up.
const PAYER: [u8; 32] = [FUNDED; 32];

/// The one sender with stake. Others are numbered hosts.
const STAKED: u32 = u32::MAX >> 8;

const TICKS_PER_SECOND: u32 = 200;

fn signed(transfer: &Transfer) -> Vec<u8> {
    transfer.encode(|_| [GOOD; 64])
}

struct ChainRig {
    rig: Rig,
    chain: Arc<Chain>,
    node: Node,
    serial: u64,
}

impl ChainRig {
    fn new(doubtful_rate: u32, node: Node) -> Self {
        Self::with_config(config(), doubtful_rate, node)
    }

    fn with_config(config: Config, doubtful_rate: u32, mut node: Node) -> Self {
        let chain = Arc::new(Chain::new(1));
        node.feed(&chain, 0);
        chain.set_account(&PAYER, &balance(RICH), 0);
        let config = Config {
            queue_memory: 8 << 20,
            destination_memory: 8 << 20,
            ..config
        };
        let mut rig = Rig::with_chain(config, Some(Arc::clone(&chain)));
        rig.set_doubtful_rate(doubtful_rate);
        Self {
            rig,
            chain,
            node,
            serial: 0,
        }
    }

    fn now(&self) -> Nanos {
        self.rig.clock.now()
    }

    fn new_key(&mut self, kind: u8) -> [u8; 32] {
        self.serial += 1;
        key(kind, self.serial)
    }

    fn transfer(&mut self, payer: [u8; 32], blockhash: [u8; 32]) -> Transfer {
        self.serial += 1;
        Transfer::new(payer, blockhash, self.serial)
    }

    /// With a blockhash that a healthy node has.
    fn recent(&mut self, payer: [u8; 32]) -> Transfer {
        self.transfer(payer, self.node.blockhash(3, self.now()))
    }

    fn with_nonce(&mut self, account: [u8; 32], value: [u8; 32]) -> Transfer {
        Transfer {
            nonce: Some(account),
            ..self.transfer(PAYER, value)
        }
    }

    fn send(&mut self, transfer: &Transfer, from: u32) {
        let (bytes, now) = (signed(transfer), self.now());
        let identity = (from == STAKED).then_some(Identity {
            key: [7; 32],
            weight: 1000,
        });
        let intake = from as usize % self.rig.intakes.len();
        self.rig.intakes[intake].accept(
            &Arrival {
                identity,
                ..arrival(&bytes, host(from))
            },
            now,
        );
    }

    fn send_good(&mut self, from: u32) {
        let transfer = self.recent(PAYER);
        self.send(&transfer, from);
    }

    fn run(&mut self, seconds: u32, mut each_tick: impl FnMut(&mut Self, u32)) {
        for tick in 0..seconds * TICKS_PER_SECOND {
            let end = self.now() + 1000 * MILLISECOND / u64::from(TICKS_PER_SECOND);
            self.node.feed(&self.chain, self.rig.clock.now());
            each_tick(self, tick);
            while self.rig.turn() {}
            self.rig.clock.advance(end.saturating_sub(self.now()));
        }
    }

    /// When each of the transactions whose recipient is of this kind was forwarded.
    fn forwarded(&self, kind: u8) -> Vec<Nanos> {
        let peer = self.rig.peer.borrow();
        let is_of_kind = |bytes: &[u8]| {
            let message = Transaction::parse(bytes).unwrap().message();
            message.windows(32).any(|key| key == [kind; 32])
        };
        let delivered = peer.delivered.iter().filter(|(_, bytes)| is_of_kind(bytes));
        delivered.map(|&(time, _)| time).collect()
    }
}

/// Marks a transaction for [`ChainRig::forwarded`].
fn to(kind: u8, transfer: Transfer) -> Transfer {
    Transfer {
        to: [kind; 32],
        ..transfer
    }
}
