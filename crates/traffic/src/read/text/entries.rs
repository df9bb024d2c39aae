//! The entries of a text file, not yet decoded.

use std::collections::VecDeque;

use super::entry::Entry;
use super::json::{Document, Found};
use super::lines::{Line, Lines};
use super::table::Table;
use crate::read::{Findings, NO_COLUMNS, Problem, Skip};

/// The lines of a file, and the transactions in its JSON documents.
pub(super) struct Entries {
    lines: Lines,
    document: Option<Document>,
    /// The column that the user chose.
    column: Option<String>,
    /// Known from the first line that is not JSON.
    table: Option<Table>,
    rows: VecDeque<Line>,
    /// The line of the first header or other label, and how many there were.
    labels: Option<(u64, u64)>,
    found_any: bool,
    first_empty_reply: Option<Problem>,
}

impl Entries {
    pub(super) fn new(lines: Lines, column: Option<String>) -> Self {
        Self {
            lines,
            document: None,
            column,
            table: None,
            rows: VecDeque::new(),
            labels: None,
            found_any: false,
            first_empty_reply: None,
        }
    }

    pub(super) fn next(&mut self, findings: &mut Findings) -> Result<Option<Entry>, Problem> {
        let entry = loop {
            if let Some(document) = &mut self.document {
                match document.next(&mut self.lines)? {
                    Some(Found::Transaction(entry)) => break entry,
                    Some(Found::Nothing(why)) => {
                        findings.skip(Skip::EmptyReply, 1);
                        self.first_empty_reply.get_or_insert(why);
                    }
                    None => self.document = None,
                }
                continue;
            }
            if let Some(table) = &self.table
                && let Some(row) = self.rows.pop_front()
            {
                match table.entry(&row)? {
                    Some(entry) => break entry,
                    None => self.labels.get_or_insert((row.number, 0)).1 += 1,
                }
                continue;
            }
            match self.lines.skip_blanks()? {
                None => return Ok(None),
                Some(b'{' | b'[') => self.document = Some(Document::new()),
                Some(_) => self.read_rows()?,
            }
        };
        self.found_any = true;
        Ok(Some(entry))
    }

    /// Reads a line, and at the start of a file, as many more as it takes to know the layout.
    fn read_rows(&mut self) -> Result<(), Problem> {
        self.rows.extend(self.lines.rest_of_line()?);
        if self.table.is_none() && !self.rows.is_empty() {
            while Table::needs_more(self.rows.make_contiguous())
                && !matches!(self.lines.skip_blanks()?, None | Some(b'{' | b'['))
            {
                self.rows.extend(self.lines.rest_of_line()?);
            }
            let rows = self.rows.make_contiguous();
            self.table = Some(Table::detect(rows, self.column.as_deref())?);
        }
        Ok(())
    }

    /// Warns of RPC errors among good replies, such as a skipped slot, and fails if a
    /// file held only errors.
    pub(super) fn finish(&mut self, findings: &mut Findings) -> Result<(), Problem> {
        if let Some((number, count)) = self.labels {
            let message = "skipped as a header, or as the name of an encoding";
            findings
                .hints
                .push(Problem::at_lines(number, count, message));
        }
        if self.column.is_some() && self.table.is_none() {
            findings.warnings.push(Problem::new(NO_COLUMNS));
        }
        if self.lines.input().was_cut() {
            let message = "the compressed file is truncated; the lines before this one were read";
            findings
                .warnings
                .push(Problem::at_line(self.lines.number(), message));
        }
        match self.first_empty_reply.take() {
            Some(problem) if !self.found_any => return Err(problem),
            problem => findings.warnings.extend(problem),
        }
        Ok(())
    }
}
