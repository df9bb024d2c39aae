//! UDP datagrams from pcap and pcapng files.

mod fragments;
mod hints;
mod link;
mod records;
mod udp;

use super::{Findings, Input, Packet, Problem, Skip};
use fragments::Reassembler;
use hints::HintCounters;
pub(super) use records::is_capture;
use records::{Frame, Records};
use udp::IpPacket;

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
            findings.skip(
                Skip::IncompleteFragment,
                self.datagrams.reassembler.take_lost(),
            );
            match outcome {
                Ok(None) => {}
                Ok(packet) => return Ok(packet),
                Err(reason) => findings.skip(reason, 1),
            }
        }
        self.finish(findings)?;
        Ok(None)
    }

    fn finish(&mut self, findings: &mut Findings) -> Result<(), Problem> {
        let datagrams = &mut self.datagrams;
        datagrams.reassembler.abandon_all();
        findings.skip(Skip::IncompleteFragment, datagrams.reassembler.take_lost());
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
        findings.hints.extend(datagrams.hint_counters.hints());
        Ok(())
    }
}

impl Datagrams {
    /// `None` for a fragment that waits for the rest of its datagram.
    fn take(&mut self, frame: Frame) -> Result<Option<Packet>, Skip> {
        let Some(link) = link::LinkLayer::of_type(frame.link_type) else {
            self.unknown_link_type = Some(frame.link_type);
            return Err(Skip::UnknownLinkType);
        };
        self.saw_known_link_type = true;

        let ip = IpPacket::parse(link.ip_packet(frame.bytes)?)?;
        let mut reassembled = None;
        if let Some(fragment) = &ip.fragment {
            reassembled = self.reassembler.add(&ip, fragment, frame.time)?;
            if reassembled.is_none() {
                return Ok(None);
            }
        }
        let (source, payload) =
            ip.datagram(reassembled.as_deref().unwrap_or(ip.payload), &self.ports)?;
        self.hint_counters.observe(payload, reassembled.is_some());
        Ok(Some(Packet {
            bytes: payload.to_vec(),
            time: frame.time,
            source: Some(source),
        }))
    }
}
