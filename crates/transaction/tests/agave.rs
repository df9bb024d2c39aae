//! The parser against the one that Agave's signature verification uses.

use std::collections::HashSet;

use base64::prelude::*;
use fastrand::Rng;
use sigverify_drafts::draft::{Draft, Instruction};
use sigverify_drafts::oracle::agreed;
use sigverify_drafts::random::{VERSIONS, mutate, near_the_limits};
use sigverify_transaction::Version::{Legacy, V0, V1};
use sigverify_transaction::{Malformed, Version};

/// Checks that `set` gives a transaction for `allowed`, and `reason` for `refused`.
#[track_caller]
fn limit(
    versions: &[Version],
    (allowed, refused): (usize, usize),
    reason: Malformed,
    set: fn(&mut Draft, usize),
) {
    for &version in versions {
        for (value, expected) in [(allowed, Ok(version)), (refused, Err(reason))] {
            let mut draft = Draft::new(version);
            set(&mut draft, value);
            assert_eq!(
                agreed(&draft.encode()),
                expected,
                "{version:?} with {value}"
            );
        }
    }
}

#[test]
fn each_limit_falls_where_agave_has_it() {
    use Malformed::*;
    limit(&[Legacy, V0], (1232, 1233), Oversized, Draft::grow_to);
    limit(&[V1], (4096, 4097), Oversized, Draft::grow_to);
    limit(&VERSIONS, (1, 0), SignatureCount, |d, n| d.sign(n as u8));
    limit(&[Legacy, V0], (12, 13), Oversized, |d, n| d.sign(n as u8));
    limit(&[V1], (12, 13), SignatureCount, |d, n| d.sign(n as u8));
    limit(&[Legacy, V0], (1, 2), SignatureCount, |d, n| {
        d.required = n as u8
    });
    limit(&VERSIONS, (0, 1), Header, |d, n| {
        d.readonly_signed = n as u8
    });
    limit(&VERSIONS, (1, 2), Header, |d, n| {
        d.readonly_unsigned = n as u8
    });
    limit(&[V1], (64, 65), TooManyAccounts, |d, n| d.keys = n);
    limit(&[V0], (254, 255), TooManyAccounts, |d, n| {
        d.tables = vec![(100, n - 100)]
    });
    limit(&[V0], (1, 0), LookupTable, |d, n| {
        d.tables = vec![(1, 1), (0, n)]
    });
    limit(&[V0], (31, 32), Oversized, |d, n| {
        (d.keys, d.instructions, d.tables) = (1, Vec::new(), vec![(1, 0); n]);
    });
    limit(&VERSIONS, (64, 65), TooManyInstructions, |d, n| {
        d.instructions = vec![Instruction::PLAIN; n]
    });
    limit(&[Legacy, V0], (255, 256), InstructionAccounts, |d, n| {
        d.last_instruction().accounts = vec![0; n]
    });
    limit(&VERSIONS, (1, 2), AccountIndex, |d, n| {
        d.last_instruction().accounts = vec![0, n as u8, 0]
    });
    limit(&[V0], (4, 5), AccountIndex, |d, n| {
        d.tables = vec![(1, 2)];
        d.last_instruction().accounts = vec![n as u8];
    });
    for programs in [(1, 0), (1, 2)] {
        limit(&VERSIONS, programs, ProgramIndex, |d, n| {
            d.tables = vec![(1, 2)];
            d.last_instruction().program = n as u8;
        });
    }
    for masks in [(31, 32), (3, 1), (3, 2), (0, 1 << 31)] {
        limit(&[V1], masks, ConfigMask, |d, n| d.config_mask = n as u32);
    }
    for sizes in [
        (32 << 10, 31 << 10),
        (256 << 10, 257 << 10),
        (33 << 10, 33_280),
    ] {
        limit(&[V1], sizes, HeapSize, |d, n| {
            (d.config_mask, d.heap_size) = (0b10111, n as u32)
        });
    }
    limit(&[Legacy, V0], (99, 3), BadLength, |d, n| {
        d.padded_length = Some(n)
    });
}

#[test]
fn structures_near_the_limits_and_their_mutations_agree() {
    let mut rng = Rng::with_seed(1);
    let mut outcomes = HashSet::new();
    let mut accepted = 0;
    for _ in 0..60_000 {
        let original = near_the_limits(&mut rng).encode();
        accepted += usize::from(agreed(&original).is_ok());
        for _ in 0..4 {
            let mut bytes = original.clone();
            for _ in 0..rng.usize(1..=2) {
                mutate(&mut rng, &mut bytes);
            }
            outcomes.insert(agreed(&bytes));
        }
    }
    assert!((15_000..45_000).contains(&accepted), "{accepted}");
    assert_eq!(
        outcomes.len(),
        VERSIONS.len() + Malformed::ALL.len(),
        "{outcomes:?}"
    );
}

#[test]
fn every_value_of_every_byte_and_every_length_agree() {
    for version in VERSIONS {
        let mut draft = Draft::new(version);
        draft.sign(2);
        (draft.keys, draft.tables, draft.config_mask) = (4, vec![(1, 0), (2, 1)], 31);
        draft.instructions.push(Instruction {
            program: 3,
            accounts: vec![0, 3],
            data: 130,
        });
        let whole = draft.encode();
        assert_eq!(agreed(&whole), Ok(version));
        assert_eq!(
            agreed(&[&whole[..], &[0]].concat()),
            Err(Malformed::TrailingBytes)
        );
        assert_eq!(agreed(&[]), Err(Malformed::Empty));
        for at in 0..whole.len() {
            assert!(at == 0 || agreed(&whole[..at]) == Err(Malformed::CutShort));
            let mut bytes = whole.clone();
            for value in 0..=255 {
                bytes[at] = value;
                let _ = agreed(&bytes);
            }
        }
    }
}

#[test]
fn mainnet_transactions_are_accepted_and_their_mutations_agree() {
    let Some(folder) = sigverify_testkit::public_data("mainnet") else {
        return;
    };
    let mut rng = Rng::with_seed(2);
    let files = [
        ("block-361774429.b64", 1790),
        ("block-133447493.b64", 2842),
        ("v1-slot-449509982.b64", 1),
    ];
    for (name, count) in files {
        let text = std::fs::read_to_string(folder.join(name)).unwrap();
        assert_eq!(text.lines().count(), count);
        for line in text.lines() {
            let original = BASE64_STANDARD.decode(line).unwrap();
            agreed(&original).unwrap();
            for _ in 0..20 {
                let mut bytes = original.clone();
                mutate(&mut rng, &mut bytes);
                let _ = agreed(&bytes);
            }
        }
    }
}
