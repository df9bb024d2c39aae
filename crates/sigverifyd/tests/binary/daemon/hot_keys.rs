//! Preloading, saving and limiting the hot keys.

use std::fs;

use sigverify_files::hot_keys;
use sigverify_traffic::{Generated, Profile, Signers};
use sigverify_transaction::Transaction;

use sigverify_harness::*;

const SIGNERS: usize = 4;

pub fn traffic(count: u64) -> Vec<Generated> {
    let signers = Signers::Pool {
        count: SIGNERS,
        skew: 0.0,
    };
    generate(
        Profile {
            signers,
            signatures: Some(1..=1),
            ..Profile::default()
        },
        count,
    )
}

pub fn signers(packets: &[Generated]) -> std::collections::BTreeSet<[u8; 32]> {
    packets
        .iter()
        .map(|packet| Transaction::parse(&packet.bytes).unwrap().signers()[0])
        .collect()
}

/// Sends a few packets, and returns how many of their keys had a table.
pub fn hits(daemon: &Daemon, validator: &Peer) -> usize {
    Peer::new().relay(daemon.listener(0), &traffic(20), &[validator]);
    wait_for("the cache's figures", || {
        let metrics = daemon.metrics();
        let hits = metrics.count("hot_key_hits_total");
        (hits + metrics.count("hot_key_misses_total") == 20).then_some(hits)
    })
}

#[test]
fn preloaded_keys_are_hot_from_the_first_packet_unless_there_is_no_room() {
    let (file, validator) = (tempfile::NamedTempFile::new().unwrap(), Peer::new());
    fs::write(&file, hot_keys::text(signers(&traffic(20)))).unwrap();
    let launch =
        || Launch::to(&[&validator]).args(&format!("--hot-keys {}", file.path().display()));
    assert_eq!(hits(&launch().start(), &validator), 20);

    let cramped = launch().set("hot_keys.memory = 0").start();
    cramped.logged("hot_keys.memory");
    assert_eq!(hits(&cramped, &validator), 0);
}

#[test]
fn a_bad_line_stops_the_start_and_the_file_is_left_alone() {
    let (file, text) = (tempfile::NamedTempFile::new().unwrap(), "\n\nnot a key\n");
    fs::write(&file, text).unwrap();
    for flag in ["--hot-keys", "--save-hot-keys"] {
        let path = file.path().to_str().unwrap();
        Launch::to(&[&Peer::new()])
            .args(&format!("{flag} {path}"))
            .assert_refused(&[path, "line 3"]);
    }
    assert_eq!(fs::read_to_string(&file).unwrap(), text);
}

#[test]
fn learnt_keys_are_saved_while_running_and_at_the_exit_for_a_warm_start() {
    let (folder, packets, validator) = (tempfile::tempdir().unwrap(), traffic(1_000), Peer::new());
    let path = folder.path().join("hot-keys.txt");
    let launch = || {
        Launch::to(&[&validator]).args(&format!("--workers 2 --save-hot-keys {}", path.display()))
    };
    let mut daemon = launch().set("hot_keys.save_interval = '1s'").start();
    Peer::new().relay(daemon.listener(0), &packets, &[&validator]);
    let saved = || Some(hot_keys::read(&path).ok()?.into_iter().collect());
    wait_for("a save", || {
        (saved() == Some(signers(&packets))).then_some(())
    });
    daemon.stop();

    let mut daemon = launch().start();
    assert_eq!(hits(&daemon, &validator), 20);
    fs::remove_file(&path).unwrap();
    daemon.stop();
    assert_eq!(saved(), Some(signers(&packets)));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}
