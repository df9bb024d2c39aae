//! Findings, and how they are printed.

use std::io::{self, Write};

use crate::commands::output::{counted, printable};
use crate::config::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Ok,
    /// The daemon would run, but not at its best.
    Warning,
    /// The daemon would not start.
    Failure,
}

pub struct Finding {
    pub level: Level,
    pub text: String,
    pub fix: Option<String>,
}

impl Finding {
    pub fn new(level: Level, text: impl ToString) -> Self {
        let (text, fix) = (text.to_string(), None);
        Self { level, text, fix }
    }

    pub fn ok(text: impl ToString) -> Self {
        Self::new(Level::Ok, text)
    }

    pub fn warning(text: impl ToString) -> Self {
        Self::new(Level::Warning, text)
    }

    pub fn failure(text: impl ToString) -> Self {
        Self::new(Level::Failure, text)
    }

    pub fn fix(mut self, fix: impl ToString) -> Self {
        self.fix = Some(fix.to_string());
        self
    }
}

impl From<&Problem> for Finding {
    fn from(problem: &Problem) -> Self {
        match problem.is_fatal {
            true => Self::failure(&problem.text),
            false => Self::warning(&problem.text),
        }
    }
}

#[derive(Default)]
pub struct Report(Vec<(&'static str, Finding)>);

impl Report {
    pub fn add(&mut self, topic: &'static str, findings: impl IntoIterator<Item = Finding>) {
        (self.0).extend(findings.into_iter().map(|finding| (topic, finding)));
    }

    fn count(&self, level: Level) -> u64 {
        let findings = self.0.iter().filter(|(_, finding)| finding.level == level);
        findings.count() as u64
    }

    pub fn has_failure(&self) -> bool {
        self.count(Level::Failure) > 0
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        for (topic, finding) in &self.0 {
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
        writeln!(
            out,
            "\n{}, {}",
            counted(self.count(Level::Failure), "failure"),
            counted(self.count(Level::Warning), "warning"),
        )
    }
}
