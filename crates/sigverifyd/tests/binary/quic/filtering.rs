//! Transactions through the daemon, with QUIC on either side.

use std::net::UdpSocket;

use super::peers::{Sender, Validator, listening};
use sigverify_harness::{BURST, Launch, Peer, Service, inheriting, mixed, valid, wait_for};

#[test]
fn any_listener_feeds_any_destination() {
    for threads in ["--workers 1", "--workers 2 --ingest-threads 2"] {
        let (udp, quic) = (Peer::new(), Validator::new());
        let mut daemon = listening(Launch::to(&[&udp]))
            .args(&format!("--listen 127.0.0.1:0 {} {threads}", quic.flag()))
            .start();
        let (sender, packets) = (Sender::new(daemon.listener(0), 1), mixed(10 * BURST as u64));
        for (number, burst) in packets.chunks(BURST).enumerate() {
            match number % 2 {
                0 => sender.send(burst),
                _ => Peer::new().send(daemon.listener(1), burst),
            }
            udp.expect(burst);
            quic.expect(burst);
        }
        let metrics = daemon.assert_outcomes(&packets);
        assert_eq!(metrics.count("quic_streams_total"), packets.len() / 2);
        daemon.stop();
        quic.expect_nothing();
    }
}

#[test]
fn a_route_keeps_the_forwards_port_apart() {
    let (tpu, forwards) = (Validator::new(), Validator::new());
    let route = |listen: &str, to: &Validator| {
        format!(
            "{{listen = '{listen}', forward = ['quic://{}']}}",
            to.address
        )
    };
    let (first, second) = ("quic://127.0.0.1:0", "quic://127.0.0.2:0");
    let mut daemon = Launch::to(&[])
        .args(&format!("--listen {first} --listen {second}"))
        .args(&format!("{} {}", tpu.flag(), forwards.flag()))
        .set(&format!(
            "route = [{}, {}]",
            route(first, &tpu),
            route(second, &forwards)
        ))
        .start();
    let packets = valid(20);
    for (number, validator) in [&tpu, &forwards].into_iter().enumerate() {
        let (sender, half) = (
            Sender::new(daemon.listener(number), 1),
            &packets[10 * number..][..10],
        );
        sender.send(half);
        validator.expect(half);
    }
    daemon.stop();
    tpu.expect_nothing();
    forwards.expect_nothing();
}

#[test]
fn a_sender_at_full_speed_is_held_back_rather_than_shed() {
    let validator = Validator::new();
    // Too small for the traffic, but not for what one peer may have waiting.
    let daemon = listening(Launch::to(&[]))
        .args(&validator.flag())
        .set("queue.memory = '2 MiB'")
        .set("destinations.memory = '16 MiB'")
        .start();
    let (sender, packets) = (Sender::new(daemon.listener(0), 1), valid(5000));
    sender.send(&packets);
    validator.expect(&packets);
    daemon.assert_outcomes(&packets);
}

#[test]
fn a_quic_sender_is_refused_while_the_only_destination_is_down_and_served_after() {
    let (address, packets) = (Peer::at("127.0.1.3:0").address(), valid(20));
    let daemon = listening(Launch::to(&[]))
        .args(&format!("--forward quic://{address}"))
        .start();
    let sender = Sender::new(daemon.listener(0), 1);
    wait_for("the refusal", || {
        (daemon
            .metrics()
            .labelled("quic_refusals_total", &["unavailable"])
            > 0)
        .then_some(())
    });
    assert_eq!(sender.try_send(&packets), 0);

    let validator = Validator::at(address);
    sender.send(&packets);
    validator.expect(&packets);
    daemon.assert_outcomes(&packets);
}

#[test]
fn packets_wait_for_a_late_validator_and_stopping_delivers_the_rest() {
    // On a host of its own, so that no other test takes the port meanwhile.
    let address = UdpSocket::bind("127.0.1.2:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut daemon = Launch::to(&[])
        .args(&format!("--forward quic://{address}"))
        .start();
    let (packets, mut sent) = (valid(600), 0);
    for burst in packets.chunks(BURST) {
        Peer::new().send(daemon.listener(0), burst);
        sent += burst.len();
        wait_for("the queue", || {
            (daemon.metrics().count("destination_queue_depth") == sent).then_some(())
        });
    }
    assert_eq!(daemon.metrics().outcome("forwarded"), 0);
    assert!(daemon.logged("not connected")["cause"].is_string());

    daemon.signal(rustix::process::Signal::TERM);
    daemon.logged("stopping");
    let validator = Validator::at(address);
    validator.expect(&packets);
    assert_eq!(daemon.wait().code(), Some(0));
    assert_eq!(daemon.logged("totals")["forwarded"], packets.len());
}

#[test]
fn what_an_absent_validator_never_takes_is_counted_and_may_be_sent_again() {
    let silent = Peer::new();
    let mut daemon = Launch::to(&[])
        .args(&format!("--forward quic://{}", silent.address()))
        .set("destinations.max_wait = '20ms'")
        .start();
    let packets = valid(BURST as u64);
    for sent in [BURST, 2 * BURST] {
        Peer::new().send(daemon.listener(0), &packets);
        assert_eq!(daemon.settle(sent).outcome("send_failed"), sent);
    }
    daemon.stop();
}

#[test]
fn a_refused_range_gets_no_handshake_even_if_it_came_before_the_start() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let _sender = Sender::new(address, 1);
    socket.peek(&mut [0]).unwrap();
    let launch = Launch::to(&[&Peer::new()])
        .args(&format!("--listen quic://{address}"))
        .set("source = [{range = '127.0.0.0/8', refuse = true}]");
    let daemon = Service::spawn(inheriting(&launch, &[&socket])).daemon;
    wait_for("the refusal", || {
        (daemon
            .metrics()
            .labelled("quic_refusals_total", &["source_rule"])
            > 0)
        .then_some(())
    });
    assert_eq!(daemon.metrics().count("quic_admissions_total"), 0);
}

#[test]
fn a_transaction_is_a_repeat_only_for_the_destinations_that_were_sent_it() {
    let (packets, [first, second]) = (valid(20), [Peer::new(), Peer::new()]);
    let route =
        |listen, to: &Peer| format!("{{ listen = '{listen}', forward = ['{}'] }}", to.address());
    let routes = [route("127.0.0.1:0", &first), route("127.0.0.2:0", &second)];
    let daemon = Launch::to(&[&first, &second])
        .args("--listen 127.0.0.1:0 --listen 127.0.0.2:0")
        .set(&format!("route = [{}]", routes.join(",")))
        .start();
    Peer::new().relay(daemon.listener(0), &packets, &[&first]);
    Peer::new().relay(daemon.listener(1), &packets, &[&second]);
    Peer::new().send(daemon.listener(1), &packets);
    assert_eq!(daemon.settle(60).outcome("duplicate"), 20);
}

#[test]
fn plain_udp_to_a_quic_listener_is_counted_and_explained_once() {
    let daemon = listening(Launch::to(&[&Peer::new()])).start();
    let sender = Peer::new();
    sender.send(daemon.listener(0), &valid(20));
    let hint = daemon.logged("UDP");
    assert_eq!(hint["from"], sender.address().to_string());
    assert_eq!(daemon.metrics().count("quic_ignored_datagrams_total"), 20);
    assert_eq!(daemon.entries("UDP").len(), 1);
}
