//! The server's heap stays within what it accounts for, and that within its budgets.

use std::time::Duration;

use sigverify_quic::{Account, Consumer, Limits, Peer, Refusal, ServerCount};

use sigverify_quic_peers::attacks::Attack;
use sigverify_quic_peers::network::*;
use sigverify_quic_peers::tls::Credentials;

/// Keeps nothing, and gives the window that Agave gives an unstaked peer.
struct Discard;

impl Consumer for Discard {
    fn take(&mut self, _: &Peer, _: &Account, _: &[u8]) {}

    fn window(&self, _: &Peer, _: &Account, rtt: Duration) -> u32 {
        128 * rtt.as_millis().clamp(50, 350) as u32 / 50
    }
}

/// Runs the attack from `peers` distant hosts, and checks the heap at every step.
fn run(attack: Attack, peers: u32, limits: Limits) -> Network<Discard> {
    let mut network = Network::new(0, limits, Discard);
    (network.tick, network.path.delay) = (20 * MILLISECOND, 180 * MILLISECOND);
    let addresses: Vec<_> = (0..peers)
        .map(|host| network.dial(host, &attack.credentials(1)))
        .collect();
    if attack == Attack::SilentHandshake {
        network.run_for(450 * MILLISECOND);
        network.peers.clear();
    }
    network.run_for(1600 * MILLISECOND);
    let mut raw = Vec::new();
    if !attack.follows_the_protocol() && attack != Attack::SilentHandshake {
        for address in addresses {
            let credit = network.peer(address).take_credit();
            raw.push((address, network.take_over(address).unwrap(), credit));
        }
    }
    for round in 0..if attack == Attack::Pings { 600 } else { 70 } {
        for peer in network.peers.values_mut() {
            while peer.write(b"x", true) {}
        }
        for (address, sender, credit) in &mut raw {
            network.inject(*address, attack.datagrams(sender, *credit, round));
        }
        network.step();
    }
    network
}

#[test]
fn no_attack_takes_memory_that_is_not_accounted_for() {
    let limits = Limits {
        handshake_timeout: 60 * SECOND,
        ..Limits::default()
    };
    for attack in Attack::ALL {
        let network = run(attack, 5, limits);
        let (heap, accounted) = (network.heap, network.server.connection_memory());
        println!("{attack:?}: {heap} bytes of {accounted}");
        assert!(
            network.unaccounted <= 48 << 10,
            "{attack:?}: {}",
            network.unaccounted
        );
        let stats = network.state.stats();
        assert_eq!(
            stats[ServerCount::UnstakedConnections] + stats[ServerCount::Handshakes],
            5,
            "{attack:?}"
        );
    }
}

#[test]
fn distant_peers_share_a_budget_for_wide_windows() {
    let limits = Limits {
        staked_connections: 0,
        ..Limits::default()
    };
    let mut network = run(Attack::ByteOnEachStream, 8, limits);
    network.run_for(3 * SECOND);
    let windows = Vec::from_iter(network.peers.values_mut().map(|peer| peer.take_credit()));
    assert!(windows.iter().any(|&window| window > 512), "{windows:?}");
    assert!(windows.iter().sum::<u64>() <= 8 * 128 + 4096, "{windows:?}");
}

#[test]
fn the_peers_that_hold_the_most_buffers_are_closed() {
    let mut network = run(Attack::CryptoGaps, 8, Limits::default());
    assert_eq!(network.state.stats()[Refusal::BadStreams], 3);
    let honest = network.dial(100, &Credentials::of(1));
    network.run_for(2 * SECOND);
    assert!(network.peer(honest).write(b"x", true));
}

#[test]
fn a_peer_that_only_keeps_its_connection_alive_does_not_grow() {
    let mut network = Network::new(0, Limits::default(), Recorder::default());
    network.tick = 100 * MILLISECOND;
    network.dial(1, &Credentials::of(1));
    network.run_for(20 * SECOND);
    let (heap, accounted) = (network.heap, network.server.connection_memory());
    network.run_for(600 * SECOND);
    assert!(network.heap < heap + 8192, "{heap} {}", network.heap);
    assert_eq!(network.server.connection_memory(), accounted);
}
