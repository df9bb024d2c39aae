//! Recording packets.

use std::error::Error;
use std::io::{self, Write};
use std::iter::successors;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use etherparse::PacketBuilder;
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriter};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;

use crate::Encoding;

/// The line for an empty packet in every encoding, since blank lines are ignored.
pub(crate) const EMPTY_PACKET: &str = "=";
const SNAP_LENGTH: u32 = 262_144;
const HOP_LIMIT: u8 = 64;

/// A file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A classic capture: Ethernet frames, timed in microseconds.
    Pcap,
    /// The same frames in Wireshark's format.
    Pcapng,
    /// A packet a line, without times or addresses.
    Text(Encoding),
}

impl Format {
    /// Every format.
    pub const ALL: [Self; 5] = [
        Self::Pcap,
        Self::Pcapng,
        Self::Text(Encoding::Base64),
        Self::Text(Encoding::Base58),
        Self::Text(Encoding::Hex),
    ];

    /// The name that flags use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Pcap => "pcap",
            Self::Pcapng => "pcapng",
            Self::Text(encoding) => encoding.name(),
        }
    }

    /// The format that a file's name suggests.
    pub fn from_extension(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "cap" => Some(Self::Pcap),
            "b64" | "txt" => Some(Self::Text(Encoding::Base64)),
            "b58" => Some(Self::Text(Encoding::Base58)),
            other => Self::ALL.into_iter().find(|format| format.name() == other),
        }
    }
}

/// Writes packets so that [`Reader`](crate::Reader), and for captures tcpdump
/// and Wireshark, can read them.
pub struct Writer<W: Write>(Output<W>);

enum Output<W: Write> {
    Pcap(PcapWriter<W>),
    Pcapng(PcapNgWriter<W>),
    Text(W, Encoding),
}

impl<W: Write> Writer<W> {
    /// Starts a file. `out` should be buffered.
    pub fn new(out: W, format: Format) -> io::Result<Self> {
        Ok(Self(match format {
            Format::Pcap => {
                let header = PcapHeader {
                    snaplen: SNAP_LENGTH,
                    datalink: DataLink::ETHERNET,
                    ts_resolution: PcapTsResolution::MicroSecond,
                    ..PcapHeader::default()
                };
                Output::Pcap(PcapWriter::with_header(out, header).map_err(io_cause)?)
            }
            Format::Pcapng => {
                let mut out = PcapNgWriter::new(out).map_err(io_cause)?;
                let interface = InterfaceDescriptionBlock::new(DataLink::ETHERNET, SNAP_LENGTH);
                out.write_pcapng_block(interface).map_err(io_cause)?;
                Output::Pcapng(out)
            }
            Format::Text(encoding) => Output::Text(out, encoding),
        }))
    }

    /// Records one UDP datagram, seen at `time` after the Unix epoch.
    pub fn write(
        &mut self,
        time: Duration,
        source: SocketAddr,
        destination: SocketAddr,
        payload: &[u8],
    ) -> io::Result<()> {
        match &mut self.0 {
            Output::Text(out, _) if payload.is_empty() => writeln!(out, "{EMPTY_PACKET}"),
            Output::Text(out, encoding) => writeln!(out, "{}", encoding.encode(payload)),
            Output::Pcap(out) => {
                let frame = frame(source, destination, payload)?;
                let packet = PcapPacket::new(time, frame.len() as u32, frame).map_err(io_cause)?;
                out.write_packet(&packet).map(drop).map_err(io_cause)
            }
            Output::Pcapng(out) => {
                let frame = frame(source, destination, payload)?;
                let block = EnhancedPacketBlock {
                    timestamp: time,
                    original_len: frame.len() as u32,
                    data: frame.into(),
                    ..EnhancedPacketBlock::default()
                };
                out.write_pcapng_block(block).map(drop).map_err(io_cause)
            }
        }
    }

    /// Flushes the output.
    pub fn flush(&mut self) -> io::Result<()> {
        match &mut self.0 {
            Output::Pcap(out) => out.flush().map_err(io_cause),
            Output::Pcapng(out) => out.get_mut().flush(),
            Output::Text(out, _) => out.flush(),
        }
    }
}

/// Finds the I/O error that pcap-file wrapped, so that callers can recognise a closed pipe.
fn io_cause(error: impl Error + Send + Sync + 'static) -> io::Error {
    let cause = successors(Some(&error as &dyn Error), |&error| error.source())
        .find_map(|error| error.downcast_ref::<io::Error>());
    match cause {
        Some(cause) => io::Error::new(cause.kind(), cause.to_string()),
        None => io::Error::other(error),
    }
}

fn frame(source: SocketAddr, destination: SocketAddr, payload: &[u8]) -> io::Result<Vec<u8>> {
    let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
    let as_v6 = |address| match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    };
    let ip = match (source.ip(), destination.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), HOP_LIMIT),
        (from, to) => ethernet.ipv6(as_v6(from), as_v6(to), HOP_LIMIT),
    };
    let udp = ip.udp(source.port(), destination.port());
    let mut frame = Vec::with_capacity(udp.size(payload.len()));
    udp.write(&mut frame, payload).map_err(io::Error::other)?;
    Ok(frame)
}
