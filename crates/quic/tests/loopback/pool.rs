//! A pool that opens connections on demand.

use std::time::Duration;

use sigverify_quic::{Client, ClientOptions, Driver, Limits, Refusal, ServerCount};
use tokio::time::sleep;

use crate::forwarding::{numbered, options, send_all};
use crate::rig::*;

fn start(tpu: &Tpu, options: ClientOptions, dial_interval: Option<Duration>) -> (Client, Driver) {
    let options = ClientOptions {
        dial_interval: dial_interval.or(Some(ClientOptions::AGAVE_DIAL_INTERVAL)),
        ..options
    };
    let client = Client::new(tpu.address, &identity(1), options);
    let thread = Driver::client(&client).unwrap();
    (client, thread)
}

#[tokio::test]
async fn starts_in_a_row_take_one_connection_each() {
    // It allows ten connections at once, about as a new Agave does.
    let tpu = Tpu::new(Limits {
        connections_per_minute: 1,
        ..patient()
    });
    for _ in 0..8 {
        let (client, _thread) = start(&tpu, options(4), None);
        send_all(&client, &numbered(1000)).await;
        tpu.arrivals(1000).await;
    }
    assert_eq!(tpu.state.stats()[ServerCount::Admitted], 8);
}

#[tokio::test]
async fn a_pool_grows_only_while_it_is_too_small() {
    let tpu = Tpu::new(patient());
    let (client, _thread) = start(&tpu, options(2), Some(Duration::from_millis(1)));
    until("a connection", || client.is_connected()).await;
    sleep(Duration::from_millis(1500)).await;
    assert_eq!(client.stats().handshakes, 1);
    let transactions = numbered(200);
    until("a second connection", || {
        client.send(transactions.iter().map(Vec::as_slice), |_| ());
        client.stats().connections == 2
    })
    .await;
}

#[tokio::test]
async fn a_throttled_pool_redials_and_loses_nothing() {
    let tpu = Tpu::new(patient());
    let (client, thread) = start(&tpu, options(1), Some(Duration::from_millis(500)));
    send_all(&client, &numbered(1)).await;
    // As with Agave before it knew our stake, only this connection is throttled.
    let first = tpu.arrivals(1).await[0].0.address;
    tpu.record.throttle(first);
    send_all(&client, &numbered(1000)).await;
    let arrivals = tpu.arrivals(1000).await;
    assert!(arrivals.iter().any(|(peer, _)| peer.address != first));
    until("the redial", || client.stats().redials > 0).await;
    until("one connection", || client.stats().connections == 1).await;
    drop(thread);
    let stats = client.stats();
    assert_eq!((stats.failures, stats.unacknowledged), (0, 0));
}

#[tokio::test]
async fn a_destination_that_closes_us_after_the_handshake_never_counts_as_connected() {
    let tpu = Tpu::new(Limits {
        unstaked_connections: 0,
        ..patient()
    });
    let (client, _thread) = start(&tpu, options(4), None);
    until("refusals", || {
        assert!(!client.is_connected());
        tpu.state.stats()[Refusal::NoSlot] >= 3
    })
    .await;
    tpu.stake(&[(1, 1)]);
    until("admission", || client.is_connected()).await;
}
