//! What the coordinator and a contender say to each other.

use std::io::{self, BufRead, Write};
use std::iter;
use std::time::Duration;

use anyhow::{Context, Result};
use sigverify_ed25519::Item;

/// A key, a signature and the length of a message.
const HEADER: usize = 32 + 64 + 2;

/// Signatures to verify, as raw bytes.
pub struct Request {
    /// How many come before the clock starts. They refill the CPU's caches,
    /// which the other contenders have used since the last round.
    pub lead_in: usize,
    /// How many go into each call of the verifier.
    pub batch: usize,
    /// The timed ones are verified again and again until this has passed.
    pub repeat_for: Duration,
    /// For each signature: the key, the signature, the message's length, the message.
    pub records: Vec<u8>,
}

impl Request {
    pub fn items(&self) -> impl Iterator<Item = Item<'_>> {
        let mut records = self.records.as_slice();
        iter::from_fn(move || {
            let (public_key, rest) = records.split_first_chunk()?;
            let (signature, rest) = rest.split_first_chunk()?;
            let (len, rest) = rest.split_first_chunk()?;
            let message;
            (message, records) = rest.split_at(u16::from_ne_bytes(*len).into());
            Some(Item {
                public_key,
                signature,
                message,
            })
        })
    }

    pub fn push(&mut self, item: Item) {
        let len = u16::try_from(item.message.len()).expect("messages are under 64 KiB");
        for part in [
            &item.public_key[..],
            item.signature,
            &len.to_ne_bytes(),
            item.message,
        ] {
            self.records.extend(part);
        }
    }

    /// The same, cut down to its first `lead_in + timed` signatures.
    pub fn prefix(&self, lead_in: usize, timed: usize) -> Self {
        let items = self.items().take(lead_in + timed);
        let len = items.map(|item| HEADER + item.message.len()).sum();
        Self {
            lead_in,
            records: self.records[..len].to_vec(),
            ..*self
        }
    }

    /// The contender then waits for [`Request::start`], so that several can start together.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (millis, len) = (self.repeat_for.as_millis() as usize, self.records.len());
        let header = [self.lead_in, self.batch, millis, len];
        out.write_all(header.map(usize::to_ne_bytes).as_flattened())?;
        out.write_all(&self.records)
    }

    pub fn start(out: &mut impl Write) -> io::Result<()> {
        out.write_all(&[0])
    }

    /// The next request once it is started, or `None` once the pipe is closed.
    pub(crate) fn read(input: &mut impl BufRead) -> io::Result<Option<Self>> {
        if input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut header = [[0; size_of::<usize>()]; 4];
        input.read_exact(header.as_flattened_mut())?;
        let [lead_in, batch, millis, len] = header.map(usize::from_ne_bytes);
        let mut records = vec![0; len];
        input.read_exact(&mut records)?;
        input.read_exact(&mut [0])?;
        Ok(Some(Self {
            lead_in,
            batch,
            repeat_for: Duration::from_millis(millis as u64),
            records,
        }))
    }
}

/// The answer to a request.
pub struct Reply {
    /// One for every signature, those of the lead-in too.
    pub verdicts: Vec<bool>,
    /// How long each call after the lead-in took.
    pub calls: Vec<Duration>,
    /// Empty unless the contender was built with `instruments`.
    pub phases: Vec<Phase>,
}

/// What one part of our verifier's work cost.
pub struct Phase {
    pub name: String,
    pub time: Duration,
    pub ifma: u64,
}

impl Reply {
    /// One line: verdicts, calls and phases, with tabs between them.
    pub(crate) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let mut out = io::BufWriter::new(out);
        for &valid in &self.verdicts {
            write!(out, "{}", u8::from(valid))?;
        }
        write!(out, "\t")?;
        for call in &self.calls {
            write!(out, "{} ", call.as_nanos())?;
        }
        write!(out, "\t")?;
        for Phase { name, time, ifma } in &self.phases {
            write!(out, "{name} {} {ifma} ", time.as_nanos())?;
        }
        writeln!(out)?;
        out.flush()
    }

    pub fn read(input: &mut impl BufRead) -> Result<Self> {
        let line = input.lines().next().context("it ended without a reply")??;
        let fields: Vec<_> = line.split('\t').collect();
        let [digits, calls, phases] = fields.first_chunk().context("a short reply")?;
        let time = |nanos: &str| anyhow::Ok(Duration::from_nanos(nanos.parse()?));
        let words: Vec<_> = phases.split_whitespace().collect();
        let phases = words.as_chunks().0.iter().map(|&[name, nanos, ifma]| {
            Ok(Phase {
                name: name.to_owned(),
                time: time(nanos)?,
                ifma: ifma.parse()?,
            })
        });
        Ok(Self {
            verdicts: digits.bytes().map(|digit| digit == b'1').collect(),
            calls: calls.split_whitespace().map(time).collect::<Result<_>>()?,
            phases: phases.collect::<Result<_>>()?,
        })
    }
}
