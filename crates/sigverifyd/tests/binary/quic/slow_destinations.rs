//! Destinations that are slow by themselves, with no `destinations.rate` to say so.

use std::collections::HashSet;
use std::thread;

use sigverify_testkit::{across_a_link, shell};
use sigverify_traffic::{Profile, Sizes};

use super::peers::Validator;
use sigverify_harness::{BURST, Launch, Peer, generate, wait_for};

/// Transactions a second. The daemon is offered over ten times as many, unless the machine is busy.
const RATE: u32 = 100;

/// Each round is a burst from the heavy sender, and one transaction from the light one.
const ROUNDS: usize = 40;

/// `next` waits for the next transaction at the destination.
fn assert_a_light_sender_loses_nothing(launch: Launch, next: impl Fn() -> Vec<u8>) {
    let profile = Profile {
        sizes: Sizes::Uniform(1208..=1208),
        ..Profile::default()
    };
    let packets = generate(profile, (ROUNDS * (BURST + 1)) as u64);
    let (light, flood) = packets.split_at(ROUNDS);
    let daemon = launch.set("destinations.memory = '256 KiB'").start();
    let [heavy_peer, light_peer] = ["127.0.0.7:0", "127.0.0.8:0"].map(Peer::at);
    thread::scope(|scope| {
        scope.spawn(|| {
            for (round, (burst, own)) in (1..).zip(flood.chunks(BURST).zip(light.chunks(1))) {
                heavy_peer.send(daemon.listener(0), burst);
                light_peer.send(daemon.listener(0), own);
                wait_for("the socket to be read", || {
                    let received = daemon.metrics().count("packets_received_total");
                    (received == round * (BURST + 1)).then_some(())
                });
            }
        });
        let mut awaited: HashSet<_> = light.iter().map(|packet| &packet.bytes).collect();
        while !awaited.is_empty() {
            awaited.remove(&next());
        }
    });
    let lost = daemon.metrics().outcome("send_failed");
    println!("the heavy sender lost {lost} of {}", flood.len());
    assert!(lost > 0, "the destination was no bottleneck");
}

#[test]
fn a_light_sender_loses_nothing_at_a_slow_quic_server() {
    let validator = Validator::slow(RATE);
    let launch = Launch::to(&[]).args(&validator.flag());
    assert_a_light_sender_loses_nothing(launch, || validator.next());
}

#[test]
fn a_light_sender_loses_nothing_on_a_slow_udp_link() {
    let far_end = || Peer::at("10.9.0.2:0");
    across_a_link(far_end, |validator| {
        // With its headers, each transaction takes 10 kbit.
        let rate = format!("rate {}kbit burst 4kb limit 1mb", 10 * RATE);
        shell(&format!("tc qdisc add dev wire root tbf {rate}"));
        let launch = Launch::to(&[&validator]).set("udp.send_buffer = '64 KiB'");
        assert_a_light_sender_loses_nothing(launch, || validator.receive().0);
    });
}
