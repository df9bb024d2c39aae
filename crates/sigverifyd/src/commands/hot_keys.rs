//! `sigverifyd hot-keys`: who signs most.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};
use std::iter::successors;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use sigverify_files::hot_keys;

use super::input::{self, InputArgs};
use super::judge::{JudgeArgs, Verdict};
use super::output::{self, counted, delivered, note};
use crate::config::count;

type Key = [u8; 32];

/// Signers are counted exactly up to this many, in about 25 MiB.
const TRACKED_SIGNERS: usize = 400_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArgs,

    /// How many keys to list at most
    #[arg(long, value_name = "N", default_value = "4096", value_parser = count::parse::<NonZero<usize>>)]
    top: NonZero<usize>,

    /// Replace this file, in one step, instead of printing the keys
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    judge: JudgeArgs,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut batches = args.judge.start(args.input.open()?, |_, _, verdicts| {
        let valid = verdicts.iter().filter_map(|verdict| match verdict {
            Verdict::Valid(transaction) => Some(transaction.signers()),
            _ => None,
        });
        let signers: Vec<Key> = valid.clone().flatten().copied().collect();
        (valid.count(), signers)
    })?;
    let mut transactions = 0;
    let mut counter = LossyCounter::new(TRACKED_SIGNERS);
    for (valid, signers) in &mut batches {
        transactions += valid;
        signers.into_iter().for_each(|key| counter.count(key));
    }
    let summary = batches.finish()?;

    let ranking = counter.ranking();
    let listed = &ranking[..ranking.len().min(args.top.get())];
    let text = hot_keys::text(listed.iter().map(|&(key, _)| key));
    let taken = match output::file(args.output.as_deref()) {
        Some(path) if listed.is_empty() => {
            input::report(&summary);
            bail!(
                "found no valid transaction, so {} was left alone",
                path.display()
            );
        }
        Some(path) => delivered(sigverify_files::replace(path, &text), path.display())?,
        None => delivered(io::stdout().write_all(text.as_bytes()), "standard output")?,
    };
    if taken {
        note(format_args!(
            "{}, {transactions} valid, with {} by {}",
            counted(summary.packets, "packet"),
            counted(counter.signatures, "signature"),
            counter.describe_signers(),
        ));
        report_coverage(listed, counter.signatures);
        input::report(&summary);
    }
    Ok(ExitCode::SUCCESS)
}

/// The share of the top 1, 10, 100 and so on, and of all that are listed.
fn report_coverage(listed: &[(Key, u64)], signatures: u64) {
    if listed.is_empty() {
        return;
    }
    note(format_args!(
        "{:>8} {:>12} {:>7}",
        "top keys", "signatures", "share"
    ));
    let steps = successors(Some(1), |step| Some(step * 10)).take_while(|&step| step < listed.len());
    for top in steps.chain([listed.len()]) {
        let covered: u64 = listed[..top].iter().map(|(_, count)| count).sum();
        let share = 100.0 * covered as f64 / signatures as f64;
        note(format_args!("{top:>8} {covered:>12} {share:>6.1}%"));
    }
}

/// Counts signatures by key in bounded memory, by a variant of lossy counting (Manku
/// and Motwani, "Approximate Frequency Counts over Data Streams", 2002): when the table
/// is full, its less busy half is evicted.
struct LossyCounter {
    capacity: usize,
    signers: HashMap<Key, Count>,
    signatures: u64,
    /// No evicted key has signed more often than this.
    max_error: u64,
}

struct Count {
    seen: u64,
    /// The most that the key can have signed before it was last evicted.
    unseen: u64,
}

impl LossyCounter {
    fn new(capacity: usize) -> Self {
        Self {
            capacity,
            signers: HashMap::new(),
            signatures: 0,
            max_error: 0,
        }
    }

    fn count(&mut self, key: Key) {
        if self.signers.len() == self.capacity && !self.signers.contains_key(&key) {
            self.evict_half();
        }
        let unseen = self.max_error;
        self.signers
            .entry(key)
            .or_insert(Count { seen: 0, unseen })
            .seen += 1;
        self.signatures += 1;
    }

    fn evict_half(&mut self) {
        let at_most = |count: &Count| count.seen + count.unseen;
        let mut counts: Vec<_> = self.signers.values().map(at_most).collect();
        let (_, &mut median, _) = counts.select_nth_unstable(self.capacity / 2);
        // `retain` would leave tombstones, which make the table grow. So the table is emptied and
        // filled anew.
        let kept: Vec<_> = self
            .signers
            .drain()
            .filter(|(_, count)| at_most(count) > median)
            .collect();
        self.signers.extend(kept);
        self.max_error = median;
    }

    /// Keys and their signatures, the busiest first, and equals in the order of their bytes.
    fn ranking(&self) -> Vec<(Key, u64)> {
        let mut ranking: Vec<_> = self
            .signers
            .iter()
            .map(|(&key, count)| (key, count.seen))
            .collect();
        ranking.sort_unstable_by_key(|&(key, count)| (Reverse(count), key));
        ranking
    }

    fn describe_signers(&self) -> String {
        match self.max_error {
            0 => counted(self.signers.len() as u64, "signer"),
            error => format!(
                "more than {} signers; a key's count may be up to {error} too low",
                self.capacity
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u32) -> Key {
        let mut key = [0; 32];
        key[..4].copy_from_slice(&number.to_be_bytes());
        key
    }

    #[test]
    fn busy_keys_outlast_a_flood_of_new_ones_even_if_they_come_late() {
        let mut counter = LossyCounter::new(100);
        for round in 0..10_000 {
            counter.count(key(100 + round));
            if round % 5 == 0 {
                counter.count(key(1));
            }
            if round >= 5_000 && round % 10 == 0 {
                counter.count(key(2));
            }
            assert!(counter.signers.len() <= 100);
        }
        let ranking = counter.ranking();
        assert_eq!(ranking[0], (key(1), 2000));
        assert_eq!(ranking[1].0, key(2));
        assert!((500 - counter.max_error..=500).contains(&ranking[1].1));
        assert!(
            counter
                .describe_signers()
                .starts_with("more than 100 signers")
        );
    }
}
