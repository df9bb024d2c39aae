//! Senders are slowed to what the consumer gives them, and told nothing that is untrue.

use std::net::IpAddr;
use std::sync::Arc;

use sigverify_base::Source;
use sigverify_quic::{Account, Consumer, Limits, Peer, Refusal};

use sigverify_quic_peers::network::*;
use sigverify_quic_peers::tls::{Credentials, identity};

/// Gives the credit that a test puts in it.
#[derive(Default)]
struct Metered {
    tokens: u32,
    requests: u32,
    taken: u32,
    down: bool,
}

impl Consumer for Metered {
    fn take(&mut self, _: &Peer, _: &Account, _: &[u8]) {
        self.taken += 1;
    }

    fn stream_credit(&mut self, _: &Peer, _: &Account, window: u32, unused: u32) -> u32 {
        let wanted = window - unused;
        let granted = self.tokens.min(wanted);
        self.tokens -= granted;
        self.requests += 1;
        granted
    }

    fn is_available(&self) -> bool {
        !self.down
    }
}

#[test]
fn a_fast_sender_gets_exactly_its_credit_from_the_first_grant_on() {
    let mut network = Network::new(0, Limits::default(), Metered::default());
    let address = network.dial(1, &Credentials::of(1));
    let mut written = 0;
    for millisecond in 0..2100 {
        network.consumer.tokens += u32::from(millisecond % 5 == 0 && millisecond < 2000);
        while network.peer(address).write(b"x", true) {
            written += 1;
        }
        assert!(written <= millisecond / 5 + 1);
        network.step();
    }
    assert_eq!((written, network.consumer.taken), (400, 400));
    assert!(network.consumer.requests < 200);
}

/// Counts each host's transactions. Host 0 has this weight, if there is one.
struct Weighing(Option<u32>, [u32; 16]);

fn host(peer: &Peer) -> usize {
    match peer.address.ip() {
        IpAddr::V4(address) => address.octets()[3].into(),
        IpAddr::V6(_) => unreachable!(),
    }
}

impl Consumer for Weighing {
    fn take(&mut self, peer: &Peer, _: &Account, _: &[u8]) {
        self.1[host(peer)] += 1;
    }

    fn source(&self, peer: &Peer) -> Option<Source> {
        let weight = self
            .0
            .map(|weight| if host(peer) == 0 { weight } else { 1 })?;
        Some(Source::new(host(peer) as u64).with_weight(weight))
    }
}

#[test]
fn a_server_that_is_the_bottleneck_shares_by_weight_and_stake_and_not_by_connections() {
    for (weight, stakes) in [(Some(3), [0, 0]), (None, [300, 100])] {
        let mut network = Network::new(0, Limits::default(), Weighing(weight, [0; 16]));
        network.backlogged = true;
        // Small stakes, so that every window is about the same.
        let stakes = (0..16).map(|key| match key {
            0 => (key, stakes[0]),
            15 => (key, 1_000_000),
            _ => (key, stakes[1]),
        });
        let stakes = stakes.map(|(key, stake)| (identity(key).public_key(), stake));
        network.state.set_stakes(Arc::new(stakes.collect()));
        for host in (0..12).chain([0, 1, 1, 1]) {
            network.dial(host.into(), &Credentials::of(host));
        }
        for _ in 0..300 {
            for peer in network.peers.values_mut() {
                while peer.write(b"x", true) {}
            }
            network.step();
        }
        let [heavy, many_connections, plain, ..] = network.consumer.1.map(f64::from);
        let ratios = [heavy / plain, many_connections / plain];
        assert!((2.2..3.5).contains(&ratios[0]), "{:?}", network.consumer.1);
        assert!((0.8..1.25).contains(&ratios[1]), "{:?}", network.consumer.1);
    }
}

#[test]
fn an_idle_peer_with_most_of_its_window_costs_no_requests() {
    let mut network = Network::new(0, Limits::default(), Metered::default());
    network.consumer.tokens = 500;
    network.dial(1, &Credentials::of(1));
    network.run_for(3 * SECOND);
    assert_eq!(network.consumer.requests, 1);
}

#[test]
fn in_an_outage_nothing_is_acknowledged_and_a_long_one_closes_connections() {
    let mut network = Network::new(0, Limits::default(), Metered::default());
    network.consumer.tokens = u32::MAX;
    let address = network.dial(1, &Credentials::of(1));
    network.run_for(50 * MILLISECOND);
    for (outage, taken, code) in [(300 * MILLISECOND, 1, None), (2 * SECOND, 1, Some(1))] {
        network.consumer.down = true;
        assert!(network.peer(address).write(b"x", true));
        network.run_for(outage);
        assert_eq!(network.peer(address).quic.streams().send_streams(), 1);
        network.consumer.down = code.is_some();
        network.run_for(SECOND);
        assert_eq!(network.consumer.taken, taken);
        assert_eq!(network.peer(address).close_code(), code);
    }
    let refused = network.dial(1, &Credentials::of(1));
    network.run_for(50 * MILLISECOND);
    assert!(network.peer(refused).error.is_some());
    assert_eq!(network.state.stats()[Refusal::Unavailable], 2);

    network.consumer.down = false;
    let address = network.dial(1, &Credentials::of(1));
    network.run_for(50 * MILLISECOND);
    assert!(network.peer(address).write(b"x", true));
}

#[test]
fn a_peer_that_resets_its_stopped_streams_stays_however_many_there_were() {
    let limits = Limits {
        stream_timeout: MILLISECOND,
        ..Limits::default()
    };
    let mut network = Network::new(0, limits, Recorder::default());
    network.tick = 25 * MILLISECOND;
    let address = network.dial(1, &Credentials::of(1));
    for _ in 0..400 {
        while network.peer(address).write(b"slow", false) {}
        network.step();
    }
    assert!(network.state.stats()[Refusal::StreamTimeout] > 5000);
    network.run_for(SECOND);
    assert!(network.peer(address).write(b"quick", true));
    network.run_for(SECOND);
    assert_eq!(network.consumer.0.len(), 1);
}
