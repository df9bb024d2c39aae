//! Captures, built byte by byte and without the crates that the reader uses.

pub const ETHERNET: u32 = 1;
pub const RAW: u32 = 101;
pub const UDP: u8 = 17;

/// A frame a second.
pub fn pcap(link_type: u32, frames: &[Vec<u8>]) -> Vec<u8> {
    let timed: Vec<_> = (0..).zip(frames.iter().cloned()).collect();
    timed_pcap(link_type, &timed)
}

pub fn timed_pcap(link_type: u32, frames: &[(u32, Vec<u8>)]) -> Vec<u8> {
    let mut file = words(&[0xa1b2_3c4d, 0x0002_0004, 0, 0, 65_535, link_type]);
    for (second, frame) in frames {
        file.extend(words(&[
            *second,
            500,
            frame.len() as u32,
            frame.len() as u32,
        ]));
        file.extend(frame);
    }
    file
}

/// An interface for each frame.
pub fn pcapng(frames: &[(u32, Vec<u8>)]) -> Vec<u8> {
    let mut file = block(0x0a0d_0d0a, words(&[0x1a2b_3c4d, 0x0001_0000, !0, !0]));
    for (interface, (link_type, frame)) in (0..).zip(frames) {
        let size = frame.len() as u32;
        file.extend(block(1, words(&[link_type << 16, 0])));
        file.extend(block(0x0bad_cafe, b"unknown".to_vec()));
        file.extend(block(
            6,
            [&words(&[interface, 0, 0, size, size]), &frame[..]].concat(),
        ));
    }
    file
}

fn block(kind: u32, mut body: Vec<u8>) -> Vec<u8> {
    body.resize(body.len().next_multiple_of(4), 0);
    let size = body.len() as u32 + 12;
    [words(&[kind, size]), body, words(&[size])].concat()
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

/// From port 1234.
pub fn udp(port: u16, payload: &[u8]) -> Vec<u8> {
    let header = [1234, port, payload.len() as u16 + 8, 0].map(u16::to_be_bytes);
    [header.as_flattened(), payload].concat()
}

/// From 192.0.2.1.
pub fn ipv4(protocol: u8, payload: &[u8]) -> Vec<u8> {
    ipv4_piece(protocol, 0, 0, payload)
}

fn ipv4_piece(protocol: u8, id: u16, flags_and_offset: u16, payload: &[u8]) -> Vec<u8> {
    let size = payload.len() as u16 + 20;
    let header = [
        0x4500,
        size,
        id,
        flags_and_offset,
        0x4000 | u16::from(protocol),
        0,
    ];
    [
        header.map(u16::to_be_bytes).as_flattened(),
        &[192, 0, 2, 1, 192, 0, 2, 2],
        payload,
    ]
    .concat()
}

pub fn ipv6(next_header: u8, payload: &[u8]) -> Vec<u8> {
    let size = (payload.len() as u16).to_be_bytes();
    [
        &[0x60, 0, 0, 0][..],
        &size,
        &[next_header, 64],
        &[0x20; 32],
        payload,
    ]
    .concat()
}

/// An IPv6 options header with nothing but padding.
pub fn options(next_header: u8, payload: &[u8]) -> Vec<u8> {
    [&[next_header, 0, 1, 4, 0, 0, 0, 0], payload].concat()
}

/// For each piece of 200 bytes: its offset, whether more follow, and its bytes.
fn pieces(whole: &[u8]) -> impl Iterator<Item = (u16, u16, &[u8])> {
    let offsets = (0..).step_by(200).zip(whole.chunks(200));
    offsets.map(|(offset, piece)| (offset as u16, u16::from(offset + 200 < whole.len()), piece))
}

pub fn ipv4_fragments(id: u16, payload: &[u8]) -> Vec<Vec<u8>> {
    pieces(&udp(9001, payload))
        .map(|(offset, more, piece)| ipv4_piece(UDP, id, more << 13 | (offset / 8), piece))
        .collect()
}

/// With an options header on either side of the fragment header.
pub fn ipv6_fragments(id: u8, payload: &[u8]) -> Vec<Vec<u8>> {
    pieces(&options(UDP, &udp(9001, payload)))
        .map(|(offset, more, piece)| {
            let [high, low] = (offset | more).to_be_bytes();
            ipv6(
                0,
                &options(44, &[&[60, 0, high, low, 0, 0, 0, id], piece].concat()),
            )
        })
        .collect()
}

/// `types` are the tags, if any, and then the EtherType. A check sequence follows the packet.
pub fn ethernet(types: &[u16], packet: &[u8]) -> Vec<u8> {
    let types: Vec<_> = types
        .iter()
        .map(|kind| kind.to_be_bytes().to_vec())
        .collect();
    [&[2; 12][..], &types.join(&[0, 7][..]), packet, &[0xcc; 4]].concat()
}

/// How many kinds [`tunnel`] has.
pub const TUNNELS: usize = 12;

/// An IP packet that carries the IP packet `inner` through a tunnel of one `kind`.
pub fn tunnel(kind: usize, over_ipv6: bool, inner: &[u8]) -> Vec<u8> {
    let (ether_type, ip_in_ip) = match inner[0] >> 4 {
        4 => (0x0800_u16, 4),
        _ => (0x86dd, 41),
    };
    let [high, low] = ether_type.to_be_bytes();
    let frame = &ethernet(&[0x8100, ether_type], inner)[..];
    let join = |header: &[u8], rest: &[u8]| [header, rest].concat();
    let over_udp = |port, header, rest| (UDP, udp(port, &join(header, rest)));
    let gre = |header: [u8; 4], more: &[u8], rest| (47, join(&join(&header, more), rest));
    // A sequence number, and a type III header that ends in these two bytes.
    let erspan_iii = |end: &[u8]| [&[0, 0, 0, 1, 0x20][..], &[0; 9], end].concat();
    let with_option = [1, 0, 0x65, 0x58, 0, 0, 42, 0, 1, 8, 1, 0];
    let (protocol, payload) = match kind {
        0 => over_udp(4789, &[0x08, 0, 0, 0, 0, 0, 42, 0], frame),
        1 => over_udp(8472, &[0x88, 0, 0, 7, 0, 0, 42, 0], frame),
        2 => over_udp(6081, &[0, 0, high, low, 0, 0, 42, 0], inner),
        3 => over_udp(6081, &with_option, frame),
        4 => gre([0, 0, high, low], &[], inner),
        5 => gre([0xb0, 0, high, low], &[7; 12], inner),
        6 => gre([0x20, 0, 0x65, 0x58], &[7; 4], frame),
        7 => gre([0, 0, 0x88, 0xbe], &[], frame),
        8 => gre([0x10, 0, 0x88, 0xbe], &[0x10; 12], frame),
        9 => gre(
            [0x10, 0, 0x22, 0xeb],
            &erspan_iii(&[0, 1, 7, 7, 7, 7, 7, 7, 7, 7]),
            frame,
        ),
        10 => gre([0x10, 0, 0x22, 0xeb], &erspan_iii(&[2 << 2, 0]), inner),
        _ => (ip_in_ip, inner.to_vec()),
    };
    if over_ipv6 {
        ipv6(60, &options(protocol, &payload))
    } else {
        ipv4(protocol, &payload)
    }
}

/// An IPv4 packet without options, in fragments.
pub fn fragment(packet: &[u8]) -> Vec<Vec<u8>> {
    pieces(&packet[20..])
        .map(|(offset, more, piece)| ipv4_piece(packet[9], 7, more << 13 | (offset / 8), piece))
        .collect()
}
