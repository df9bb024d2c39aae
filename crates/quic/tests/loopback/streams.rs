//! The server's limits on streams, met by quinn's client.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use quinn::{Connection, SendStream};
use sigverify_quic::{Limits, MAX_STREAM_BYTES, Refusal, ServerCount};
use tokio::time::timeout;

use crate::raw::{one_byte, send_frames};
use crate::rig::*;

/// Opens streams until no more are allowed.
async fn open_all(connection: &Connection) -> Vec<SendStream> {
    let mut streams = vec![connection.open_uni().await.unwrap()];
    while let Ok(stream) = timeout(Duration::ZERO, connection.open_uni()).await {
        streams.push(stream.unwrap());
    }
    streams
}

#[tokio::test]
async fn streams_of_any_length_arrive_whole_however_they_are_written() {
    let tpu = Tpu::new(patient());
    let connection = tpu.connect(7, 1).await;
    let bytes: Vec<_> = (0..MAX_STREAM_BYTES)
        .map(|index| (index % 251) as u8)
        .collect();
    for length in [0, 1, 1232, MAX_STREAM_BYTES] {
        send(&connection, &bytes[..length]).await;
        let (peer, arrived) = &tpu.arrivals(1).await[0];
        assert_eq!(*arrived, bytes[..length]);
        assert_eq!((peer.key, peer.weight), (identity(1).public_key(), None));
        assert_eq!(peer.address.ip().to_string(), "127.0.0.7");
    }

    let mut slow = connection.open_uni().await.unwrap();
    for piece in bytes.chunks(100) {
        slow.write_all(piece).await.unwrap();
        send(&connection, b"overtakes").await;
        assert_eq!(tpu.arrivals(1).await[0].1, b"overtakes");
    }
    slow.finish().unwrap();
    assert_eq!(tpu.arrivals(1).await[0].1, bytes);
}

#[tokio::test]
async fn streams_follow_stake_even_when_it_comes_late() {
    let tpu = Tpu::new(patient());
    tpu.stake(&[(1, 1000), (2, 1)]);
    for (key, base) in [(1, 512), (2, 227), (3, 128)] {
        let window = open_all(&tpu.connect(1, key).await).await.len();
        assert_eq!(window, base, "{key}");
    }

    let tpu = Tpu::new(patient());
    let connection = tpu.connect(1, 3).await;
    tpu.stake(&[(1, 3), (3, 1)]);
    until("the stake", || {
        tpu.state.stats()[ServerCount::StakedConnections] == 1
    })
    .await;
    send(&connection, b"x").await;
    assert_eq!(tpu.arrivals(1).await[0].0.weight, Some(250_000));
    assert_eq!(tpu.state.stats()[ServerCount::UnstakedConnections], 0);
}

#[tokio::test]
async fn oversized_and_reset_streams_cost_only_themselves() {
    let tpu = Tpu::new(patient());
    let connection = tpu.connect(1, 1).await;
    let mut long = connection.open_uni().await.unwrap();
    assert!(long.write_all(&[1; 10 * MAX_STREAM_BYTES]).await.is_err());
    tpu.refused(Refusal::StreamTooLong, 1).await;
    send(&connection, &[1; MAX_STREAM_BYTES + 1]).await;
    tpu.refused(Refusal::StreamTooLong, 2).await;

    let mut reset = connection.open_uni().await.unwrap();
    reset.write_all(b"never mind").await.unwrap();
    reset.reset(0u8.into()).unwrap();
    tpu.refused(Refusal::StreamAbandoned, 1).await;
    send(&connection, b"fine").await;
    assert_eq!(tpu.arrivals(1).await[0].1, b"fine");
}

#[tokio::test]
async fn slow_streams_time_out_and_their_places_come_back() {
    let tpu = Tpu::new(Limits {
        stream_timeout: Duration::from_millis(50),
        ..patient()
    });
    let connection = tpu.connect(1, 1).await;
    let mut streams = open_all(&connection).await;
    for stream in &mut streams {
        stream.write_all(b"slow").await.unwrap();
    }
    (tpu.refused(Refusal::StreamTimeout, streams.len() as u64)).await;
    for mut stream in streams {
        assert_eq!(stream.stopped().await.unwrap(), Some(5u8.into()));
        stream.reset(0u8.into()).unwrap();
    }
    send(&connection, b"quick").await;
    assert_eq!(tpu.arrivals(1).await[0].1, b"quick");
}

#[tokio::test]
async fn whoever_holds_most_unfinished_streams_is_closed() {
    let tpu = Tpu::new(Limits {
        unfinished_streams: 100,
        ..patient()
    });
    let (modest, hoarder) = (tpu.connect(1, 1).await, tpu.connect(2, 2).await);
    let mut stream = modest.open_uni().await.unwrap();
    stream.write_all(b"modest").await.unwrap();
    let mut hoard = open_all(&hoarder).await;
    // The last one opens all before it.
    hoard.last_mut().unwrap().write_all(b"x").await.unwrap();
    assert_eq!(close_code(&hoarder).await, 5);
    tpu.refused(Refusal::UnfinishedStreams, 1).await;
    stream.finish().unwrap();
    assert_eq!(tpu.arrivals(1).await[0].1, b"modest");
}

#[tokio::test]
async fn a_peer_is_held_back_while_the_consumer_is_behind() {
    let tpu = Tpu::new(patient());
    let connection = tpu.connect(1, 1).await;
    let streams = open_all(&connection).await;
    let window = streams.len();
    tpu.record.behind.store(true, Relaxed);
    // Dropping a stream finishes it.
    drop(streams);
    tpu.arrivals(window).await;
    let more = timeout(Duration::from_millis(300), connection.open_uni());
    assert!(more.await.is_err());
    tpu.record.behind.store(false, Relaxed);
    assert!(open_all(&connection).await.len() >= window);
}

#[tokio::test]
async fn a_stream_with_too_many_gaps_costs_only_itself() {
    let tpu = Tpu::new(patient());
    let connection = tpu.connect(1, 1).await;
    for piece in 0..33 {
        assert_eq!(tpu.state.stats()[Refusal::StreamFragmented], 0);
        send_frames(&connection, &one_byte(0, 2 * piece + 1)).await;
    }
    tpu.refused(Refusal::StreamFragmented, 1).await;
    send(&connection, b"fine").await;
    assert_eq!(tpu.arrivals(1).await[0].1, b"fine");
}

#[tokio::test]
async fn dozens_of_pieces_end_the_connection_with_gaps_or_without() {
    let tpu = Tpu::new(patient());
    let scattered: Vec<_> = (0..100).flat_map(|at| one_byte(0, 2 * at)).collect();
    let in_turns: Vec<_> = (0..100).flat_map(|at| one_byte(at % 2, at / 2)).collect();
    for (count, frames) in (1..).zip([scattered, in_turns]) {
        let connection = tpu.connect(1, 1).await;
        send_frames(&connection, &frames).await;
        tpu.refused(Refusal::BadStreams, count).await;
        assert_eq!(close_code(&connection).await, 5);
    }
}
