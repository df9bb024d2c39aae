//! What the chain rules cost good traffic, and what they save on spam.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rayon::prelude::*;
use sigverify_harness::Daemon;
use sigverify_testkit::{Node, Transfer};
use solana_keypair::{Keypair, Signer};

use super::load::{self, BURST, Sink, Stream};
use super::trial::{Trial, slices};
use super::{Bench, Rows};
use crate::workload::Workload;
use rows::Row;

const BASELINE: &str = "the daemon without the chain rules";

const FUNDED_PAYERS: u64 = 256;

/// One packet in so many of the spam is good. Its arrival shows how far the daemon has got.
const MARKER_INTERVAL: usize = 128;

/// A sender's spam passes until its record has turned bad, which may take this long. So a flood
/// opens with some packets that are spread over that time, and are not timed.
const OPENING_TIME: Duration = Duration::from_secs(2);
const OPENING_PACKETS: usize = 400 * MARKER_INTERVAL;

/// Enough for the feed to poll the node, or to look up all funded payers.
const LOOKUP_TIME: Duration = Duration::from_millis(400);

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
    let spam = transfers(bench, blockhash, OPENING_PACKETS + count, |index| {
        if is_marker(index as usize) {
            0
        } else {
            FUNDED_PAYERS + index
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
    let rates = bench.repeat(|| {
        let (mut with, mut without) = (start(flag)?, start("")?);
        thread::sleep(LOOKUP_TIME);
        let doubts_before = doubts(&with.daemon)?;
        for slice in slices(workload) {
            with.run(slice.clone())?;
            without.run(slice)?;
        }
        // Unknown payers are forwarded too, so arrival does not show that these were found good.
        ensure!(
            doubts(&with.daemon)? == doubts_before,
            "good transfers were doubted"
        );
        Ok([with.finish()?.rate(), without.finish()?.rate()])
    })?;
    Ok(Row::of_rates("chain/good", BASELINE, &rates).target(0.95, None))
}

/// How many doubtful packets a daemon has let through. Its rules must be on.
fn doubts(daemon: &Daemon) -> anyhow::Result<usize> {
    let metrics = daemon.metrics();
    for rule in ["blockhash", "payer"] {
        let is_on = metrics.labelled("chain_rule_active", &[rule]) == 1;
        ensure!(is_on, "the {rule} rule is off");
    }
    Ok(metrics.count("doubtful_packets_total"))
}

fn unfunded_spam(bench: &Bench, workload: &Workload, flag: &str) -> anyhow::Result<Row> {
    let count = workload.packets.len() - OPENING_PACKETS;
    let rates = bench.repeat(|| {
        let (with, passed) = time_spam(bench, workload, flag)?;
        // The rate has a burst of a third of a second.
        ensure!(
            passed as f64 <= DOUBTFUL_RATE * (with + 0.5),
            "{passed} unfunded transfers passed"
        );
        let (without, passed) = time_spam(bench, workload, "")?;
        ensure!(
            passed == count - count / MARKER_INTERVAL,
            "the baseline lost packets"
        );
        Ok([with, without].map(|seconds| count as f64 / seconds))
    })?;
    Ok(Row::of_rates("chain/unfunded", BASELINE, &rates).target(4.0, None))
}

/// The seconds that a daemon takes for the flood after its opening, and how much of that spam it
/// forwards.
fn time_spam(bench: &Bench, workload: &Workload, flags: &str) -> anyhow::Result<(f64, usize)> {
    let mut sink = Sink::new(workload)?;
    let mut daemon = bench.start(&bench.cpus.place(1), &sink, flags)?;
    let mut sender = load::sender(2, daemon.listener(0))?;
    // The feed needs a poll, and then a look-up for the markers' payer.
    thread::sleep(LOOKUP_TIME);
    let (opening, flood) = workload.packets.split_at(OPENING_PACKETS);
    load::send(&mut sender, &opening[MARKER_INTERVAL - 1..][..1])?;
    thread::sleep(LOOKUP_TIME);

    let rate = OPENING_PACKETS as f64 / OPENING_TIME.as_secs_f64();
    let (mut stream, start) = (Stream::new(sender, opening, rate), Instant::now());
    while stream.sent < opening.len() {
        stream.send_due(start.elapsed())?;
        sink.take(4 * BURST, |_| ())?;
    }

    let (mut sender, start) = (stream.sender, Instant::now());
    let (mut sent, mut done, mut passed) = (0, 0, 0);
    let mut count = |position, done: &mut usize| match position {
        ..OPENING_PACKETS => {}
        _ if is_marker(position) => *done += MARKER_INTERVAL,
        _ => passed += 1,
    };
    while done < flood.len() {
        ensure!(start.elapsed().as_secs() < 60, "a good transfer was lost");
        if sent < flood.len() && sent + BURST <= done + sink.window.max(2 * MARKER_INTERVAL) {
            load::send(&mut sender, &flood[sent..sent + BURST])?;
            sent += BURST;
        }
        sink.take(4 * BURST, |position| count(position, &mut done))?;
    }
    let seconds = start.elapsed().as_secs_f64();
    daemon.stop();
    while sink.take(BURST, |position| count(position, &mut done))? > 0 {}
    Ok((seconds, passed))
}
