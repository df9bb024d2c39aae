//! What open connections add to the daemon's resident memory.

use std::num::NonZeroU16;

use anyhow::ensure;
use rustix::process::{Resource, getrlimit, setrlimit};
use sigverify_harness::{Launch, Peer, wait_for};
use sigverify_quic::{Client, ClientOptions, Driver, Identity};

use super::{Bench, Rows, Sender};
use crate::process::mebibytes;
use rows::Row;

/// The default limit for one address.
const CONNECTIONS_EACH: u16 = 8;
const ADDRESSES: u8 = 250;
const CONNECTIONS: usize = ADDRESSES as usize * CONNECTIONS_EACH as usize;

/// An unstaked connection's whole window.
const STREAMS_EACH: usize = 128;

const TARGET_MIB: f64 = 256.0;

pub fn measure(bench: &Bench) -> Rows {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files)?;
    let trials = (0..bench.rounds.min(2)).map(|_| added_mebibytes(bench));
    let added = trials.collect::<anyhow::Result<Vec<_>>>()?;
    let ratios = added.iter().map(|added| TARGET_MIB / added);
    Ok(vec![
        Row::new("memory", "256 MiB for 2,000 connections", ratios)
            .target(1.0, None)
            .figure("added_mib", added),
    ])
}

fn added_mebibytes(bench: &Bench) -> anyhow::Result<f64> {
    let sink = Peer::new();
    // At Agave's rate no connection would get a whole window, and a trial would take 20 minutes.
    let launch = Launch::with_defaults().set("quic.unstaked_rate = 1000000");
    let daemon = bench.daemon(launch, &sink.address().to_string())?;
    let (to, packets) = (
        daemon.listener(0),
        &bench.small_hot()?.packets[..STREAMS_EACH],
    );
    let burst = |client: &Client| {
        let mut rest = packets;
        wait_for("streams", || {
            rest = &rest[client.send(rest.iter().map(Vec::as_slice), |_| ())..];
            rest.is_empty().then_some(())
        });
    };
    let Sender { client, _thread } = bench.sender(bench.cpus.load(), to, 1)?;
    burst(&client);
    daemon.settle(STREAMS_EACH);
    drop(_thread);
    let before = mebibytes(daemon.pid(), "VmRSS")?;

    let mut threads = Vec::new();
    let mut connect = |host| {
        let options = ClientOptions {
            connections: NonZeroU16::new(CONNECTIONS_EACH).unwrap(),
            from: Some([127, 0, 2, host].into()),
            ..ClientOptions::default()
        };
        let client = Client::new(to, &Identity::generate(), options);
        threads.push(Driver::client(&client).expect("a thread for the client"));
        client
    };
    for wave in Vec::from_iter(1..=ADDRESSES).chunks(10) {
        for client in Vec::from_iter(wave.iter().copied().map(&mut connect)) {
            let all_up = || client.stats().connections == u64::from(CONNECTIONS_EACH);
            wait_for("connections", || all_up().then_some(()));
            // Each call starts from the next connection.
            (0..CONNECTIONS_EACH).for_each(|_| burst(&client));
        }
    }
    let metrics = daemon.settle((1 + CONNECTIONS) * STREAMS_EACH);
    ensure!(
        metrics.count("quic_connections") == CONNECTIONS,
        "connections were lost"
    );
    Ok(mebibytes(daemon.pid(), "VmRSS")? - before)
}
