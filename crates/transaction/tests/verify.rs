//! Verdicts for whole packets, against a parse followed by ed25519-dalek on each signature.

use std::iter::zip;

use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use sigverify_ed25519::{Backend, Config, Verifier};
use sigverify_transaction::{Transaction, Verdict, verify, verify_parsed, verify_with};

/// A legacy transaction in which the signatures with the indexes in `bad` have one wrong bit.
fn signed(signers: u8, bad: &[usize]) -> Vec<u8> {
    let keys: Vec<_> = (0..signers)
        .map(|seed| SigningKey::from_bytes(&[seed; 32]))
        .collect();
    let mut message = vec![signers, 0, 0, signers];
    message.extend(keys.iter().flat_map(|key| key.verifying_key().to_bytes()));
    message.extend([&[9; 32][..], &[0]].concat());
    let mut packet = vec![signers];
    packet.extend(keys.iter().flat_map(|key| key.sign(&message).to_bytes()));
    for index in bad {
        packet[1 + 64 * index + 32] ^= 1;
    }
    [packet, message].concat()
}

fn oracle(packet: &[u8]) -> Verdict<'_> {
    let transaction = match Transaction::parse(packet) {
        Ok(transaction) => transaction,
        Err(reason) => return Verdict::Malformed(reason),
    };
    let is_bad = |(key, signature): (&[u8; 32], &[u8; 64])| {
        VerifyingKey::from_bytes(key)
            .and_then(|key| key.verify_strict(transaction.message(), &signature.into()))
            .is_err()
    };
    match zip(transaction.signers(), transaction.signatures()).position(is_bad) {
        Some(index) => Verdict::BadSignature(transaction, index),
        None => Verdict::Valid(transaction),
    }
}

fn verifiers() -> impl Iterator<Item = Verifier> {
    let backends = [
        Backend::avx512(),
        Backend::avx2(),
        Some(Backend::portable()),
    ];
    backends
        .into_iter()
        .flatten()
        .map(|backend| Verifier::new(Config::default().with_backend(backend)))
}

#[test]
fn each_packet_gets_its_own_verdict_and_the_first_bad_signature_is_named() {
    let mut packets = vec![vec![], vec![0; 5000]];
    for signers in 1..=12 {
        let last = usize::from(signers) - 1;
        packets.extend([signed(signers, &[]), signed(signers, &[])[..100].to_vec()]);
        packets.extend((0..=last).map(|bad| signed(signers, &[bad])));
        packets.extend((0..last).map(|bad| signed(signers, &[bad, last])));
    }
    fastrand::Rng::with_seed(1).shuffle(&mut packets);
    let expected: Vec<_> = packets.iter().map(|packet| oracle(packet)).collect();
    let valid = expected.iter().filter(|verdict| verdict.is_valid());
    assert_eq!(valid.count(), 12);

    for size in [1, 3, packets.len()] {
        let verdicts: Vec<_> = packets.chunks(size).flat_map(verify).collect();
        assert_eq!(verdicts, expected);
    }
    let parse = |packet| Transaction::parse(packet).ok();
    let transactions: Vec<_> = packets
        .iter()
        .map(Vec::as_slice)
        .filter_map(parse)
        .collect();
    let mut well_formed = expected.clone();
    well_formed.retain(|verdict| !matches!(verdict, Verdict::Malformed(_)));
    for mut verifier in verifiers() {
        assert_eq!(verify_with(&mut verifier, &packets), expected);
        assert_eq!(
            verify_parsed(&mut verifier, transactions.iter().copied()),
            well_formed
        );
    }
    assert_eq!(verify(&packets[..0]), []);
}

#[test]
fn packets_share_the_lanes_and_a_bad_signature_ends_the_work_on_its_packet() {
    for mut verifier in verifiers() {
        let forgeries = vec![signed(12, &[0]); 16];
        let verdicts = verify_with(&mut verifier, &forgeries);
        assert!(!verdicts.iter().any(Verdict::is_valid));
        let (stats, lanes) = (verifier.stats(), verifier.backend().lanes() as u64);
        assert_eq!(stats.lanes_used, 16 * lanes.div_ceil(2));
        assert_eq!(stats.lanes_run, stats.lanes_used);
    }
}
