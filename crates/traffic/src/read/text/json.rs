//! Transactions in JSON, picked out as its tokens stream past.
//!
//! A transaction is a string, a pair of a string and its encoding, or a list of bytes.
//! Under the key `transaction` or `transactions`, in a request's `params` or in a
//! top-level array, such a value is a packet even if it is malformed. That covers RPC
//! requests and replies, batches, subscriptions, and what `jq` cuts from them. Under any
//! other key it is a packet only if it is a well-formed transaction. An object that lists a
//! transaction's fields is copied as it passes, and is rebuilt when it ends.

use std::collections::VecDeque;

use json_event_parser::{JsonEvent, LowLevelJsonParser};
use sigverify_transaction::Transaction;

use super::entry::{Entry, Found, MIN_BYTE_LIST, as_transaction};
use super::hints::Lookalike;
use super::lines::{Line, Lines};
use super::rebuild;
use crate::Encoding;
use crate::read::Problem;

const MAX_TOKEN: usize = 1 << 20;
const MAX_DEPTH: usize = 128;
/// A signature in base58. Every transaction is longer, in any encoding.
const MAX_SIGNATURE_TEXT: usize = 88;
const ASK_FOR: &str =
    r#"ask getBlock or getTransaction for "encoding": "base64", with "transactionDetails": "full""#;

/// The key that a value is under, looking through arrays.
#[derive(Clone, Copy, Default, PartialEq)]
enum Key {
    #[default]
    None,
    Transaction,
    Transactions,
    /// Any other name that ends so, such as `swapTransaction`.
    NamedTransaction,
    Params,
    /// Where Node's `Buffer` has its bytes.
    Data,
    /// A transaction's results or instructions. Those can hold anything, even another transaction.
    Meta,
    Message,
    Result,
    Error,
    ErrorMessage,
    Other,
}

/// One top-level value.
pub(super) struct Document {
    parser: LowLevelJsonParser,
    position: Position,
}

#[derive(Default)]
struct Position {
    containers: Vec<Container>,
    key: Key,
    /// A transaction that is held back, because the next token may name its encoding.
    pending: Option<Entry>,
    /// The values of the innermost container, as long as all are bytes.
    bytes: Option<Vec<u8>>,
    found: VecDeque<Found>,
    /// How many values have been counted as a packet, as skipped, or as a block.
    counted: u64,
    listing: Option<Listing>,
    ended: bool,
}

/// The text so far of an object that has `signatures` or a `message`.
struct Listing {
    json: Vec<u8>,
    /// How many containers are open around its keys.
    depth: usize,
    /// These two are keys of the message. `jsonParsed` has the first but not the second.
    has_account_keys: bool,
    has_header: bool,
}

/// An open array or object.
struct Container {
    key: Key,
    first_line: u64,
    counted_before: u64,
}

impl Document {
    pub(super) fn new() -> Self {
        Self {
            parser: LowLevelJsonParser::new().with_max_stack_size(MAX_DEPTH),
            position: Position::default(),
        }
    }

    /// `None` at the end of the document.
    pub(super) fn next(&mut self, lines: &mut Lines) -> Result<Option<Found>, Problem> {
        while self.position.found.is_empty() && !self.position.ended {
            let parsed = self.parser.parse_next(lines.input.window(), false);
            let consumed = parsed.consumed_bytes;
            let text = &lines.input.window()[..consumed];
            lines.counter.pass(text);
            let line = lines.counter.line;
            if let Some(listing) = &mut self.position.listing
                && listing.json.len() <= MAX_TOKEN
            {
                listing.json.extend(text);
            }
            let taken = parsed.event.map(|event| match event {
                Ok(event) => self.position.take(event, line),
                Err(error) => Err(format!("not valid JSON: {}", error.message())),
            });
            lines.input.consume(consumed);
            match taken {
                Some(taken) => taken.map_err(|message| Problem::at_line(line, message))?,
                None => read_more(lines)?,
            }
        }
        Ok(self.position.found.pop_front())
    }
}

fn read_more(lines: &mut Lines) -> Result<(), Problem> {
    let message = if lines.input.window().len() > MAX_TOKEN {
        format!("a JSON value is too long: over {MAX_TOKEN} bytes")
    } else if lines.input.grow()? {
        return Ok(());
    } else {
        "the JSON ends before it is complete; was the download cut short?".to_owned()
    };
    Err(Problem::at_line(lines.counter.line, message))
}

fn lacks_signed_bytes() -> String {
    format!("this JSON is in a parsed encoding, which lacks the signed bytes; {ASK_FOR}")
}

impl Position {
    fn take(&mut self, event: JsonEvent, line: u64) -> Result<(), String> {
        let stated = match &event {
            JsonEvent::String(text) => Encoding::from_name(text),
            _ => None,
        };
        if let Some(mut entry) = self.pending.take() {
            entry.encoding = stated.or(entry.encoding);
            self.add(Found::Transaction(entry));
        }
        let bytes = self.bytes.take();
        match event {
            JsonEvent::StartObject | JsonEvent::StartArray => {
                self.containers.push(Container {
                    key: self.key,
                    first_line: line,
                    counted_before: self.counted,
                });
                // A block without transactions is not a mistake, so the list itself counts.
                let is_block = self.key == Key::Transactions && event == JsonEvent::StartArray;
                self.counted += u64::from(is_block);
                self.bytes = Some(Vec::new());
            }
            JsonEvent::EndObject | JsonEvent::EndArray => self.close(bytes.unwrap_or_default())?,
            JsonEvent::ObjectKey(name) => {
                self.key = self.key_named(&name)?;
                // JavaScript writes a Uint8Array as an object whose keys are the indexes.
                self.bytes = bytes.filter(|bytes| name.parse() == Ok(bytes.len()));
            }
            JsonEvent::Number(number) => {
                let bytes = bytes.filter(|bytes| bytes.len() < u16::MAX.into());
                self.bytes = bytes.zip(number.parse().ok()).map(|(mut bytes, byte)| {
                    bytes.push(byte);
                    bytes
                });
            }
            JsonEvent::String(text) if stated.is_none() => self.take_string(text.trim(), line),
            JsonEvent::Null if self.key == Key::Result => {
                self.skip(line, "the RPC node found nothing: its result is null");
            }
            JsonEvent::Null if self.key == Key::None => {
                self.skip(line, Lookalike::Null.advice());
            }
            _ => {}
        }
        Ok(())
    }

    fn key_named(&mut self, name: &str) -> Result<Key, String> {
        let outer = self.containers.last().map_or(Key::None, |outer| outer.key);
        let depth = self.containers.len();
        match (outer, name, &mut self.listing) {
            (Key::Transaction, "accountKeys", _) => return Err(lacks_signed_bytes()),
            (Key::Message, "accountKeys", Some(listing)) => listing.has_account_keys = true,
            (Key::Message, "header", Some(listing)) => listing.has_header = true,
            (_, _, Some(listing)) if listing.depth == depth => {}
            (Key::None | Key::Transaction | Key::Transactions, "signatures" | "message", _) => {
                self.listing = Some(Listing {
                    json: format!("{{{name:?}").into(),
                    depth,
                    has_account_keys: false,
                    has_header: false,
                });
            }
            _ => {}
        }
        let singular = name.trim_end_matches(['s', 'S']).as_bytes();
        let ending = singular.last_chunk::<11>();
        Ok(match (outer, name) {
            (Key::None | Key::Transaction | Key::Transactions, "message") => Key::Message,
            (Key::Error, "message") => Key::ErrorMessage,
            (_, "transaction") => Key::Transaction,
            (_, "transactions") => Key::Transactions,
            (Key::Meta, _) | (Key::Message, "instructions") | (_, "meta") => Key::Meta,
            (Key::None | Key::Transaction | Key::Transactions, "data") => Key::Data,
            (Key::None, "params") => Key::Params,
            (Key::None, "result") => Key::Result,
            (Key::None, "error") => Key::Error,
            _ if ending.is_some_and(|ending| ending.eq_ignore_ascii_case(b"transaction")) => {
                Key::NamedTransaction
            }
            _ => Key::Other,
        })
    }

    fn take_string(&mut self, text: &str, number: u64) {
        let encoding = match self.key {
            Key::None | Key::Transaction | Key::Transactions => None,
            Key::ErrorMessage => {
                let message = format!("the RPC node answered with an error: {text:.300}");
                return self.skip(number, &message);
            }
            Key::Meta => return,
            _ if text.len() <= MAX_SIGNATURE_TEXT => return,
            Key::Params | Key::NamedTransaction => None,
            _ => match as_transaction(text, None) {
                Some((encoding, _)) => Some(encoding),
                None => return,
            },
        };
        let line = Line {
            number,
            text: text.to_owned(),
        };
        self.pending = Some(Entry { line, encoding });
    }

    /// Ends an array or an object. `bytes` are its values, or empty if not all of those were bytes.
    fn close(&mut self, bytes: Vec<u8>) -> Result<(), String> {
        let depth = self.containers.len();
        let Some(container) = self.containers.pop() else {
            return Ok(());
        };
        let listing = self.listing.take_if(|listing| listing.depth == depth);
        if let Some(listing) = listing.filter(|listing| listing.has_account_keys) {
            if !listing.has_header {
                return Err(lacks_signed_bytes());
            }
            let bytes = rebuild::transaction(&listing.json).map_err(|why| {
                format!("cannot rebuild the transaction that ends here: {why:#}; {ASK_FOR}")
            })?;
            self.add(Found::Transaction(Entry::from_bytes(
                container.first_line,
                &bytes,
            )));
        }
        // In an array the next value is under the same key; an object will name another.
        self.key = container.key;
        self.ended = self.containers.is_empty();
        let is_packet = match self.key {
            Key::None | Key::Transaction | Key::Transactions | Key::Data => {
                bytes.len() >= MIN_BYTE_LIST
            }
            Key::Meta => false,
            _ => Transaction::parse(&bytes).is_ok(),
        };
        let is_item = matches!(self.key, Key::None | Key::Transactions);
        if is_packet {
            self.add(Found::Transaction(Entry::from_bytes(
                container.first_line,
                &bytes,
            )));
        } else if is_item && self.counted == container.counted_before {
            let message =
                format!("found no well-formed transaction in this JSON; for a reply, {ASK_FOR}");
            self.skip(container.first_line, &message);
        }
        Ok(())
    }

    fn skip(&mut self, line: u64, why: &str) {
        self.add(Found::Nothing(Problem::at_line(line, why)));
    }

    fn add(&mut self, found: Found) {
        self.counted += 1;
        self.found.push_back(found);
    }
}
