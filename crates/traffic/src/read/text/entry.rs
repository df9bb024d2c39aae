//! One packet as text, and how it is decoded.

use sigverify_transaction::Transaction;

use super::decode::is_invisible;
use super::lines::Line;
use crate::Encoding;
use crate::write::EMPTY_PACKET;

/// A shorter list of numbers is more likely something else than the bytes of a packet.
pub(super) const MIN_BYTE_LIST: usize = 32;

pub(super) struct Entry {
    pub(super) line: Line,
    /// Set if the file states it, or the entry's form shows it.
    pub(super) encoding: Option<Encoding>,
}

impl Entry {
    /// Text in one of the encodings, or bytes in decimal with commas between them.
    pub(super) fn new(line: Line) -> Self {
        let numbers = line.text.trim_matches(['[', ']']).split(',');
        let bytes: Option<Vec<u8>> = numbers.map(|number| number.trim().parse().ok()).collect();
        match bytes.filter(|bytes| bytes.len() >= MIN_BYTE_LIST) {
            Some(bytes) => Self::from_bytes(line.number, &bytes),
            None => Self {
                line,
                encoding: None,
            },
        }
    }

    pub(super) fn from_bytes(number: u64, bytes: &[u8]) -> Self {
        let text = Encoding::Hex.encode(bytes);
        Self {
            line: Line { number, text },
            encoding: Some(Encoding::Hex),
        }
    }
}

/// The encoding in which `text` is a transaction, trying the `likely` one first.
pub(super) fn as_transaction(text: &str, likely: Option<Encoding>) -> Option<(Encoding, Vec<u8>)> {
    let others = Encoding::ALL
        .into_iter()
        .filter(|&other| Some(other) != likely);
    likely.into_iter().chain(others).find_map(|encoding| {
        let bytes = try_decode(text, encoding)?;
        Transaction::parse(&bytes)
            .is_ok()
            .then_some((encoding, bytes))
    })
}

pub(super) fn try_decode(text: &str, encoding: Encoding) -> Option<Vec<u8>> {
    if text == EMPTY_PACKET {
        return Some(Vec::new());
    }
    encoding.decode(text).or_else(|| {
        // Hex is often grouped. Elsewhere a space may part words or columns, so
        // it is dropped only if that leaves a transaction.
        let is_hex = encoding == Encoding::Hex;
        let is_gap = |c: char| c.is_whitespace() || is_invisible(c) || (is_hex && c == ':');
        let bytes = encoding.decode(&text.replace(is_gap, ""))?;
        (is_hex || Transaction::parse(&bytes).is_ok()).then_some(bytes)
    })
}
