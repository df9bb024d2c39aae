//! How a turn divides the work, against a small stand-in for Agave. The verdicts are compared
//! with the real stage's in `tests/agave/stage`.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::iter::zip;

use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use sigverify_ed25519::Backend;
use sigverify_transaction::Transaction;

use crate::settings::Settings;
use crate::turn::VOTE_PROGRAM;
use crate::{Backlog, Stage, Worker};

/// One packet, or `None` once it is discarded.
type Batch = Option<Vec<u8>>;

#[derive(Default)]
struct Agave {
    waiting: RefCell<VecDeque<Batch>>,
    votes_are_waiting: bool,
    refuses_v1: bool,
    /// Makes its verifier give the opposite of each verdict.
    is_contrary: bool,
    verified: Cell<usize>,
}

impl Agave {
    fn with(batches: impl IntoIterator<Item = Batch>) -> Self {
        Self {
            waiting: RefCell::new(batches.into_iter().collect()),
            ..Self::default()
        }
    }

    /// Runs one turn, and says of each batch that it sent whether that was valid.
    fn turn(&self, worker: &Worker) -> Vec<bool> {
        let sent = RefCell::new(Vec::new());
        let stage = Stage::<Batch> {
            admit: &|batch, admitted| {
                *admitted = Some(batch);
                true
            },
            verify: &|batch| {
                self.verified.set(self.verified.get() + 1);
                (batch.filter(|bytes| is_valid(bytes) != self.is_contrary), 0)
            },
            send: &|batch, _| {
                sent.borrow_mut().push(batch.is_some());
                true
            },
            len: |_| 1,
            data: |batch, _| batch.as_deref(),
            discard: |batch, _| *batch = None,
            accepts_v1: !self.refuses_v1,
        };
        let take = || self.waiting.borrow_mut().pop_front();
        let backlog = Backlog {
            worker,
            take: &take,
            votes_are_waiting: self.votes_are_waiting,
        };
        assert!(stage.run(take().unwrap(), Some(backlog)));
        sent.take()
    }
}

fn is_valid(bytes: &[u8]) -> bool {
    Transaction::parse(bytes).is_ok_and(|transaction| {
        zip(transaction.signers(), transaction.signatures()).all(|(key, signature)| {
            let key = VerifyingKey::from_bytes(key).unwrap();
            (key.verify_strict(transaction.message(), &signature.into())).is_ok()
        })
    })
}

/// A legacy transaction that names `program`, and has no instruction.
fn signed(signers: u8, program: [u8; 32]) -> Batch {
    let keys: Vec<_> = (0..signers)
        .map(|n| SigningKey::from_bytes(&[n; 32]))
        .collect();
    let mut message = vec![signers, 0, 1, signers + 1];
    message.extend(keys.iter().flat_map(|key| key.verifying_key().to_bytes()));
    message.extend([&program[..], &[9; 32], &[0]].concat());
    let signatures: Vec<_> = keys
        .iter()
        .flat_map(|key| key.sign(&message).to_bytes())
        .collect();
    Some([&[signers][..], &signatures, &message].concat())
}

fn valid(signers: u8) -> Batch {
    signed(signers, [0; 32])
}

/// One bit is wrong in the S of signature number `bad`.
fn forged(signers: u8, bad: usize) -> Batch {
    let mut bytes = valid(signers)?;
    bytes[1 + 64 * bad + 32] ^= 1;
    Some(bytes)
}

fn worker(backend: &str, sample: &str) -> Worker {
    Worker::new(&Settings::parse(backend, sample).unwrap().unwrap())
}

fn backends() -> impl Iterator<Item = Backend> {
    let all = [
        Backend::avx512(),
        Backend::avx2(),
        Some(Backend::portable()),
    ];
    all.into_iter().flatten()
}

fn signatures_verified(worker: &Worker) -> u64 {
    let stats = worker.state().unwrap().verifier.stats();
    stats.hits + stats.misses
}

#[test]
fn a_turn_takes_what_is_waiting_up_to_a_bound() {
    let (agave, worker) = (Agave::with(vec![valid(1); 70]), worker("", ""));
    assert_eq!(agave.turn(&worker), [true; 64]);
    assert_eq!(agave.turn(&worker), [true; 6]);
    assert_eq!(agave.verified.get(), 0);

    assert_eq!(Agave::with(vec![valid(8); 70]).turn(&worker), [true; 8]);
    assert_eq!(Agave::with(vec![None; 300]).turn(&worker), [false; 256]);
}

#[test]
fn waiting_votes_shorten_a_turn_to_one_group_of_lanes() {
    for backend in backends() {
        let worker = worker(backend.name(), "");
        let vote = signed(1, VOTE_PROGRAM);
        for (batch, expected) in [(valid(1), backend.lanes()), (vote, 1)] {
            let mut agave = Agave::with(vec![batch; 70]);
            agave.votes_are_waiting = true;
            assert_eq!(agave.turn(&worker).len(), expected);
        }
    }
}

#[test]
fn votes_and_junk_are_left_to_agave() {
    let (vote, junk) = (signed(1, VOTE_PROGRAM), Some(vec![1, 2, 3]));
    let agave = Agave::with([valid(1), vote, forged(1, 0), junk]);
    let worker = worker("", "");
    assert_eq!(agave.turn(&worker), [true, true, false, false]);
    assert_eq!((agave.verified.get(), signatures_verified(&worker)), (2, 2));
}

#[test]
fn v1_is_left_to_agave_until_the_cluster_accepts_it() {
    let key = SigningKey::from_bytes(&[1; 32]);
    // The version and header, an empty configuration, a blockhash, no instruction and one address.
    let start = [&[0x81, 1, 0, 0][..], &[0; 4], &[9; 32], &[0, 1]].concat();
    let message = [&start[..], key.verifying_key().as_bytes()].concat();
    let packet = [&message[..], &key.sign(&message).to_bytes()].concat();
    for refuses_v1 in [false, true] {
        let mut agave = Agave::with([Some(packet.clone())]);
        agave.refuses_v1 = refuses_v1;
        assert_eq!(agave.turn(&worker("", "")), [true]);
        assert_eq!(agave.verified.get(), usize::from(refuses_v1));
    }
}

#[test]
fn every_signature_counts_and_a_bad_one_ends_the_work() {
    for backend in backends() {
        let worker = worker(backend.name(), "");
        let agave = Agave::with([forged(11, 0), forged(11, 0)]);
        assert_eq!(agave.turn(&worker), [false, false]);
        assert!(signatures_verified(&worker) <= backend.lanes().max(2) as u64);
        for bad in 0..11 {
            let agave = Agave::with([valid(11), forged(11, bad), valid(3)]);
            assert_eq!(agave.turn(&worker), [true, false, true]);
        }
    }
}

#[test]
fn a_sample_is_verified_both_ways() {
    let agave = Agave::with((0..20).map(|n| if n < 10 { valid(1) } else { forged(1, 0) }));
    let worker = worker("", "5");
    assert_eq!(agave.turn(&worker), [[true; 10], [false; 10]].concat());
    assert_eq!(
        (agave.verified.get(), signatures_verified(&worker)),
        (4, 20)
    );
}

#[test]
fn a_difference_returns_every_worker_to_agave_for_good() {
    for (batch, ours) in [(valid(1), true), (forged(1, 0), false)] {
        let first = worker("", "3");
        let second = first.clone();
        let mut agave = Agave::with(vec![batch.clone(); 5]);
        agave.is_contrary = true;
        assert_eq!(agave.turn(&first), [ours, ours, !ours, !ours, !ours]);

        let agave = Agave::with(vec![batch; 5]);
        for worker in [&first, &second, &first] {
            assert_eq!(agave.turn(worker), [ours]);
        }
        assert_eq!(agave.verified.get(), 3);
    }
}

#[test]
fn workers_share_their_tables() {
    let first = worker("", "");
    let second = first.clone();
    for worker in [&first, &first, &second] {
        Agave::with(vec![valid(1); 64]).turn(worker);
    }
    let stats = second.state().unwrap().verifier.stats();
    assert_eq!((stats.hits, stats.tables_built), (64, 0));
}

#[test]
fn a_bad_setting_names_its_variable() {
    assert_eq!(Settings::parse("off", "junk"), Ok(None));
    assert_eq!(Settings::parse("auto", "0"), Settings::parse("", ""));
    for (backend, sample, start) in [
        ("on", "", "SIGVERIFY_TPU is \"on\"; set it to"),
        ("", "1%", "SIGVERIFY_TPU_SAMPLE is \"1%\"; set it to"),
    ] {
        let error = Settings::parse(backend, sample).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}
