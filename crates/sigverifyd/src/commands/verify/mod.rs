//! `sigverifyd verify`: a verdict for each recorded packet.

mod chain;
mod report;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Instant;

use sigverify_ed25519::Rule;
use sigverify_traffic::Packet;
use sigverify_transaction::Transaction;

use super::input::{self, InputArgs};
use super::judge::{JudgeArgs, Verdict};
use super::output::{counted, delivered, note};
use chain::ChainCheck;
use report::{Counts, PacketReport, Sender};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    input: InputArgs,

    #[command(flatten)]
    judge: JudgeArgs,

    #[command(flatten)]
    chain: chain::Args,

    /// Print a JSON object for each packet instead of columns
    #[arg(long)]
    json: bool,

    /// Also print the address and the port that each packet of a capture came from
    #[arg(long)]
    senders: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let started = Instant::now();
    let (rule, json, senders) = (Rule::from(args.judge.rule), args.json, args.senders);
    let mut chain = args.chain.connect()?;
    let keeps_valid = chain.is_some();
    let mut batches = args
        .judge
        .start(args.input.open()?, move |first, packets, verdicts| {
            let report = |((number, packet), verdict): ((u64, &Packet), &Verdict)| {
                let mut report = PacketReport::new(number, verdict, rule);
                report.sender = senders.then(|| Sender::new(packet.source));
                let keep = keeps_valid && matches!(verdict, Verdict::Valid(_));
                (report, keep.then(|| packet.bytes.clone()))
            };
            (first..)
                .zip(packets)
                .zip(verdicts)
                .map(report)
                .collect::<Batch>()
        })?;

    let mut out = io::stdout().lock();
    if out.is_terminal() {
        batches.hide_progress();
    }
    let (mut counts, mut text) = (Counts::default(), Vec::new());
    for mut batch in &mut batches {
        if let Some(chain) = &mut chain {
            check_chain(&mut batch, chain)?;
        }
        text.clear();
        for (report, _) in &batch {
            counts.add(report);
            report.write(&mut text, json)?;
        }
        if !delivered(out.write_all(&text), "standard output")? {
            return Ok(counts.status());
        }
    }

    let summary = batches.finish()?;
    note(format_args!(
        "{} in {:.2} s: {} ok, {} malformed, {} bad_signature",
        counted(summary.packets, "packet"),
        started.elapsed().as_secs_f64(),
        counts.ok,
        counts.malformed,
        counts.bad_signature,
    ));
    if let Some(rules) = chain.as_ref().map(ChainCheck::rules) {
        note(format_args!(
            "of those that are ok, {} cannot land and {} may not; the node supports the rules {rules}",
            counts.cannot_land, counts.doubtful
        ));
    }
    input::report(&summary);
    Ok(counts.status())
}

/// Each packet's report. With the chain rules, a valid transaction's bytes come with it.
type Batch = Vec<(PacketReport, Option<Vec<u8>>)>;

fn check_chain(batch: &mut Batch, chain: &mut ChainCheck) -> anyhow::Result<()> {
    let (mut reports, mut transactions) = (Vec::new(), Vec::new());
    for (report, bytes) in batch {
        if let Some(bytes) = bytes {
            reports.push(report);
            transactions.push(Transaction::parse(bytes)?);
        }
    }
    for (report, reason) in reports.into_iter().zip(chain.check(&transactions)?) {
        report.set_chain_reason(reason);
    }
    Ok(())
}
