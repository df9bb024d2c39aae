//! The input flags of every command that reads recorded traffic.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::ensure;
use sigverify_traffic::{Encoding, ReadOptions, Reader, Summary};

use super::output::note;
use crate::config::options::choice_parser;

#[derive(clap::Args)]
pub(crate) struct InputArgs {
    /// Captures (pcap, pcapng), text (base64, base58, hex, lists of bytes), CSV or TSV,
    /// JSON such as RPC requests and replies, or one raw transaction; plain or compressed
    /// with gzip or zstd. `-`, or no file, is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Of a capture, keep only the datagrams to this port, which in a tunnel is the
    /// inner one; repeatable
    #[arg(long = "port", value_name = "PORT", value_delimiter = ',')]
    ports: Vec<u16>,

    /// The encoding of text, where its content leaves a doubt
    #[arg(long, value_parser = choice_parser(Encoding::ALL, Encoding::name))]
    encoding: Option<Encoding>,

    /// The column of CSV or TSV that holds the transactions: its name, or its number from 1
    #[arg(long, value_name = "NAME|N")]
    column: Option<String>,
}

impl InputArgs {
    /// The arguments that name no existing file.
    pub(crate) fn missing_files(&self) -> impl Iterator<Item = &str> {
        let missing = self.files.iter().filter(|path| !path.exists());
        missing.filter_map(|path| path.to_str())
    }

    pub(crate) fn open(&self) -> anyhow::Result<Reader> {
        let mut files = self.files.clone();
        if files.is_empty() {
            ensure!(
                !io::stdin().is_terminal(),
                "no input: name a file, or pipe the traffic in"
            );
            files.push("-".into());
        }
        let options = ReadOptions {
            ports: self.ports.clone(),
            encoding: self.encoding,
            column: self.column.clone(),
        };
        Ok(Reader::open(&files, &options)?)
    }
}

/// Tells what the reader left out or noticed.
pub(crate) fn report(summary: &Summary) {
    if !summary.skipped.is_empty() {
        let reasons: Vec<_> = summary
            .skipped
            .iter()
            .map(|(reason, count)| format!("{count} {reason}"))
            .collect();
        note(format_args!("skipped: {}", reasons.join(", ")));
    }
    for warning in &summary.warnings {
        note(format_args!("warning: {warning}"));
    }
    for hint in &summary.hints {
        note(format_args!("hint: {hint}"));
    }
}
