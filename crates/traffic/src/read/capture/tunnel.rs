//! The headers of tunnels and of traffic mirroring, up to the IP packet inside.
//!
//! GRE is RFC 2784 with the key and sequence number of RFC 2890, VXLAN is RFC 7348,
//! Geneve is RFC 8926, and ERSPAN is draft-foschiano-erspan.

use etherparse::IpNumber;
use sigverify_transaction::Transaction;

use super::link::{ETHERNET, IPV4, IPV6, ip_packet};
use super::skipped::Skipped;
use crate::read::Skip;

/// How many tunnels may be around a datagram.
pub(super) const MAX_DEPTH: u8 = 4;

/// The protocols that carry a tunnel without UDP.
pub(super) const PROTOCOLS: [IpNumber; 3] = [IpNumber::GRE, IpNumber::IPV4, IpNumber::IPV6];

/// The standard port, and the one that Linux uses unless told otherwise.
const VXLAN_PORTS: [u16; 2] = [4789, 8472];
const GENEVE_PORT: u16 = 6081;
const ERSPAN: u16 = 0x88be;
const ERSPAN_III: u16 = 0x22eb;

type Inner<'a> = Result<&'a [u8], Skipped>;

pub(super) fn is_tunnel_port(port: u16) -> bool {
    port == GENEVE_PORT || VXLAN_PORTS.contains(&port)
}

/// The IP packet in a UDP tunnel, or `None` for an ordinary datagram. The port alone can't tell,
/// because a validator may well listen on 8472, so the tunnel's header must be there too.
pub(super) fn over_udp(port: u16, data: &[u8]) -> Option<Inner<'_>> {
    let (content, size) = match *data {
        // The flags say that there is a network identifier, and perhaps a group policy.
        [0x08 | 0x88, _, _, _, _, _, _, 0, ..] if VXLAN_PORTS.contains(&port) => (ETHERNET, 8),
        // Version 0, and the length of the options in words.
        [words @ ..0x40, _, high, low, _, _, _, 0, ..] if port == GENEVE_PORT => {
            (u16::from_be_bytes([high, low]), 8 + 4 * usize::from(words))
        }
        _ => return None,
    };
    let is_tunnel = matches!(content, ETHERNET | IPV4 | IPV6) && Transaction::parse(data).is_err();
    is_tunnel.then(|| after(data, size, content))
}

/// The IP packet in a tunnel whose `protocol` is one of [`PROTOCOLS`].
pub(super) fn over_ip(protocol: IpNumber, payload: &[u8]) -> Inner<'_> {
    if protocol != IpNumber::GRE {
        return Ok(payload);
    }
    let &[flags, version, high, low] = payload.first_chunk().ok_or(Skip::CutShort)?;
    // Version 1 carries PPP, and source routing is obsolete.
    if version & 7 != 0 || flags & 0x40 != 0 {
        return Err(Skipped::Protocol(protocol));
    }
    // The checksum, the key and the sequence number are optional, and take a word each.
    let size = 4 + 4 * (flags & 0xb0).count_ones() as usize;
    let has_sequence_number = flags & 0x10 != 0;
    let (erspan_size, content) = match u16::from_be_bytes([high, low]) {
        ERSPAN if has_sequence_number => (8, ETHERNET),
        // Type I has no header of its own.
        ERSPAN => (0, ETHERNET),
        ERSPAN_III => {
            let header = payload.get(size..size + 12).ok_or(Skip::CutShort)?;
            let (frame_type, has_subheader) = (header[10] >> 2 & 0x1f, header[11] & 1);
            let content = if frame_type == 2 { IPV4 } else { ETHERNET };
            (12 + 8 * usize::from(has_subheader), content)
        }
        content => (0, content),
    };
    after(payload, size + erspan_size, content)
}

fn after(bytes: &[u8], header_size: usize, content: u16) -> Inner<'_> {
    ip_packet(content, bytes.get(header_size..).ok_or(Skip::CutShort)?)
}
