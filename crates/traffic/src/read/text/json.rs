//! Transactions in JSON, picked out as its tokens stream past.
//!
//! A transaction is a string, or a pair of a string and its encoding, under the
//! key `transaction` or `transactions` or in a top-level array. That covers the
//! replies to getBlock and getTransaction, batches and subscriptions, and what
//! `jq` cuts from them.

use json_event_parser::{JsonEvent, LowLevelJsonParser};

use super::entries::Entry;
use super::lines::{Line, Lines};
use crate::Encoding;
use crate::read::Problem;

const MAX_TOKEN: usize = 1 << 20;
const MAX_DEPTH: usize = 128;
const ASK_FOR: &str =
    r#"ask getBlock or getTransaction for "encoding": "base64", with "transactionDetails": "full""#;

pub(super) enum Found {
    Transaction(Entry),
    /// A reply that holds none, and why.
    Nothing(Problem),
}

/// The key that a value is under, looking through arrays.
#[derive(Clone, Copy, PartialEq)]
enum Key {
    None,
    Transaction,
    Transactions,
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

struct Position {
    /// For each open array or object, the key that it is under.
    containers: Vec<Key>,
    key: Key,
    /// A transaction whose encoding may be the next token.
    pending: Option<Line>,
    /// Whether the document has been accounted for, if only as an empty block.
    understood: bool,
    first_line: u64,
    ended: bool,
}

impl Document {
    pub(super) fn new(first_line: u64) -> Self {
        Self {
            parser: LowLevelJsonParser::new().with_max_stack_size(MAX_DEPTH),
            position: Position {
                containers: Vec::new(),
                key: Key::None,
                pending: None,
                understood: false,
                first_line,
                ended: false,
            },
        }
    }

    /// `None` at the end of the document.
    pub(super) fn next(&mut self, lines: &mut Lines) -> Result<Option<Found>, Problem> {
        while !self.position.ended {
            let parsed = self.parser.parse_next(lines.input().window(), false);
            let consumed = parsed.consumed_bytes;
            let token = parsed.event.map(|event| match event {
                Ok(event) => self.position.take(event),
                Err(error) => Err(format!("not valid JSON: {}", error.message())),
            });
            lines.consume(consumed);
            let line = lines.number();
            match token
                .transpose()
                .map_err(|message| Problem::at_line(line, message))?
            {
                None => read_more(lines)?,
                Some(token) => {
                    if let Some(found) = self.position.place(token, line) {
                        return Ok(Some(found));
                    }
                }
            }
        }
        Ok(
            (!std::mem::replace(&mut self.position.understood, true)).then(|| {
                let message = format!("this JSON holds no transaction; {ASK_FOR}");
                Found::Nothing(Problem::at_line(self.position.first_line, message))
            }),
        )
    }
}

fn read_more(lines: &mut Lines) -> Result<(), Problem> {
    let message = if lines.input().window().len() > MAX_TOKEN {
        format!("a JSON value is too long: over {MAX_TOKEN} bytes")
    } else if lines.input().grow()? {
        return Ok(());
    } else {
        "the JSON ends before it is complete; was the download cut short?".to_owned()
    };
    Err(Problem::at_line(lines.number(), message))
}

/// What a token means.
enum Token {
    Text(String),
    EncodingName(Encoding),
    Failure(String),
    Other,
}

impl Position {
    fn take(&mut self, event: JsonEvent) -> Result<Token, String> {
        match event {
            JsonEvent::StartObject | JsonEvent::StartArray => {
                self.understood |= self.key == Key::Transactions;
                self.containers.push(self.key);
            }
            JsonEvent::EndObject | JsonEvent::EndArray => {
                // In an array the next value is under the same key; an object will name another.
                self.key = self.containers.pop().unwrap_or(Key::None);
                self.ended = self.containers.is_empty();
            }
            JsonEvent::ObjectKey(name) => {
                self.key = match (self.containers.last(), &*name) {
                    (Some(Key::Transaction), "message" | "accountKeys") => {
                        return Err(format!(
                            "this JSON is in a parsed encoding, which lacks the signed bytes; {ASK_FOR}"
                        ));
                    }
                    (Some(Key::Error), "message") => Key::ErrorMessage,
                    (_, "transaction") => Key::Transaction,
                    (_, "transactions") => Key::Transactions,
                    (Some(Key::None), "result") => Key::Result,
                    (Some(Key::None), "error") => Key::Error,
                    _ => Key::Other,
                };
            }
            JsonEvent::String(text) => return Ok(self.take_string(&text)),
            JsonEvent::Null if self.key == Key::Result => {
                return Ok(Token::Failure(
                    "the RPC node found nothing: its result is null".into(),
                ));
            }
            _ => {}
        }
        Ok(Token::Other)
    }

    fn take_string(&self, text: &str) -> Token {
        match self.key {
            Key::None | Key::Transaction | Key::Transactions => {
                let named = Encoding::ALL
                    .into_iter()
                    .find(|encoding| encoding.name() == text);
                named.map_or_else(|| Token::Text(text.trim().to_owned()), Token::EncodingName)
            }
            Key::ErrorMessage => {
                Token::Failure(format!("the RPC node answered with an error: {text:.300}"))
            }
            _ => Token::Other,
        }
    }

    /// Applies a token, now that its line is known.
    fn place(&mut self, token: Token, number: u64) -> Option<Found> {
        let earlier = self.pending.take();
        let mut encoding = None;
        match token {
            Token::Text(text) => self.pending = Some(Line { number, text }),
            Token::EncodingName(named) => encoding = Some(named),
            // Always follows a key, so no transaction was pending.
            Token::Failure(message) => {
                self.understood = true;
                return Some(Found::Nothing(Problem::at_line(number, message)));
            }
            Token::Other => {}
        }
        let line = earlier?;
        self.understood = true;
        Some(Found::Transaction(Entry { line, encoding }))
    }
}
