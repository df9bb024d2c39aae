//! The traffic that `bench` verifies.

use anyhow::Context;
use sigverify_ed25519::Item;
use sigverify_traffic::{Fate, Generated, Generator, Profile, Signers, Sizes};
use sigverify_transaction::Transaction;

/// A plain transfer: about the smallest transaction, so the most for each gigabit.
const SMALL: Sizes = Sizes::Uniform(215..=215);
/// Transactions from which a verifier learns the hot keys, before it is timed.
const WARM_UP: u64 = 4096;

pub(crate) struct Workload {
    pub name: &'static str,
    pub description: &'static str,
    profile: fn() -> Profile,
}

pub(crate) const WORKLOADS: [Workload; 4] = [
    Workload {
        name: "mainnet",
        description: "mainnet's sizes and signers",
        profile: Profile::default,
    },
    Workload {
        name: "hot",
        description: "256 hot keys",
        profile: || Profile {
            signers: Signers::Pool {
                count: 256,
                skew: 0.0,
            },
            ..new_keys()
        },
    },
    Workload {
        name: "new",
        description: "every key new",
        profile: new_keys,
    },
    Workload {
        name: "forged",
        description: "new keys, all forged",
        profile: || Profile {
            forged: 1.0,
            ..new_keys()
        },
    },
];

fn new_keys() -> Profile {
    Profile {
        signers: Signers::AlwaysNew,
        sizes: SMALL,
        ..Profile::default()
    }
}

impl Workload {
    pub(crate) fn generate(&self, packets: u64) -> anyhow::Result<Traffic> {
        let profile = (self.profile)();
        let warm_up = match profile.signers {
            Signers::Pool { .. } => WARM_UP,
            // There is nothing to learn; this only pages the verifier in.
            Signers::AlwaysNew => 64,
        };
        let generator = Generator::new(&profile)?;
        Ok(Traffic {
            warm_up: generator.batch(0..warm_up),
            timed: generator.batch(warm_up..warm_up + packets),
        })
    }
}

pub(crate) struct Traffic {
    pub warm_up: Vec<Generated>,
    pub timed: Vec<Generated>,
}

impl Traffic {
    pub(crate) fn mean_size(&self) -> f64 {
        let bytes: usize = self.timed.iter().map(|packet| packet.bytes.len()).sum();
        bytes as f64 / self.timed.len() as f64
    }
}

/// Signatures, and the verdicts that they must get.
#[derive(Default)]
pub(crate) struct Signatures<'a> {
    pub items: Vec<Item<'a>>,
    pub expected: Vec<bool>,
}

impl<'a> Signatures<'a> {
    /// The forged packets must have one signature each.
    pub(crate) fn of(packets: &'a [Generated]) -> anyhow::Result<Self> {
        let mut all = Self::default();
        for packet in packets {
            let parsed = Transaction::parse(&packet.bytes).ok();
            let transaction = parsed.context("the generator made a malformed packet")?;
            let pairs = transaction.signers().iter().zip(transaction.signatures());
            for (public_key, signature) in pairs {
                all.items.push(Item {
                    public_key,
                    signature,
                    message: transaction.message(),
                });
                all.expected.push(packet.fate == Fate::Valid);
            }
        }
        Ok(all)
    }
}
