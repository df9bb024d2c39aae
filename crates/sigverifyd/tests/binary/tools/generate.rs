//! `gen`.

use std::collections::HashSet;
use std::time::Duration;

use sha2::{Digest, Sha256};
use sigverify_traffic::{Encoding, Generator, Packet, Profile};
use sigverify_transaction::{Transaction, Version};

use super::{file, name, read, run, run_into_closed_pipe};

fn generate(options: &str) -> super::Ran {
    run(&format!("gen {options}").split(' ').collect::<Vec<_>>(), "")
}

fn packets(options: &str) -> Vec<Packet> {
    read(&file(generate(options).exits(0).stdout))
}

#[test]
fn the_summary_is_what_verify_finds_in_every_format() {
    let folder = tempfile::tempdir().unwrap();
    for (file, format) in [
        ("a.pcap", "pcap"),
        ("a.PCAPNG", "pcapng"),
        ("a.b58", "base58"),
        ("a.hex", "hex"),
        ("a", "base64"),
    ] {
        let path = folder.path().join(file);
        let args = [
            "gen",
            "-n",
            "100",
            "--forged",
            "20%",
            "--malformed",
            "0.1",
            "-o",
            name(&path),
        ];
        let written = run(&args, "").exits(0);
        let checked = run(&["verify", name(&path)], "").exits(1);
        let count = |verdict| checked.verdicts().iter().filter(|&&v| v == verdict).count();
        written.says(&format!(
            "as {format}: {} valid, {} forged, {} malformed, 0 repeated",
            count("ok"),
            count("bad_signature"),
            count("malformed")
        ));
    }
}

#[test]
fn the_defaults_are_the_mainnet_profile() {
    let expected = Generator::new(&Profile::default()).unwrap().batch(0..50);
    let written = packets("-n 50").into_iter().map(|packet| packet.bytes);
    assert!(written.eq(expected.into_iter().map(|packet| packet.bytes)));
}

#[test]
fn a_seed_gives_one_sequence() {
    let whole = packets("-n 30 --seed 5 --repeated 0.3");
    assert_eq!(
        packets("-n 10 --seed 5 --repeated 0.3 --skip 20"),
        whole[20..]
    );
    assert!(
        packets("-n 30 --seed 6")
            .iter()
            .all(|packet| !whole.contains(packet))
    );
    let distinct: HashSet<_> = whole.iter().map(|packet| &packet.bytes).collect();
    assert!((12..28).contains(&distinct.len()));
}

#[test]
fn the_options_shape_the_traffic() {
    let packets = packets(
        "-n 40 --format pcap --size 500 --signatures 2 --versions legacy,v1 --signers new --rate 8 --senders 3",
    );
    let (mut versions, mut signers, mut sources) = (HashSet::new(), HashSet::new(), HashSet::new());
    for packet in &packets {
        let transaction = Transaction::parse(&packet.bytes).unwrap();
        assert_eq!(packet.bytes.len(), 500);
        versions.insert(transaction.version());
        signers.extend(transaction.signers().iter().copied());
        sources.insert(packet.source.unwrap());
    }
    assert_eq!(versions, [Version::Legacy, Version::V1].into());
    assert_eq!((signers.len(), sources.len()), (80, 3));
    assert_eq!(
        packets[12].time.unwrap() - packets[0].time.unwrap(),
        Duration::from_millis(1500)
    );
}

#[test]
fn impossible_options_are_refused_and_the_file_is_left_alone() {
    let existing = file("precious");
    for (options, words) in [
        ("--forged 10", "a percentage such as 10%"),
        ("--forged 0.6 --repeated 0.6", "add up"),
        ("--size 5000", "174 to 4096"),
        ("--size 900-300", "LEAST-MOST"),
        ("--signatures 13", "1 to 12"),
        ("--signers 0", "number of signers"),
        ("--size 2000 --versions v0", "only v1"),
    ] {
        generate(&format!("{options} -o {}", name(&existing)))
            .exits(2)
            .says(words);
    }
    assert_eq!(std::fs::read(&existing).unwrap(), b"precious");
    generate("-o /no-such-folder/a.pcap")
        .exits(2)
        .says(r#"cannot create "/no-such-folder/a.pcap""#);
    generate("-o /no-such-folder/a.pcap.gz")
        .exits(2)
        .says("does not compress");
    generate("-n 1 -o /dev/full").exits(2).says("No space left");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for format in ["pcap", "base64"] {
        let ran = run_into_closed_pipe(&["gen", "--count", "2000", "--format", format]);
        assert_eq!(ran.exits(0).stderr, "");
    }
}

/// The digests are those of the files that version 0.1.0 wrote.
#[test]
fn the_same_options_give_the_same_file_in_every_release() {
    for (options, digest) in [
        (
            "-n 700 --format pcap --forged 0.1 --malformed 0.1 --repeated 0.2",
            "29ed4f310d3f4201",
        ),
        (
            "-n 700 --signers new --signatures 1-12 --size 174-4096 --seed 7",
            "d1d575efad25dcb8",
        ),
        (
            "-n 700 --signers 70000 --skew 0 --size 215 --skip 18446744073709550000",
            "65a9001fd1a916a0",
        ),
    ] {
        let file = generate(options).exits(0).stdout;
        assert_eq!(
            Encoding::Hex.encode(&Sha256::digest(file)[..8]),
            digest,
            "{options}"
        );
    }
}
