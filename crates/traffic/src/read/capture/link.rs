//! Finding the IP packet in a frame.

use pcap_file::DataLink;

use super::skipped::Skipped;
use crate::read::{Problem, Skip};

pub(super) const IPV4: u16 = 0x0800;
pub(super) const IPV6: u16 = 0x86dd;
/// Transparent Ethernet bridging: a whole frame follows.
pub(super) const ETHERNET: u16 = 0x6558;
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

    pub(super) fn ip_packet(self, frame: &[u8]) -> Result<&[u8], Skipped> {
        match self {
            Self::BareIp => Ok(frame),
            Self::Loopback => match split(frame, 4)? {
                // AF_INET, then AF_INET6 on Linux, Windows, NetBSD, FreeBSD and macOS.
                ([family, 0, 0, 0] | [0, 0, 0, family], packet)
                    if matches!(family, 2 | 10 | 23 | 24 | 28 | 30) =>
                {
                    Ok(packet)
                }
                _ => Err(Skipped::AddressFamily),
            },
            Self::EtherType { type_offset, size } => {
                let (header, payload) = split(frame, size)?;
                ip_packet(ether_type(header, type_offset), payload)
            }
        }
    }
}

/// The IP packet in a `payload` whose EtherType is `content`.
pub(super) fn ip_packet(mut content: u16, mut payload: &[u8]) -> Result<&[u8], Skipped> {
    loop {
        let size = match content {
            IPV4 | IPV6 => return Ok(payload),
            ETHERNET => 14,
            _ if VLAN_TAGS.contains(&content) => 4,
            _ => return Err(Skipped::EtherType(content)),
        };
        let (header, rest) = split(payload, size)?;
        (content, payload) = (ether_type(header, size - 2), rest);
    }
}

fn split(bytes: &[u8], at: usize) -> Result<(&[u8], &[u8]), Skip> {
    bytes.split_at_checked(at).ok_or(Skip::CutShort)
}

fn ether_type(header: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([header[at], header[at + 1]])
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
