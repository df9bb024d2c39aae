//! One packet as text, and how it is decoded.

use sigverify_files::is_space;
use sigverify_transaction::{MAX_SIZE, Transaction};

use super::lines::Line;
use crate::Encoding;
use crate::read::Problem;
use crate::write::EMPTY_PACKET;

/// A shorter list of numbers is more likely something else than the bytes of a packet.
pub(super) const MIN_BYTE_LIST: usize = 32;

/// Hex with spaces is the longest way to write a transaction.
pub(super) const MAX_TRANSACTION_TEXT: usize = 3 * MAX_SIZE;

/// What a part of a text file turned out to be.
pub(super) enum Found {
    Transaction(Entry),
    /// The number of a line with a heading, or with the name of an encoding.
    Label(u64),
    /// JSON that holds no transaction, and the reason.
    Nothing(Problem),
}

pub(super) struct Entry {
    pub(super) line: Line,
    /// Set if the file states the encoding, or the entry's form shows it.
    pub(super) encoding: Option<Encoding>,
}

impl Entry {
    /// `line` has text in one of the encodings, or bytes in decimal with commas between them.
    pub(super) fn new(line: Line) -> Self {
        let line = line.into_bare();
        let text = line.text.trim_matches(['[', ']']);
        // A look at the start saves searching every long line for a comma.
        if text.bytes().take(16).any(|byte| byte == b',')
            && let Ok(bytes) = text
                .split(',')
                .map(|number| number.trim().parse())
                .collect::<Result<Vec<u8>, _>>()
            && bytes.len() >= MIN_BYTE_LIST
        {
            return Self::from_bytes(line.number, &bytes);
        }
        Self {
            line,
            encoding: None,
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

/// The encoding in which `text` is a transaction, and its bytes. The `likely` one is tried first.
pub(super) fn as_transaction(text: &str, likely: Option<Encoding>) -> Option<(Encoding, Vec<u8>)> {
    if text.len() > MAX_TRANSACTION_TEXT {
        return None;
    }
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
        // Hex is often written in groups. In another encoding a space may stand between
        // words or columns, so spaces are dropped only if a transaction remains.
        let is_hex = encoding == Encoding::Hex;
        let is_gap = |c: char| is_space(c) || (is_hex && c == ':');
        text.contains(is_gap).then_some(())?;
        let bytes = encoding.decode(text.replace(is_gap, ""))?;
        (is_hex || Transaction::parse(&bytes).is_ok()).then_some(bytes)
    })
}
