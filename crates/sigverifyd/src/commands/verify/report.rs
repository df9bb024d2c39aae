//! What is printed for one packet, and the totals.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;

use serde::Serialize;
use sigverify_chain::Reason;
use sigverify_ed25519::{Rejection, Rule, check_encoding};
use sigverify_traffic::Encoding;
use sigverify_transaction::Transaction;

use crate::commands::judge::Verdict;

/// One packet's result. The fields are the keys of `--json`.
#[derive(Default, Serialize)]
pub(crate) struct PacketReport {
    packet: u64,
    verdict: &'static str,
    reason: Option<&'static str>,
    detail: Option<String>,
    signature: Option<String>,
    /// Counted from 1.
    failed_signature: Option<usize>,
    failed_signer: Option<String>,
    /// Only for a valid transaction, with `--chain-rpc`.
    #[serde(skip_serializing_if = "Option::is_none")]
    chain: Option<&'static str>,
    #[serde(flatten)]
    pub sender: Option<Sender>,
}

/// Who sent a packet, which only a capture records.
#[derive(Serialize)]
pub(crate) struct Sender {
    address: Option<IpAddr>,
    port: Option<u16>,
}

impl Sender {
    pub(crate) fn new(source: Option<SocketAddr>) -> Self {
        let (address, port) = source.map(|source| (source.ip(), source.port())).unzip();
        Self { address, port }
    }
}

impl PacketReport {
    pub(crate) fn new(packet: u64, verdict: &Verdict, rule: Rule) -> Self {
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
                let item = transaction.item(*index);
                let why = check_encoding(&item, rule)
                    .err()
                    .unwrap_or(Rejection::Mismatch);
                let (position, count) = (index + 1, transaction.signatures().len());
                Self {
                    packet,
                    verdict: "bad_signature",
                    reason: Some(why.label()),
                    detail: Some(format!(
                        "signature {position} of {count} fails the {} rule: {why}",
                        rule.name()
                    )),
                    signature: name(transaction),
                    failed_signature: Some(position),
                    failed_signer: Some(Encoding::Base58.encode(item.public_key)),
                    ..Self::default()
                }
            }
        }
    }

    /// Adds what the chain rules say. The verdict stays `ok`, since it is only about the signatures.
    pub(crate) fn set_chain_reason(&mut self, reason: Option<Reason>) {
        let (class, lead) = match reason.map(Reason::is_certain) {
            None => ("good", ""),
            Some(false) => ("doubtful", "it may not land"),
            Some(true) => ("cannot_land", "it can never land"),
        };
        self.chain = Some(class);
        self.reason = reason.map(Reason::label);
        self.detail = reason.map(|reason| format!("{lead}, since {reason}"));
    }

    pub(crate) fn write(&self, out: &mut impl Write, json: bool) -> io::Result<()> {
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
        match self
            .sender
            .as_ref()
            .map(|sender| sender.address.zip(sender.port))
        {
            Some(Some((address, port))) => writeln!(out, "\t{address}\t{port}"),
            Some(None) => writeln!(out, "\t-\t-"),
            None => writeln!(out),
        }
    }
}

#[derive(Default)]
pub(crate) struct Counts {
    pub ok: u64,
    pub malformed: u64,
    pub bad_signature: u64,
    /// This count and `doubtful` are parts of `ok`.
    pub cannot_land: u64,
    pub doubtful: u64,
}

impl Counts {
    pub(crate) fn add(&mut self, report: &PacketReport) {
        self.ok += u64::from(report.verdict == "ok");
        self.malformed += u64::from(report.verdict == "malformed");
        self.bad_signature += u64::from(report.verdict == "bad_signature");
        self.cannot_land += u64::from(report.chain == Some("cannot_land"));
        self.doubtful += u64::from(report.chain == Some("doubtful"));
    }

    pub(crate) fn status(&self) -> ExitCode {
        u8::from(self.malformed + self.bad_signature + self.cannot_land > 0).into()
    }
}
