//! The IP and UDP headers. Checksums are not checked: with offloading, a
//! sender's capture holds wrong ones.

use std::net::{IpAddr, SocketAddr};

use etherparse::err::ip::LaxHeaderSliceError;
use etherparse::{
    IpFragOffset, IpNumber, Ipv6ExtensionsSlice, Ipv6FragmentHeaderSlice, Ipv6RawExtHeaderSlice,
    LaxIpSlice, LaxIpv6Slice, UdpHeader, UdpHeaderSlice,
};

use super::skipped::Skipped;
use super::tunnel;
use crate::read::Skip;

/// An IP packet that may carry UDP or a tunnel.
pub(super) struct IpPacket<'a> {
    pub(super) source: IpAddr,
    pub(super) destination: IpAddr,
    /// What the payload starts with, once it is whole.
    pub(super) protocol: IpNumber,
    pub(super) payload: &'a [u8],
    pub(super) fragment: Option<Fragment>,
    cut_short: bool,
}

pub(super) struct Datagram<'a> {
    pub(super) source: SocketAddr,
    /// The destination port.
    pub(super) port: u16,
    /// The ports are known even if the data was not captured whole.
    pub(super) data: Result<&'a [u8], Skip>,
}

pub(super) struct Fragment {
    pub(super) id: u32,
    pub(super) offset: IpFragOffset,
    pub(super) has_more: bool,
}

impl<'a> IpPacket<'a> {
    pub(super) fn parse(packet: &'a [u8]) -> Result<Self, Skipped> {
        let (slice, _) = LaxIpSlice::from_slice(packet).map_err(|error| match error {
            LaxHeaderSliceError::Len(_) => Skip::CutShort,
            LaxHeaderSliceError::Content(_) => Skip::BadHeader,
        })?;
        let mut ip = Self {
            source: slice.source_addr(),
            destination: slice.destination_addr(),
            protocol: slice.payload().ip_number,
            payload: slice.payload().payload,
            fragment: None,
            cut_short: slice.payload().incomplete,
        };
        match &slice {
            _ if !slice.is_fragmenting_payload() => {}
            LaxIpSlice::Ipv4(v4) => {
                ip.fragment = Some(Fragment {
                    id: v4.header().identification().into(),
                    offset: v4.header().fragments_offset(),
                    has_more: v4.header().more_fragments(),
                });
            }
            LaxIpSlice::Ipv6(v6) => ip.take_ipv6_fragment(v6, packet)?,
        }
        let options_first =
            ip.source.is_ipv6() && ip.protocol == IpNumber::IPV6_DESTINATION_OPTIONS;
        if !options_first {
            check_protocol(ip.protocol)?;
        }
        if ip.fragment.is_some() && ip.cut_short {
            return Err(Skip::CutShort.into());
        }
        Ok(ip)
    }

    /// Everything after the fragment header is data, even if it looks like more headers.
    fn take_ipv6_fragment(&mut self, v6: &LaxIpv6Slice, packet: &'a [u8]) -> Result<(), Skip> {
        let mut start = v6.header().slice().len();
        let end = start + v6.extensions().slice().len() + self.payload.len();
        let mut next_header = v6.header().next_header();
        // Hop-by-hop, routing and destination options share one layout.
        while next_header != IpNumber::IPV6_FRAGMENTATION_HEADER {
            let header =
                Ipv6RawExtHeaderSlice::from_slice(packet.get(start..end).unwrap_or_default())
                    .map_err(|_| Skip::BadHeader)?;
            next_header = header.next_header();
            start += header.slice().len();
        }
        let header = Ipv6FragmentHeaderSlice::from_slice(&packet[start..end])
            .map_err(|_| Skip::BadHeader)?;
        self.protocol = header.next_header();
        self.payload = &packet[start + header.slice().len()..end];
        self.fragment = Some(Fragment {
            id: header.identification(),
            offset: header.fragment_offset(),
            has_more: header.more_fragments(),
        });
        Ok(())
    }

    /// The protocol and the bytes after any IPv6 extension headers in `whole`, which is
    /// this packet's payload or the reassembled one.
    pub(super) fn content<'b>(&self, whole: &'b [u8]) -> Result<(IpNumber, &'b [u8]), Skipped> {
        let (_, protocol, content) =
            Ipv6ExtensionsSlice::from_slice(self.protocol, whole).map_err(|_| self.too_short())?;
        check_protocol(protocol)?;
        Ok((protocol, content))
    }

    pub(super) fn datagram<'b>(&self, udp: &'b [u8]) -> Result<Datagram<'b>, Skip> {
        let header = UdpHeaderSlice::from_slice(udp).map_err(|_| self.too_short())?;
        let end = match header.length() {
            // A jumbogram or a very long GSO message has 0, since its length does not fit.
            0 if udp.len() > u16::MAX.into() => udp.len(),
            length => length.into(),
        };
        Ok(Datagram {
            source: SocketAddr::new(self.source.to_canonical(), header.source_port()),
            port: header.destination_port(),
            data: udp.get(UdpHeader::LEN..end).ok_or(self.too_short()),
        })
    }

    fn too_short(&self) -> Skip {
        if self.cut_short {
            Skip::CutShort
        } else {
            Skip::BadHeader
        }
    }
}

fn check_protocol(protocol: IpNumber) -> Result<(), Skipped> {
    let is_wanted = protocol == IpNumber::UDP || tunnel::PROTOCOLS.contains(&protocol);
    is_wanted.then_some(()).ok_or(Skipped::Protocol(protocol))
}
