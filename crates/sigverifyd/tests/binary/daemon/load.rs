//! More than the daemon can take, and destinations that are not there.

use std::time::Instant;

use rustix::process::Signal;
use sigverify_traffic::{Generated, Profile, Signers, Sizes};
use sigverify_transaction::Transaction;

use super::lifecycle::freeze;
use sigverify_harness::*;

/// Waits until the daemon has taken `sent` packets from its socket.
fn await_intake(daemon: &Daemon, sent: usize) -> Metrics {
    wait_for("the intake", || {
        Some(daemon.metrics()).filter(|metrics| metrics.count("packets_received_total") == sent)
    })
}

#[test]
fn an_honest_sender_loses_nothing_to_a_flood_of_heavy_forgeries() {
    let profile = Profile {
        signers: Signers::AlwaysNew,
        sizes: Sizes::Uniform(4096..=4096),
        signatures: Some(12..=12),
        ..Profile::default()
    };
    let template = generate(profile, 1).remove(0);
    let signed = Transaction::parse(&template.bytes).unwrap().message().len();
    let forgery = |serial: usize| {
        let mut bytes = template.bytes.clone();
        bytes[signed..][..8].copy_from_slice(&serial.to_le_bytes());
        Generated { bytes, ..template }
    };
    let honest = valid(20);
    for io in io_modes() {
        let (client, flooder, validator) = (Peer::new(), Peer::at("127.0.0.2:0"), Peer::new());
        let launch = Launch::to(&[&validator]).args(&format!("--io {io} --backend portable"));
        let daemon = launch.set("queue.memory = '256 KiB'").start();
        let (listener, mut sent) = (daemon.listener(0), 0);
        for packet in honest.chunks(1) {
            // In all, more than the pool holds and less than the socket does.
            freeze(&daemon);
            flooder.send(listener, &Vec::from_iter((sent..sent + 20).map(forgery)));
            client.send(listener, packet);
            flooder.send(
                listener,
                &Vec::from_iter((sent + 20..sent + 40).map(forgery)),
            );
            daemon.signal(Signal::CONT);
            sent += 41;
            validator.expect(packet);
            await_intake(&daemon, sent);
        }
        let metrics = daemon.settle(sent);
        assert_eq!(metrics.outcome("forwarded"), honest.len());
        assert!(metrics.labelled("shed_packets_total", &["queue_full"]) > 0);
    }
}

#[test]
fn the_kernels_drops_are_counted_and_the_socket_works_on() {
    let packets = valid(11);
    for io in io_modes() {
        let (client, validator) = (Peer::new(), Peer::new());
        let launch = Launch::to(&[&validator]).args(&format!("--io {io}"));
        let daemon = launch.set("udp.receive_buffer = '200 KiB'").start();
        // More than the socket holds, and what it holds is more than the ring's buffers.
        let junk = Generated {
            bytes: vec![0xff],
            ..packets[0]
        };
        freeze(&daemon);
        client.send(daemon.listener(0), &vec![junk; 3_000]);
        daemon.signal(Signal::CONT);
        assert!(daemon.settle(3_000).count("socket_drops_total") > 0);
        client.relay(daemon.listener(0), &packets, &[&validator]);
        daemon.settle(3_011);
        daemon.logged("the kernel dropped");
    }
}

#[test]
fn a_destination_that_is_down_or_restarts_affects_no_other() {
    let (packets, start) = (valid(300), Instant::now());
    // An address of its own keeps other tests from taking the port meanwhile.
    let (client, steady, flaky) = (Peer::new(), Peer::new(), Peer::at("127.0.0.3:0"));
    let mut daemon = Launch::to(&[&flaky, &steady]).start();
    let address = flaky.address();
    drop(flaky);
    client.relay(daemon.listener(0), &packets[..200], &[&steady]);
    daemon.settle(200);
    assert_eq!(
        daemon.logged("losing packets")["destination"],
        format!("udp://{address}")
    );

    // The last refusal is still waiting on the socket, and must not cost a packet.
    let flaky = Peer::at(&address.to_string());
    client.relay(daemon.listener(0), &packets[200..], &[&steady, &flaky]);
    let metrics = daemon.assert_outcomes(&packets);
    let icmp_errors = |peer: &Peer| {
        metrics.labelled(
            "destination_icmp_errors_total",
            &[&format!("udp://{}", peer.address())],
        )
    };
    assert!(icmp_errors(&flaky) > 1 && icmp_errors(&steady) == 0);
    daemon.stop();
    let most = 1 + start.elapsed().as_secs() as usize / 30;
    assert!(daemon.entries("losing packets").len() <= most);
}
