//! The generator, judged by the parser and ed25519-dalek.

use std::collections::{HashMap, HashSet};

use ed25519_dalek::{Signature, VerifyingKey};
use sigverify_traffic::{Fate, Generated, Generator, Profile, Signers, Sizes};
use sigverify_transaction::{Malformed, Transaction, Version};

fn generate(profile: Profile, count: u64) -> Vec<Generated> {
    Generator::new(&profile).unwrap().batch(0..count)
}

fn parse(packet: &Generated) -> Transaction<'_> {
    Transaction::parse(&packet.bytes).unwrap()
}

fn bad_signatures(transaction: Transaction) -> usize {
    let pairs = transaction.signers().iter().zip(transaction.signatures());
    pairs
        .filter(|(key, signature)| {
            let key = VerifyingKey::from_bytes(key).unwrap();
            let signature = Signature::from_bytes(signature);
            key.verify_strict(transaction.message(), &signature)
                .is_err()
        })
        .count()
}

fn hostile() -> Profile {
    Profile {
        sizes: Sizes::Uniform(174..=1800),
        signatures: Some(1..=3),
        forged: 0.2,
        malformed: 0.3,
        repeated: 0.1,
        ..Profile::default()
    }
}

#[test]
fn every_packet_has_the_fate_it_claims() {
    let mut seen = HashMap::new();
    let mut counts = [0; 4];
    let mut reasons = HashSet::new();
    for packet in generate(hostile(), 4000) {
        counts[packet.fate as usize] += 1;
        match packet.fate {
            Fate::Valid | Fate::Repeat => assert_eq!(bad_signatures(parse(&packet)), 0),
            Fate::Forged => assert_eq!(bad_signatures(parse(&packet)), 1),
            Fate::Malformed => {
                reasons.insert(Transaction::parse(&packet.bytes).unwrap_err());
            }
        }
        match packet.fate {
            Fate::Repeat => assert_eq!(seen.get(&packet.bytes), Some(&Fate::Valid)),
            fate => assert_eq!(seen.insert(packet.bytes, fate), None),
        }
    }
    for (count, expected) in counts.into_iter().zip([1600_u32, 800, 1200, 400]) {
        assert!(expected.abs_diff(count) < 100, "{counts:?}");
    }
    use Malformed::{CutShort, Oversized, TrailingBytes, UnknownVersion};
    for reason in [CutShort, Oversized, TrailingBytes, UnknownVersion] {
        assert!(reasons.contains(&reason), "{reason:?}");
    }
}

#[test]
fn every_size_is_met_in_every_version() {
    for (version, longest) in [
        (Version::Legacy, 1232),
        (Version::V0, 1232),
        (Version::V1, 4096),
    ] {
        for (sizes, signatures) in [(174..=800, 1), (longest - 2..=longest, 12)] {
            let profile = Profile {
                sizes: Sizes::Uniform(sizes.clone()),
                signatures: Some(signatures..=signatures),
                versions: vec![version],
                ..Profile::default()
            };
            let mut missing: HashSet<_> = sizes.clone().collect();
            for packet in Generator::new(&profile).unwrap().iter().take(20_000) {
                let transaction = parse(&packet);
                assert_eq!(transaction.version(), version);
                let signers: HashSet<_> = transaction.signers().iter().collect();
                assert_eq!(signers.len(), signatures);
                assert!(sizes.contains(&packet.bytes.len()));
                if missing.remove(&packet.bytes.len()) && missing.is_empty() {
                    assert_eq!(bad_signatures(transaction), 0);
                    break;
                }
            }
            assert_eq!(missing, HashSet::new(), "{version:?}");
        }
    }
}

#[test]
fn the_default_follows_mainnet() {
    let packets = generate(Profile::default(), 10_000);
    let mut sizes: Vec<_> = packets.iter().map(|packet| packet.bytes.len()).collect();
    sizes.sort_unstable();
    for (rank, expected) in [(1000, 363), (5000, 694), (9000, 1060)] {
        assert!(sizes[rank].abs_diff(expected) < 20, "{}", sizes[rank]);
    }

    let mut uses = HashMap::<_, usize>::new();
    for key in packets.iter().flat_map(|packet| parse(packet).signers()) {
        *uses.entry(key).or_default() += 1;
    }
    let mut uses: Vec<_> = uses.into_values().collect();
    uses.sort_unstable_by(|a, b| b.cmp(a));
    let top = |count: usize| uses[..count].iter().sum::<usize>();
    assert_eq!(uses.len(), 198);
    assert!((10_200..10_400).contains(&top(198)));
    assert!((46..=49).contains(&(100 * top(10) / top(198))));
    assert!((86..=89).contains(&(100 * top(100) / top(198))));

    let versions: HashSet<_> = packets.iter().map(|p| parse(p).version()).collect();
    assert_eq!(versions.len(), 3);
}

#[test]
fn new_signers_and_nonces_never_recur() {
    let profile = Profile {
        signers: Signers::AlwaysNew,
        signatures: Some(1..=12),
        ..Profile::default()
    };
    let packets = generate(profile, 300);
    let mut points = HashSet::new();
    for transaction in packets.iter().map(parse) {
        assert_eq!(bad_signatures(transaction), 0);
        for (key, signature) in transaction.signers().iter().zip(transaction.signatures()) {
            assert!(points.insert(&key[..]) && points.insert(&signature[..32]));
        }
    }
}

#[test]
fn a_seed_decides_everything() {
    let in_turn: Vec<_> = Generator::new(&hostile())
        .unwrap()
        .iter()
        .take(301)
        .collect();
    assert_eq!(generate(hostile(), 301), in_turn);
    let generator = Generator::new(&hostile()).unwrap();
    assert!(
        (0..301)
            .map(|index| generator.packet(index))
            .eq(in_turn.clone())
    );
    let other = generate(
        Profile {
            seed: 1,
            ..hostile()
        },
        301,
    );
    assert!(other.iter().all(|packet| !in_turn.contains(packet)));
}

#[test]
fn nothing_but_repeats_from_one_signer_copies_the_first_packet() {
    let profile = Profile {
        repeated: 1.0,
        signers: Signers::Pool {
            count: 1,
            skew: 0.0,
        },
        ..Profile::default()
    };
    let packets = generate(profile, 50);
    assert_eq!(packets[0].fate, Fate::Valid);
    for packet in &packets[1..] {
        assert_eq!(
            (packet.fate, &packet.bytes),
            (Fate::Repeat, &packets[0].bytes)
        );
    }
}

#[test]
fn impossible_profiles_are_refused() {
    let refusal = |change: fn(&mut Profile)| {
        let mut profile = hostile();
        change(&mut profile);
        Generator::new(&profile).err().unwrap().to_string()
    };
    assert!(refusal(|p| p.forged = 0.7).contains("100%"));
    assert!(refusal(|p| p.forged = f64::NAN).contains("100%"));
    assert!(refusal(|p| p.signatures = Some(1..=13)).contains("1 to 12"));
    assert!(refusal(|p| p.sizes = Sizes::Uniform(100..=500)).contains("174"));
    assert!(refusal(|p| p.sizes = Sizes::Uniform(215..=215)).contains("366"));
    assert!(refusal(|p| p.versions = vec![Version::V0]).contains("only v1"));
    assert!(
        refusal(|p| p.signers = Signers::Pool {
            count: 2,
            skew: 0.0
        })
        .contains("3 signers")
    );
}
