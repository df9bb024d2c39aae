//! The baselines, with no network: Agave 4.2's verify stage, and Agave 4.4's verifier.

use std::time::Instant;

use anyhow::ensure;
use sigverify_transaction::Transaction;
use solana_ed25519::ed_sigs::VerificationKey;
use solana_perf::packet::{BytesPacket, Meta, PACKETS_PER_BATCH, PacketBatch};
use solana_perf::sigverify::{count_valid_packets, ed25519_verify_serial};

/// Signatures; enough for about 40 ms.
const SAMPLE: usize = 1024;

/// Seconds that Agave takes on `cpu` for one of these transactions, which must be valid.
pub fn seconds_per_packet(
    cpu: usize,
    packets: &[Vec<u8>],
    signatures_each: usize,
) -> anyhow::Result<f64> {
    sigverify_host::pin(cpu)?;
    let packets = sample(packets, signatures_each);
    let packet = |bytes: &Vec<u8>| {
        let mut meta = Meta::default();
        meta.size = bytes.len();
        BytesPacket::new(bytes.clone().into(), meta)
    };
    let mut batches: Vec<PacketBatch> = packets
        .chunks(PACKETS_PER_BATCH)
        .map(|chunk| chunk.iter().map(packet).collect::<Vec<_>>().into())
        .collect();

    let start = Instant::now();
    for batch in &mut batches {
        ed25519_verify_serial(batch, false, true);
    }
    let seconds = start.elapsed().as_secs_f64();
    ensure!(
        count_valid_packets(&batches) == packets.len(),
        "Agave rejects some of the generated transactions"
    );
    Ok(seconds / packets.len() as f64)
}

/// Likewise for solana-ed25519, under the strict rule. Agave 4.4's verify stage itself needs a
/// newer Rust, so the transactions are parsed here, before the clock starts.
pub fn solana_ed25519_seconds_per_packet(
    cpu: usize,
    packets: &[Vec<u8>],
    signatures_each: usize,
) -> anyhow::Result<f64> {
    sigverify_host::pin(cpu)?;
    let parsed = sample(packets, signatures_each)
        .iter()
        .map(|bytes| Transaction::parse(bytes));
    let transactions = parsed.collect::<Result<Vec<_>, _>>()?;

    let start = Instant::now();
    for transaction in &transactions {
        for (key, signature) in transaction.signers().iter().zip(transaction.signatures()) {
            let verdict = VerificationKey::try_from(*key)
                .and_then(|key| key.verify_dalek(&signature.into(), transaction.message()));
            ensure!(
                verdict.is_ok(),
                "solana-ed25519 rejects a generated transaction"
            );
        }
    }
    Ok(start.elapsed().as_secs_f64() / transactions.len() as f64)
}

fn sample(packets: &[Vec<u8>], signatures_each: usize) -> &[Vec<u8>] {
    &packets[packets.len().saturating_sub(SAMPLE / signatures_each)..]
}
