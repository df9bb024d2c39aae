//! What the chain rules cost good traffic, and what they save on spam.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rayon::prelude::*;
use sigverify_testkit::{Node, Transfer};
use solana_keypair::{Keypair, Signer};

use super::trial::{Trial, slices};
use super::{Bench, Rows};
use crate::load::{self, BURST, Sink};
use crate::report::Row;
use crate::workload::Workload;

const BASELINE: &str = "the daemon without the chain rules";

const FUNDED_PAYERS: u64 = 256;

/// One packet in so many of the spam is good. Its arrival shows how far the daemon has got.
const MARKER_INTERVAL: usize = 128;

/// The daemon's default.
const DOUBTFUL_RATE: f64 = 2000.0;

pub fn chain(bench: &Bench) -> Rows {
    let node = Node::start();
    node.state().advances = true;
    for number in 0..FUNDED_PAYERS {
        node.state()
            .fund(payer(number).pubkey().to_bytes(), u64::MAX);
    }
    let flag = format!("--chain-rpc={}", node.url());
    let blockhash = node.state().hash_at_age(0);
    let count = (bench.seconds * 200_000.0) as usize / MARKER_INTERVAL * MARKER_INTERVAL;
    let good = transfers(bench, blockhash, count, |index| index % FUNDED_PAYERS)?;
    let spam = transfers(bench, blockhash, count, |index| {
        match is_marker(index as usize) {
            true => 0,
            false => FUNDED_PAYERS + index,
        }
    })?;
    Ok(vec![
        good_traffic(bench, &good, &flag)?,
        unfunded_spam(bench, &spam, &flag)?,
    ])
}

fn payer(number: u64) -> Keypair {
    let mut seed = [0; 32];
    seed[..8].copy_from_slice(&number.to_le_bytes());
    Keypair::new_from_array(seed)
}

fn is_marker(position: usize) -> bool {
    (position + 1).is_multiple_of(MARKER_INTERVAL)
}

/// Validly signed transfers of 215 bytes.
fn transfers(
    bench: &Bench,
    blockhash: [u8; 32],
    count: usize,
    payer_of: fn(u64) -> u64,
) -> anyhow::Result<Workload> {
    sigverify_host::confine(&bench.cpus.all)?;
    let make = |index: usize| {
        let payer = payer(payer_of(index as u64));
        Transfer::new(payer.pubkey().to_bytes(), blockhash, index as u64)
            .encode(|message| payer.sign_message(message).into())
    };
    Workload::of_valid((0..count).into_par_iter().map(make).collect())
}

fn good_traffic(bench: &Bench, workload: &Workload, flag: &str) -> anyhow::Result<Row> {
    let placement = bench.cpus.place(1);
    let start = |flags| Trial::warm_up(bench, workload, &placement, flags);
    let flags = [flag];
    let rates = bench.repeat(|| {
        let (mut with, mut without) = (start(&flags)?, start(&[])?);
        for slice in slices(workload) {
            with.run(slice.clone())?;
            without.run(slice)?;
        }
        Ok([with.finish()?.0.rate(), without.finish()?.0.rate()])
    })?;
    Ok(row("chain/good", &rates).target(0.9, None))
}

fn unfunded_spam(bench: &Bench, workload: &Workload, flag: &str) -> anyhow::Result<Row> {
    let rates = bench.repeat(|| {
        let (with, passed) = time_spam(bench, workload, &[flag])?;
        // The rate has a burst, and what waits at the end has a second to pass.
        ensure!(
            passed as f64 <= DOUBTFUL_RATE * (with + 1.5),
            "{passed} unfunded transfers passed"
        );
        let (without, passed) = time_spam(bench, workload, &[])?;
        let count = workload.packets.len();
        ensure!(
            passed == count - count / MARKER_INTERVAL,
            "the baseline lost packets"
        );
        Ok([with, without].map(|seconds| count as f64 / seconds))
    })?;
    Ok(row("chain/unfunded", &rates).target(3.0, None))
}

/// The seconds that a daemon takes for the whole workload, and how much of its spam it forwards.
fn time_spam(bench: &Bench, workload: &Workload, flags: &[&str]) -> anyhow::Result<(f64, usize)> {
    let mut sink = Sink::new(workload)?;
    let daemon = bench.start(&bench.cpus.place(1), &sink, flags)?;
    let mut sender = load::sender(2, daemon.address)?;
    // The feed needs a poll, and then a look-up for the markers' payer.
    thread::sleep(Duration::from_millis(300));
    load::send(&mut sender, &workload.packets[MARKER_INTERVAL - 1..][..1])?;
    thread::sleep(Duration::from_millis(100));

    let (packets, start) = (&workload.packets, Instant::now());
    let (mut sent, mut done, mut passed) = (0, 0, 0);
    while done < packets.len() {
        ensure!(start.elapsed().as_secs() < 60, "a good transfer was lost");
        if sent < packets.len() && sent + BURST <= done + sink.window.max(2 * MARKER_INTERVAL) {
            load::send(&mut sender, &packets[sent..sent + BURST])?;
            sent += BURST;
        }
        sink.take(4 * BURST, |position| match is_marker(position) {
            true => done += MARKER_INTERVAL,
            false => passed += 1,
        })?;
    }
    let seconds = start.elapsed().as_secs_f64();
    daemon.stop()?;
    while sink.take(BURST, |_| passed += 1)? > 0 {}
    Ok((seconds, passed))
}

fn row(name: &str, rates: &[[f64; 2]]) -> Row {
    Row::new(
        name,
        BASELINE,
        rates.iter().map(|[with, without]| with / without),
    )
    .figure("per_second", rates.iter().map(|rates| rates[0]))
    .figure("baseline_per_second", rates.iter().map(|rates| rates[1]))
}
