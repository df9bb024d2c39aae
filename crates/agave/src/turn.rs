//! One turn of a worker: take what is waiting, verify it together, and pass it on.

use std::iter::{self, zip};
use std::mem;
use std::ops::Range;
use std::time::Instant;

use sigverify_ed25519::Item;
use sigverify_transaction::{Layout, MAX_SIGNATURES, Transaction, Version};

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
    let lanes = state.backend.lanes();
    // Votes get one batch a turn. One group of lanes costs about what Agave pays for one
    // signature, so with that limit they keep the share of a worker that they have in Agave.
    let limit = match backlog.votes_are_waiting {
        true => lanes,
        false => TURN_SIGNATURES,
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
                        is_valid: true,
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

    /// Judges `packets`, and returns the microseconds that it took.
    ///
    /// Agave stops at a packet's first bad signature, so a forgery with twelve costs it only
    /// one. To stay cheaper than that, each round takes a few from each packet that is left.
    fn verify(&mut self, state: &mut State) -> u64 {
        if self.packets.is_empty() {
            return 0;
        }
        let start = Instant::now();
        let per_round = state.backend.lanes().div_ceil(2);
        for done in (0..MAX_SIGNATURES).step_by(per_round) {
            let (mut items, mut owners) = (Vec::new(), Vec::new());
            for (number, packet) in self.packets.iter().enumerate() {
                if packet.is_valid && packet.layout.signature_count() > done {
                    let bytes = packet.bytes(self.stage, &self.batches[packet.batch].0);
                    items.extend(
                        signatures(packet.layout.view(bytes))
                            .skip(done)
                            .take(per_round),
                    );
                    owners.resize(items.len(), number);
                }
            }
            if items.is_empty() {
                break;
            }
            let mut verdicts = vec![false; items.len()];
            state.verifier.verify(&items, &mut verdicts);
            for (owner, verdict) in zip(owners, verdicts) {
                self.packets[owner].is_valid &= verdict;
            }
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

/// The batch leaves with Agave's verdicts.
fn verify_both_ways<B>(stage: &Stage<B>, sampler: &Sampler, batch: B, ours: &[Packet]) -> (B, u64) {
    // A discarded packet cannot be read for the log.
    let copies = Vec::from_iter(
        ours.iter()
            .map(|packet| packet.bytes(stage, &batch).to_vec()),
    );
    let (batch, micros) = (stage.verify)(batch);
    for (packet, bytes) in zip(ours, copies) {
        let agave_accepts = (stage.data)(&batch, packet.index).is_some();
        sampler.compare(&bytes, packet.is_valid, agave_accepts);
    }
    (batch, micros)
}

fn signatures(transaction: Transaction<'_>) -> impl Iterator<Item = Item<'_>> {
    let message = transaction.message();
    zip(transaction.signers(), transaction.signatures()).map(move |(public_key, signature)| Item {
        public_key,
        signature,
        message,
    })
}

/// Votes can come to the TPU's ordinary port too. Any legacy transaction that names the vote
/// program goes to Agave's verifier, which decides whether it is a simple vote, and flags it.
fn may_be_vote(legacy: &Transaction) -> bool {
    legacy.body().static_keys().contains(&VOTE_PROGRAM)
}
