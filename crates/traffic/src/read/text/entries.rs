//! The entries of a text file, not yet decoded.

use super::entry::{Entry, Found};
use super::json::Document;
use super::layout::{Layout, Table};
use super::lines::Lines;
use super::rows::Rows;
use crate::Encoding;
use crate::read::{Findings, Input, NO_COLUMNS, Problem, Skip};

pub(super) struct Entries {
    source: Source,
    /// The line of the first heading or other label, and how many there were.
    labels: Option<(u64, u64)>,
    found_any: bool,
    first_empty_reply: Option<Problem>,
}

enum Source {
    /// The lines, their header, and the JSON document that is being read.
    List(Lines, Option<String>, Option<Box<Document>>),
    Table(Box<Rows<Lines>>, Table),
}

impl Entries {
    pub(super) fn new(
        input: Input,
        column: Option<&str>,
        findings: &mut Findings,
    ) -> Result<Self, Problem> {
        let mut lines = Lines::new(input)?;
        let source = match Layout::detect(&mut lines, column)? {
            Layout::Table(table) => {
                Source::Table(Box::new(Rows::new(lines, table.delimiter)), table)
            }
            Layout::List { header } => {
                if column.is_some() && lines.at_json()? {
                    findings.warnings.push(Problem::new(NO_COLUMNS));
                }
                Source::List(lines, header, None)
            }
        };
        Ok(Self {
            source,
            labels: None,
            found_any: false,
            first_empty_reply: None,
        })
    }

    pub(super) fn next(&mut self, findings: &mut Findings) -> Result<Option<Entry>, Problem> {
        loop {
            match self.source.next()? {
                None => return Ok(None),
                Some(Found::Transaction(entry)) => {
                    self.found_any = true;
                    return Ok(Some(entry));
                }
                Some(Found::Label(line)) => self.labels.get_or_insert((line, 0)).1 += 1,
                Some(Found::Nothing(why)) => {
                    findings.skip(Skip::EmptyReply, 1);
                    self.first_empty_reply.get_or_insert(why);
                }
            }
        }
    }

    /// The lines of a list, unless JSON is being read from them.
    pub(super) fn plain_lines(&mut self) -> Option<&mut Lines> {
        match &mut self.source {
            Source::List(lines, _, None) => Some(lines),
            _ => None,
        }
    }

    /// Warns of RPC errors among good replies, such as a skipped slot, and fails if a
    /// file held only errors.
    pub(super) fn finish(&mut self, findings: &mut Findings) -> Result<(), Problem> {
        if let Some((line, count)) = self.labels {
            let message = "skipped as a header, or as the name of an encoding";
            findings.hints.push(Problem::at_lines(line, count, message));
        }
        let lines = match &self.source {
            Source::List(lines, ..) => lines,
            Source::Table(rows, _) => rows.lines(),
        };
        if lines.input.was_cut() {
            let message = "the compressed file is truncated; the lines before this one were read";
            findings
                .warnings
                .push(Problem::at_line(lines.counter.line, message));
        }
        match self.first_empty_reply.take() {
            Some(problem) if !self.found_any => return Err(problem),
            problem => findings.warnings.extend(problem),
        }
        Ok(())
    }
}

impl Source {
    fn next(&mut self) -> Result<Option<Found>, Problem> {
        match self {
            Self::Table(rows, table) => {
                let Some(row) = rows.next_row()? else {
                    return Ok(None);
                };
                let entry = table.entry(&row)?;
                Ok(Some(
                    entry.map_or(Found::Label(row.number), Found::Transaction),
                ))
            }
            Self::List(lines, header, document) => loop {
                if let Some(open) = document
                    && let Some(found) = open.next(lines)?
                {
                    return Ok(Some(found));
                }
                *document = lines.at_json()?.then(|| Box::new(Document::new()));
                if document.is_some() {
                    continue;
                }
                let Some(entry) = lines.next_line()?.map(Entry::new) else {
                    return Ok(None);
                };
                // `jq -r` prints the name of the encoding after each transaction.
                let text = &entry.line.text;
                if header.as_ref() == Some(text) || Encoding::from_name(text).is_some() {
                    return Ok(Some(Found::Label(entry.line.number)));
                }
                if !text.is_empty() {
                    return Ok(Some(Found::Transaction(entry)));
                }
            },
        }
    }
}
