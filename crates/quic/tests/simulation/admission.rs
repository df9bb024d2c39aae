//! Who gets a connection, and what the operator learns of those who do not.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use sigverify_quic::{
    Account, BadDatagram, Consumer, HandshakeFailure, Limits, Peer, Refusal, ServerCount,
};

use sigverify_quic_peers::network::*;
use sigverify_quic_peers::tls::{Credentials, identity};

fn with_a_staked_peer(limits: Limits) -> Network {
    let network = Network::new(0, limits, Recorder::default());
    let stakes = [(identity(1).public_key(), 1), (Peer::ANONYMOUS, 1)];
    network
        .state
        .set_stakes(Arc::new(stakes.into_iter().collect()));
    network
}

#[test]
fn a_staked_peers_address_connects_while_silent_handshakes_hold_every_slot() {
    let mut network = with_a_staked_peer(Limits {
        handshakes: 16,
        ..Limits::default()
    });
    let mut connects = |host, flood| {
        if flood {
            let silent: Vec<_> = (100..120)
                .map(|host| network.dial(host, &Credentials::of(2)))
                .collect();
            // Long enough to answer the Retry.
            network.run_for(2 * MILLISECOND);
            network.peers.retain(|address, _| !silent.contains(address));
            assert_eq!(network.state.stats()[ServerCount::Handshakes], 16);
        }
        let address = network.dial(host, &Credentials::of(1));
        network.run_for(50 * MILLISECOND);
        network.peer(address).write(b"x", true)
    };
    assert!(connects(1, false));
    assert!(!connects(2, true));
    assert!((0..10).all(|_| connects(1, false)));
    assert_eq!(network.state.stats()[ServerCount::Handshakes], 16);
}

#[test]
fn other_keys_and_chains_are_admitted_without_stake() {
    let other = |key: &[u8], certificate: &[u8]| Credentials {
        key: key.into(),
        chain: vec![certificate.into()],
        ..Credentials::of(1)
    };
    let rsa = other(
        include_bytes!("../certificates/rsa.key.der"),
        include_bytes!("../certificates/rsa.cert.der"),
    );
    let p256 = other(
        include_bytes!("../certificates/p256.key.der"),
        include_bytes!("../certificates/p256.cert.der"),
    );
    let chained = |mut credentials: Credentials| {
        credentials.chain.push(identity(1).certificate());
        credentials
    };
    let chains = [rsa.clone(), Credentials::of(1), Credentials::of(2)].map(chained);
    let mut network = with_a_staked_peer(Limits::default());
    for credentials in [rsa, p256].into_iter().chain(chains) {
        let address = network.dial(1, &credentials);
        network.run_for(20 * MILLISECOND);
        assert!(network.peer(address).write(b"x", true));
        network.step();
        let (peer, _) = network.consumer.0.pop().unwrap();
        assert_eq!((peer.key, peer.weight), (Peer::ANONYMOUS, None));
    }
}

#[test]
fn closing_a_listener_to_the_unstaked_closes_them_with_code_2() {
    let mut network = with_a_staked_peer(Limits::default());
    let [staked, early] = [1, 2].map(|key| network.dial(key.into(), &Credentials::of(key)));
    network.run_for(20 * MILLISECOND);
    network.consumer.1 = Some(Limits {
        unstaked_connections: 0,
        ..Limits::default()
    });
    let late = network.dial(3, &Credentials::of(3));
    network.run_for(200 * MILLISECOND);
    let codes = [staked, early, late].map(|address| network.peer(address).close_code());
    assert_eq!(codes, [None, Some(2), Some(2)]);
    assert_eq!(network.state.stats()[Refusal::NoSlot], 2);

    network.consumer.1 = Some(Limits::default());
    network.run_for(100 * MILLISECOND);
    let again = network.dial(3, &Credentials::of(3));
    network.run_for(20 * MILLISECOND);
    assert!(network.peer(again).write(b"x", true));
}

/// Connects each of these hosts with its key, in turn. Key 0 has no stake, and any other has as much
/// as its number. Returns the network, and the peers' addresses.
fn crowd(limits: Limits, peers: &[(u32, u8)]) -> (Network, Vec<SocketAddr>) {
    let mut network = Network::new(0, limits, Recorder::default());
    let stakes = (1..50).map(|key| (identity(key).public_key(), key.into()));
    network.state.set_stakes(Arc::new(stakes.collect()));
    let addresses = peers.iter().map(|&peer| join(&mut network, peer)).collect();
    (network, addresses)
}

fn join(network: &mut Network, (host, key): (u32, u8)) -> SocketAddr {
    let address = network.dial(host, &Credentials::of(if key == 0 { 99 } else { key }));
    network.run_for(20 * MILLISECOND);
    address
}

/// The places in `addresses` of the peers whose connections were closed.
fn closed(network: &mut Network, addresses: &[SocketAddr]) -> Vec<usize> {
    let is_closed = |&index: &usize| network.peer(addresses[index]).close_code().is_some();
    (0..addresses.len()).filter(is_closed).collect()
}

fn slots(staked_connections: usize, unstaked_connections: usize) -> Limits {
    Limits {
        staked_connections,
        unstaked_connections,
        connections_per_unstaked_peer: 2,
        ..Limits::default()
    }
}

#[test]
fn more_stake_evicts_less_and_has_no_claim_on_unstaked_slots() {
    let (mut network, mut peers) = crowd(slots(2, 1), &[(1, 0), (2, 20), (3, 10), (4, 30)]);
    assert_eq!(closed(&mut network, &peers), [2]);
    // One that is too small for a staked slot competes like anyone else.
    peers.push(join(&mut network, (5, 5)));
    assert_eq!(closed(&mut network, &peers), [0, 2]);
    peers.push(join(&mut network, (6, 0)));
    assert_eq!(closed(&mut network, &peers), [0, 2, 4]);
}

/// Lets another server of the listener run while its own is in the middle of admitting a peer.
struct Interleaving(RefCell<Network>);

impl Consumer for Interleaving {
    fn take(&mut self, _: &Peer, _: &Account, _: &[u8]) {}

    fn window(&self, _: &Peer, _: &Account, _: Duration) -> u32 {
        self.0.borrow_mut().run_for(200 * MILLISECOND);
        1
    }
}

#[test]
fn a_small_stake_that_joins_one_thread_evicts_no_larger_one_from_another() {
    let (first, incumbents) = crowd(slots(2, 1), &[(1, 20), (2, 30)]);
    let state = Arc::clone(&first.state);
    let mut second = Network::new(1, slots(2, 1), Interleaving(first.into()));
    second.restart(state);
    let newcomer = second.dial(3, &Credentials::of(5));
    second.run_for(20 * MILLISECOND);
    assert!(second.peer(newcomer).write(b"x", true));
    assert_eq!(closed(second.consumer.0.get_mut(), &incumbents), [0; 0]);
}

#[test]
fn the_idlest_connection_of_the_peer_with_the_most_is_evicted() {
    let (mut network, mut peers) = crowd(slots(0, 3), &[(1, 0), (2, 0), (2, 0), (3, 0)]);
    assert_eq!(closed(&mut network, &peers), [1]);
    assert!(network.peer(peers[0]).write(b"x", true));
    peers.push(join(&mut network, (4, 0)));
    assert_eq!(closed(&mut network, &peers), [1, 2]);
}

#[test]
fn lower_limits_evict_the_lowest_ranked() {
    let peers = [(1, 20), (1, 10), (1, 30), (1, 0), (1, 0), (1, 0), (2, 0)];
    let (mut network, peers) = crowd(slots(3, 3), &peers);
    assert_eq!(closed(&mut network, &peers), [5]);
    network.consumer.1 = Some(Limits {
        connections_per_unstaked_peer: 1,
        ..slots(2, 3)
    });
    network.run_for(200 * MILLISECOND);
    assert_eq!(closed(&mut network, &peers), [1, 3, 5]);
    let stats = network.state.stats();
    let counts = [
        ServerCount::StakedConnections,
        ServerCount::UnstakedConnections,
    ];
    assert_eq!(counts.map(|count| stats[count]), [2, 2]);
}

#[test]
fn a_failed_handshake_is_counted_by_its_cause_with_a_hint() {
    let honest = || Credentials::of(2);
    let showing = |chain| Credentials { chain, ..honest() };
    let mut network = with_a_staked_peer(Limits::default());
    for (credentials, cause) in [
        (
            Credentials {
                alpn: "h3",
                ..honest()
            },
            HandshakeFailure::Alpn,
        ),
        (showing(vec![]), HandshakeFailure::NoCertificate),
        (
            showing(Credentials::of(1).chain),
            HandshakeFailure::BadCertificate,
        ),
        (
            showing(vec![b"junk".into()]),
            HandshakeFailure::BadCertificate,
        ),
    ] {
        let before = network.state.stats()[cause];
        let address = network.dial(1, &credentials);
        network.run_for(20 * MILLISECOND);
        assert_eq!(network.state.stats()[cause], before + 1, "{cause:?}");
        let [hint] = network.state.take_hints()[..] else {
            panic!("{cause:?} did not leave one hint");
        };
        assert_eq!((hint.cause, hint.from), (cause.label(), address));
    }
    let stats = network.state.stats();
    assert_eq!(
        (
            stats[Refusal::HandshakeFailed],
            stats[ServerCount::Admitted]
        ),
        (4, 0)
    );
}

#[test]
fn datagrams_that_are_not_quic_are_counted_by_their_cause_with_one_hint() {
    // Legacy, with one signature, one key and no instruction.
    let transaction = [&[1][..], &[7; 64], &[1, 0, 0, 1], &[8; 64], &[0]].concat();
    let future_version = [&[0xc0, 1, 2, 3, 4, 0, 0][..], &[0; 1200]].concat();
    let mut network = with_a_staked_peer(Limits::default());
    for (bytes, cause, replies) in [
        (transaction, BadDatagram::UdpTransaction, 0),
        (future_version, BadDatagram::UnsupportedVersion, 100),
        (
            b"GET / HTTP/1.1\r\nHost: example\r\n\r\n".into(),
            BadDatagram::NotQuic,
            0,
        ),
        (vec![0; 5000], BadDatagram::NotQuic, 0),
    ] {
        let before = (network.state.stats()[cause], network.replies);
        network.inject(([10, 0, 0, 1], 1).into(), vec![bytes; 100]);
        network.step();
        let after = (network.state.stats()[cause], network.replies);
        assert_eq!(after, (before.0 + 100, before.1 + replies), "{cause:?}");
        let hints = network.state.take_hints();
        assert_eq!(
            Vec::from_iter(hints.iter().map(|hint| hint.cause)),
            [cause.label()]
        );
    }
}
