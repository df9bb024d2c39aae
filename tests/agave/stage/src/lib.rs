//! The worker pool of Agave's verify stage, stock and patched, without a validator around it.
//!
//! Both are compiled from solana-core's own source, which `build.rs` fetches. They use the real
//! solana-perf for packets, repeats and Agave's verifier.

#![forbid(unsafe_code)]

#[macro_use]
extern crate log;
extern crate self as solana_runtime;
extern crate self as solana_transaction;

mod stand_ins;
include!(concat!(env!("OUT_DIR"), "/modules.rs"));

pub const AGAVE_VERSION: &str = env!("AGAVE_VERSION");

use std::any::Any;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use agave_banking_stage_ingress_types::{BankingPacketBatch, SchedulerPriorityFloor};
use bytes::Bytes;
use crossbeam_channel::{Receiver, unbounded};
use rand::SeedableRng;
use rand::rngs::StdRng;
use solana_perf::deduper::Deduper;
pub use solana_perf::packet::PacketBatch;
use solana_perf::packet::{BytesPacket, Meta};

use stand_ins::*;

/// The size of the filter for repeats in Agave's own stage.
const DEDUPER_BITS: u64 = 63_999_979;

#[derive(Clone, Copy, Debug)]
pub enum Build {
    Stock,
    Patched,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub workers: usize,
    /// A packet's priority is its second byte, and 0 is no floor.
    pub priority_floor: u64,
    /// Agave 4.4 and later ignore this, and always accept v1 transactions.
    pub enable_tx_v1: bool,
    pub forward_non_votes: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            workers: 1,
            priority_floor: 0,
            enable_tx_v1: true,
            forward_non_votes: false,
        }
    }
}

/// One way through the stage: that of ordinary transactions, or that of votes.
pub struct Port {
    input: Receiver<PacketBatch>,
    output: banking_trace::BankingPacketSender,
    pub deduper: Arc<Deduper<2, [u8]>>,
    pub counters: Counters,
}

impl Port {
    /// `output` stands in for the banking stage. Every port's deduper has the same seed, and so
    /// makes the same rare mistakes.
    pub fn new(
        input: Receiver<PacketBatch>,
        output: impl Fn(&PacketBatch) + Send + Sync + 'static,
    ) -> Self {
        let output = move |sent: BankingPacketBatch| output(only_batch(&sent));
        Self {
            input,
            output: banking_trace::BankingPacketSender(Arc::new(output)),
            deduper: Arc::new(Deduper::new(&mut StdRng::seed_from_u64(0), DEDUPER_BITS)),
            counters: Counters::default(),
        }
    }

    /// A port to which nothing comes.
    pub fn idle() -> Self {
        Self::new(crossbeam_channel::never(), |_| ())
    }
}

/// Agave's counters.
#[derive(Default)]
pub struct Counters {
    pub batches: Arc<AtomicUsize>,
    pub packets: Arc<AtomicUsize>,
    pub repeats: Arc<AtomicUsize>,
    pub below_floor: Arc<AtomicUsize>,
    pub valid: Arc<AtomicUsize>,
    pub verify_micros: Arc<AtomicUsize>,
}

impl Counters {
    /// Every counter but the time, which differs between runs.
    pub fn counts(&self) -> [usize; 5] {
        let Self {
            batches,
            packets,
            repeats,
            below_floor,
            valid,
            ..
        } = self;
        [batches, packets, repeats, below_floor, valid].map(|counter| counter.load(Relaxed))
    }
}

/// Running workers, which end their turns and stop when this is dropped.
pub struct Stage {
    _pool: Box<dyn Any>,
    /// What the forwarding stage would get, and whether it came to the vote port.
    pub forwarded: Receiver<(BankingPacketBatch, bool)>,
}

impl Stage {
    pub fn start(build: Build, options: Options, [tpu, votes]: [&Port; 2]) -> Self {
        let (forward_sender, forwarded) = unbounded();
        let floor = Arc::new(SchedulerPriorityFloor::new());
        floor.set(options.priority_floor);
        let bank = bank::Bank {
            feature_set: bank::Features {
                enable_tx_v1: options.enable_tx_v1,
            },
        };
        // The two modules have the same interface, in types of their own.
        macro_rules! pool {
            ($module:ident) => {{
                let state = |port: &Port, floor| {
                    let stats = $module::SigVerifyWorkerStats {
                        total_batches: port.counters.batches.clone(),
                        total_packets: port.counters.packets.clone(),
                        total_dedup: port.counters.repeats.clone(),
                        total_dropped_below_priority_floor: port.counters.below_floor.clone(),
                        total_valid_packets: port.counters.valid.clone(),
                        total_verify_time_us: port.counters.verify_micros.clone(),
                        total_dedup_time_us: Arc::default(),
                        total_priority_floor_time_us: Arc::default(),
                        max_pre_send_len: Arc::default(),
                        eviction_drops: Arc::default(),
                    };
                    let (output, deduper) = (port.output.clone(), port.deduper.clone());
                    $module::SigVerifyWorkerState::new(output, deduper, stats, floor)
                };
                Box::new($module::SigVerifyWorkerPool::new(
                    NonZeroUsize::new(options.workers).unwrap(),
                    tpu.input.clone(),
                    votes.input.clone(),
                    $module::SigVerifyWorkerSenders {
                        gossip_verified_vote_sender: unbounded().0,
                        forward_stage_sender: forward_sender,
                    },
                    options.forward_non_votes,
                    bank_forks::SharableBanks(Arc::new(bank)),
                    state(tpu, Some(floor)),
                    state(votes, None),
                ))
            }};
        }
        Self {
            _pool: match build {
                Build::Stock => pool!(stock),
                Build::Patched => pool!(patched),
            },
            forwarded,
        }
    }
}

/// The batch in a message to the banking or the forwarding stage.
pub fn only_batch(sent: &BankingPacketBatch) -> &PacketBatch {
    #[cfg(agave = "4.2")]
    let [sent] = sent.as_slice() else {
        panic!("the stage sends one batch at a time")
    };
    sent
}

/// A packet as Agave's QUIC server makes it.
pub fn packet(bytes: &[u8]) -> BytesPacket {
    packet_from(bytes.to_vec().into())
}

/// A packet that calls `on_leaving` when it is freed. That is the only sign that the stage has
/// finished with a forgery, because Agave does not pass on a batch that has no valid packet.
pub fn watched_packet(bytes: &[u8], on_leaving: impl Fn() + Send + 'static) -> BytesPacket {
    struct Watched<F: Fn()>(Vec<u8>, F);

    impl<F: Fn()> AsRef<[u8]> for Watched<F> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    impl<F: Fn()> Drop for Watched<F> {
        fn drop(&mut self) {
            self.1();
        }
    }

    packet_from(Bytes::from_owner(Watched(bytes.to_vec(), on_leaving)))
}

fn packet_from(bytes: Bytes) -> BytesPacket {
    let mut meta = Meta::default();
    meta.size = bytes.len();
    BytesPacket::new(bytes, meta)
}
