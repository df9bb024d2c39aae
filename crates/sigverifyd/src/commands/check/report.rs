//! Findings, and how they are printed.

use std::io::{self, Write};
use std::mem;

use crate::commands::output::{counted, printable};
use crate::config::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    Ok,
    /// The daemon would run, but not at its best.
    Warning,
    /// The daemon would not start, or is not in front of its validator.
    Failure,
}

pub(crate) struct Finding {
    pub level: Level,
    pub text: String,
    pub fix: Option<String>,
    /// Whether this failure is usual just after a start, so that waiting may end it.
    may_pass: bool,
}

impl Finding {
    pub(crate) fn new(level: Level, text: impl ToString) -> Self {
        let (text, fix) = (text.to_string(), None);
        Self {
            level,
            text,
            fix,
            may_pass: false,
        }
    }

    pub(crate) fn ok(text: impl ToString) -> Self {
        Self::new(Level::Ok, text)
    }

    pub(crate) fn warning(text: impl ToString) -> Self {
        Self::new(Level::Warning, text)
    }

    pub(crate) fn failure(text: impl ToString) -> Self {
        Self::new(Level::Failure, text)
    }

    pub(crate) fn fix(mut self, fix: impl ToString) -> Self {
        self.fix = Some(fix.to_string());
        self
    }

    /// Marks a failure that waiting may end.
    pub(crate) fn for_now(mut self) -> Self {
        self.may_pass = true;
        self
    }
}

impl From<&Problem> for Finding {
    fn from(problem: &Problem) -> Self {
        if problem.is_fatal {
            Self::failure(&problem.text)
        } else {
            Self::warning(&problem.text)
        }
    }
}

#[derive(Default)]
pub(crate) struct Report {
    findings: Vec<(&'static str, Finding)>,
    /// How many findings have been printed.
    written: usize,
}

impl Report {
    pub(crate) fn add(&mut self, topic: &'static str, findings: impl IntoIterator<Item = Finding>) {
        self.findings
            .extend(findings.into_iter().map(|finding| (topic, finding)));
    }

    /// Adds the finding of a step that later steps depend on, and returns its value.
    pub(crate) fn add_result<T>(
        &mut self,
        topic: &'static str,
        result: Result<(T, Finding), Finding>,
    ) -> Option<T> {
        let (value, finding) = match result {
            Ok((value, finding)) => (Some(value), finding),
            Err(finding) => (None, finding),
        };
        self.add(topic, [finding]);
        value
    }

    fn count(&self, level: Level) -> u64 {
        let findings = self
            .findings
            .iter()
            .filter(|(_, finding)| finding.level == level);
        findings.count() as u64
    }

    pub(crate) fn has_failure(&self) -> bool {
        self.count(Level::Failure) > 0
    }

    /// Whether there are failures, and waiting may end all of them.
    pub(crate) fn may_pass_later(&self) -> bool {
        let mut findings = self.findings.iter().map(|(_, finding)| finding);
        self.has_failure()
            && findings.all(|finding| finding.level != Level::Failure || finding.may_pass)
    }

    /// Prints the findings that have not been printed yet.
    pub(crate) fn write_findings(&mut self, out: &mut impl Write) -> io::Result<()> {
        let first = mem::replace(&mut self.written, self.findings.len());
        for (topic, finding) in &self.findings[first..] {
            let level = match finding.level {
                Level::Ok => "ok",
                Level::Warning => "warn",
                Level::Failure => "FAIL",
            };
            writeln!(out, "{level:6}{topic:16}{}", printable(&finding.text))?;
            if let Some(fix) = &finding.fix {
                writeln!(out, "{:22}fix: {}", "", printable(fix))?;
            }
        }
        Ok(())
    }

    /// Prints the remaining findings, and then the totals.
    pub(crate) fn finish(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.write_findings(out)?;
        writeln!(
            out,
            "\n{}, {}",
            counted(self.count(Level::Failure), "failure"),
            counted(self.count(Level::Warning), "warning"),
        )
    }
}
