//! Packets from text: lines of base64, base58 or hex, and JSON.
//!
//! The three alphabets overlap, so the encoding is the one in which an entry is
//! a well-formed transaction. Entries that are none take the encoding of the
//! last one that was, or at the start of a file, of the first that will be.

mod decode;
mod entries;
mod json;
mod lines;

use std::collections::VecDeque;

use sigverify_transaction::Transaction;

use super::{Findings, Packet, Problem};
use crate::Encoding;
use crate::write::EMPTY_PACKET;
pub use decode::read_text_file;
use entries::{Entries, Entry};
use lines::Line;
pub(crate) use lines::Lines;

/// How far to look for a transaction that shows the encoding.
const LOOK_AHEAD_ENTRIES: usize = 10_000;
const LOOK_AHEAD_BYTES: usize = 4 << 20;

pub(super) struct Text {
    entries: Entries,
    ahead: VecDeque<Entry>,
    chosen: Option<Encoding>,
    detected: Option<Encoding>,
}

impl Text {
    pub(super) fn new(lines: Lines, chosen: Option<Encoding>) -> Self {
        Self {
            entries: Entries::new(lines),
            ahead: VecDeque::new(),
            chosen,
            detected: None,
        }
    }

    pub(super) fn next_packet(
        &mut self,
        findings: &mut Findings,
    ) -> Result<Option<Packet>, Problem> {
        let entry = match self.ahead.pop_front() {
            None => self.entries.next(findings)?,
            entry => entry,
        };
        let Some(entry) = entry else {
            self.entries.finish(findings)?;
            return Ok(None);
        };
        let bytes = match entry.encoding.or(self.chosen) {
            Some(encoding) => decode(&entry.line, encoding)?,
            None => self.detect_and_decode(&entry.line, findings)?,
        };
        Ok(Some(Packet {
            bytes,
            time: None,
            source: None,
        }))
    }

    fn detect_and_decode(
        &mut self,
        line: &Line,
        findings: &mut Findings,
    ) -> Result<Vec<u8>, Problem> {
        if let Some((encoding, bytes)) = as_transaction(line, self.detected) {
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
        possible.retain(|&encoding| decode(first, encoding).is_ok());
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
            let shown = as_transaction(&entry.line, None);
            // A line that fits none of them is reported when its turn comes.
            let fits = |&encoding: &Encoding| decode(&entry.line, encoding).is_ok();
            if possible.iter().any(fits) {
                possible.retain(fits);
            }
            bytes += entry.line.text.len();
            self.ahead.push_back(entry);
            if let Some((encoding, _)) = shown {
                return Ok(encoding);
            }
        }
        self.refuse_wrapped(first)?;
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

    /// `base64` and `xxd -p` wrap their output unless told not to.
    fn refuse_wrapped(&self, first: &Line) -> Result<(), Problem> {
        let mut joined = Line {
            number: first.number,
            text: first.text.clone(),
        };
        for entry in self.ahead.iter().take(200) {
            joined.text += &entry.line.text;
            if as_transaction(&joined, None).is_some() {
                let message = "a transaction is wrapped over several lines; \
                               write one a line, as `base64 -w 0` and `xxd -p -c 0` do";
                return Err(Problem::at_line(first.number, message));
            }
            if entry.line.text.len() != first.text.len() || first.text.len() > 128 {
                break;
            }
        }
        Ok(())
    }
}

/// The encoding in which `line` is a transaction, trying the `likely` one first.
fn as_transaction(line: &Line, likely: Option<Encoding>) -> Option<(Encoding, Vec<u8>)> {
    let others = Encoding::ALL
        .into_iter()
        .filter(|&other| Some(other) != likely);
    likely.into_iter().chain(others).find_map(|encoding| {
        let bytes = try_decode(&line.text, encoding)?;
        Transaction::parse(&bytes)
            .is_ok()
            .then_some((encoding, bytes))
    })
}

fn decode(line: &Line, encoding: Encoding) -> Result<Vec<u8>, Problem> {
    try_decode(&line.text, encoding)
        .ok_or_else(|| Problem::at_line(line.number, encoding.explain_failure(&line.text)))
}

fn try_decode(text: &str, encoding: Encoding) -> Option<Vec<u8>> {
    if text == EMPTY_PACKET {
        return Some(Vec::new());
    }
    encoding.decode(text).or_else(|| {
        // Hex is often grouped. Elsewhere a space may part words or columns, so
        // it is dropped only if that leaves a transaction.
        let is_hex = encoding == Encoding::Hex;
        let is_gap = |c: char| c.is_whitespace() || decode::is_invisible(c) || (is_hex && c == ':');
        let bytes = encoding.decode(&text.replace(is_gap, ""))?;
        (is_hex || Transaction::parse(&bytes).is_ok()).then_some(bytes)
    })
}
