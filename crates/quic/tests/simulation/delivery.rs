//! Every transaction arrives once and whole, whatever the network does.

use sigverify_quic::{Limits, MAX_STREAM_BYTES, Refusal, ServerCount};

use sigverify_quic_peers::network::*;
use sigverify_quic_peers::raw::stream_frame;
use sigverify_quic_peers::tls::{Credentials, identity};

#[test]
fn each_transaction_arrives_once_through_loss_reordering_and_duplicates() {
    for seed in 0..6 {
        let limits = Limits {
            handshake_timeout: 60 * SECOND,
            stream_timeout: 60 * SECOND,
            ..Limits::default()
        };
        let mut network = Network::new(seed, limits, Recorder::default());
        network.path = Path {
            delay: network.rng.u32(0..40) * MILLISECOND,
            jitter: network.rng.u32(0..10) * MILLISECOND,
            loss: network.rng.f64() / 10.0,
        };
        let (mut unsent, mut expected) = (Vec::new(), Vec::new());
        for key in 1..4 {
            let address = network.dial(key.into(), &Credentials::of(key));
            let transactions: Vec<_> = (0..200)
                .map(|_| {
                    let mut bytes = vec![0; network.rng.usize(..=MAX_STREAM_BYTES)];
                    network.rng.fill(&mut bytes);
                    bytes
                })
                .collect();
            let key = identity(key).public_key();
            expected.extend(transactions.iter().map(|bytes| (key, bytes.clone())));
            unsent.push((address, transactions));
        }
        let deadline = network.now + 60 * SECOND;
        while network.consumer.0.len() < expected.len() && network.now < deadline {
            for (address, transactions) in &mut unsent {
                let peer = network.peer(*address);
                while (transactions.pop_if(|bytes| peer.write(bytes, true))).is_some() {}
            }
            network.step();
        }
        network.run_for(SECOND);
        let arrivals = network.consumer.0.into_iter();
        let mut arrived = Vec::from_iter(arrivals.map(|(peer, bytes)| (peer.key, bytes)));
        arrived.sort();
        expected.sort();
        assert!(
            arrived == expected,
            "seed {seed}: {} arrived",
            arrived.len()
        );
    }
}

#[test]
fn a_stream_and_a_silent_connection_end_when_their_time_is_up() {
    let mut network = Network::new(0, Limits::default(), Recorder::default());
    network.tick = 10 * MILLISECOND;
    let address = network.dial(1, &Credentials::of(1));
    network.run_for(SECOND);
    assert_eq!(network.peer(address).take_credit(), 512);
    let mut raw = network.take_over(address).unwrap();
    network.inject(address, raw.packets([stream_frame(0, 0, b"x", false)]));
    for (millis, stream, idle) in [(1900, 0, 0), (300, 1, 0), (27_000, 1, 0), (4000, 1, 1)] {
        network.run_for(millis * MILLISECOND);
        let stats = network.state.stats();
        let timeouts = (stats[Refusal::StreamTimeout], stats[Refusal::IdleTimeout]);
        assert_eq!(timeouts, (stream, idle));
    }
    assert_eq!(network.state.stats()[ServerCount::UnstakedConnections], 0);
}

#[test]
fn a_connection_that_is_closed_for_a_budget_delivers_what_it_has_finished() {
    let limits = Limits {
        unfinished_streams: 10,
        ..Limits::default()
    };
    let mut network = Network::new(0, limits, Recorder::default());
    let [large, small] = [1, 2].map(|host| network.dial(host, &Credentials::of(host as u8)));
    network.run_for(SECOND);
    let [mut from_large, mut from_small] = [large, small].map(|at| network.take_over(at).unwrap());
    let unfinished = |count| (0..count).map(|index| stream_frame(index, 0, b"x", false));
    network.inject(large, from_large.packets(unfinished(8)));
    network.step();
    // Both arrive in one step, and the first takes the server over its budget.
    network.inject(small, from_small.packets(unfinished(4)));
    network.inject(
        large,
        from_large.packets([stream_frame(8, 0, b"whole", true)]),
    );
    network.step();
    assert_eq!(network.state.stats()[Refusal::UnfinishedStreams], 1);
    let delivered: Vec<_> = network.consumer.0.iter().map(|(_, bytes)| bytes).collect();
    assert_eq!(delivered, [b"whole"]);
}
