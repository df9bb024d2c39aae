//! Finding the IP packet in a frame.

use pcap_file::DataLink;

use crate::read::{Problem, Skip};

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
/// 802.1Q, 802.1ad, and what switches used for the latter before it was standard.
const VLAN_TAGS: [u16; 3] = [0x8100, 0x88a8, 0x9100];

#[derive(Clone, Copy)]
pub(super) enum LinkLayer {
    /// A header of `size` bytes with an EtherType at `type_offset`.
    EtherType {
        type_offset: usize,
        size: usize,
    },
    /// BSD loopback: an address family, in either byte order.
    Loopback,
    BareIp,
}

impl LinkLayer {
    pub(super) fn of_type(link_type: u32) -> Option<Self> {
        let typed = |type_offset, size| Some(Self::EtherType { type_offset, size });
        match DataLink::from(link_type) {
            DataLink::ETHERNET => typed(12, 14),
            DataLink::LINUX_SLL => typed(14, 16),
            DataLink::LINUX_SLL2 => typed(0, 20),
            DataLink::NULL | DataLink::LOOP => Some(Self::Loopback),
            DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => Some(Self::BareIp),
            // Older writers store their own system's number for raw IP.
            _ if matches!(link_type, 12 | 14) => Some(Self::BareIp),
            _ => None,
        }
    }

    pub(super) fn ip_packet(self, frame: &[u8]) -> Result<&[u8], Skip> {
        let split = |bytes, at| <[u8]>::split_at_checked(bytes, at).ok_or(Skip::CutShort);
        let ether_type =
            |header: &[u8], at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
        match self {
            Self::BareIp => Ok(frame),
            Self::Loopback => match split(frame, 4)? {
                // AF_INET, then AF_INET6 on Linux, Windows, NetBSD, FreeBSD and macOS.
                ([family, 0, 0, 0] | [0, 0, 0, family], packet)
                    if matches!(family, 2 | 10 | 23 | 24 | 28 | 30) =>
                {
                    Ok(packet)
                }
                _ => Err(Skip::NotUdp),
            },
            Self::EtherType { type_offset, size } => {
                let (header, mut packet) = split(frame, size)?;
                let mut content = ether_type(header, type_offset);
                while VLAN_TAGS.contains(&content) {
                    let (tag, rest) = split(packet, 4)?;
                    (content, packet) = (ether_type(tag, 2), rest);
                }
                matches!(content, IPV4 | IPV6)
                    .then_some(packet)
                    .ok_or(Skip::NotUdp)
            }
        }
    }
}

pub(super) fn unsupported(link_type: u32) -> Problem {
    let name = match DataLink::from(link_type) {
        DataLink::Unknown(_) => String::new(),
        known => format!(" ({known:?})"),
    };
    Problem::new(format!(
        "link type {link_type}{name} is not supported; capture on an Ethernet, \
         loopback or raw IP interface, or with `tcpdump -i any`"
    ))
}
