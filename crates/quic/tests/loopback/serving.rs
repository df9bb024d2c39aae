//! The server's limits on connections, met by quinn's client.

use std::time::Duration;

use quinn::{ConnectionError, TransportConfig};
use sigverify_quic::{Limits, Refusal, ServerCount};
use tokio::net::UdpSocket;

use crate::raw::{one_byte, send_frames};
use crate::rig::*;

#[tokio::test]
async fn a_borrowed_certificate_or_none_gets_nowhere() {
    let tpu = Tpu::new(patient());
    tpu.stake(&[(1, 100)]);
    for (count, (key, chain)) in (1..).zip([(2, &[1][..]), (2, &[1, 2]), (1, &[])]) {
        // A client takes the handshake for done before the server has judged it.
        if let Ok(connection) = dial(tpu.address, 1, key, chain).await {
            assert!(connection.open_uni().await.is_err());
        }
        tpu.refused(Refusal::HandshakeFailed, count).await;
    }
    let stats = tpu.state.stats();
    assert_eq!(
        (stats[ServerCount::Admitted], stats[ServerCount::Handshakes]),
        (0, 0)
    );
}

#[tokio::test]
async fn slots_are_limited_for_each_peer_and_in_all() {
    let tpu = Tpu::new(Limits {
        unstaked_connections: 2,
        connections_per_unstaked_peer: 2,
        ..patient()
    });
    tpu.stake(&[(9, 100)]);
    let staked = tpu.connect(1, 9).await;
    let (idle, busy) = (tpu.connect(1, 1).await, tpu.connect(1, 2).await);
    // A new key does not make a new peer.
    let third = dial(tpu.address, 1, 3, &[3]).await.unwrap();
    assert_eq!(close_code(&third).await, 4);
    tpu.refused(Refusal::PeerConnections, 1).await;

    send(&busy, b"x").await;
    tpu.arrivals(1).await;
    let newcomer = tpu.connect(2, 4).await;
    assert_eq!(close_code(&idle).await, 1);
    tpu.refused(Refusal::Evicted, 1).await;
    for connection in [&staked, &busy, &newcomer] {
        send(connection, b"x").await;
    }
    tpu.arrivals(3).await;
}

#[tokio::test]
async fn an_address_that_keeps_reconnecting_or_is_refused_stops_only_itself() {
    let tpu = Tpu::new(Limits {
        connections_per_minute: 1,
        connections_per_unstaked_peer: 100,
        ..patient()
    });
    let mut connections = 0;
    while dial(tpu.address, 1, 1, &[1]).await.is_ok() {
        connections += 1;
        until("its end", || {
            tpu.state.stats()[ServerCount::Handshakes] == 0
        })
        .await;
        assert!(connections < 100);
    }
    assert!(connections >= 10);
    tpu.refused(Refusal::ConnectionRate, 1).await;
    assert!(dial(tpu.address, REFUSED_HOST, 1, &[1]).await.is_err());
    tpu.refused(Refusal::SourceRule, 1).await;
    let other = tpu.connect(2, 1).await;
    send(&other, b"x").await;
    tpu.arrivals(1).await;
}

/// Starts a handshake that the client never hears back from.
async fn abandon_handshake(tpu: &Tpu) {
    let relay = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let mut first_packet = [0; 2048];
    let length = tokio::select! {
        _ = dial(relay.local_addr().unwrap(), 1, 1, &[1]) => unreachable!(),
        length = relay.recv(&mut first_packet) => length.unwrap(),
    };
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    (socket.send_to(&first_packet[..length], tpu.address).await).unwrap();
}

#[tokio::test]
async fn abandoned_handshakes_bring_retries_and_then_time_out() {
    let tpu = Tpu::new(Limits {
        handshakes: 16,
        ..patient()
    });
    for _ in 0..20 {
        abandon_handshake(&tpu).await;
    }
    until("retries", || tpu.state.stats()[ServerCount::Retries] == 18).await;
    assert_eq!(tpu.state.stats()[ServerCount::Handshakes], 2);
    let honest = tpu.connect(1, 1).await;
    send(&honest, b"x").await;
    tpu.arrivals(1).await;

    let tpu = Tpu::new(Limits {
        handshake_timeout: Duration::from_millis(50),
        ..patient()
    });
    abandon_handshake(&tpu).await;
    tpu.refused(Refusal::HandshakeTimeout, 1).await;
    assert_eq!(tpu.state.stats()[ServerCount::Handshakes], 0);
}

#[tokio::test]
async fn a_silent_connection_loses_its_slot() {
    let tpu = Tpu::new(patient());
    // On a loaded machine, so short a limit may end the handshake instead.
    for _ in 0..20 {
        let mut transport = TransportConfig::default();
        transport.max_idle_timeout(Duration::from_millis(500).try_into().ok());
        if let Ok(connection) = dial_with(transport, tpu.address, 1, 1, &[1]).await {
            connection.closed().await;
        }
        if tpu.state.stats()[ServerCount::Admitted] > 0 {
            break;
        }
    }
    tpu.refused(Refusal::IdleTimeout, 1).await;
    until("the slot", || {
        tpu.state.stats()[ServerCount::UnstakedConnections] == 0
    })
    .await;
}

#[tokio::test]
async fn breaking_the_protocol_ends_only_that_connection() {
    let tpu = Tpu::new(patient());
    let honest = tpu.connect(2, 2).await;
    let unknown_frame = vec![0x3f];
    let (beyond_its_window, not_granted) = (one_byte(0, 5000), one_byte(4000, 0));
    for (count, frames) in (1..).zip([unknown_frame, beyond_its_window, not_granted]) {
        let connection = tpu.connect(1, 1).await;
        send_frames(&connection, &frames).await;
        let reason = connection.closed().await;
        assert!(
            matches!(reason, ConnectionError::ConnectionClosed(_)),
            "{reason}"
        );
        tpu.refused(Refusal::ProtocolError, count).await;
    }
    assert_eq!(tpu.state.stats()[ServerCount::UnstakedConnections], 1);
    send(&honest, b"x").await;
    tpu.arrivals(1).await;
}
