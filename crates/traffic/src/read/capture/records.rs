//! The frames in a pcap or pcapng stream.
//!
//! pcap-file parses; the buffering is ours, because its readers cannot tell an
//! absurd length from a file that ends early.

use std::error::Error;
use std::iter::successors;
use std::time::Duration;

use pcap_file::pcap::{PcapParseError, PcapParser, PcapTsResolution};
use pcap_file::pcapng::blocks::{
    ENHANCED_PACKET_BLOCK, INTERFACE_DESCRIPTION_BLOCK, PACKET_BLOCK, SECTION_HEADER_BLOCK,
    SIMPLE_PACKET_BLOCK,
};
use pcap_file::pcapng::{Block, PcapNgParseError, PcapNgParser};

use super::link::{self, LinkLayer};
use crate::read::{Input, Problem};

/// This is four times the largest frame that tcpdump captures.
const MAX_PCAP_RECORD: usize = 1 << 20;
/// A pcapng block may be larger, since it can also carry comments, host names or TLS secrets.
const MAX_PCAPNG_BLOCK: usize = 16 << 20;
/// The parser keeps a section's interface descriptions in memory.
const MAX_INTERFACE_BYTES: usize = 1 << 20;
const PCAP_MAGICS: [u32; 2] = [0xa1b2_c3d4, 0xa1b2_3c4d];

pub(in crate::read) fn is_capture(start: &[u8]) -> bool {
    is_pcap(start) || start.starts_with(&SECTION_HEADER_BLOCK.to_le_bytes())
}

fn is_pcap(start: &[u8]) -> bool {
    start.first_chunk().is_some_and(|&magic| {
        PCAP_MAGICS.contains(&u32::from_le_bytes(magic))
            || PCAP_MAGICS.contains(&u32::from_be_bytes(magic))
    })
}

pub(super) struct Frame<'a> {
    pub(super) link_type: u32,
    /// The interface's number, which only pcapng has.
    pub(super) interface: Option<u32>,
    pub(super) time: Option<Duration>,
    pub(super) bytes: &'a [u8],
}

pub(super) struct Records {
    input: Input,
    parser: Parser,
    frames: u64,
}

enum Parser {
    Start,
    Pcap(PcapParser),
    Pcapng {
        blocks: Box<PcapNgParser>,
        interface_bytes: usize,
    },
}

enum Stop {
    NeedsMore,
    Damaged(String),
    Unsupported(Problem),
}

/// The bytes after a record, and the callback's result if the record held a frame.
type Step<'a, T> = Result<(&'a [u8], Option<T>), Stop>;

impl Records {
    pub(super) fn new(input: Input) -> Self {
        Self {
            input,
            parser: Parser::Start,
            frames: 0,
        }
    }

    /// Passes the next frame to `take`; `None` after the last whole one.
    pub(super) fn next_frame<T>(
        &mut self,
        mut take: impl FnMut(Frame) -> T,
    ) -> Result<Option<T>, Problem> {
        loop {
            let window = self.input.window();
            match self.parser.step(window, &mut take) {
                Ok((rest, taken)) => {
                    self.input.consume(window.len() - rest.len());
                    if taken.is_some() {
                        self.frames += 1;
                        return Ok(taken);
                    }
                }
                Err(Stop::NeedsMore) => {
                    if !self.input.grow()? {
                        return Ok(None);
                    }
                }
                Err(Stop::Unsupported(problem)) => return Err(problem),
                Err(Stop::Damaged(why)) => {
                    let frame = self.frames + 1;
                    let message = format!("the capture is damaged at frame {frame}: {why}");
                    return Err(Problem::new(message));
                }
            }
        }
    }

    /// A warning, if more followed the last whole frame.
    pub(super) fn abrupt_end(&self) -> Option<Problem> {
        (self.input.was_cut() || !self.input.window().is_empty()).then(|| {
            Problem::new(format!(
                "the capture is truncated: it ends in the middle of a record, \
                 after {} whole frames, which were read",
                self.frames
            ))
        })
    }
}

impl Parser {
    fn step<'a, T>(&mut self, window: &'a [u8], take: impl FnOnce(Frame) -> T) -> Step<'a, T> {
        // Files joined with `cat` have a header in the middle. The version
        // after its magic number tells it from a timestamp.
        let pcap_header =
            is_pcap(window) && matches!(window.get(4..8), Some([2, 0, 4, 0] | [0, 2, 0, 4]));
        match self {
            Self::Start | Self::Pcap(_) if pcap_header => self.start_pcap(window),
            Self::Start if is_pcap(window) => self.start_pcap(window),
            Self::Start => {
                let (rest, blocks) = PcapNgParser::new(window)?;
                *self = Self::Pcapng {
                    blocks: Box::new(blocks),
                    interface_bytes: 0,
                };
                Ok((rest, None))
            }
            Self::Pcap(records) => pcap_record(records, window, take),
            Self::Pcapng {
                blocks,
                interface_bytes,
            } => pcapng_block(blocks, interface_bytes, window, take),
        }
    }

    fn start_pcap<'a, T>(&mut self, window: &'a [u8]) -> Step<'a, T> {
        let (rest, records) = PcapParser::new(window)?;
        let link_type = pcap_link_type(&records);
        if LinkLayer::of_type(link_type).is_none() {
            return Err(Stop::Unsupported(link::unsupported(link_type)));
        }
        *self = Self::Pcap(records);
        Ok((rest, None))
    }
}

/// Only the lower half of the header's field is the link type. The rest describes frame check sequences.
fn pcap_link_type(records: &PcapParser) -> u32 {
    u32::from(records.header().datalink) & 0xffff
}

fn pcap_record<'a, T>(
    records: &PcapParser,
    window: &'a [u8],
    take: impl FnOnce(Frame) -> T,
) -> Step<'a, T> {
    // The raw record is not validated. Real files break the rules on snap length and on fractions of a second.
    let (rest, record) = records.next_raw_packet(window)?;
    let fraction = match records.header().ts_resolution {
        PcapTsResolution::MicroSecond => Duration::from_micros(record.ts_frac.into()),
        PcapTsResolution::NanoSecond => Duration::from_nanos(record.ts_frac.into()),
    };
    let frame = Frame {
        link_type: pcap_link_type(records),
        interface: None,
        time: Some(Duration::from_secs(record.ts_sec.into()) + fraction),
        bytes: &record.data,
    };
    Ok((rest, Some(take(frame))))
}

fn pcapng_block<'a, T>(
    blocks: &mut PcapNgParser,
    interface_bytes: &mut usize,
    window: &'a [u8],
    take: impl FnOnce(Frame) -> T,
) -> Step<'a, T> {
    let (rest, raw) = blocks.next_raw_block(window)?;
    match raw.type_ {
        SECTION_HEADER_BLOCK => *interface_bytes = 0,
        INTERFACE_DESCRIPTION_BLOCK => *interface_bytes += raw.body.len(),
        _ => {}
    }
    if *interface_bytes > MAX_INTERFACE_BYTES {
        return Err(Stop::Damaged(
            "it describes absurdly many interfaces".into(),
        ));
    }
    if ![ENHANCED_PACKET_BLOCK, SIMPLE_PACKET_BLOCK, PACKET_BLOCK].contains(&raw.type_) {
        return Ok((rest, None));
    }
    let (interface, time, bytes) = match raw.try_into_block(blocks.state()) {
        Ok(Block::EnhancedPacket(block)) => (block.interface_id, Some(block.timestamp), block.data),
        Ok(Block::Packet(block)) => (block.interface_id.into(), Some(block.timestamp), block.data),
        Ok(Block::SimplePacket(block)) => (0, None, block.data),
        Ok(_) => return Ok((rest, None)),
        Err(error) => return Err(Stop::because(&error)),
    };
    let Some(description) = blocks.interfaces().get(interface as usize) else {
        return Err(Stop::Damaged(format!("there is no interface {interface}")));
    };
    let frame = Frame {
        link_type: description.linktype.into(),
        interface: Some(interface),
        time,
        bytes: &bytes,
    };
    Ok((rest, Some(take(frame))))
}

impl Stop {
    fn needing(bytes: usize, limit: usize) -> Self {
        if bytes <= limit {
            return Self::NeedsMore;
        }
        Self::Damaged(format!(
            "a record length of {bytes} bytes is absurd; the limit is {limit}"
        ))
    }

    fn because(error: &dyn Error) -> Self {
        let root = successors(Some(error), |&error| error.source()).last();
        Self::Damaged(root.unwrap_or(error).to_string())
    }
}

impl From<PcapParseError> for Stop {
    fn from(error: PcapParseError) -> Self {
        match error {
            PcapParseError::IncompleteBuffer(bytes, _) => Self::needing(bytes, MAX_PCAP_RECORD),
            error => Self::because(&error),
        }
    }
}

impl From<PcapNgParseError> for Stop {
    fn from(error: PcapNgParseError) -> Self {
        match error {
            PcapNgParseError::IncompleteBuffer(bytes, _) => Self::needing(bytes, MAX_PCAPNG_BLOCK),
            error => Self::because(&error),
        }
    }
}
