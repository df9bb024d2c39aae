//! A real transaction, sent through the daemon and seen confirmed.
//!
//! A validator executes what reaches its TPU only while it is the leader, so the probe
//! waits for that.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use serde::Deserialize;
use serde_json::json;
use sigverify_quic::Identity;
use sigverify_stakes::Rpc;

use super::Finding;
use super::connection::{Connection, Path};
use crate::commands::output::note;
use crate::config::PublicKey;

/// Solana's public endpoints allow four calls of one method a second.
const POLL_INTERVAL: Duration = Duration::from_millis(300);

/// The probe is sent this many slots early. Agave keeps transactions that come within 20.
const LEAD_SLOTS: u64 = 8;

/// How long the slot may stand still, and how long the confirmation may take.
const TIMEOUT: Duration = Duration::from_secs(30);

const COMPUTE_BUDGET_PROGRAM: &str = "ComputeBudget111111111111111111111111111111";

/// The probe's price, in micro-lamports for each compute unit. A busy leader would skip a probe
/// that bid nothing.
const PRICE: u64 = 1_000_000;
const MAX_COMPUTE_UNITS: u32 = 1000;

/// The fee for one signature, and the most that the price adds.
const MAX_FEE: u64 = 5000 + MAX_COMPUTE_UNITS as u64 * PRICE / 1_000_000;

/// What an account without data must keep, to be exempt from rent.
const MIN_BALANCE: u64 = 890_880;

#[derive(Deserialize)]
struct WithContext<T> {
    value: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Epoch {
    absolute_slot: u64,
    slot_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sample {
    num_slots: u32,
    sample_period_secs: u16,
}

#[derive(Deserialize)]
struct Blockhash {
    blockhash: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    slot: u64,
    confirmation_status: Option<String>,
}

pub(crate) fn send(rpc: &Rpc, validator: PublicKey, to: Path, payer: &Identity) -> Finding {
    try_send(rpc, validator, to, payer)
        .unwrap_or_else(|error| Finding::failure(format!("{error:#}")))
}

fn try_send(
    rpc: &Rpc,
    validator: PublicKey,
    to: Path,
    payer: &Identity,
) -> anyhow::Result<Finding> {
    let confirmed = json!({"commitment": "confirmed"});
    let balance: WithContext<u64> = rpc
        .call("getBalance", json!([payer.to_string(), confirmed]))
        .context("cannot read the payer's balance")?;
    let needed = MIN_BALANCE + MAX_FEE;
    if balance.value < needed {
        let text = format!(
            "the payer has {} lamports, and needs {needed}",
            balance.value
        );
        return Ok(Finding::failure(text).fix(format!(
            "solana transfer --allow-unfunded-recipient {payer} 0.001"
        )));
    }

    let leader_slot = next_leader_slot(rpc, validator)?;
    wait_for_slot(rpc, leader_slot.saturating_sub(LEAD_SLOTS))?;
    let latest: WithContext<Blockhash> = rpc
        .call("getLatestBlockhash", json!([confirmed]))
        .context("cannot get a blockhash")?;
    let blockhash = latest.value.blockhash.parse::<PublicKey>().ok();
    let (signature, bytes) = transaction(payer, blockhash.context("the blockhash is malformed")?.0);
    let sent = Connection::open(to).and_then(|daemon| daemon.send(&bytes).map(|()| daemon));
    // The connection stays open until the end, since closing it now could lose the transaction.
    let _daemon = sent.with_context(|| format!("cannot send to the daemon at {}", to.to))?;

    Ok(match wait_for_confirmation(rpc, &signature) {
        Ok(slot) => Finding::ok(format!("confirmed in slot {slot}: {signature}")),
        Err(error) => Finding::failure(format!("{signature} was sent, but {error:#}")).fix(
            "`sigverifyd top` shows whether it was forwarded; if so, the validator skipped its \
             slots, or discards TPU traffic, as it does under BAM",
        ),
    })
}

fn next_leader_slot(rpc: &Rpc, validator: PublicKey) -> anyhow::Result<u64> {
    let epoch: Epoch = rpc
        .call("getEpochInfo", json!([{"commitment": "processed"}]))
        .context("cannot read the epoch")?;
    let params = json!([epoch.absolute_slot, {"identity": validator.to_string()}]);
    let schedule: HashMap<String, Vec<u64>> = rpc
        .call("getLeaderSchedule", params)
        .context("cannot read the leader schedule")?;
    // A slot that has begun, or is about to, may be over before the probe arrives.
    let slots_ahead = schedule
        .values()
        .flatten()
        .filter_map(|index| index.checked_sub(epoch.slot_index))
        .filter(|&ahead| ahead >= LEAD_SLOTS / 2)
        .min();
    let slots_ahead = slots_ahead.and_then(|ahead| u32::try_from(ahead).ok());
    let slots_ahead = slots_ahead
        .context("the validator is not the leader again in this epoch; try in the next one")?;
    if u64::from(slots_ahead) > LEAD_SLOTS {
        let time = time_for(rpc, slots_ahead).map(humantime::format_duration);
        let when = time.map_or(format!("{slots_ahead} slots"), |time| {
            format!("about {time}")
        });
        note(format_args!(
            "the probe waits for the validator's next leader slot, in {when}"
        ));
    }
    Ok(epoch.absolute_slot.saturating_add(slots_ahead.into()))
}

/// How long so many slots take, at the pace that the node last measured. A node has no sample in
/// its first minute.
fn time_for(rpc: &Rpc, slots: u32) -> Option<Duration> {
    let [sample]: [Sample; 1] = rpc.call("getRecentPerformanceSamples", json!([1])).ok()?;
    let seconds = u64::from(slots) * u64::from(sample.sample_period_secs);
    seconds
        .checked_div(sample.num_slots.into())
        .map(Duration::from_secs)
}

/// Over a long wait a call may fail now and then, so only a lack of progress ends the wait.
fn wait_for_slot(rpc: &Rpc, wanted: u64) -> anyhow::Result<()> {
    let (mut slot, mut progress) = (0, Instant::now());
    loop {
        match rpc.call::<u64>("getSlot", json!([{"commitment": "processed"}])) {
            Ok(now) if now >= wanted => return Ok(()),
            Ok(now) if now > slot => (slot, progress) = (now, Instant::now()),
            _ if progress.elapsed() < TIMEOUT => {}
            Ok(_) => bail!("the RPC node is stuck at slot {slot}"),
            Err(error) => return Err(error.context("cannot read the slot")),
        }
        let is_far = slot > 0 && wanted - slot > 50;
        thread::sleep(POLL_INTERVAL * if is_far { 10 } else { 1 });
    }
}

fn wait_for_confirmation(rpc: &Rpc, signature: &str) -> anyhow::Result<u64> {
    let start = Instant::now();
    loop {
        thread::sleep(POLL_INTERVAL);
        let params = json!([[signature]]);
        let reply = rpc.call::<WithContext<[Option<Status>; 1]>>("getSignatureStatuses", params);
        if let Ok(WithContext {
            value: [Some(status)],
        }) = &reply
            && let Some("confirmed" | "finalized") = status.confirmation_status.as_deref()
        {
            return Ok(status.slot);
        }
        if start.elapsed() >= TIMEOUT {
            reply.context("its status cannot be read")?;
            bail!("not confirmed within {} s", TIMEOUT.as_secs());
        }
    }
}

/// A legacy transaction that only sets its own compute budget, and its signature in base58.
fn transaction(payer: &Identity, blockhash: [u8; 32]) -> (String, Vec<u8>) {
    let program: PublicKey = COMPUTE_BUDGET_PROGRAM.parse().expect("it is a key");
    // With a fixed limit, a probe could be mistaken for an earlier one with the same blockhash.
    let limit = rand::random_range(MAX_COMPUTE_UNITS / 2..=MAX_COMPUTE_UNITS);
    let message = [
        // One signer, one read-only account that doesn't sign, and two keys.
        &[1, 0, 1, 2][..],
        &payer.public_key(),
        &program.0,
        &blockhash,
        // Two instructions. Each has its program's index, no accounts, its length and its tag.
        &[2],
        &[1, 0, 5, 2],
        &limit.to_le_bytes(),
        &[1, 0, 9, 3],
        &PRICE.to_le_bytes(),
    ]
    .concat();
    let signature = payer.sign(&message);
    let bytes = [&[1][..], &signature, &message].concat();
    (bs58::encode(signature).into_string(), bytes)
}
