//! The lines of a text file, without blank ones, comments, quotes or separators.

use std::fs::File;
use std::path::Path;

use super::decode::{as_utf8, is_invisible};
use crate::read::{Input, Problem};

/// Room for the longest UDP datagram in hex with spaces.
const MAX_LINE: usize = 256 * 1024;
const BOM: &[u8] = "\u{feff}".as_bytes();

pub(crate) struct Line {
    /// Counted from 1.
    pub(crate) number: u64,
    pub(crate) text: String,
}

impl Line {
    /// The same line with only `text` in it, without a comment, quotes or separators.
    pub(super) fn with_content(&self, text: &str) -> Self {
        Self {
            number: self.number,
            text: trim_punctuation(text).to_owned(),
        }
    }
}

pub(crate) struct Lines {
    input: Input,
    /// The line that the window starts in.
    number: u64,
    after_carriage_return: bool,
}

impl Lines {
    pub(crate) fn open(path: &Path) -> Result<Self, Problem> {
        Self::new(Input::new(File::open(path)?), "text")
    }

    /// `expected` completes the message for binary data, after "not".
    pub(in crate::read) fn new(input: Input, expected: &str) -> Result<Self, Problem> {
        Ok(Self {
            input: as_utf8(input, expected)?,
            number: 1,
            after_carriage_return: false,
        })
    }

    pub(crate) fn next_line(&mut self) -> Result<Option<Line>, Problem> {
        while self.skip_blanks()?.is_some() {
            if let Some(line) = self.rest_of_line()? {
                return Ok(Some(line.with_content(&line.text)));
            }
        }
        Ok(None)
    }

    /// Moves past spaces and line ends, and shows the byte that follows.
    pub(super) fn skip_blanks(&mut self) -> Result<Option<u8>, Problem> {
        loop {
            let window = self.input.peek(1)?;
            match window
                .iter()
                .take_while(|byte| byte.is_ascii_whitespace())
                .count()
            {
                0 if window.first() == BOM.first() && self.input.peek(3)?.starts_with(BOM) => {
                    self.consume(BOM.len())
                }
                0 => return Ok(self.input.window().first().copied()),
                blanks => self.consume(blanks),
            }
        }
    }

    /// Takes the rest of the line as it stands; `None` if it has no content.
    pub(super) fn rest_of_line(&mut self) -> Result<Option<Line>, Problem> {
        let number = self.number;
        let mut searched = 0;
        let end = loop {
            let window = self.input.window();
            let end = memchr::memchr2(b'\n', b'\r', &window[searched..]).map(|at| searched + at);
            searched = end.unwrap_or(window.len());
            if searched > MAX_LINE {
                let message = format!("too long: over {MAX_LINE} bytes; expected one entry a line");
                return Err(Problem::at_line(number, message));
            }
            if end.is_some() || !self.input.grow()? {
                break end;
            }
        };
        let text = String::from_utf8_lossy(&self.input.window()[..searched]).into_owned();
        self.consume(searched);
        let whole = end.is_some() || !self.input.was_cut();
        Ok((whole && !trim_punctuation(&text).is_empty()).then_some(Line { number, text }))
    }

    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub(super) fn input(&mut self) -> &mut Input {
        &mut self.input
    }

    pub(super) fn window(&self) -> &[u8] {
        self.input.window()
    }

    /// The line that is reached after `count` more bytes. Lines end in LF, CRLF or CR.
    pub(super) fn number_after(&self, count: usize) -> u64 {
        let bytes = &self.input.window()[..count];
        let ends_a_line = |&at: &usize| match at {
            _ if bytes[at] == b'\r' => true,
            0 => !self.after_carriage_return,
            _ => bytes[at - 1] != b'\r',
        };
        self.number
            + memchr::memchr2_iter(b'\n', b'\r', bytes)
                .filter(ends_a_line)
                .count() as u64
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.number = self.number_after(count);
        if let Some(&last) = self.input.window()[..count].last() {
            self.after_carriage_return = last == b'\r';
        }
        self.input.consume(count);
    }
}

/// Drops a comment, and the spaces, quotes and separators around the content.
pub(super) fn trim_punctuation(line: &str) -> &str {
    // A Markdown fence, whose language would pass for a short packet.
    if line.starts_with("```") && line.len() < 20 {
        return "";
    }
    let is_punctuation = |c: char| c.is_whitespace() || is_invisible(c) || "\"'`“”‘’,;".contains(c);
    let content = line
        .split('#')
        .next()
        .unwrap_or(line)
        .trim_matches(is_punctuation);
    // Python prints bytes as b'...'.
    content.strip_prefix("b'").unwrap_or(content)
}
