//! The numbered lines of a text file.

use std::collections::VecDeque;

use sigverify_files::bare_value;

use crate::read::{Input, Problem};

/// Room for the longest UDP datagram in hex with spaces.
pub(super) const MAX_LINE: usize = 256 * 1024;

#[derive(Clone)]
pub(super) struct Line {
    /// Counted from 1.
    pub(super) number: u64,
    pub(super) text: String,
}

impl Line {
    /// Drops a comment, and the quotes and separators around the value.
    pub(super) fn into_bare(mut self) -> Self {
        let value = bare_value(&self.text);
        if value.len() < self.text.len() {
            self.text = value.to_owned();
        }
        self
    }
}

pub(super) struct Lines {
    /// Valid UTF-8.
    pub(super) input: Input,
    /// Whoever consumes `input` must show those bytes to the counter.
    pub(super) counter: LineCounter,
    /// Lines that were read to find the layout, and that come again.
    pub(super) unread: VecDeque<Line>,
}

/// Counts line ends, which are LF, CRLF or CR.
pub(super) struct LineCounter {
    pub(super) line: u64,
    last_byte: u8,
}

impl LineCounter {
    pub(super) fn pass(&mut self, bytes: &[u8]) {
        for at in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            let before = at.checked_sub(1).map_or(self.last_byte, |at| bytes[at]);
            self.line += u64::from([before, bytes[at]] != *b"\r\n");
        }
        self.last_byte = *bytes.last().unwrap_or(&self.last_byte);
    }
}

impl Lines {
    /// Refuses binary data, with advice if its kind is known.
    pub(super) fn new(mut bytes: Input) -> Result<Self, Problem> {
        let advice = match bytes.peek(4)? {
            [0xfd, b'7', b'z', b'X', ..] => "; unpack it with `xz -dc`",
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..] => "; unpack it with `bzip2 -dc`",
            [0x04, 0x22, 0x4d, 0x18, ..] => "; unpack it with `lz4 -dc`",
            [b'P', b'K', 3, 4, ..] => "; unpack it with `unzip -p`",
            start if start.get(257..262) == Some(b"ustar") => "; unpack it with `tar -xOf`",
            [0xff, 0xfe, ..] => "; if it came through `>` in PowerShell, that has damaged it",
            _ => "; if it is UTF-16 without a byte-order mark, save it as UTF-8",
        };
        let mut input = Input::new(sigverify_files::decode(bytes));
        let is_binary = |&byte: &u8| matches!(byte, 0..=8);
        // No transaction is this short, so the wait holds up no packet from a pipe.
        if input.peek(64)?.iter().take(512).any(is_binary) {
            return Err(Problem::new(format!(
                "not a pcap or pcapng capture, nor text, nor one well-formed transaction{advice}"
            )));
        }
        let counter = LineCounter {
            line: 1,
            last_byte: 0,
        };
        Ok(Self {
            input,
            counter,
            unread: VecDeque::new(),
        })
    }

    /// Whether JSON comes next. Empty lines are consumed, but the blanks before other text
    /// are not, because tabs there are the empty cells of a table.
    pub(super) fn at_json(&mut self) -> Result<bool, Problem> {
        let mut blanks = 0;
        while self.unread.is_empty() && blanks < MAX_LINE {
            match self.input.peek(blanks + 1)?.get(blanks) {
                Some(b'{' | b'[') => {
                    self.consume(blanks);
                    return Ok(true);
                }
                Some(b'\n' | b'\r') => self.consume(std::mem::take(&mut blanks) + 1),
                // The last three are the bytes of a byte-order mark, which `cat` leaves between files.
                Some(b' ' | b'\t' | 0xef | 0xbb | 0xbf) => blanks += 1,
                _ => break,
            }
        }
        Ok(false)
    }

    fn consume(&mut self, count: usize) {
        self.counter.pass(&self.input.window()[..count]);
        self.input.consume(count);
    }

    /// The next line that is not empty. The last line of a truncated archive is left out.
    pub(super) fn next_line(&mut self) -> Result<Option<Line>, Problem> {
        if let Some(line) = self.unread.pop_front() {
            return Ok(Some(line));
        }
        while let [b'\n' | b'\r', ..] = self.input.peek(1)? {
            self.consume(1);
        }
        let (number, mut length) = (self.counter.line, 0);
        loop {
            let window = self.input.window();
            let end = memchr::memchr2(b'\n', b'\r', &window[length..]);
            length = end.map_or(window.len(), |end| length + end);
            if length > MAX_LINE {
                return Err(too_long(number));
            }
            if end.is_some() || !self.input.grow()? {
                break;
            }
        }
        let window = self.input.window();
        if length == 0 || length == window.len() && self.input.was_cut() {
            self.input.consume(length);
            return Ok(None);
        }
        let text = String::from_utf8(window[..length].to_vec())
            .map_err(|error| Problem::at_line(number, error.to_string()))?;
        self.consume_line(length);
        Ok(Some(Line { number, text }))
    }

    /// Takes the next line without copying it, if it has all arrived and `decode` accepts it.
    pub(super) fn next_if<T>(&mut self, decode: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        while let [b'\n' | b'\r', ..] = self.input.window() {
            self.consume(1);
        }
        let window = self.input.window();
        let length = memchr::memchr2(b'\n', b'\r', window).filter(|_| self.unread.is_empty())?;
        decode(&window[..length]).inspect(|_| self.consume_line(length))
    }

    /// These bytes have no line end among them, so the counter need not search them.
    fn consume_line(&mut self, length: usize) {
        self.input.consume(length);
        self.counter.last_byte = 0;
    }
}

impl Iterator for Lines {
    type Item = Result<Line, Problem>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_line().transpose()
    }
}

pub(super) fn too_long(line: u64) -> Problem {
    let message = format!("too long: over {MAX_LINE} bytes; expected one transaction");
    Problem::at_line(line, message)
}
