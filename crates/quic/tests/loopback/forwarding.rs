//! The client, against servers that are late, gone, strict or slow.

use std::net::{SocketAddr, UdpSocket};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use sigverify_base::SendStatus;
use sigverify_quic::{
    Client, ClientOptions, Driver, Limits, MAX_STREAM_BYTES, Refusal, ServerCount,
};
use tokio::task::spawn_blocking;

use crate::rig::*;
use sigverify_quic_peers::tls::Credentials;

pub fn options(connections: u16) -> ClientOptions {
    ClientOptions {
        connections: NonZeroU16::new(connections).unwrap(),
        timeout: DEADLINE,
        linger: DEADLINE,
        ..ClientOptions::default()
    }
}

fn start(to: SocketAddr, options: ClientOptions) -> (Client, Driver) {
    let client = Client::new(to, &identity(1), options);
    let thread = Driver::client(&client).unwrap();
    (client, thread)
}

pub fn numbered(count: u32) -> Vec<Vec<u8>> {
    Vec::from_iter((0..count).map(|number| number.to_be_bytes().repeat(54)))
}

pub async fn send_all(client: &Client, mut rest: &[Vec<u8>]) {
    until("room", || {
        let transactions = rest.iter().map(Vec::as_slice);
        rest = &rest[client.send(transactions, |status| assert_eq!(status, SendStatus::Sent))..];
        rest.is_empty()
    })
    .await;
}

#[tokio::test]
async fn transactions_share_datagrams_and_closing_waits_for_them() {
    let tpu = Tpu::new(patient());
    let (client, thread) = start(tpu.address, options(4));
    let sent = numbered(5000);
    send_all(&client, &sent).await;
    drop(thread);
    assert_eq!(tpu.count(), sent.len());

    let (peers, mut arrived): (Vec<_>, Vec<_>) = tpu.arrivals(sent.len()).await.into_iter().unzip();
    arrived.sort();
    assert!(arrived == sent);
    assert_eq!(peers[0].key, identity(1).public_key());
    let stats = client.stats();
    assert_eq!((stats.unacknowledged, stats.failures), (0, 0));
    assert!(stats.datagrams < 2500, "{stats:?}");
    until("the end", || {
        tpu.state.stats()[ServerCount::UnstakedConnections] == 0
    })
    .await;
}

#[tokio::test]
async fn a_transaction_that_fits_one_datagram_travels_in_one() {
    let mut rng = fastrand::Rng::with_seed(1);
    let random = |_| vec![rng.u8(1..); rng.usize(134..=1100)];
    let mut sent: Vec<_> = (0..2000).map(random).collect();
    let mut arrived = Vec::new();
    let count = sent.len();
    // quinn's own server counts the STREAM frames, of which a split transaction has two.
    let server = quinn_server();
    let (client, thread) = start(server.local_addr().unwrap(), options(1));
    let connection = server.accept().await.unwrap().await.unwrap();
    let read = async {
        for _ in 0..count {
            let mut stream = connection.accept_uni().await.unwrap();
            arrived.push(stream.read_to_end(MAX_STREAM_BYTES).await.unwrap());
        }
    };
    tokio::join!(send_all(&client, &sent), read);
    // On a loaded machine quinn takes some packets for lost, and repeats their frames.
    let frames = connection.stats().frame_rx.stream as usize;
    assert!(frames < count + count / 20, "{frames}");
    // Packed in their order, they would take over 1,200.
    assert!(client.stats().datagrams < 1200, "{:?}", client.stats());
    sent.sort();
    arrived.sort();
    assert!(arrived == sent);
    spawn_blocking(|| drop(thread)).await.unwrap();
}

/// GSO can send a run of equal datagrams in one system call.
#[tokio::test]
async fn transactions_that_fill_over_half_a_datagram_leave_in_runs_of_one_size() {
    let tpu = Tpu::new(patient());
    let relay = tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let (client, thread) = start(relay.local_addr().unwrap(), options(1));
    let sent: Vec<_> = (0..400).map(|number| vec![7; 720 + number % 100]).collect();
    let (mut sizes, mut buffer, mut sender) = (Vec::new(), [0; 2048], tpu.address);
    let pass_on = async {
        loop {
            let (size, from) = relay.recv_from(&mut buffer).await.unwrap();
            if from != tpu.address {
                sender = from;
                sizes.push(size);
            }
            let to = if from == sender { tpu.address } else { sender };
            relay.send_to(&buffer[..size], to).await.unwrap();
        }
    };
    let send = async {
        send_all(&client, &sent).await;
        tpu.arrivals(sent.len()).await;
        spawn_blocking(|| drop(thread)).await.unwrap();
    };
    tokio::select! { () = pass_on => {}, () = send => {} }
    let runs = sizes.chunk_by(PartialEq::eq).count();
    assert!(runs < sent.len() / 2, "{sizes:?}");
}

fn quinn_server() -> quinn::Endpoint {
    let Credentials {
        key,
        mut chain,
        alpn,
    } = Credentials::of(0);
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key);
    #[allow(deprecated, reason = "ring is the only provider here")]
    let tls = rustls::ServerConfig::builder().with_no_client_auth();
    let mut tls = (tls.with_single_cert(vec![chain.remove(0).into()], key.into())).unwrap();
    tls.alpn_protocols = vec![alpn.into()];
    let tls = quinn::crypto::rustls::QuicServerConfig::try_from(tls).unwrap();
    let config = quinn::ServerConfig::with_crypto(Arc::new(tls));
    quinn::Endpoint::server(config, ([127, 0, 0, 1], 0).into()).unwrap()
}

#[tokio::test]
async fn transactions_of_any_size_stay_whole_through_loss() {
    let tpu = Tpu::new(patient());
    // The path's MTU shrinks in the middle, so that full datagrams are lost and packed anew.
    let (address, narrow) = relay(tpu.address, 1200).await;
    let (client, thread) = start(address, options(1));
    let mut rng = fastrand::Rng::with_seed(2);
    let random =
        |number| vec![rng.u8(1..); rng.usize(..=if number % 20 == 0 { 4096 } else { 1232 })];
    let mut sent: Vec<_> = (0..2000).map(random).collect();
    send_all(&client, &sent[..1000]).await;
    narrow.store(true, Relaxed);
    send_all(&client, &sent[1000..]).await;
    let mut arrived: Vec<_> = tpu
        .arrivals(2000)
        .await
        .into_iter()
        .map(|(_, bytes)| bytes)
        .collect();
    sent.sort();
    arrived.sort();
    assert!(arrived == sent);
    spawn_blocking(|| drop(thread)).await.unwrap();
}

#[tokio::test]
async fn a_server_may_start_late_and_restart() {
    // On a host of its own, so that no other test takes the port meanwhile.
    let address = (UdpSocket::bind("127.0.1.1:0").unwrap().local_addr()).unwrap();
    let (client, _thread) = start(address, options(2));
    until("failures", || client.stats().failures >= 4).await;
    assert!(client.take_error().unwrap().contains("cannot connect"));
    for _ in 0..2 {
        assert_eq!(client.send([&b"x"[..]], |_| ()), 0);
        let tpu = Tpu::at(address, patient());
        send_all(&client, &numbered(300)).await;
        tpu.arrivals(300).await;
        drop(tpu);
        until("the loss", || client.stats().connections == 0).await;
    }
}

#[tokio::test]
async fn silence_ends_an_attempt() {
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let timeout = Duration::from_millis(100);
    let (client, _thread) = start(
        silent.local_addr().unwrap(),
        ClientOptions {
            timeout,
            ..options(1)
        },
    );
    until("a failure", || client.stats().failures > 0).await;
    assert!(client.take_error().unwrap().contains("timed out"));
}

/// An address that stands for `server`, and a switch. While that is on,
/// datagrams of more than `longest` bytes are lost.
async fn relay(server: SocketAddr, longest: usize) -> (SocketAddr, Arc<AtomicBool>) {
    let socket = tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let losing = Arc::new(AtomicBool::new(false));
    let handles = (socket.local_addr().unwrap(), Arc::clone(&losing));
    tokio::spawn(async move {
        let (mut buffer, mut client) = ([0; 2048], server);
        while let Ok((length, from)) = socket.recv_from(&mut buffer).await {
            let to = if from == server { client } else { server };
            client = if from == server { client } else { from };
            if length <= longest || !losing.load(Relaxed) {
                let _ = socket.send_to(&buffer[..length], to).await;
            }
        }
    });
    handles
}

#[tokio::test]
async fn a_destination_that_goes_silent_is_given_up_and_found_again() {
    let tpu = Tpu::new(patient());
    let (address, silent) = relay(tpu.address, 0).await;
    let timeout = Duration::from_secs(5);
    let (client, thread) = start(
        address,
        ClientOptions {
            timeout,
            ..options(1)
        },
    );
    send_all(&client, &numbered(1)).await;
    tpu.arrivals(1).await;

    silent.store(true, Relaxed);
    send_all(&client, &numbered(10)).await;
    until("the loss", || client.stats().failures > 0).await;
    assert!(client.take_error().unwrap().contains("timed out"));
    let stats = client.stats();
    // The first one's acknowledgement may have been lost too.
    assert!(matches!(stats.unacknowledged, 10 | 11), "{stats:?}");
    assert_eq!(stats.connections, 0);
    assert_eq!(client.send([&b"x"[..]], |_| ()), 0);

    silent.store(false, Relaxed);
    send_all(&client, &[b"again".into()]).await;
    assert_eq!(tpu.arrivals(1).await[0].1, b"again");
    // The relay must run while the client closes.
    spawn_blocking(|| drop(thread)).await.unwrap();
}

/// A client that resends, whose connection `tpu` has closed while the ten `numbered` transactions
/// were lost on the way. The switch still keeps it from connecting again.
async fn stranded(tpu: &Tpu, timeout: Duration) -> (Client, Driver, Arc<AtomicBool>) {
    // The server's CONNECTION_CLOSE is short enough to get through, and no transaction is.
    let (address, losing) = relay(tpu.address, 200).await;
    let options = ClientOptions {
        resends: true,
        timeout,
        ..options(1)
    };
    let (client, thread) = start(address, options);
    until("a connection", || client.is_connected()).await;
    losing.store(true, Relaxed);
    send_all(&client, &numbered(10)).await;
    tpu.state.close_connections();
    until("the loss", || client.stats().failures > 0).await;
    assert_eq!(tpu.count(), 0);
    (client, thread, losing)
}

#[tokio::test]
async fn what_a_connection_leaves_unacknowledged_goes_on_the_next() {
    let tpu = Tpu::new(patient());
    let (client, thread, losing) = stranded(&tpu, DEADLINE).await;
    losing.store(false, Relaxed);
    let arrivals = tpu.arrivals(10).await.into_iter();
    let mut arrived: Vec<_> = arrivals.map(|(_, bytes)| bytes).collect();
    arrived.sort();
    assert_eq!(arrived, numbered(10));
    spawn_blocking(|| drop(thread)).await.unwrap();
    assert_eq!((client.stats().unacknowledged, tpu.count()), (0, 0));
}

#[tokio::test]
async fn what_finds_no_next_connection_is_counted() {
    let tpu = Tpu::new(patient());
    let (waiting, _thread, _) = stranded(&tpu, Duration::from_secs(2)).await;
    until("the count", || waiting.stats().unacknowledged == 10).await;

    let (closing, _thread, _) = stranded(&tpu, DEADLINE).await;
    assert_eq!(closing.stats().unacknowledged, 0);
    closing.close();
    assert_eq!(closing.stats().unacknowledged, 10);
}

#[tokio::test]
async fn a_stream_that_the_destination_stops_is_counted_once() {
    let tpu = Tpu::new(Limits {
        stream_timeout: Duration::from_millis(50),
        ..patient()
    });
    let (address, narrow) = relay(tpu.address, 1000).await;
    let (client, thread) = start(address, options(1));
    send_all(&client, &numbered(1)).await;
    tpu.arrivals(1).await;

    // Only its tail gets through.
    narrow.store(true, Relaxed);
    send_all(&client, &[vec![1; 1500]]).await;
    tpu.refused(Refusal::StreamTimeout, 1).await;
    until("the count", || client.stats().unacknowledged > 0).await;
    spawn_blocking(|| drop(thread)).await.unwrap();
    assert_eq!((client.stats().unacknowledged, tpu.count()), (1, 0));
}

#[tokio::test]
async fn a_server_that_closes_every_connection_sees_few_attempts() {
    let tpu = Tpu::new(Limits {
        unstaked_connections: 0,
        ..patient()
    });
    let start_time = std::time::Instant::now();
    let (client, _thread) = start(tpu.address, options(16));
    until("the burst", || client.stats().failures >= 40).await;
    // Backoff alone would allow 48 more in this time.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert!(client.stats().failures <= 40 + start_time.elapsed().as_secs() / 8);
    assert!(client.take_error().unwrap().contains("no_slot"));
}

#[tokio::test]
async fn what_is_too_long_for_the_server_fails_alone() {
    let tpu = Tpu::new(patient());
    let (client, _thread) = start(tpu.address, options(1));
    let (long, mut statuses) = ([1; MAX_STREAM_BYTES + 1], Vec::new());
    until("room", || {
        let transactions = [&long[..], &long[1..]].into_iter().skip(statuses.len());
        client.send(transactions, |status| statuses.push(status));
        statuses.len() == 2
    })
    .await;
    assert_eq!(statuses, [SendStatus::Failed, SendStatus::Sent]);
    assert!(client.take_error().unwrap().contains("4096 bytes"));
    assert_eq!(tpu.arrivals(1).await[0].1, long[1..]);
}

#[tokio::test]
async fn withheld_streams_count_as_throttling() {
    let tpu = Tpu::new(patient());
    tpu.record.behind.store(true, Relaxed);
    let (client, _thread) = start(tpu.address, options(1));
    let transactions = numbered(100);
    until("throttling", || {
        client.send(transactions.iter().map(Vec::as_slice), |_| ());
        client.stats().throttled > Duration::from_millis(100)
    })
    .await;
    tpu.record.behind.store(false, Relaxed);
    send_all(&client, &transactions).await;
}
