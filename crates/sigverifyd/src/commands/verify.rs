//! `sigverifyd verify`: a verdict for each recorded packet.

use std::io::{self, IsTerminal, Write};
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;
use std::time::Instant;

use serde::Serialize;
use sigverify_ed25519::{Rule, explain};
use sigverify_traffic::Encoding;
use sigverify_transaction::Transaction;

use super::input::{self, InputArgs};
use super::judge::{self, JudgeArgs, Verdict};
use super::output::{counted, delivered, note};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,

    #[command(flatten)]
    judge: JudgeArgs,

    /// Print a JSON object for each packet instead of columns
    #[arg(long)]
    json: bool,

    /// Also print the address and the port that each packet of a capture came from
    #[arg(long)]
    senders: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let started = Instant::now();
    let (rule, json, senders) = (Rule::from(args.judge.rule), args.json, args.senders);
    let mut batches = args
        .judge
        .start(args.input.open()?, move |first, packets, verdicts| {
            let mut text = Vec::new();
            let mut counts = VerdictCounts::default();
            for ((number, packet), verdict) in (first..).zip(packets).zip(verdicts) {
                counts.count(verdict);
                let mut report = PacketReport::new(number, verdict, rule);
                report.sender = senders.then(|| Sender::new(packet.source));
                report
                    .write(&mut text, json)
                    .expect("writing to memory cannot fail");
            }
            (text, counts)
        })?;

    let mut out = io::stdout().lock();
    if out.is_terminal() {
        batches.hide_progress();
    }
    let mut total = VerdictCounts::default();
    for (text, counts) in &mut batches {
        total.add(counts);
        if !delivered(out.write_all(&text), "standard output")? {
            return Ok(total.status());
        }
    }

    let summary = batches.finish()?;
    let VerdictCounts {
        ok,
        malformed,
        bad_signature,
    } = total;
    note(format_args!(
        "{} in {:.2} s: {ok} ok, {malformed} malformed, {bad_signature} bad_signature",
        counted(summary.packets, "packet"),
        started.elapsed().as_secs_f64(),
    ));
    input::report(&summary);
    Ok(total.status())
}

#[derive(Clone, Copy, Default)]
struct VerdictCounts {
    ok: u64,
    malformed: u64,
    bad_signature: u64,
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
    }

    fn status(self) -> ExitCode {
        match self.malformed + self.bad_signature {
            0 => ExitCode::SUCCESS,
            _ => ExitCode::FAILURE,
        }
    }
}

/// One packet's result. The fields are the keys of `--json`.
#[derive(Default, Serialize)]
struct PacketReport {
    packet: u64,
    verdict: &'static str,
    reason: Option<&'static str>,
    detail: Option<String>,
    signature: Option<String>,
    /// Counted from 1.
    failed_signature: Option<usize>,
    failed_signer: Option<String>,
    #[serde(flatten)]
    sender: Option<Sender>,
}

/// Only a capture knows who sent a packet.
#[derive(Serialize)]
struct Sender {
    address: Option<IpAddr>,
    port: Option<u16>,
}

impl Sender {
    fn new(source: Option<SocketAddr>) -> Self {
        let (address, port) = source.map(|own| (own.ip(), own.port())).unzip();
        Self { address, port }
    }
}

impl PacketReport {
    fn new(packet: u64, verdict: &Verdict, rule: Rule) -> Self {
        let name =
            |transaction: &Transaction| Some(Encoding::Base58.encode(&transaction.signatures()[0]));
        match verdict {
            Verdict::Valid(transaction) => Self {
                packet,
                verdict: "ok",
                signature: name(transaction),
                ..Self::default()
            },
            Verdict::Malformed(reason) => Self {
                packet,
                verdict: "malformed",
                reason: Some(reason.label()),
                detail: Some(reason.to_string()),
                ..Self::default()
            },
            Verdict::BadSignature(transaction, index) => {
                let item = judge::item(transaction, *index);
                let (reason, why) = match explain(&item, rule) {
                    Err(rejection) => (rejection.label(), rejection.to_string()),
                    Ok(()) => (
                        "unexplained",
                        "a second check accepts it; please report this bug".into(),
                    ),
                };
                let (position, count) = (index + 1, transaction.signatures().len());
                Self {
                    packet,
                    verdict: "bad_signature",
                    reason: Some(reason),
                    detail: Some(format!(
                        "signature {position} of {count} fails the {} rule: {why}",
                        rule.name()
                    )),
                    signature: name(transaction),
                    failed_signature: Some(position),
                    failed_signer: Some(Encoding::Base58.encode(item.public_key)),
                    sender: None,
                }
            }
        }
    }

    fn write(&self, out: &mut impl Write, json: bool) -> io::Result<()> {
        if json {
            serde_json::to_writer(&mut *out, self)?;
            return writeln!(out);
        }
        write!(out, "{}\t{}\t", self.packet, self.verdict)?;
        match self.reason.zip(self.detail.as_ref()) {
            Some((reason, detail)) => write!(out, "{reason}: {detail}")?,
            None => write!(out, "-")?,
        }
        write!(out, "\t{}", self.signature.as_deref().unwrap_or("-"))?;
        match self.sender.as_ref().map(|own| own.address.zip(own.port)) {
            Some(Some((address, port))) => writeln!(out, "\t{address}\t{port}"),
            Some(None) => writeln!(out, "\t-\t-"),
            None => writeln!(out),
        }
    }
}
