//! The host's devices and addresses, from rtnetlink(7). Unlike sysfs, it answers for the
//! caller's own network namespace.

use std::io;
use std::iter::from_fn;
use std::net::IpAddr;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

// From linux/if_link.h.
const IFLA_VLAN_ID: u16 = 1;
const IFLA_VLAN_PROTOCOL: u16 = 5;
const IFLA_XDP_PROG_ID: u16 = 4;

/// The sizes of `nlmsghdr`, `ifinfomsg` and `ifaddrmsg`.
const MESSAGE_HEADER: usize = 16;
const LINK_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;

/// A network device.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub index: u32,
    pub name: String,
    /// As in `ip link add type KIND`; empty for a physical device.
    pub kind: String,
    pub is_loopback: bool,
    pub mtu: u32,
    /// `None` unless it is an Ethernet device.
    pub mac: Option<[u8; 6]>,
    /// The device beneath it, if that is in this namespace.
    pub parent: Option<u32>,
    /// The bond or bridge that it belongs to.
    pub master: Option<u32>,
    /// Its 802.1Q identifier, if it is such a VLAN.
    pub vlan: Option<u16>,
    /// The ID of its XDP program.
    pub program: Option<u32>,
}

pub(crate) fn links() -> io::Result<Vec<Link>> {
    dump(libc::RTM_GETLINK, LINK_HEADER, |header, attributes| {
        let get = |kind| attribute(attributes, kind);
        let number = |kind| Some(u32::from_ne_bytes(field(get(kind)?, 0)?));
        let info = |kind| attribute(get(libc::IFLA_LINKINFO)?, kind);
        let kind = info(libc::IFLA_INFO_KIND).map(text).unwrap_or_default();
        let vlan = info(libc::IFLA_INFO_DATA).filter(|data| {
            kind == "vlan"
                && attribute(data, IFLA_VLAN_PROTOCOL) == Some(&crate::frame::ETHERTYPE_VLAN)
        });
        let nested = |outer: Option<_>, kind| attribute(outer?, kind);
        let hardware = u16::from_ne_bytes(field(header, 2)?);
        Some(Link {
            index: u32::from_ne_bytes(field(header, 4)?),
            name: text(get(libc::IFLA_IFNAME)?),
            is_loopback: hardware == libc::ARPHRD_LOOPBACK,
            mtu: number(libc::IFLA_MTU)?,
            mac: get(libc::IFLA_ADDRESS)
                .filter(|_| hardware == libc::ARPHRD_ETHER)
                .and_then(|address| field(address, 0)),
            parent: number(libc::IFLA_LINK).filter(|_| get(libc::IFLA_LINK_NETNSID).is_none()),
            master: number(libc::IFLA_MASTER),
            vlan: nested(vlan, IFLA_VLAN_ID).and_then(|id| field(id, 0).map(u16::from_ne_bytes)),
            program: nested(get(libc::IFLA_XDP), IFLA_XDP_PROG_ID)
                .and_then(|id| field(id, 0).map(u32::from_ne_bytes)),
            kind,
        })
    })
}

/// Each address, with the index of its device.
pub(crate) fn addresses() -> io::Result<Vec<(IpAddr, u32)>> {
    dump(libc::RTM_GETADDR, ADDRESS_HEADER, |header, attributes| {
        // On a point-to-point link `IFA_ADDRESS` is the peer's address, so `IFA_LOCAL` comes first.
        let bytes = attribute(attributes, libc::IFA_LOCAL)
            .or_else(|| attribute(attributes, libc::IFA_ADDRESS))?;
        let address = match header[0].into() {
            libc::AF_INET => IpAddr::from(field::<4>(bytes, 0)?),
            libc::AF_INET6 => IpAddr::from(field::<16>(bytes, 0)?),
            _ => return None,
        };
        Some((address, u32::from_ne_bytes(field(header, 4)?)))
    })
}

/// Asks for every object of a kind, and gives `parse` the header and the attributes of each.
fn dump<T>(
    request: u16,
    header_size: usize,
    parse: impl Fn(&[u8], &[u8]) -> Option<T>,
) -> io::Result<Vec<T>> {
    let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let socket = rustix::net::socket_with(family, SocketType::RAW, flags, None)?;
    let mut message = vec![0; MESSAGE_HEADER + header_size];
    message[..4].copy_from_slice(&((MESSAGE_HEADER + header_size) as u32).to_ne_bytes());
    message[4..6].copy_from_slice(&request.to_ne_bytes());
    message[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    rustix::net::send(&socket, &message, SendFlags::empty())?;

    let (mut objects, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        let receive = || rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty());
        let (length, _) = rustix::io::retry_on_intr(receive)?;
        let length_of = |message: &[u8]| Some(u32::from_ne_bytes(field(message, 0)?) as usize);
        for message in records(&buffer[..length], MESSAGE_HEADER, length_of) {
            let body = &message[MESSAGE_HEADER..];
            match i32::from(u16::from_ne_bytes([message[4], message[5]])) {
                libc::NLMSG_DONE | libc::NLMSG_ERROR => {
                    return match field(body, 0).map_or(0, i32::from_ne_bytes) {
                        0 => Ok(objects),
                        error => Err(io::Error::from_raw_os_error(-error)),
                    };
                }
                _ => objects.extend(
                    body.split_at_checked(header_size)
                        .and_then(|(header, attributes)| parse(header, attributes)),
                ),
            }
        }
    }
}

/// The value of the first attribute of this kind.
fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let length_of = |record: &[u8]| Some(u16::from_ne_bytes(field(record, 0)?).into());
    let kind_of = |record: &[u8]| u16::from_ne_bytes([record[2], record[3]]);
    records(attributes, 4, length_of)
        .find(|record| kind_of(record) & libc::NLA_TYPE_MASK as u16 == kind)
        .map(|record| &record[4..])
}

/// Messages and attributes both begin with their length, and are padded to four bytes.
fn records(
    mut bytes: &[u8],
    header_size: usize,
    length_of: impl Fn(&[u8]) -> Option<usize>,
) -> impl Iterator<Item = &[u8]> {
    from_fn(move || {
        let record = bytes.get(..length_of(bytes).filter(|&length| length >= header_size)?)?;
        bytes = bytes
            .get(record.len().next_multiple_of(4)..)
            .unwrap_or_default();
        Some(record)
    })
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// A C string, with anything unprintable escaped.
pub(crate) fn text(bytes: &[u8]) -> String {
    let mut parts = bytes.split(|&byte| byte == 0);
    parts.next().unwrap_or_default().escape_ascii().to_string()
}
