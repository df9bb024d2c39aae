//! Uses each item of the verifier's and the parser's reference, to which this release's docs point.

use std::error::Error;
use std::fmt::Debug;
use std::hash::Hash;

use sigverify_ed25519::{Backend, Config, HotKey, Item, Rejection, Rule, Stats, Verifier, explain};
use sigverify_transaction::{Layout, MAX_LEGACY_SIZE, MAX_SIGNATURES, MAX_SIZE};
use sigverify_transaction::{Malformed, Transaction, Version};

fn is_plain<T: Copy + Debug + Send + Sync>() {}
fn is_comparable<T: Copy + Debug + Eq + Send + Sync>() {}
fn is_key<T: Copy + Debug + Eq + Hash + Send + Sync>() {}
fn is_error<T: Copy + Eq + Error + Hash + Send + Sync>() {}

fn main() {
    verifier();
    parser();
}

fn verifier() {
    is_plain::<(Config, Item)>();
    is_comparable::<(Backend, HotKey, Stats)>();
    is_key::<Rule>();
    is_error::<Rejection>();

    let backend = Backend::avx512().unwrap_or(Backend::portable());
    let _: (&str, usize) = (backend.name(), Backend::best().lanes());
    assert_eq!(Rule::default(), Rule::Strict);
    assert_eq!(Rule::Simd0376.name(), "simd0376");
    let config = Config::default()
        .with_rule(Rule::Strict)
        .with_backend(backend)
        .with_hot_key_memory(Config::DEFAULT_HOT_KEY_MEMORY)
        .with_seed([1; 32]);

    let item = Item {
        public_key: &[0; 32],
        signature: &[0xff; 64],
        message: &[],
    };
    let mut verifier = Verifier::new(config);
    let mut verdicts = [true];
    verifier.verify(&[item], &mut verdicts);
    assert_eq!(verdicts, [false]);
    let _: &str = explain(&item, Rule::Strict).unwrap_err().label();
    let _ = [
        Rejection::SNotReduced,
        Rejection::KeySmallOrder,
        Rejection::KeyNotCanonical,
        Rejection::RSmallOrder,
        Rejection::RNotCanonical,
        Rejection::KeyNotOnCurve,
        Rejection::RNotOnCurve,
        Rejection::Mismatch,
    ];

    let _: usize = verifier.preload(&[[0; 32]]);
    for key in verifier.hot_keys() {
        let _: ([u8; 32], u32) = (key.public_key, key.uses);
    }
    let stats = verifier.stats();
    let _: [u64; 4] = [
        stats.hits,
        stats.misses,
        stats.tables_built,
        stats.evictions,
    ];
    let _: [u64; 2] = [stats.lanes_used, stats.lanes_run];
    let _: [u64; 2] = [stats.hot_keys, Stats::default().memory_bytes];
    let _: Box<dyn Debug + Send> = Box::new(verifier);
}

fn parser() {
    is_comparable::<(Layout, Transaction)>();
    is_key::<Version>();
    is_error::<Malformed>();
    let _: [usize; 3] = [MAX_SIZE, MAX_LEGACY_SIZE, MAX_SIGNATURES];
    let _ = [Version::V0, Version::V1];

    // One signature; a header, one key, a blockhash and no instructions.
    let bytes = [&[1][..], &[7; 64], &[1, 0, 0, 1], &[8; 32], &[9; 32], &[0]].concat();
    let transaction = Transaction::parse(&bytes).unwrap();
    assert_eq!(transaction.version(), Version::Legacy);
    assert_eq!(transaction.signatures(), [[7; 64]]);
    assert_eq!(transaction.signers(), [[8; 32]]);
    assert_eq!(transaction.message(), &bytes[65..]);
    assert_eq!(transaction.layout().view(&bytes), transaction);
    assert_eq!(transaction.layout().signature_count(), 1);

    assert_eq!(Transaction::parse(&bytes[..100]), Err(Malformed::CutShort));
    let _: &str = Malformed::ALL[0].label();
    let _ = [
        Malformed::Empty,
        Malformed::Oversized,
        Malformed::TrailingBytes,
        Malformed::UnknownVersion,
        Malformed::BadLength,
        Malformed::SignatureCount,
        Malformed::Header,
        Malformed::TooManyAccounts,
        Malformed::TooManyInstructions,
        Malformed::InstructionAccounts,
        Malformed::ProgramIndex,
        Malformed::AccountIndex,
        Malformed::LookupTable,
        Malformed::ConfigMask,
        Malformed::HeapSize,
    ];
}
