//! UDP datagrams from pcap and pcapng files.

mod doubles;
mod fragments;
mod hints;
mod ip;
mod link;
mod records;
mod skipped;
mod tunnel;

use etherparse::IpNumber;

use super::{Findings, Input, Packet, Problem, Skip};
use doubles::Doubles;
use fragments::Reassembler;
use hints::HintCounters;
use ip::IpPacket;
pub(super) use records::is_capture;
use records::{Frame, Records};
use skipped::{Protocols, Skipped};

pub(super) struct Capture {
    records: Records,
    datagrams: Datagrams,
}

/// Turns frames into datagrams.
#[derive(Default)]
struct Datagrams {
    ports: Vec<u16>,
    reassembler: Reassembler,
    hint_counters: HintCounters,
    doubles: Doubles,
    other_protocols: Protocols,
    saw_tunnel: bool,
    unknown_link_type: Option<u32>,
    saw_known_link_type: bool,
}

impl Capture {
    pub(super) fn new(input: Input, ports: Vec<u16>) -> Self {
        Self {
            records: Records::new(input),
            datagrams: Datagrams {
                ports,
                ..Datagrams::default()
            },
        }
    }

    pub(super) fn next_packet(
        &mut self,
        findings: &mut Findings,
    ) -> Result<Option<Packet>, Problem> {
        while let Some(outcome) = self
            .records
            .next_frame(|frame| self.datagrams.take(frame))?
        {
            match outcome {
                Ok(None) => {}
                Ok(packet) => return Ok(packet),
                Err(skipped) => findings.skip(self.datagrams.other_protocols.count(skipped), 1),
            }
        }
        self.finish(findings)?;
        Ok(None)
    }

    fn finish(&self, findings: &mut Findings) -> Result<(), Problem> {
        let datagrams = &self.datagrams;
        findings.skip(Skip::IncompleteFragment, datagrams.reassembler.unused);
        findings.warnings.extend(self.records.abrupt_end());
        if let Some(link_type) = datagrams.unknown_link_type {
            if !datagrams.saw_known_link_type {
                return Err(link::unsupported(link_type));
            }
            findings.warnings.push(link::unsupported(link_type));
        }
        if findings.skipped.contains_key(&Skip::CutShort) {
            let hint = "some frames were not captured whole; `tcpdump -s 0` keeps every byte";
            findings.hints.push(Problem::new(hint));
        }
        if datagrams.saw_tunnel && datagrams.ports.iter().copied().any(tunnel::is_tunnel_port) {
            let hint = "--port means the port inside a tunnel, not the tunnel's own";
            findings.hints.push(Problem::new(hint));
        }
        if let count @ 1.. = datagrams.doubles.count {
            findings.hints.push(Problem::new(format!(
                "{count} of the packets look like doubled frames: `tcpdump -i any` records a frame \
                 on a bond, bridge, VLAN or tunnel, and again on the interface below. Each copy \
                 counts as a packet; capture on one interface"
            )));
        }
        findings.hints.extend(datagrams.other_protocols.hint());
        findings.hints.extend(datagrams.hint_counters.hints());
        Ok(())
    }
}

impl Datagrams {
    /// `None` for a fragment that waits for the rest of its datagram.
    fn take(&mut self, frame: Frame) -> Result<Option<Packet>, Skipped> {
        let Some(link) = link::LinkLayer::of_type(frame.link_type) else {
            self.unknown_link_type = Some(frame.link_type);
            return Err(Skip::UnknownLinkType.into());
        };
        self.saw_known_link_type = true;
        self.decapsulate(link.ip_packet(frame.bytes)?, &frame, 0)
    }

    /// The datagram in an IP packet that is inside `depth` tunnels.
    fn decapsulate(
        &mut self,
        ip: &[u8],
        frame: &Frame,
        depth: u8,
    ) -> Result<Option<Packet>, Skipped> {
        if depth > tunnel::MAX_DEPTH {
            return Err(Skip::BadHeader.into());
        }
        self.saw_tunnel |= depth > 0;
        let ip = IpPacket::parse(ip)?;
        let mut reassembled = None;
        if let Some(fragment) = &ip.fragment {
            reassembled = self
                .reassembler
                .add(&ip, fragment, frame.time.unwrap_or_default())?;
            if reassembled.is_none() {
                return Ok(None);
            }
        }
        let (protocol, content) = ip.content(reassembled.as_deref().unwrap_or(ip.payload))?;
        if protocol != IpNumber::UDP {
            return self.decapsulate(tunnel::over_ip(protocol, content)?, frame, depth + 1);
        }
        let datagram = ip.datagram(content)?;
        if tunnel::is_tunnel_port(datagram.port)
            && let Some(inner) = tunnel::over_udp(datagram.port, datagram.data?)
        {
            return self.decapsulate(inner?, frame, depth + 1);
        }
        if !self.ports.is_empty() && !self.ports.contains(&datagram.port) {
            return Err(Skip::OtherPort.into());
        }
        let packet = Packet {
            bytes: datagram.data?.to_vec(),
            time: frame.time,
            source: Some(datagram.source),
        };
        self.hint_counters
            .observe(&packet.bytes, reassembled.is_some());
        self.doubles.observe(&packet, frame, depth);
        Ok(Some(packet))
    }
}
