//! From an Ethernet frame to a UDP datagram, with the kernel's checks of lengths and checksums.

use std::net::{IpAddr, SocketAddr};

pub(crate) const ETHERTYPE_IPV4: [u8; 2] = [0x08, 0x00];
pub(crate) const ETHERTYPE_IPV6: [u8; 2] = [0x86, 0xdd];
pub(crate) const ETHERTYPE_VLAN: [u8; 2] = [0x81, 0x00];
pub(crate) const PROTOCOL_UDP: u8 = 17;

/// Version 4, and a header of five words, which leaves no room for options.
pub(crate) const IPV4_PLAIN: u8 = 0x45;

/// The "more fragments" flag and the fragment offset.
pub(crate) const IPV4_FRAGMENT: [u8; 2] = [0x3f, 0xff];

/// A UDP datagram, borrowed from its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram<'a> {
    /// The payload.
    pub bytes: &'a [u8],
    /// The sender.
    pub source: SocketAddr,
    /// The listener that it was sent to.
    pub destination: SocketAddr,
}

impl<'a> Datagram<'a> {
    /// Reads a frame with at most one VLAN tag, and without IP options or extension headers.
    /// Gives `None` for any other, for a fragment, and for a wrong length or checksum.
    ///
    /// A partial UDP checksum passes: a sender that leaves the checksum to its device writes only
    /// the pseudo-header's sum, and veth delivers that as it is. On every other device the XDP
    /// program leaves such frames to the kernel, which knows whether they came over a wire.
    #[inline]
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let (mut ethertype, mut packet) = frame.get(12..)?.split_first_chunk()?;
        if *ethertype == ETHERTYPE_VLAN {
            (ethertype, packet) = packet.get(2..)?.split_first_chunk()?;
        }
        match *ethertype {
            ETHERTYPE_IPV4 => ipv4(packet),
            ETHERTYPE_IPV6 => ipv6(packet),
            _ => None,
        }
    }
}

/// Checks the header as the kernel does in `ip_rcv_core`. Bytes beyond the total length are
/// Ethernet's padding.
#[inline]
fn ipv4(packet: &[u8]) -> Option<Datagram<'_>> {
    let header = packet.first_chunk::<20>()?;
    let is_valid = header[0] == IPV4_PLAIN
        && header[9] == PROTOCOL_UDP
        && word(header, 6) & u16::from_be_bytes(IPV4_FRAGMENT) == 0
        && is_zero(sum(header));
    let segment = packet.get(header.len()..word(header, 2).into());
    udp::<4>(&header[12..], segment.filter(|_| is_valid)?)
}

/// Checks the header as the kernel does in `ip6_rcv_core`.
#[inline]
fn ipv6(packet: &[u8]) -> Option<Datagram<'_>> {
    let (header, rest) = packet.split_first_chunk::<40>()?;
    let is_valid = header[0] >> 4 == 6 && header[6] == PROTOCOL_UDP;
    let segment = rest.get(..word(header, 4).into());
    udp::<16>(&header[8..], segment.filter(|_| is_valid)?)
}

/// Checks the datagram as the kernel does in `udp_rcv`. `addresses` are the source and the
/// destination, of `N` bytes each.
#[inline]
fn udp<'a, const N: usize>(addresses: &[u8], segment: &'a [u8]) -> Option<Datagram<'a>>
where
    IpAddr: From<[u8; N]>,
{
    let header = segment.first_chunk::<8>()?;
    let datagram = segment.get(..word(header, 4).into())?;
    let bytes = datagram.get(header.len()..)?;

    let pseudo_header = sum(addresses) + sum(&[0, PROTOCOL_UDP, header[4], header[5]]);
    let is_valid = match [header[6], header[7]] {
        // Only IPv4 may go without a checksum (RFC 8200, section 8.1).
        [0, 0] => N == 4,
        [high, low] => {
            let is_partial = is_zero(pseudo_header + sum(&[!high, !low]));
            is_partial || is_zero(pseudo_header + sum(datagram))
        }
    };
    let (source, destination) = (*addresses.first_chunk()?, *addresses.last_chunk()?);
    is_valid.then(|| Datagram {
        bytes,
        source: SocketAddr::new(IpAddr::from(source), word(header, 0)),
        destination: SocketAddr::new(IpAddr::from(destination), word(header, 2)),
    })
}

#[inline]
fn word<const N: usize>(header: &[u8; N], offset: usize) -> u16 {
    u16::from_be_bytes([header[offset], header[offset + 1]])
}

/// The Internet checksum's sum, before its carries are folded in. Neither the size of the
/// words nor their byte order changes whether it comes to zero (RFC 1071, section 2).
#[inline]
fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().map(|&word| u32::from_le_bytes(word));
    let last = rest
        .iter()
        .rev()
        .fold(0, |word, &byte| word << 8 | u64::from(byte));
    words.map(u64::from).sum::<u64>() + last
}

/// Ones' complement arithmetic on 16 bits is arithmetic modulo 65,535.
#[inline]
fn is_zero(sum: u64) -> bool {
    sum.is_multiple_of(0xffff)
}

#[cfg(test)]
mod tests {
    use etherparse::{PacketBuilder, VlanId};

    use super::*;

    /// Each frame, with the offset of its IP header.
    fn frames(payload: &[u8]) -> [(Vec<u8>, usize); 3] {
        let ethernet = || PacketBuilder::ethernet2([2; 6], [4; 6]);
        let tagged = ethernet().single_vlan(VlanId::try_new(7).unwrap());
        [
            (ethernet().ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64), 14),
            (tagged.ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64), 18),
            (ethernet().ipv6([0xfd; 16], [0xfc; 16], 64), 14),
        ]
        .map(|(packet, offset)| {
            let mut frame = Vec::new();
            packet.udp(1234, 9000).write(&mut frame, payload).unwrap();
            (frame, offset)
        })
    }

    #[test]
    fn every_length_is_read_with_or_without_padding_and_never_when_cut_short() {
        let payload: Vec<_> = (0..=255).rev().collect();
        for payload in (0..payload.len()).map(|length| &payload[..length]) {
            for (mut frame, _) in frames(payload) {
                assert!((0..frame.len()).all(|end| Datagram::parse(&frame[..end]).is_none()));
                for _ in 0..3 {
                    let datagram = Datagram::parse(&frame).unwrap();
                    let ports = [datagram.source, datagram.destination].map(|end| end.port());
                    assert_eq!((datagram.bytes, ports), (payload, [1234, 9000]));
                    frame.push(0xaa);
                }
            }
        }
    }

    #[test]
    fn a_flipped_bit_is_noticed_wherever_a_checksum_covers_it() {
        for (frame, ip) in frames(b"seven b") {
            // IPv6's checksum begins at the addresses.
            let covered = if frame[ip] == IPV4_PLAIN { ip } else { ip + 8 };
            for bit in 8 * covered..8 * frame.len() {
                let mut damaged = frame.clone();
                damaged[bit / 8] ^= 1 << (bit % 8);
                assert_eq!(Datagram::parse(&damaged), None, "bit {bit}");
            }
        }
    }
}
