//! Packets from text: lines of base64, base58 or hex, tables and JSON.
//!
//! The three alphabets overlap, so the encoding is the one in which an entry is
//! a well-formed transaction. A malformed entry takes the encoding of the last
//! transaction before it, or at the start of a file, of the first one after it.

mod entries;
mod entry;
mod hints;
mod json;
mod layout;
mod lines;
mod rebuild;
mod rows;

use std::collections::VecDeque;
use std::iter::once;

use sigverify_transaction::Transaction;

use super::{Findings, Input, Packet, Problem};
use crate::Encoding;
use entries::Entries;
use entry::{Entry, as_transaction, try_decode};
use hints::{Lookalike, Lookalikes, WrappedLines};
use lines::{Line, MAX_LINE, too_long};

/// How far to look for a transaction that shows the encoding.
const LOOK_AHEAD_ENTRIES: usize = 10_000;
const LOOK_AHEAD_BYTES: usize = 4 << 20;

pub(super) struct Text {
    entries: Entries,
    ahead: VecDeque<Entry>,
    chosen: Option<Encoding>,
    detected: Option<Encoding>,
    lookalikes: Lookalikes,
}

impl Text {
    pub(super) fn new(
        input: Input,
        chosen: Option<Encoding>,
        column: Option<&str>,
        findings: &mut Findings,
    ) -> Result<Self, Problem> {
        Ok(Self {
            entries: Entries::new(input, column, findings)?,
            ahead: VecDeque::new(),
            chosen,
            detected: None,
            lookalikes: Lookalikes::default(),
        })
    }

    pub(super) fn next_packet(
        &mut self,
        findings: &mut Findings,
    ) -> Result<Option<Packet>, Problem> {
        let bytes = match self.next_plain_transaction() {
            None => self.next_entry(findings)?,
            bytes => bytes,
        };
        Ok(bytes.map(Packet::from))
    }

    /// The usual line is a transaction in the same encoding as the last, with nothing around it.
    /// It is decoded in place, without the search for comments, quotes and JSON.
    fn next_plain_transaction(&mut self) -> Option<Vec<u8>> {
        let encoding = self
            .chosen
            .or(self.detected)
            .filter(|_| self.ahead.is_empty())?;
        let decode = |line: &[u8]| {
            encoding
                .decode(line)
                .filter(|bytes| Transaction::parse(bytes).is_ok())
        };
        let bytes = self.entries.plain_lines()?.next_if(decode)?;
        self.lookalikes.saw_transaction();
        Some(bytes)
    }

    fn next_entry(&mut self, findings: &mut Findings) -> Result<Option<Vec<u8>>, Problem> {
        let entry = match self.ahead.pop_front() {
            None => self.entries.next(findings)?,
            entry => entry,
        };
        let Some(entry) = entry else {
            findings.hints.extend(self.lookalikes.hints());
            self.entries.finish(findings)?;
            return Ok(None);
        };
        if entry.line.text.len() > MAX_LINE {
            return Err(too_long(entry.line.number));
        }
        let bytes = match entry.encoding.or(self.chosen) {
            Some(encoding) => decode(&entry.line, encoding)?,
            None => self.detect_and_decode(&entry.line, findings)?,
        };
        match Transaction::parse(&bytes) {
            Ok(_) => self.lookalikes.saw_transaction(),
            Err(_) => self.lookalikes.saw_malformed(&entry.line),
        }
        Ok(Some(bytes))
    }

    fn detect_and_decode(
        &mut self,
        line: &Line,
        findings: &mut Findings,
    ) -> Result<Vec<u8>, Problem> {
        if let Some((encoding, bytes)) = as_transaction(&line.text, self.detected) {
            self.detected = Some(encoding);
            return Ok(bytes);
        }
        let encoding = match self.detected {
            Some(encoding) => encoding,
            None => self.look_ahead(line, findings)?,
        };
        self.detected = Some(encoding);
        decode(line, encoding)
    }

    /// The encoding of a file whose `first` entry is no transaction in any.
    fn look_ahead(&mut self, first: &Line, findings: &mut Findings) -> Result<Encoding, Problem> {
        let mut possible = Encoding::ALL.to_vec();
        possible.retain(|&encoding| try_decode(&first.text, encoding).is_some());
        if possible.is_empty() {
            let message = format!(
                "not base64, base58, hex or JSON: {:?}",
                format!("{:.40}", first.text)
            );
            return Err(Problem::at_line(first.number, message));
        }
        let mut bytes = 0;
        while self.ahead.len() < LOOK_AHEAD_ENTRIES
            && bytes < LOOK_AHEAD_BYTES
            && let Some(entry) = self.entries.next(findings)?
        {
            let text = &entry.line.text;
            bytes += text.len();
            // An entry that states its encoding says nothing about that of the others.
            let is_evidence = entry.encoding.is_none();
            let shown = as_transaction(text, None).filter(|_| is_evidence);
            // A line that fits no encoding is reported when its turn comes.
            let fits = |&encoding: &Encoding| try_decode(text, encoding).is_some();
            if is_evidence && possible.iter().any(fits) {
                possible.retain(fits);
            }
            self.ahead.push_back(entry);
            if let Some((encoding, _)) = shown {
                return Ok(encoding);
            }
        }
        let mut wrapped = WrappedLines::default();
        let mut start = once(first).chain(self.ahead.iter().map(|entry| &entry.line));
        if let Some(number) = start.find_map(|line| wrapped.push(line)) {
            return Err(Problem::at_line(number, Lookalike::Wrapped.advice()));
        }
        // A list of signatures is valid base64 too, but the user needs to hear what it really is.
        if let Some((_, encoding)) = Lookalike::of(&first.text)
            && possible.contains(&encoding)
        {
            return Ok(encoding);
        }
        if let [only] = possible[..] {
            return Ok(only);
        }
        let names: Vec<_> = possible.iter().map(|encoding| encoding.name()).collect();
        let message = format!(
            "the encoding is ambiguous: this could be {}, and no transaction shows which; \
             settle it with --encoding",
            names.join(" or ")
        );
        Err(Problem::at_line(first.number, message))
    }
}

fn decode(line: &Line, encoding: Encoding) -> Result<Vec<u8>, Problem> {
    try_decode(&line.text, encoding).ok_or_else(|| {
        let why = match Lookalike::of(&line.text) {
            Some((lookalike, _)) => format!("not {}; {}", encoding.name(), lookalike.advice()),
            None => encoding.explain_failure(&line.text),
        };
        Problem::at_line(line.number, why)
    })
}
