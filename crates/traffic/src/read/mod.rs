//! One streaming reader for every kind of recorded traffic.

mod capture;
mod error;
mod input;
mod summary;
mod text;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sigverify_transaction::{MAX_SIZE, Transaction};

use crate::Encoding;
use capture::Capture;
use error::Problem;
pub use error::ReadError;
use input::Input;
use summary::Findings;
pub use summary::{Skip, Summary};
use text::Text;

const NO_COLUMNS: &str = "this is not a table, so --column left nothing out";

/// A UDP datagram of a capture, after reassembly and out of its tunnels; an entry of a
/// text file; or a file that is one transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    /// The payload, whether or not it is a transaction.
    pub bytes: Vec<u8>,
    /// When it was captured, since the Unix epoch.
    pub time: Option<Duration>,
    /// Who sent it.
    pub source: Option<SocketAddr>,
}

impl From<Vec<u8>> for Packet {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            time: None,
            source: None,
        }
    }
}

/// Choices that cannot be inferred from a file's content.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// Of a capture, keep only datagrams to these ports; all of them if empty.
    pub ports: Vec<u16>,
    /// The encoding of text that does not state its own; detected if `None`.
    pub encoding: Option<Encoding>,
    /// The column of CSV or TSV that holds the transactions, by its name in the header or by
    /// its number from 1. If `None`, it is the only column that has any.
    pub column: Option<String>,
}

/// The packets of several files, one file after another, in bounded memory.
/// An error is the last item.
pub struct Reader {
    waiting: VecDeque<PathBuf>,
    current: Option<OpenFile>,
    options: ReadOptions,
    summary: Summary,
    position: Arc<AtomicU64>,
    size: Option<u64>,
}

struct OpenFile {
    path: PathBuf,
    content: Content,
    findings: Findings,
    packets: u64,
}

enum Content {
    Capture(Box<Capture>),
    Text(Box<Text>),
    Raw(Option<Packet>),
}

impl Reader {
    /// Checks that every file exists. The path `-` is standard input.
    pub fn open(paths: &[PathBuf], options: &ReadOptions) -> Result<Self, ReadError> {
        let mut size = Some(0);
        for path in paths {
            let file_size = file_size(path).map_err(|problem| problem.in_file(path))?;
            size = size.zip(file_size).map(|(sum, size)| sum + size);
        }
        Ok(Self {
            waiting: paths.iter().cloned().collect(),
            current: None,
            options: options.clone(),
            summary: Summary::default(),
            position: Arc::default(),
            size,
        })
    }

    /// Bytes read from the files so far, before decompression.
    pub fn position(&self) -> u64 {
        self.position.load(Ordering::Relaxed)
    }

    /// The size of the files together, unless one is a pipe, which can be read only once.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// The counts so far. A file's warnings and hints come once it has ended.
    pub fn summary(&self) -> Summary {
        let mut summary = self.summary.clone();
        if let Some(file) = &self.current {
            file.add_counts(&mut summary);
        }
        summary
    }

    fn next_packet(&mut self) -> Result<Option<Packet>, ReadError> {
        loop {
            if let Some(file) = &mut self.current {
                match file.next_packet() {
                    Ok(None) => self.close_file(),
                    other => return other.map_err(|problem| problem.in_file(&file.path)),
                }
            }
            let Some(path) = self.waiting.pop_front() else {
                return Ok(None);
            };
            let mut findings = Findings::default();
            let content = self.open_content(&path, &mut findings);
            self.current = Some(OpenFile {
                content: content.map_err(|problem| problem.in_file(&path))?,
                path,
                findings,
                packets: 0,
            });
        }
    }

    fn open_content(&self, path: &Path, findings: &mut Findings) -> Result<Content, Problem> {
        let source: Box<dyn Read + Send> = if is_stdin(path) {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut input = Input::new(Counted(source, self.position.clone())).decompressed()?;
        let ReadOptions {
            ports,
            encoding,
            column,
        } = &self.options;
        let content = if capture::is_capture(input.peek(4)?) {
            Content::Capture(Box::new(Capture::new(input, ports.clone())))
        } else if is_one_transaction(&mut input)? {
            Content::Raw(Some(input.window().to_vec().into()))
        } else {
            Content::Text(Box::new(Text::new(
                input,
                *encoding,
                column.as_deref(),
                findings,
            )?))
        };
        if !ports.is_empty() && !matches!(content, Content::Capture(_)) {
            let warning = Problem::new("only a capture has ports, so --port left nothing out");
            findings.warnings.push(warning);
        }
        if column.is_some() && !matches!(content, Content::Text(_)) {
            findings.warnings.push(Problem::new(NO_COLUMNS));
        }
        Ok(content)
    }

    fn close_file(&mut self) {
        let Some(file) = self.current.take() else {
            return;
        };
        file.add_counts(&mut self.summary);
        let describe = |problem: Problem| problem.in_file(&file.path).to_string();
        let Findings {
            warnings, hints, ..
        } = file.findings;
        self.summary
            .warnings
            .extend(warnings.into_iter().map(describe));
        self.summary.hints.extend(hints.into_iter().map(describe));
    }
}

impl Iterator for Reader {
    type Item = Result<Packet, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        let result = self.next_packet();
        if result.is_err() {
            self.close_file();
            self.waiting.clear();
        }
        result.transpose()
    }
}

impl OpenFile {
    fn next_packet(&mut self) -> Result<Option<Packet>, Problem> {
        let packet = match &mut self.content {
            Content::Capture(capture) => capture.next_packet(&mut self.findings)?,
            Content::Text(text) => text.next_packet(&mut self.findings)?,
            Content::Raw(packet) => packet.take(),
        };
        if packet.is_some() {
            self.packets += 1;
        } else if self.packets == 0 {
            self.findings
                .warnings
                .push(Problem::new("no packets found"));
        }
        Ok(packet)
    }

    fn add_counts(&self, summary: &mut Summary) {
        summary.packets += self.packets;
        for (&reason, count) in &self.findings.skipped {
            *summary.skipped.entry(reason).or_default() += count;
        }
    }
}

/// Waits for the end of the input only if it starts as a transaction does, so that text from a
/// pipe is not held up. The first byte alone can't tell: 9, 10 and 12 are white space in ASCII.
fn is_one_transaction(input: &mut Input) -> io::Result<bool> {
    let is_binary = |byte: &u8| !byte.is_ascii_graphic() && !byte.is_ascii_whitespace();
    Ok(matches!(input.peek(1)?, [1..=12 | 0x81, ..])
        && input.peek(65)?.iter().take(65).any(is_binary)
        && Transaction::parse(input.peek(MAX_SIZE + 1)?).is_ok())
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn file_size(path: &Path) -> Result<Option<u64>, Problem> {
    if is_stdin(path) {
        return Ok(None);
    }
    let metadata = fs::metadata(path)?;
    if metadata.is_dir() {
        return Err(Problem::new("is a directory; name the files in it"));
    }
    Ok(metadata.is_file().then_some(metadata.len()))
}

/// Counts the bytes that are read from a file, before they are decompressed.
struct Counted(Box<dyn Read + Send>, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}
