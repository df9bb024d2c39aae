//! Forgeries from ever new addresses, which 127.0.0.0/8 has enough of.
//!
//! The daemon is frozen while each burst is sent, so the test's own speed does not matter.

use std::collections::HashSet;
use std::net::Ipv4Addr;

use rustix::process::Signal;
use sigverify_traffic::{Generated, Profile, Sizes};

use crate::harness::*;
use crate::lifecycle::freeze;

/// Each has a socket buffer of its own, and together they hold a long burst.
const LISTENERS: usize = 4;

/// In one burst, each listener gets this many groups, and then the regular's transaction.
const GROUPS: usize = 10;

/// A group is this many forgeries and a newcomer's transaction.
const FORGERIES: usize = 19;

const BURSTS: usize = 16;

/// What fractions of the forgeries were verified, and of the newcomers' transactions forwarded.
/// It fails unless all of the regular sender's arrive.
fn flood() -> (f64, f64) {
    let (regular, validator) = (Peer::new(), Peer::new());
    let daemon = Launch::to(&[&validator])
        .args(&"--listen 127.0.0.1:0 ".repeat(LISTENERS))
        .args("--backend portable")
        .set("queue.memory = '256 KiB'")
        .start();
    let groups = BURSTS * LISTENERS * GROUPS;
    let small_forgeries = Profile {
        sizes: Sizes::Uniform(215..=215),
        signatures: Some(1..=1),
        forged: 1.0,
        seed: 1,
        ..Profile::default()
    };
    let forgeries = generate(small_forgeries, (groups * FORGERIES) as u64);
    let valid = valid((groups + BURSTS * LISTENERS + BURST) as u64);
    let (history, rest) = valid.split_at(BURST);
    let (newcomers, regulars) = rest.split_at(groups);
    regular.relay(daemon.listener(0), history, &[&validator]);
    daemon.settle(history.len());

    let mut addresses = (0x7f10_0001..).map(Ipv4Addr::from_bits);
    let mut strangers = (forgeries.chunks(FORGERIES).zip(newcomers))
        .flat_map(|(forgeries, newcomer)| forgeries.iter().chain([newcomer]));
    for burst in regulars.chunks(LISTENERS) {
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
        // They came last, so once they are through, the sockets are empty.
        let mut awaited: HashSet<_> = burst.iter().map(|packet| &packet.bytes).collect();
        while !awaited.is_empty() {
            awaited.remove(&validator.receive().0);
        }
    }
    let metrics = daemon.settle(valid.len() + forgeries.len());
    let forwarded = metrics.outcome("forwarded") - history.len() - regulars.len();
    (
        metrics.outcome("bad_signature") as f64 / forgeries.len() as f64,
        forwarded as f64 / newcomers.len() as f64,
    )
}

#[test]
fn forgeries_from_ever_new_addresses_shut_out_neither_a_regular_sender_nor_newcomers() {
    // If the test is held up while the daemon runs, the overload is milder, and it tries again.
    wait_for("a flood of three times what is verified", || {
        let (flood, newcomers) = flood();
        println!("verified {flood:.3} of the flood, and {newcomers:.3} of the newcomers'");
        assert!(newcomers > flood / 2.0);
        (flood < 1.0 / 3.0).then_some(())
    });
}
