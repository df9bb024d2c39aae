//! Measures what stake buys the daemon from solana-streamer, Agave's QUIC server.
//!
//! Build the daemon with `cargo build --release`. Then, in `tests/agave`:
//! `cargo run --release --example stake`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn::crypto::rustls::QuicClientConfig;
use sigverify_agave_quic::{NextClient, Streamer, keypair, keypair_file, overrides_file};
use sigverify_harness::{DEADLINE, Launch, valid, wait_for};
use solana_keypair::Signer;
use solana_streamer::nonblocking::quic::ALPN_TPU_PROTOCOL_ID;
use solana_streamer::nonblocking::swqos::SwQosConfig;
use solana_tls_utils::{new_dummy_x509_certificate, tls_client_config_builder};
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};

/// The numbers of the keys.
const DAEMON: u8 = 1;
const SENDER: u8 = 2;
const OTHERS: u8 = 3;

const TOTAL_STAKE: u64 = 400_000_000_000_000_000;
const BURST: usize = 900;
const FLOOD: usize = 200_000;
const ROUNDS: usize = 3;

fn main() -> anyhow::Result<()> {
    let runtime = Runtime::new()?;
    let packets = valid((BURST + FLOOD) as u64).into_iter();
    let packets: Vec<_> = packets.map(|packet| packet.bytes).collect();
    println!("streams/ms\tstake\twindow\tburst of {BURST}\tper second");
    for max_streams_per_ms in [SwQosConfig::default().max_streams_per_ms, 2].repeat(ROUNDS) {
        for percent in [0.0, 0.01, 0.4, 4.0, 90.0] {
            let own = (TOTAL_STAKE as f64 * percent / 100.0) as u64;
            let stakes = [(DAEMON, own), (OTHERS, TOTAL_STAKE - own)];
            let stakes = stakes.map(|(number, stake)| (keypair(number).pubkey(), stake));
            let limits = SwQosConfig {
                max_streams_per_ms,
                ..SwQosConfig::default()
            };
            let streamer = Streamer::at(([127, 0, 0, 1], 0).into(), &stakes, limits);
            let window = runtime.block_on(window(&streamer))?;
            let (burst, rate) = through_daemon(&runtime, &streamer, &packets)?;
            println!("{max_streams_per_ms}\t{percent}%\t{window}\t{burst:.1?}\t{rate:.0}");
        }
    }
    Ok(())
}

/// How many streams the daemon's identity may have open on one connection.
async fn window(streamer: &Streamer) -> anyhow::Result<usize> {
    let (certificate, key) = new_dummy_x509_certificate(&keypair(DAEMON));
    let mut tls = tls_client_config_builder().with_client_auth_cert(vec![certificate], key)?;
    tls.alpn_protocols = vec![ALPN_TPU_PROTOCOL_ID.to_vec()];
    let config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    let endpoint = quinn::Endpoint::client(([127, 0, 0, 1], 0).into())?;
    let connection = endpoint
        .connect_with(config, streamer.address, "tpu")?
        .await?;
    let mut streams = Vec::new();
    while let Ok(stream) = timeout(Duration::from_millis(200), connection.open_uni()).await {
        streams.push(stream?);
    }
    connection.close(0_u32.into(), b"");
    sleep(Duration::from_millis(100)).await;
    Ok(streams.len())
}

/// The time until a burst has arrived, and then the rate of a flood.
fn through_daemon(
    runtime: &Runtime,
    streamer: &Streamer,
    packets: &[Vec<u8>],
) -> anyhow::Result<(Duration, f64)> {
    let identity = keypair_file(&keypair(DAEMON));
    let overrides = overrides_file([keypair(SENDER)]);
    let daemon = Launch::with_defaults()
        .args("--listen quic://127.0.0.1:0 --metrics 127.0.0.1:0")
        .args(&format!("--forward quic://{}", streamer.address))
        .set(&format!("identity = {:?}", identity.path()))
        .set(&format!("stakes.overrides = {:?}", overrides.path()))
        .start();
    wait_for("a connection", || {
        (daemon.metrics().count("destination_connections") > 0).then_some(())
    });
    let client = runtime.block_on(async { NextClient::new(daemon.listener(0), &keypair(SENDER)) });
    let (burst, flood) = packets.split_at(BURST);

    let start = Instant::now();
    runtime.block_on(client.send(burst.to_vec()))?;
    for _ in burst {
        streamer.batches.recv_timeout(DEADLINE)?;
    }
    let burst_time = start.elapsed();

    runtime.block_on(client.send(flood.to_vec()))?;
    // The server starts to throttle staked peers only once it has seen the load.
    std::thread::sleep(Duration::from_millis(500));
    let (start, before) = (Instant::now(), streamer.batches.len());
    while start.elapsed() < Duration::from_secs(2) && streamer.batches.len() < FLOOD * 9 / 10 {
        std::thread::sleep(Duration::from_millis(10));
    }
    let rate = (streamer.batches.len() - before) as f64 / start.elapsed().as_secs_f64();
    Ok((burst_time, rate))
}
