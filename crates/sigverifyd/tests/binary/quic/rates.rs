//! Rates and per-listener limits. A busy machine only makes things slower, so the tests
//! assert that a limit takes at least its time, and that lifting it beats a deadline.

use std::io::Write;
use std::time::{Duration, Instant};

use sigverify_traffic::{Generated, Profile, Sizes};
use tempfile::NamedTempFile;

use super::peers::{Sender, Validator, identity, listening};
use sigverify_harness::{BURST, Launch, Peer, Service, generate, valid, wait_for};

/// An overrides file that gives identity 1 all the stake.
fn overrides() -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    writeln!(file, "staked_map_id:\n  {}: 1000000000000", identity(1)).unwrap();
    file
}

fn relay(sender: &Sender, packets: &[Generated], validator: &Validator) {
    sender.send(packets);
    validator.expect(packets);
}

#[test]
fn with_stakes_an_unstaked_sender_is_slowed_to_agaves_rate_and_loses_nothing() {
    let (validator, file, packets) = (Validator::new(), overrides(), valid(400));
    let flags = format!(
        "{} --stake-overrides {}",
        validator.flag(),
        file.path().display()
    );
    let daemon = listening(Launch::to(&[])).args(&flags).start();
    // Counted from before the handshake, and less a burst of a third of a second.
    let start = Instant::now();
    relay(&Sender::new(daemon.listener(0), 2), &packets, &validator);
    assert!(start.elapsed() > Duration::from_millis(1600));
    daemon.assert_outcomes(&packets);
}

#[test]
fn stake_a_rule_or_a_reload_lifts_the_unstaked_rate() {
    let (validator, file, packets) = (Validator::new(), overrides(), valid(1200));
    let flags = format!(
        "{} --stake-overrides {}",
        validator.flag(),
        file.path().display()
    );
    // At this rate, 300 packets would take longer than the harness waits.
    let launch = || {
        listening(Launch::to(&[]))
            .args(&flags)
            .set("quic.unstaked_rate = 1")
    };
    let service = Service::start(&launch());
    let [staked, unstaked] = [1, 2].map(|key| Sender::new(service.daemon.listener(0), key));
    let mut packets = packets.chunks(300);
    relay(&staked, packets.next().unwrap(), &validator);
    for setting in [
        &format!(
            "source = [{{ identity = '{}', rate = '50k' }}]",
            identity(2)
        ),
        "source = [{ range = '127.0.0.0/8', rate = 'unlimited' }]",
        "quic.unstaked_rate = 'unlimited'",
    ] {
        service.reload(&launch().set(setting));
        relay(&unstaked, packets.next().unwrap(), &validator);
    }
    assert!(service.daemon.entries("need a restart").is_empty());
}

#[test]
fn one_listener_can_be_closed_to_the_unstaked() {
    let (validator, file, packets) = (Validator::new(), overrides(), valid(20));
    let daemon = listening(Launch::to(&[]))
        .args(&format!("--listen quic://127.0.0.2:0 {}", validator.flag()))
        .args(&format!("--stake-overrides {}", file.path().display()))
        .set("listener = [{ listen = 'quic://127.0.0.2:0', unstaked_connections = 0 }]")
        .start();
    relay(
        &Sender::new(daemon.listener(0), 2),
        &packets[..10],
        &validator,
    );
    relay(
        &Sender::new(daemon.listener(1), 1),
        &packets[10..],
        &validator,
    );
    let _unstaked = Sender::new(daemon.listener(1), 2);
    let closed = format!("quic://{}", daemon.listener(1));
    wait_for("the refusal", || {
        (daemon.metrics().labelled("quic_refusals_total", &[&closed]) > 0).then_some(())
    });
    assert_eq!(
        daemon
            .metrics()
            .labelled("quic_connections", &[&closed, "unstaked"]),
        0
    );
}

#[test]
fn a_udp_senders_excess_is_refused_with_its_reason() {
    let (validator, packets) = (Peer::new(), valid(BURST as u64));
    let daemon = Launch::to(&[&validator])
        .set("source = [{ range = '127.0.0.7', rate = 1 }]")
        .start();
    Peer::at("127.0.0.7:0").send(daemon.listener(0), &packets);
    let metrics = daemon.settle(BURST);
    let refused = metrics.labelled("refused_packets_total", &["rate"]);
    assert!(refused > BURST / 2, "{refused}");
    assert_eq!(
        [metrics.outcome("refused"), metrics.outcome("forwarded")],
        [refused, BURST - refused]
    );
}

/// One address offers ten times what the destination may get, while another sends a little.
#[test]
fn a_light_sender_loses_nothing_behind_a_capped_destination() {
    const RATE: usize = 200;
    let packets = valid(3030);
    let (light, flood) = packets.split_at(30);
    for over_quic in [false, true] {
        let (udp, quic) = (Peer::new(), Validator::new());
        let to = if over_quic {
            quic.flag()
        } else {
            format!("--forward {}", udp.address())
        };
        let launch = Launch::to(&[]).args(&format!("{to} --forward-rate {RATE}"));
        let start = Instant::now();
        let daemon = launch.set("destinations.memory = '256 KiB'").start();
        let [heavy_peer, light_peer] = ["127.0.0.7:0", "127.0.0.8:0"].map(Peer::at);
        let mut arrived = 0;
        for (burst, packet) in flood.chunks(100).zip(light.chunks(1)) {
            heavy_peer.send(daemon.listener(0), burst);
            light_peer.send(daemon.listener(0), packet);
            let mut ahead = 0;
            while packet[0].bytes
                != if over_quic {
                    quic.next()
                } else {
                    udp.receive().0
                }
            {
                ahead += 1;
            }
            arrived += ahead + 1;
        }
        let allowed = (start.elapsed().as_secs_f64() + 0.1) * RATE as f64;
        assert!(arrived as f64 <= allowed, "{arrived} arrived");
        // In arrival order, each would have waited for the flood that came before it.
        assert!(arrived < flood.len() / 2, "{arrived} arrived");
    }
}

#[test]
fn stake_and_throttling_are_shown_by_sender_and_by_class() {
    let (validator, file, packets) = (Validator::new(), overrides(), valid(150));
    let flags = format!(
        "{} --stake-overrides {}",
        validator.flag(),
        file.path().display()
    );
    let daemon = listening(Launch::to(&[]))
        .args(&flags)
        .set("quic.unstaked_rate = 30")
        .start();
    let [staked, unstaked] = [1, 2].map(|key| Sender::new(daemon.listener(0), key));
    relay(&unstaked, &packets[..30], &validator);
    relay(&staked, &packets[30..], &validator);
    let metrics = daemon.assert_outcomes(&packets);
    let by_class = |name| ["staked", "unstaked"].map(|class| metrics.labelled(name, &[class]));
    assert_eq!(by_class("listener_packets_total"), [120, 30]);
    let throttled = by_class("quic_throttled_streams_total");
    assert_eq!(throttled.map(|count| count > 0), [false, true]);

    let page: serde_json::Value = serde_json::from_str(&daemon.get("/sources").body).unwrap();
    let (first, second) = (&page["sources"][0], &page["sources"][1]);
    assert_eq!(first["identity"], identity(1).to_string());
    assert_eq!([&first["stake_share"], &second["stake_share"]], [1.0, 0.0]);
    assert_eq!(
        [first, second].map(|source| &source["outcomes"]["forwarded"]),
        [120, 30]
    );
}

/// With a whole initial window each, they would send twice what the destination's queue holds.
#[test]
fn a_crowd_of_new_senders_behind_a_capped_destination_loses_nothing() {
    const SENDERS: u8 = 16;
    let profile = Profile {
        sizes: Sizes::Uniform(1232..=1232),
        ..Profile::default()
    };
    let (validator, packets) = (
        Validator::new(),
        generate(profile, 128 * u64::from(SENDERS)),
    );
    let mut file = NamedTempFile::new().unwrap();
    writeln!(file, "staked_map_id:").unwrap();
    // Stake makes each a source of its own, although they share an address.
    (1..=SENDERS).for_each(|key| writeln!(file, "  {}: 1000000000000", identity(key)).unwrap());
    let daemon = listening(Launch::to(&[]))
        .args(&format!(
            "{} --forward-rate 800 --workers 1",
            validator.flag()
        ))
        .args(&format!("--stake-overrides {}", file.path().display()))
        .start();
    let crowd = (1..=SENDERS).map(|key| Sender::new(daemon.listener(0), key));
    let mut crowd = Vec::from_iter(crowd.zip(packets.chunks(128)));
    wait_for("streams", || {
        for (sender, rest) in &mut crowd {
            *rest = &rest[sender.try_send(rest)..];
        }
        crowd.iter().all(|(_, rest)| rest.is_empty()).then_some(())
    });
    daemon.assert_outcomes(&packets);
    validator.expect(&packets);
}
