//! `sigverifyd verify`: a verdict for each recorded packet.

mod chain;
mod report;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Instant;

use sigverify_chain::Reason;
use sigverify_ed25519::Rule;
use sigverify_transaction::Transaction;

use super::input::{self, InputArgs};
use super::judge::{JudgeArgs, Verdict};
use super::output::{counted, delivered, note};
use chain::ChainCheck;
use report::{PacketReport, Sender};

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
            let mut batch = Batch::default();
            for ((number, packet), verdict) in (first..).zip(packets).zip(verdicts) {
                batch.counts.count(verdict);
                if keeps_valid && matches!(verdict, Verdict::Valid(_)) {
                    batch
                        .valid
                        .push((batch.reports.len(), packet.bytes.clone()));
                }
                let mut report = PacketReport::new(number, verdict, rule);
                report.sender = senders.then(|| Sender::new(packet.source));
                batch.reports.push(report);
            }
            batch
        })?;

    let mut out = io::stdout().lock();
    if out.is_terminal() {
        batches.hide_progress();
    }
    let mut total = VerdictCounts::default();
    for mut batch in &mut batches {
        if let Some(chain) = &mut chain {
            batch.check(chain)?;
        }
        total.add(batch.counts);
        let mut text = Vec::new();
        for report in &batch.reports {
            report.write(&mut text, json)?;
        }
        if !delivered(out.write_all(&text), "standard output")? {
            return Ok(total.status());
        }
    }

    let summary = batches.finish()?;
    let VerdictCounts {
        ok,
        malformed,
        bad_signature,
        cannot_land,
        doubtful,
    } = total;
    note(format_args!(
        "{} in {:.2} s: {ok} ok, {malformed} malformed, {bad_signature} bad_signature",
        counted(summary.packets, "packet"),
        started.elapsed().as_secs_f64(),
    ));
    if let Some(rules) = chain.as_ref().map(ChainCheck::rules) {
        note(format_args!(
            "of those that are ok, {cannot_land} cannot land and {doubtful} may not; the node supports the rules {rules}"
        ));
    }
    input::report(&summary);
    Ok(total.status())
}

#[derive(Default)]
struct Batch {
    reports: Vec<PacketReport>,
    counts: VerdictCounts,
    /// For the chain rules: each valid transaction, with the index of its report.
    valid: Vec<(usize, Vec<u8>)>,
}

impl Batch {
    fn check(&mut self, chain: &mut ChainCheck) -> anyhow::Result<()> {
        let parsed = (self.valid.iter()).map(|(_, bytes)| Transaction::parse(bytes));
        let reasons = chain.check(&parsed.collect::<Result<Vec<_>, _>>()?)?;
        for (&(index, _), reason) in self.valid.iter().zip(reasons) {
            self.reports[index].set_chain_reason(reason);
            match reason.map(Reason::is_certain) {
                Some(true) => self.counts.cannot_land += 1,
                Some(false) => self.counts.doubtful += 1,
                None => {}
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Default)]
struct VerdictCounts {
    ok: u64,
    malformed: u64,
    bad_signature: u64,
    /// These two are among the `ok`.
    cannot_land: u64,
    doubtful: u64,
}

impl VerdictCounts {
    fn count(&mut self, verdict: &Verdict) {
        match verdict {
            Verdict::Valid(_) => self.ok += 1,
            Verdict::Malformed(_) => self.malformed += 1,
            Verdict::BadSignature(..) => self.bad_signature += 1,
        }
    }

    fn add(&mut self, other: Self) {
        self.ok += other.ok;
        self.malformed += other.malformed;
        self.bad_signature += other.bad_signature;
        self.cannot_land += other.cannot_land;
        self.doubtful += other.doubtful;
    }

    fn status(self) -> ExitCode {
        match self.malformed + self.bad_signature + self.cannot_land {
            0 => ExitCode::SUCCESS,
            _ => ExitCode::FAILURE,
        }
    }
}
