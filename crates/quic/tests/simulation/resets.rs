//! A new process ends the connections of one that was killed.

use quinn_proto::ConnectionError;
use sigverify_quic::{BadDatagram, Identity, Limits, ServerCount, ServerState};

use sigverify_quic_peers::network::*;
use sigverify_quic_peers::tls::{Credentials, identity};

fn restart(network: &mut Network, identity: &Identity) {
    network.restart(ServerState::new(identity, Limits::default()));
}

#[test]
fn every_peer_is_reset_by_its_next_packet() {
    let lasting = (identity(9), identity(9));
    let random = (Identity::generate(), Identity::generate());
    let different = (identity(9), identity(8));
    for ((first, second), expected) in [(lasting, 20), (random, 20), (different, 0)] {
        let mut network = Network::new(0, Limits::default(), Recorder::default());
        restart(&mut network, &first);
        (0..20).for_each(|host| _ = network.dial(host, &Credentials::of(1)));
        network.run_for(100 * MILLISECOND);
        restart(&mut network, &second);
        assert!(
            network
                .peers
                .values_mut()
                .all(|peer| peer.write(b"x", true))
        );
        network.run_for(3 * MILLISECOND);
        let errors = network.peers.values().map(|peer| &peer.error);
        let reset = errors.filter(|error| **error == Some(ConnectionError::Reset));
        assert_eq!(reset.count(), expected);
    }
}

#[test]
fn a_server_with_the_same_keys_gives_the_reset_token_to_nobody_else() {
    let mut network = Network::new(0, Limits::default(), Recorder::default());
    let victim = network.dial(1, &Credentials::of(1));
    network.run_for(100 * MILLISECOND);
    let observed = network.take_over(victim).unwrap().packet(&[1; 40]);
    restart(&mut network, &identity(0));
    let replies = network.replies;
    let (other_port, other_host) = ((victim.ip(), 7), ([10, 0, 0, 2], victim.port()));
    for (from, resets) in [(other_port.into(), 0), (other_host.into(), 0), (victim, 1)] {
        network.inject(from, [observed.clone()]);
        network.step();
        assert_eq!(network.replies - replies, resets);
    }
    assert_eq!(network.state.stats()[BadDatagram::UnknownConnection], 1);
}

#[test]
fn closing_on_request_tells_every_peer_and_admits_new_ones() {
    let mut network = Network::new(0, Limits::default(), Recorder::default());
    (0..20).for_each(|host| _ = network.dial(host, &Credentials::of(1)));
    network.run_for(100 * MILLISECOND);
    network.state.close_connections();
    network.run_for(110 * MILLISECOND);
    for peer in network.peers.values() {
        assert!(matches!(
            peer.error,
            Some(ConnectionError::ApplicationClosed(_))
        ));
    }
    network.dial(20, &Credentials::of(1));
    network.run_for(300 * MILLISECOND);
    assert_eq!(network.state.stats()[ServerCount::UnstakedConnections], 1);
}
