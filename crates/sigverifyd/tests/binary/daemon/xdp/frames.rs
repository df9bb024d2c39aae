//! Odd and damaged frames, which the daemon must judge as the kernel does.

use etherparse::PacketBuilder;
use sigverify_testkit::send_frames;

use super::{Wire, taken};
use sigverify_harness::*;

const IP: usize = 14;
const UDP4: usize = IP + 20;
const UDP6: usize = IP + 40;

/// A valid frame from the far end's host 2 to the near end's port 9000.
pub fn frame(is_ipv6: bool, payload: &[u8]) -> Vec<u8> {
    let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 2], [2, 0, 0, 0, 0, 1]);
    let ipv6 = |host: u128| (0xfd09 << 112 | host).to_be_bytes();
    let packet = if is_ipv6 {
        ethernet.ipv6(ipv6(2), ipv6(1), 64)
    } else {
        ethernet.ipv4([10, 9, 0, 2], [10, 9, 0, 1], 64)
    };
    let mut frame = Vec::new();
    packet.udp(1234, 9000).write(&mut frame, payload).unwrap();
    frame
}

fn add(frame: &mut [u8], offset: usize, amount: i16) {
    let word = frame[offset..].first_chunk_mut().unwrap();
    *word = (u16::from_be_bytes(*word).wrapping_add_signed(amount)).to_be_bytes();
}

/// Drops the UDP checksum, makes the change, and mends the IP header's checksum.
fn change_ipv4(frame: &mut Vec<u8>, change: impl FnOnce(&mut Vec<u8>)) {
    frame[UDP4 + 6..][..2].fill(0);
    frame[IP + 10..][..2].fill(0);
    change(frame);
    let header = &frame[IP..][..4 * usize::from(frame[IP] & 15)];
    let sum = etherparse::checksum::Sum16BitWords::new().add_slice(header);
    frame[IP + 10..][..2].copy_from_slice(&sum.ones_complement().to_ne_bytes());
}

type Change = fn(&mut Vec<u8>);

/// Each case's name, whether it arrives, and what is done to a valid frame.
#[rustfmt::skip]
const IPV4_CASES: &[(&str, bool, Change)] = &[
    ("as it is", true, |_| ()),
    ("padded", true, |f| f.extend([7; 9])),
    ("no checksum", true, |f| change_ipv4(f, |_| ())),
    ("bytes after the datagram", true, |f| change_ipv4(f, |f| { f.push(7); add(f, IP + 2, 1) })),
    ("options", true, |f| change_ipv4(f, |f| { f.splice(UDP4..UDP4, [1; 4]); f[IP] += 1; add(f, IP + 2, 4) })),
    ("a tag for priority alone", true, |f| drop(f.splice(12..12, [0x81, 0, 0xe0, 0]))),
    ("another VLAN", false, |f| drop(f.splice(12..12, [0x81, 0, 0, 5]))),
    ("another host's MAC address", false, |f| f[5] = 9),
    ("a wrong IP checksum", false, |f| add(f, IP + 10, 1)),
    ("a wrong UDP checksum", false, |f| add(f, UDP4 + 6, 1)),
    ("a wrong version", false, |f| change_ipv4(f, |f| f[IP] = 0x55)),
    ("an IP length beyond the frame", false, |f| change_ipv4(f, |f| add(f, IP + 2, 1))),
    ("a UDP length beyond the IP length", false, |f| change_ipv4(f, |f| add(f, IP + 2, -1))),
    ("a UDP length below its header", false, |f| change_ipv4(f, |f| f[UDP4 + 4..][..2].copy_from_slice(&[0, 7]))),
    ("a first fragment", false, |f| change_ipv4(f, |f| f[IP + 6] = 0x20)),
    ("a last fragment", false, |f| change_ipv4(f, |f| { f[IP + 5] = 1; f[IP + 6] = 0x10 })),
    ("from loopback", false, |f| change_ipv4(f, |f| f[IP + 12] = 127)),
    ("from a multicast group", false, |f| change_ipv4(f, |f| f[IP + 12] = 224)),
    ("from the listener's address", false, |f| change_ipv4(f, |f| f[IP + 15] = 1)),
];

#[rustfmt::skip]
const IPV6_CASES: &[(&str, bool, Change)] = &[
    ("as it is", true, |_| ()),
    ("padded", true, |f| f.extend([7; 9])),
    ("bytes after the datagram", true, |f| { f.push(7); add(f, IP + 4, 1) }),
    ("an extension header", true, |f| { f.splice(UDP6..UDP6, [17, 0, 1, 4, 0, 0, 0, 0]); f[IP + 6] = 60; add(f, IP + 4, 8) }),
    ("no checksum", false, |f| f[UDP6 + 6..][..2].fill(0)),
    ("a wrong checksum", false, |f| add(f, UDP6 + 6, 1)),
    ("a wrong version", false, |f| f[IP] = 0x70),
    ("an IP length beyond the frame", false, |f| add(f, IP + 4, 1)),
    ("a UDP length beyond the IP length", false, |f| add(f, IP + 4, -1)),
    // Moving a word, or an amount between words, keeps the checksum right.
    ("from a multicast group", false, |f| { add(f, IP + 8, 0x200); add(f, UDP6, -0x200) }),
];

#[test]
fn the_same_frames_arrive_as_through_a_socket() {
    let cases = [(false, IPV4_CASES), (true, IPV6_CASES)];
    let cases = cases.map(|(ipv6, cases)| cases.iter().map(move |&case| (ipv6, case)));
    let cases = Vec::from_iter(cases.into_iter().flatten());
    let packets = valid(cases.len() as u64);
    let (mut frames, mut expected) = (Vec::new(), Vec::new());
    for (&(ipv6, (_, arrives, change)), packet) in cases.iter().zip(&packets) {
        frames.push(frame(ipv6, &packet.bytes));
        change(frames.last_mut().unwrap());
        expected.extend(arrives.then_some(&packet.bytes));
    }
    Wire::run(|wire| {
        for io in ["mmsg", "xdp"] {
            let flags = format!("--io {io} --listen 10.9.0.1:9000 --listen [fd09::1]:9000");
            let launch = Launch::to(&[&wire.validator]).args(&flags);
            let mut daemon = launch.set("udp.xdp_reserved_queues = 0").start();
            wire.far(|| send_frames("wire", &frames));
            for _ in &expected {
                let (bytes, _) = wire.validator.receive();
                let position = packets.iter().position(|packet| packet.bytes == bytes);
                let (ipv6, (name, arrives, _)) = cases[position.unwrap()];
                assert!(arrives, "{name} arrived by {io}; IPv6: {ipv6}");
            }
            if io == "xdp" {
                let metrics = daemon.settle(expected.len() + 10);
                assert_eq!(
                    [taken(&metrics, "received"), taken(&metrics, "invalid")],
                    [7, 10]
                );
            }
            daemon.stop();
            assert_eq!(daemon.logged("totals")["received"], expected.len(), "{io}");
        }
    });
}
