//! The entries of a text file, not yet decoded.

use super::json::{Document, Found};
use super::lines::{Line, Lines};
use crate::Encoding;
use crate::read::{Findings, Problem, Skip};

pub(super) struct Entry {
    pub(super) line: Line,
    /// As stated in JSON.
    pub(super) encoding: Option<Encoding>,
}

/// The lines of a file, and the transactions in its JSON documents.
pub(super) struct Entries {
    lines: Lines,
    document: Option<Document>,
    found_any: bool,
    first_empty_reply: Option<Problem>,
}

impl Entries {
    pub(super) fn new(lines: Lines) -> Self {
        Self {
            lines,
            document: None,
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
            match self.lines.skip_blanks()? {
                None => return Ok(None),
                Some(b'{' | b'[') => self.document = Some(Document::new(self.lines.number())),
                Some(_) => {
                    if let Some(line) = self.lines.rest_of_line()? {
                        break Entry {
                            line,
                            encoding: None,
                        };
                    }
                }
            }
        };
        self.found_any = true;
        Ok(Some(entry))
    }

    /// Warns of RPC errors among good replies, such as a skipped slot, and fails if a
    /// file held only errors.
    pub(super) fn finish(&mut self, findings: &mut Findings) -> Result<(), Problem> {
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
