//! Real transactions among forgeries and junk, through the built daemon.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sigverify_harness::{Launch, Peer, backends, io_modes};
use sigverify_traffic::{Fate, Generated, ReadOptions, Reader};
use sigverify_transaction::Transaction;

const FILES: [&str; 3] = [
    "block-361774429.b64",
    "block-133447493.b64",
    "v1-slot-449509982.b64",
];

/// A copy with one bit of a signature or a signer's key flipped.
fn forge(real: &[u8], random: &mut StdRng) -> Vec<u8> {
    let transaction = Transaction::parse(real).unwrap();
    let signer = random.random_range(0..transaction.signers().len());
    let part = if random.random() {
        &transaction.signatures()[signer][..]
    } else {
        &transaction.signers()[signer][..]
    };
    let offset = part.as_ptr().addr() - real.as_ptr().addr();
    let mut forged = real.to_vec();
    forged[offset + random.random_range(0..part.len())] ^= 1 << random.random_range(0..8);
    forged
}

/// Every real transaction; before some, a forgery of it or junk, and after some, a copy.
fn traffic() -> Option<Vec<Generated>> {
    let folder = sigverify_testkit::public_data("mainnet")?;
    let reader = Reader::open(
        &FILES.map(|file| folder.join(file)),
        &ReadOptions::default(),
    );
    let mut random = StdRng::seed_from_u64(1);
    let mut packets = Vec::new();
    for real in reader.unwrap().map(|packet| packet.unwrap().bytes) {
        let mut add = |bytes, fate| packets.push(Generated { bytes, fate });
        let choice = random.random_range(0..12);
        match choice {
            0..3 => add(forge(&real, &mut random), Fate::Forged),
            3 => add(
                real[..random.random_range(0..real.len())].to_vec(),
                Fate::Malformed,
            ),
            4 => add(
                (0..real.len()).map(|_| random.random()).collect(),
                Fate::Malformed,
            ),
            _ => {}
        }
        add(real.clone(), Fate::Valid);
        if choice == 5 {
            add(real, Fate::Repeat);
        }
    }
    Some(packets)
}

fn filter(io: &str, backend: &str) {
    if !(io_modes().contains(&io) && (backend == "portable" || backends().contains(&backend))) {
        return;
    }
    let Some(packets) = traffic() else { return };
    let validator = Peer::new();
    let mut daemon = Launch::to(&[&validator])
        .args(&format!("--io {io} --backend {backend}"))
        .start();
    Peer::new().relay(daemon.listener(0), &packets, &[&validator]);

    let metrics = daemon.assert_outcomes(&packets);
    assert_eq!(metrics.outcome("forwarded"), 1_790 + 2_842 + 1);
    assert_eq!(metrics.labelled("build_info", &[io, backend, "strict"]), 1);
    assert!(metrics.count("hot_key_hits_total") > 0);
    daemon.stop();
    validator.expect_nothing();
}

#[test]
fn uring_avx512() {
    filter("uring", "avx512");
}

#[test]
fn mmsg_avx512() {
    filter("mmsg", "avx512");
}

#[test]
fn uring_portable() {
    filter("uring", "portable");
}

#[test]
fn mmsg_portable() {
    filter("mmsg", "portable");
}

#[test]
fn mmsg_avx2() {
    filter("mmsg", "avx2");
}
