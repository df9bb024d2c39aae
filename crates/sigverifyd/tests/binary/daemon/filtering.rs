//! What gets through, and where it goes.

use std::net::UdpSocket;

use curve25519_dalek::constants::EIGHT_TORSION;
use curve25519_dalek::{EdwardsPoint, Scalar};
use sha2::{Digest, Sha512};
use sigverify_testkit::say_skipped;
use sigverify_traffic::{Fate, Generated};

use sigverify_harness::*;

#[test]
fn only_valid_transactions_reach_every_destination() {
    let packets = mixed(400);
    for backend in backends() {
        for io in io_modes() {
            let validators = [&Peer::new(), &Peer::new()];
            let mut daemon = Launch::to(&validators)
                .args(&format!("--io {io} --backend {backend}"))
                .start();
            assert_eq!([daemon.fact("io"), daemon.fact("backend")], [io, backend]);
            Peer::new().relay(daemon.listener(0), &packets, &validators);
            daemon.assert_outcomes(&packets);
            daemon.stop();
            validators
                .iter()
                .for_each(|validator| validator.expect_nothing());
        }
    }
}

#[test]
fn any_layout_of_threads_gives_the_same_result() {
    let packets = mixed(640);
    let layouts = [
        "--workers 5",
        "--workers 6 --ingest-threads 4",
        "--workers 2 --busy-poll",
    ];
    for (layout, io) in layouts.into_iter().zip(io_modes().iter().cycle()) {
        let validator = Peer::new();
        let mut daemon = Launch::to(&[&validator])
            .args(layout)
            .args(&format!("--io {io}"))
            .start();
        // The kernel spreads the clients over the ingest threads, so repeats cross between them.
        for burst in packets.chunks(BURST) {
            Peer::new().relay(daemon.listener(0), burst, &[&validator]);
        }
        daemon.assert_outcomes(&packets);
        daemon.stop();
        validator.expect_nothing();
    }
}

#[test]
fn junk_is_counted_by_reason() {
    let good = valid(1);
    let real = &good[0].bytes;
    let junk = [
        ("empty", vec![]),
        ("cut_short", real[..real.len() - 1].to_vec()),
        ("unknown_version", vec![0xff; 300]),
        ("oversized", [real, &[0; 60_000][..]].concat()),
    ];
    for io in io_modes() {
        let (client, validator) = (Peer::new(), Peer::new());
        let daemon = Launch::to(&[&validator])
            .args(&format!("--io {io}"))
            .start();
        let packets = junk.clone().map(|(_, bytes)| Generated {
            bytes,
            fate: Fate::Malformed,
        });
        client.send(daemon.listener(0), &packets);
        client.relay(daemon.listener(0), &good, &[&validator]);
        let metrics = daemon.settle(5);
        for (reason, _) in &junk {
            assert_eq!(
                metrics.labelled("malformed_packets_total", &[reason]),
                1,
                "{reason}"
            );
        }
    }
}

#[test]
fn a_repeat_is_dropped_across_listeners_and_address_families() {
    if UdpSocket::bind("[::1]:0").is_err() {
        return say_skipped("needs IPv6 on loopback");
    }
    let packets = valid(10);
    for io in io_modes() {
        let validator = Peer::at("[::1]:0");
        let flags = format!("--io {io} --listen udp://[::1]:0 --listen 127.0.0.1:0");
        let daemon = Launch::to(&[&validator]).args(&flags).start();
        Peer::at("[::1]:0").relay(daemon.listener(0), &packets, &[&validator]);
        Peer::new().send(daemon.listener(1), &packets);
        assert_eq!(daemon.settle(20).outcome("duplicate"), 10);
    }
}

#[test]
fn a_repeat_passes_once_the_window_is_over() {
    let (packets, client, validator) = (valid(1), Peer::new(), Peer::new());
    let daemon = Launch::to(&[&validator])
        .set("repeats.window = '50ms'")
        .start();
    let mut sent = 0;
    wait_for("a second copy to pass", || {
        client.send(daemon.listener(0), &packets);
        sent += 1;
        (daemon.settle(sent).outcome("forwarded") == 2).then_some(())
    });
}

#[test]
fn a_route_sends_a_listeners_packets_to_its_own_destinations() {
    let (packets, main, forwards) = (valid(20), Peer::new(), Peer::new());
    let route = format!(
        "route = [{{ listen = '127.0.0.2:0', forward = ['{}'] }}]",
        forwards.address()
    );
    let daemon = Launch::to(&[&main, &forwards])
        .args("--listen 127.0.0.1:0 --listen 127.0.0.2:0")
        .set(&route)
        .start();
    Peer::new().relay(daemon.listener(0), &packets[..10], &[&main, &forwards]);
    Peer::new().relay(daemon.listener(1), &packets[10..], &[&forwards]);
    daemon.assert_outcomes(&packets);
    main.expect_nothing();
}

#[test]
fn a_refused_range_is_dropped_apart_from_its_exception() {
    let (packets, validator) = (valid(5), Peer::new());
    let rules =
        "source = [{ range = '127.0.1.0/24', refuse = true }, { range = '127.0.1.7', weight = 1 }]";
    let daemon = Launch::to(&[&validator]).set(rules).start();
    Peer::at("127.0.1.6:0").send(daemon.listener(0), &packets);
    Peer::at("127.0.1.7:0").relay(daemon.listener(0), &packets, &[&validator]);
    assert_eq!(daemon.settle(10).outcome("refused"), 5);
}

/// A transaction whose R has a part of small order, which only a cofactored rule overlooks.
fn cofactored_only() -> Vec<u8> {
    let (secret, nonce) = (Scalar::from(3_u8), Scalar::from(5_u8));
    let key = EdwardsPoint::mul_base(&secret).compress().0;
    let r = (EdwardsPoint::mul_base(&nonce) + EIGHT_TORSION[1])
        .compress()
        .0;
    let message = [&[1, 0, 0, 1], &key[..], &[9; 32], &[0]].concat();
    let hash = Sha512::digest([&r[..], &key, &message].concat());
    let s = nonce + Scalar::from_bytes_mod_order_wide(&hash.into()) * secret;
    [&[1], &r[..], s.as_bytes(), &message].concat()
}

#[test]
fn the_rule_decides_the_verdict() {
    for (rule, fate) in [("strict", Fate::Forged), ("simd0376", Fate::Valid)] {
        let validator = Peer::new();
        let daemon = Launch::to(&[&validator])
            .args(&format!("--rule {rule}"))
            .start();
        let packets = [Generated {
            bytes: cofactored_only(),
            fate,
        }];
        Peer::new().relay(daemon.listener(0), &packets, &[&validator]);
        assert_eq!(
            daemon
                .assert_outcomes(&packets)
                .labelled("build_info", &[rule]),
            1
        );
    }
}

#[test]
fn the_demo_checks_itself_and_reports() {
    let demo = Ran::new(&mut sigverifyd("demo --count 2000")).exits(0);
    let report = demo.text();
    for start in [
        "forwarded ",
        "bad_signature ",
        "ingest ",
        "verify ",
        "forward ",
        "OK: ",
    ] {
        assert!(
            report.lines().any(|line| line.starts_with(start)),
            "{start} in {report}"
        );
    }
}
