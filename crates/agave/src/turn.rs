//! One turn of a worker: take what is waiting, verify it together, and pass it on.

use std::iter::{self, zip};
use std::mem;
use std::ops::Range;
use std::time::Instant;

use sigverify_transaction::{Layout, Transaction, Version, verify_parsed};

use crate::sample::Sampler;
use crate::worker::State;
use crate::{Backlog, Stage};

/// A turn takes no further batch once it holds so many signatures. The
/// verifier gains nothing from more.
const TURN_SIGNATURES: usize = 64;
/// Repeats and junk bring no signatures, so this many batches count as one.
const BATCHES_PER_SIGNATURE: usize = 4;

/// `Vote111111111111111111111111111111111111111`.
pub(crate) const VOTE_PROGRAM: [u8; 32] = [
    7, 97, 72, 29, 53, 116, 116, 187, 124, 77, 118, 36, 235, 211, 189, 179, 216, 53, 94, 115, 209,
    16, 67, 252, 13, 163, 83, 128, 0, 0, 0, 0,
];

struct Turn<'a, B> {
    stage: &'a Stage<'a, B>,
    /// Each batch, with its part of `packets`. Agave verifies those that have none.
    batches: Vec<(B, Range<usize>)>,
    packets: Vec<Packet>,
}

/// A packet that gets our verdict.
struct Packet {
    batch: usize,
    index: usize,
    layout: Layout,
    is_valid: bool,
}

pub(crate) fn run<B>(stage: &Stage<B>, state: &mut State, first: B, backlog: &Backlog<B>) -> bool {
    let lanes = state.verifier.backend().lanes();
    // Votes get one batch a turn. One group of lanes costs about what Agave pays for one
    // signature, so with that limit they keep the share of a worker that they have in Agave.
    let limit = if backlog.votes_are_waiting {
        lanes
    } else {
        TURN_SIGNATURES
    };
    let mut turn = Turn {
        stage,
        batches: Vec::new(),
        packets: Vec::new(),
    };
    let waiting = iter::once(first).chain(iter::from_fn(backlog.take));
    let mut signatures = 0;
    for batch in waiting.take(limit * BATCHES_PER_SIGNATURE) {
        let mut admitted = None;
        if !(stage.admit)(batch, &mut admitted) {
            return false;
        }
        signatures += admitted.map_or(0, |batch| turn.add(batch, lanes));
        if signatures >= limit {
            break;
        }
    }
    let micros = turn.verify(state);
    turn.send(&mut state.sampler, micros)
}

impl<B> Turn<'_, B> {
    /// Returns the batch's signatures, counting each that Agave will verify as `lanes` of ours.
    fn add(&mut self, mut batch: B, lanes: usize) -> usize {
        let start = self.packets.len();
        let (mut signatures, mut is_ordinary) = (0, true);
        for index in 0..(self.stage.len)(&batch) {
            match (self.stage.data)(&batch, index).map(Transaction::parse) {
                None => (self.stage.discard)(&mut batch, index),
                // Agave's parser has the last word, and rejects junk as cheaply.
                Some(Err(_)) => is_ordinary = false,
                Some(Ok(transaction)) => {
                    signatures += transaction.signatures().len();
                    is_ordinary &= match transaction.version() {
                        Version::Legacy => !may_be_vote(&transaction),
                        Version::V0 => true,
                        Version::V1 => self.stage.accepts_v1,
                    };
                    self.packets.push(Packet {
                        batch: self.batches.len(),
                        index,
                        layout: transaction.layout(),
                        is_valid: false,
                    });
                }
            }
        }
        if !is_ordinary {
            self.packets.truncate(start);
            signatures *= lanes;
        }
        self.batches.push((batch, start..self.packets.len()));
        signatures
    }

    /// Gives each of `packets` its verdict, and returns the microseconds that this took.
    fn verify(&mut self, state: &mut State) -> u64 {
        if self.packets.is_empty() {
            return 0;
        }
        let start = Instant::now();
        let transactions = self.packets.iter().map(|packet| {
            let bytes = packet.bytes(self.stage, &self.batches[packet.batch].0);
            packet.layout.view(bytes)
        });
        let verdicts = verify_parsed(&mut state.verifier, transactions);
        for (packet, verdict) in zip(&mut self.packets, verdicts) {
            packet.is_valid = verdict.is_valid();
        }
        start.elapsed().as_micros() as u64
    }

    /// Passes the batches on in their order. The first carries the `micros` spent on them all.
    fn send(self, sampler: &mut Sampler, mut micros: u64) -> bool {
        let stage = self.stage;
        self.batches.into_iter().all(|(mut batch, packets)| {
            let packets = &self.packets[packets];
            let (batch, agave_micros) = if packets.is_empty() || sampler.has_differed() {
                (stage.verify)(batch)
            } else if sampler.picks_next() {
                verify_both_ways(stage, sampler, batch, packets)
            } else {
                for packet in packets.iter().filter(|packet| !packet.is_valid) {
                    (stage.discard)(&mut batch, packet.index);
                }
                (batch, 0)
            };
            (stage.send)(batch, mem::take(&mut micros) + agave_micros)
        })
    }
}

impl Packet {
    fn bytes<'a, B>(&self, stage: &Stage<B>, batch: &'a B) -> &'a [u8] {
        (stage.data)(batch, self.index).expect("it was parsed, and is not discarded yet")
    }
}

/// Compares our verdicts with Agave's, which are the ones that the batch leaves with.
fn verify_both_ways<B>(stage: &Stage<B>, sampler: &Sampler, batch: B, ours: &[Packet]) -> (B, u64) {
    // The bytes are copied for the log, because a packet cannot be read once Agave discards it.
    let copies: Vec<_> = ours
        .iter()
        .map(|packet| packet.bytes(stage, &batch).to_vec())
        .collect();
    let (batch, micros) = (stage.verify)(batch);
    for (packet, bytes) in zip(ours, copies) {
        let agave_accepts = (stage.data)(&batch, packet.index).is_some();
        sampler.compare(&bytes, packet.is_valid, agave_accepts);
    }
    (batch, micros)
}

/// Votes can come to the TPU's ordinary port too. Any legacy transaction that names the vote
/// program goes to Agave's verifier, which decides whether it is a simple vote, and flags it.
fn may_be_vote(legacy: &Transaction) -> bool {
    legacy.body().static_keys().contains(&VOTE_PROGRAM)
}
