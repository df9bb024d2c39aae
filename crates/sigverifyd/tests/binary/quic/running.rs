//! QUIC under a service manager: reloads and inherited sockets.

use std::fs;
use std::net::UdpSocket;
use std::thread;

use rustix::process::Signal;
use sigverify_traffic::Reader;

use super::peers::{Sender, Validator, identity, listening};
use sigverify_harness::{
    BURST, Launch, Peer, Service, forged, forward, inheriting, valid, wait_for,
};

fn url(validator: &Validator) -> String {
    format!("quic://{}", validator.address)
}

#[test]
fn quic_destinations_come_stay_and_go() {
    let (udp, first, second) = (Peer::new(), Validator::new(), Validator::new());
    let to = |urls: &[&dyn ToString]| Launch::to(&[]).set(&forward(urls));
    // It starts with no QUIC at all.
    let launch = to(&[&udp.address()]).set("quic.forward_connections = 1");
    let mut service = Service::start(&launch.args("--workers 2"));
    let (daemon, packets) = (&service.daemon, valid(42 * BURST as u64));
    let (early, rest) = packets.split_at(BURST);
    let (steady, late) = rest.split_at(rest.len() - BURST);

    service.reload(&to(&[&url(&first)]));
    Peer::new().send(daemon.listener(0), early);
    let key = first.expect(early);

    let others = [
        udp.address().to_string(),
        url(&second),
        udp.address().to_string(),
    ];
    let launches = others.map(|other| to(&[&other, &url(&first)]));
    thread::scope(|scope| {
        let reloads = scope.spawn(|| launches.iter().for_each(|launch| service.reload(launch)));
        for burst in steady.chunks(BURST) {
            Peer::new().send(daemon.listener(0), burst);
            first.expect(burst);
        }
        reloads.join().unwrap();
    });
    let metrics = daemon.settle(early.len() + steady.len());
    assert_eq!(metrics.count("destination_handshakes_total"), 1);
    wait_for("one count across all the reloads", || {
        let sent = daemon
            .metrics()
            .labelled("destination_packets_total", &[&url(&first), "sent"]);
        (sent == early.len() + steady.len()).then_some(())
    });

    let third = Validator::new();
    service.reload(&to(&[&url(&third)]));
    wait_for("the old connection to close", || {
        (first.connections() == 0).then_some(())
    });
    Peer::new().send(daemon.listener(0), late);
    assert_eq!(third.expect(late), key);
    daemon.assert_outcomes(&packets);
    service.daemon.stop();
    first.expect_nothing();
}

#[test]
fn stake_overrides_source_rules_and_the_capture_change_for_open_connections() {
    let (folder, validator) = (tempfile::tempdir().unwrap(), Peer::new());
    let [overrides, capture] =
        ["overrides.yml", "rejects.pcap"].map(|name| folder.path().join(name));
    let launch = || listening(Launch::to(&[&validator])).set("stakes.interval = '1h'");
    let mut service = Service::start(&launch());
    let (daemon, sender) = (&service.daemon, Sender::new(service.daemon.listener(0), 1));
    let wait_for_class = |class| {
        wait_for(class, || {
            (daemon.metrics().labelled("quic_connections", &[class]) == 1).then_some(())
        });
    };
    wait_for_class("unstaked");

    fs::write(
        &overrides,
        format!("staked_map_id:\n  {}: 1000\n", identity(1)),
    )
    .unwrap();
    let staked = launch().set(&format!("stakes.overrides = {overrides:?}"));
    service.reload(&staked.set(&format!("rejects.file = {capture:?}")));
    wait_for_class("staked");
    let forged = forged(1);
    sender.send(&forged);
    daemon.assert_outcomes(&forged);
    wait_for("the capture", || {
        (daemon.metrics().count("rejects_recorded_total") == 1).then_some(())
    });

    service.reload(&launch().set("source = [{ range = '127.0.0.1', refuse = true }]"));
    wait_for_class("unstaked");
    sender.send(&valid(1));
    assert_eq!(daemon.settle(2).outcome("refused"), 1);
    service.daemon.stop();

    let captured = Reader::open(&[capture], &Default::default()).unwrap();
    let [packet] = &Vec::from_iter(captured.map(Result::unwrap))[..] else {
        panic!("there should be one packet");
    };
    assert_eq!(packet.bytes, forged[0].bytes);
    assert!(packet.source.unwrap().ip().is_loopback());
}

#[test]
fn an_inherited_socket_takes_the_transport_and_route_of_the_entry_with_its_port() {
    let sockets = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let [udp_port, quic_port] = sockets
        .each_ref()
        .map(|socket| socket.local_addr().unwrap());
    let (udp, quic, packets) = (Peer::new(), Validator::new(), valid(40));
    let entry = format!("quic://0.0.0.0:{}", quic_port.port());
    let route = format!(
        "route = [{{ listen = '{entry}', {} }}]",
        forward(&[&udp.address()])
    );
    let launch = Launch::to(&[&udp])
        .args(&format!(
            "--listen {entry} --ingest-threads 2 {}",
            quic.flag()
        ))
        .set(&route);

    for packets in packets.chunks(20) {
        let (waiting, streams) = packets.split_at(10);
        Peer::new().send(udp_port, waiting);
        let mut service = Service::spawn(inheriting(&launch, &[&sockets[0], &sockets[1]]));
        assert_eq!(
            service.daemon.fact("listen"),
            format!("udp://{udp_port},quic://{quic_port}")
        );
        udp.expect(waiting);
        quic.expect(waiting);

        service.reload(&launch);
        let sender = Sender::new(quic_port, 1);
        sender.send(streams);
        udp.expect(streams);
        service.daemon.stop();
        assert!(service.daemon.entries("need a restart").is_empty());
        quic.expect_nothing();
    }
}

#[test]
fn a_balancer_can_tell_when_a_listener_has_no_destination() {
    let absent = Peer::at("127.0.1.4:0").address();
    let daemon = Launch::to(&[])
        .args(&format!("--forward quic://{absent}"))
        .start();
    assert_eq!(daemon.get("/readyz").status, 200);
    let answer = daemon.get("/forwardingz");
    assert_eq!(answer.status, 503);
    assert!(
        answer.body.contains(&daemon.listener(0).to_string()),
        "{}",
        answer.body
    );

    let validator = Validator::at(absent);
    wait_for("200", || {
        (daemon.get("/forwardingz").status == 200).then_some(())
    });
    drop(validator);
    wait_for("503", || {
        (daemon.get("/forwardingz").status == 503).then_some(())
    });
}

#[test]
fn a_second_signal_ends_a_drain_that_waits_for_an_absent_destination() {
    let silent = Peer::new();
    let launch = Launch::to(&[]).args(&format!("--forward quic://{}", silent.address()));
    let mut daemon = launch.start();
    Peer::new().send(daemon.listener(0), &valid(1));
    daemon.signal(Signal::TERM);
    daemon.logged("stopping");
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.wait().code(), Some(1));
    daemon.logged("second signal");
}

#[test]
fn idle_scrapers_leave_the_descriptors_that_a_destination_needs() {
    let (absent, packets) = (Peer::at("127.0.1.5:0").address(), valid(10));
    let launch = Launch::to(&[]).args(&format!("--forward quic://{absent}"));
    let daemon = launch.under("prlimit --nofile=128").start();
    let _idle: Vec<_> = (0..200).map(|_| daemon.connect()).collect();
    // The server accepts in order, so by now it has taken all that it will.
    assert_eq!(daemon.get("/healthz").status, 200);
    let open = fs::read_dir(format!("/proc/{}/fd", daemon.pid()))
        .unwrap()
        .count();
    assert!(open < 100, "{open} descriptors");

    let validator = Validator::at(absent);
    Peer::new().send(daemon.listener(0), &packets);
    validator.expect(&packets);
}
