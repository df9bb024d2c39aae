//! The rows of CSV or TSV, with their line numbers, in bounded memory.

use std::collections::VecDeque;
use std::io::{self, Read};

use csv::StringRecord;
use sigverify_files::{bare_value, is_space};

use super::lines::Line;
use crate::read::Problem;

pub(super) const MAX_ROW: usize = 1 << 20;

pub(super) struct Row {
    /// The line that it starts on.
    pub(super) number: u64,
    pub(super) cells: StringRecord,
}

impl Row {
    /// The value in a column, which is empty if the row has no such column.
    pub(super) fn value(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", bare_value)
    }
}

pub(super) struct Rows<L>(csv::Reader<Feed<L>>);

/// Gives the csv crate one line at a time, and so knows where each row starts and how long it is.
struct Feed<L> {
    lines: L,
    pending: VecDeque<u8>,
    row_number: u64,
    row_length: usize,
}

impl<L: Iterator<Item = Result<Line, Problem>>> Rows<L> {
    pub(super) fn new(lines: L, delimiter: u8) -> Self {
        let feed = Feed {
            lines,
            pending: VecDeque::new(),
            row_number: 0,
            row_length: 0,
        };
        let mut format = csv::ReaderBuilder::new();
        format
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true);
        Self(format.from_reader(feed))
    }

    pub(super) fn next_row(&mut self) -> Result<Option<Row>, Problem> {
        let last_length = std::mem::take(&mut self.0.get_mut().row_length);
        let mut cells = StringRecord::with_capacity(2 * last_length, 16);
        let found = self.0.read_record(&mut cells).map_err(io::Error::other)?;
        let number = self.0.get_ref().row_number;
        Ok(found.then_some(Row { number, cells }))
    }

    pub(super) fn lines(&self) -> &L {
        &self.0.get_ref().lines
    }
}

impl<L: Iterator<Item = Result<Line, Problem>>> Read for Feed<L> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.pending.is_empty() {
            let line = self.lines.next().transpose().map_err(io::Error::other)?;
            // Only an open quote makes a row go on after the end of a line.
            if self.row_length > 0 && (line.is_none() || self.row_length > MAX_ROW) {
                let problem = Problem::at_line(self.row_number, "a quote is never closed");
                return Err(io::Error::other(problem));
            }
            let Some(line) = line else { break };
            let text = line.text.trim_start_matches(|c| c != '\t' && is_space(c));
            if self.row_length == 0 {
                if is_blank_or_comment(text) {
                    continue;
                }
                self.row_number = line.number;
            }
            self.row_length += text.len() + 1;
            self.pending.extend(text.as_bytes());
            self.pending.push_back(b'\n');
        }
        self.pending.read(out)
    }
}

pub(super) fn is_blank_or_comment(line: &str) -> bool {
    // These are how spreadsheets write an error in a cell.
    const ERRORS: [&str; 8] = [
        "N/A", "REF!", "DIV/0!", "VALUE!", "NAME?", "NUM!", "NULL!", "ERROR!",
    ];
    match line.trim_start().strip_prefix('#') {
        Some(rest) => !ERRORS.iter().any(|error| rest.starts_with(error)),
        None => bare_value(line).is_empty() && !line.contains('#'),
    }
}
