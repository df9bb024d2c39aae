//! Forgeries from ever new addresses, which 127.0.0.0/8 has enough of.
//!
//! The daemon is frozen while each burst is sent, so the test's own speed does not matter.

use std::collections::HashSet;
use std::net::Ipv4Addr;

use rustix::process::Signal;
use sigverify_traffic::{Generated, Profile, Sizes};

use super::lifecycle::freeze;
use sigverify_harness::*;

/// In one burst, each listener gets this many groups, and then the regular's transaction.
const GROUPS: usize = 10;

/// A group is this many forgeries and a newcomer's transaction.
const FORGERIES: usize = 19;

/// The bursts, times the listeners.
const SOCKETFULS: usize = 64;

/// What fractions of the forgeries were verified, and of the newcomers' transactions forwarded.
/// It fails unless all of the regular sender's arrive. Each listener has a socket buffer of its
/// own, so more of them hold a longer burst.
fn flood(listeners: usize) -> (f64, f64) {
    // On one CPU the worker gets a fixed number of turns, however fast the sockets are read.
    let cpu = sigverify_host::affinity().unwrap().iter().next().unwrap();
    let (regular, validator) = (Peer::new(), Peer::new());
    let daemon = Launch::to(&[&validator])
        .args(&"--listen 127.0.0.1:0 ".repeat(listeners))
        .args(&format!("--backend portable --cores {cpu}"))
        .set("queue.memory = '256 KiB'")
        .start();
    let groups = SOCKETFULS * GROUPS;
    let small_forgeries = Profile {
        sizes: Sizes::Uniform(215..=215),
        signatures: Some(1..=1),
        forged: 1.0,
        seed: 1,
        ..Profile::default()
    };
    let forgeries = generate(small_forgeries, (groups * FORGERIES) as u64);
    let valid = valid((groups + SOCKETFULS + BURST) as u64);
    let (history, rest) = valid.split_at(BURST);
    let (newcomers, regulars) = rest.split_at(groups);
    regular.relay(daemon.listener(0), history, &[&validator]);
    let mut sent = history.len();
    daemon.settle(sent);

    let mut addresses = (0x7f10_0001..).map(Ipv4Addr::from_bits);
    let mut strangers = (forgeries.chunks(FORGERIES).zip(newcomers))
        .flat_map(|(forgeries, newcomer)| forgeries.iter().chain([newcomer]));
    for burst in regulars.chunks(listeners) {
        freeze(&daemon);
        for (number, own) in burst.chunks(1).enumerate() {
            let listener = daemon.listener(number);
            for Generated { bytes, .. } in strangers.by_ref().take(GROUPS * (FORGERIES + 1)) {
                let stranger = Peer::at(&format!("{}:0", addresses.next().unwrap()));
                stranger.send_bytes(listener, &[bytes]);
            }
            regular.send(listener, own);
        }
        daemon.signal(Signal::CONT);
        let mut awaited: HashSet<_> = burst.iter().map(|packet| &packet.bytes).collect();
        while !awaited.is_empty() {
            awaited.remove(&validator.receive().0);
        }
        sent += listeners * (GROUPS * (FORGERIES + 1) + 1);
        daemon.settle(sent);
    }
    let metrics = daemon.metrics();
    let forwarded = metrics.outcome("forwarded") - history.len() - regulars.len();
    (
        metrics.outcome("bad_signature") as f64 / forgeries.len() as f64,
        forwarded as f64 / newcomers.len() as f64,
    )
}

#[test]
fn forgeries_from_ever_new_addresses_shut_out_neither_a_regular_sender_nor_newcomers() {
    for (times, listeners) in [(3.0, 8), (10.0, 32)] {
        // If the test is held up while the daemon runs, the overload is milder, and it tries again.
        wait_for(&format!("{times} times what is verified"), || {
            let (flood, newcomers) = flood(listeners);
            println!("verified {flood:.3} of the flood, and {newcomers:.3} of the newcomers'");
            assert!(newcomers > flood / 2.0);
            (flood < 1.0 / times).then_some(())
        });
    }
}
