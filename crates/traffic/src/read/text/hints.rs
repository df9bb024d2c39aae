//! Recognising the usual things that get mistaken for transactions.

use std::collections::BTreeMap;

use sigverify_transaction::{MAX_SIGNATURES, MAX_SIZE, Transaction};

use super::entry::{MAX_TRANSACTION_TEXT, as_transaction};
use super::lines::Line;
use crate::Encoding;
use crate::read::Problem;

/// Tools wrap their output at fewer columns than this.
const MAX_WRAP_WIDTH: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lookalike {
    Null,
    Signature,
    Message,
    Wrapped,
}

impl Lookalike {
    /// What `text` looks like, without regard to other lines, and the encoding to read it in.
    pub(super) fn of(text: &str) -> Option<(Self, Encoding)> {
        if text.eq_ignore_ascii_case("null") {
            return Some((Self::Null, Encoding::Base64));
        }
        if text.len() > MAX_TRANSACTION_TEXT {
            return None;
        }
        Encoding::ALL.into_iter().find_map(|encoding| {
            let bytes = encoding.decode(text)?;
            if encoding == Encoding::Base58 && bytes.len() == 64 {
                return Some((Self::Signature, encoding));
            }
            is_message(&bytes).then_some((Self::Message, encoding))
        })
    }

    pub(super) fn advice(self) -> &'static str {
        match self {
            Self::Null => {
                "this is `null`, which jq prints for a key that is missing; check the path"
            }
            Self::Signature => {
                "this looks like a signature, which only names a transaction; \
                 fetch the transaction with getTransaction"
            }
            Self::Message => {
                "this is a bare message, without signatures; serialize the whole signed transaction"
            }
            Self::Wrapped => {
                "a transaction is wrapped over several lines; \
                 write one a line, as `base64 -w 0` and `xxd -p -c 0` do"
            }
        }
    }
}

/// Whether adding signatures would make `bytes` a transaction.
fn is_message(bytes: &[u8]) -> bool {
    let ([0x80 | 0x81, count, ..] | [count, ..]) = *bytes else {
        return false;
    };
    let signatures = vec![0; 64 * usize::from(count).min(MAX_SIGNATURES)];
    let whole = match bytes[0] {
        0x81 => [bytes, &signatures].concat(),
        _ => [&[count], &signatures[..], bytes].concat(),
    };
    Transaction::parse(&whole).is_ok()
}

/// Joins lines of one width, as `base64` and `xxd -p` write them.
#[derive(Default)]
pub(super) struct WrappedLines {
    first_line: u64,
    width: usize,
    joined: String,
}

impl WrappedLines {
    /// If `line` completes a transaction, returns the number of its first line.
    pub(super) fn push(&mut self, line: &Line) -> Option<u64> {
        let width = line.text.len();
        if self.joined.is_empty() || width > self.width || self.joined.len() > 2 * MAX_SIZE {
            (self.first_line, self.width) = (line.number, width);
            self.joined.clear();
        }
        self.joined += &line.text;
        let holds_one = |encoding: Encoding| {
            let bytes = encoding.decode(&self.joined);
            bytes.is_some_and(|bytes| Transaction::parse(&bytes).is_ok())
        };
        // Base58 takes quadratic time, so it is tried only when a short line ends the run.
        let is_whole = if width < self.width {
            as_transaction(&self.joined, None).is_some()
        } else {
            width <= MAX_WRAP_WIDTH && (holds_one(Encoding::Base64) || holds_one(Encoding::Hex))
        };
        if is_whole || width < self.width || width > MAX_WRAP_WIDTH {
            self.joined.clear();
        }
        is_whole.then_some(self.first_line)
    }
}

/// For each kind of lookalike in a file, the line of the first one and their number.
#[derive(Default)]
pub(super) struct Lookalikes {
    found: BTreeMap<Lookalike, (u64, u64)>,
    wrapped: WrappedLines,
}

impl Lookalikes {
    pub(super) fn saw_transaction(&mut self) {
        self.wrapped.joined.clear();
    }

    pub(super) fn saw_malformed(&mut self, line: &Line) {
        let found = match Lookalike::of(&line.text) {
            Some((lookalike, _)) => Some((lookalike, line.number)),
            None => self
                .wrapped
                .push(line)
                .map(|first| (Lookalike::Wrapped, first)),
        };
        if let Some((lookalike, number)) = found {
            self.found.entry(lookalike).or_insert((number, 0)).1 += 1;
        }
    }

    pub(super) fn hints(&self) -> impl Iterator<Item = Problem> {
        self.found.iter().map(|(lookalike, &(number, count))| {
            Problem::at_lines(number, count, lookalike.advice())
        })
    }
}
