//! Any bytes as an Ethernet frame: the AF_XDP parser finds the same datagram as a reader that is
//! built on etherparse, or both find none.

#![no_main]

use std::net::{IpAddr, SocketAddr};

use etherparse::checksum::Sum16BitWords;
use etherparse::{
    EtherType, Ethernet2Header, IpNumber, Ipv4HeaderSlice, Ipv6Header, SingleVlanHeader, UdpHeader,
};
use libfuzzer_sys::fuzz_target;
use sigverify_xdp::Datagram;

fuzz_target!(|frame: &[u8]| {
    compare(frame);
    compare_with_checksums(frame.to_vec());
});

fn compare(frame: &[u8]) {
    let ours = Datagram::parse(frame)
        .map(|datagram| (datagram.source, datagram.destination, datagram.bytes));
    assert_eq!(ours, expected(frame), "{frame:02x?}");
}

/// Random bytes seldom have a right checksum. So this writes each kind where it would stand,
/// whatever else is wrong with the frame.
fn compare_with_checksums(mut frame: Vec<u8>) -> Option<()> {
    let (ethertype, packet) = link_layer(&frame)?;
    let ip = frame.len() - packet.len();
    let (addresses, udp) = match ethertype {
        EtherType::IPV4 => (ip + 12, ip + 20),
        _ => (ip + 8, ip + 40),
    };
    let length = UdpHeader::from_slice(frame.get(udp..)?).ok()?.0.length;
    if ethertype == EtherType::IPV4 {
        frame[ip + 10..][..2].fill(0);
        let checksum = !sum(&[&frame[ip..udp]]);
        frame[ip + 10..][..2].copy_from_slice(&checksum.to_be_bytes());
        compare(&frame);
    }
    frame[udp + 6..][..2].fill(0);
    let partial = pseudo_header_sum(&frame[addresses..udp], length);
    let datagram = &frame[udp..frame.len().min(udp + usize::from(length))];
    let full = !sum(&[&partial.to_be_bytes(), datagram]);
    for checksum in [0, partial, full, full.wrapping_add(1)] {
        frame[udp + 6..][..2].copy_from_slice(&checksum.to_be_bytes());
        compare(&frame);
    }
    Some(())
}

/// The source, the destination and the payload.
fn expected(frame: &[u8]) -> Option<(SocketAddr, SocketAddr, &[u8])> {
    let (ethertype, packet) = link_layer(frame)?;
    let (source, destination, addresses, segment): (IpAddr, IpAddr, _, _) = match ethertype {
        EtherType::IPV4 => {
            let ip = Ipv4HeaderSlice::from_slice(packet).ok()?;
            let is_plain = ip.options().is_empty() && !ip.is_fragmenting_payload();
            require(is_plain && ip.protocol() == IpNumber::UDP && sum(&[ip.slice()]) == 0xffff)?;
            let segment = packet[20..].get(..ip.payload_len().ok()?.into())?;
            let (source, destination) = (ip.source().into(), ip.destination().into());
            (source, destination, &packet[12..20], segment)
        }
        EtherType::IPV6 => {
            let (ip, rest) = Ipv6Header::from_slice(packet).ok()?;
            require(ip.next_header == IpNumber::UDP)?;
            let segment = rest.get(..ip.payload_length.into())?;
            let (source, destination) = (ip.source.into(), ip.destination.into());
            (source, destination, &packet[8..40], segment)
        }
        _ => return None,
    };
    let (udp, rest) = UdpHeader::from_slice(segment).ok()?;
    let payload = rest.get(..udp.length.checked_sub(8)?.into())?;
    let partial = pseudo_header_sum(addresses, udp.length);
    let total = sum(&[&partial.to_be_bytes(), &udp.to_bytes(), payload]);
    require(match udp.checksum {
        0 => source.is_ipv4(),
        checksum => checksum == partial || total == 0xffff,
    })?;
    let (from, to) = (udp.source_port, udp.destination_port);
    Some(((source, from).into(), (destination, to).into(), payload))
}

/// What follows the Ethernet header and at most one VLAN tag.
fn link_layer(frame: &[u8]) -> Option<(EtherType, &[u8])> {
    let (ethernet, rest) = Ethernet2Header::from_slice(frame).ok()?;
    if ethernet.ether_type != EtherType::VLAN_TAGGED_FRAME {
        return Some((ethernet.ether_type, rest));
    }
    let (tag, rest) = SingleVlanHeader::from_slice(rest).ok()?;
    Some((tag.ether_type, rest))
}

fn pseudo_header_sum(addresses: &[u8], length: u16) -> u16 {
    sum(&[addresses, &[0, IpNumber::UDP.0], &length.to_be_bytes()])
}

/// The ones' complement sum. Only the last part may have an odd length.
fn sum(parts: &[&[u8]]) -> u16 {
    let sum = parts
        .iter()
        .fold(Sum16BitWords::new(), |sum, part| sum.add_slice(part));
    !u16::from_be(sum.ones_complement())
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}
