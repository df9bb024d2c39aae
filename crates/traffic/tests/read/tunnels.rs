//! Captures from tunnels, from mirroring, and from several interfaces at once.

use sigverify_traffic::{ReadOptions, Skip};

use crate::{read, read_with, transactions};
use sigverify_testkit::frames::*;

fn to_port(port: u16) -> ReadOptions {
    ReadOptions {
        ports: vec![port],
        ..ReadOptions::default()
    }
}

#[test]
fn every_tunnel_is_opened_and_the_port_is_the_inner_one() {
    let packets = transactions(3);
    for (kind, over_ipv6) in (0..TUNNELS).flat_map(|kind| [(kind, false), (kind, true)]) {
        let mut inner = vec![
            ipv4(UDP, &udp(9001, &packets[0])),
            ipv4(UDP, &udp(53, b"other")),
            ipv6(UDP, &udp(9001, &packets[1])),
        ];
        inner.extend(ipv4_fragments(7, &packets[2]));
        let mut frames = inner
            .iter()
            .map(|packet| tunnel(kind, over_ipv6, packet))
            .collect::<Vec<_>>();
        if !over_ipv6 {
            frames = frames.iter().flat_map(|frame| fragment(frame)).collect();
            // The inner fragments have the same addresses, so they need another identification.
            frames.iter_mut().for_each(|frame| frame[5] = 8);
        }
        let outcome = read_with(pcap(RAW, &frames), &to_port(9001));
        assert_eq!(outcome.payloads(), packets, "kind {kind}");
        assert_eq!(outcome.summary.skipped, [(Skip::OtherPort, 1)].into());
        assert_eq!(outcome.packets[0].source, "192.0.2.1:1234".parse().ok());
        assert_eq!(outcome.summary.hints, [""; 0]);
    }
    let vxlan = tunnel(0, false, &ipv4(UDP, &udp(9001, &packets[0])));
    read_with(pcap(RAW, &[vxlan]), &to_port(4789)).hints("the port inside a tunnel");
}

#[test]
fn a_frame_that_is_nested_too_deeply_or_cut_anywhere_is_counted() {
    let mut frames = vec![ipv4(UDP, &udp(9001, b"packet"))];
    for kind in [0, 4, 3, 11, 8] {
        frames.push(tunnel(kind, kind == 3, &frames[frames.len() - 1]));
    }
    let outcome = read(pcap(RAW, &frames));
    assert_eq!(outcome.payloads(), [b"packet"; 5]);
    assert_eq!(outcome.summary.skipped, [(Skip::BadHeader, 1)].into());

    for kind in 0..TUNNELS {
        let whole = tunnel(kind, false, &frames[0]);
        // The last four bytes may be only a check sequence.
        let cut = (1..whole.len() - 4)
            .map(|size| whole[..size].to_vec())
            .collect::<Vec<_>>();
        let skipped = read(pcap(RAW, &cut)).summary.skipped;
        assert_eq!(
            skipped,
            [(Skip::CutShort, cut.len() as u64)].into(),
            "kind {kind}"
        );
    }
}

#[test]
fn ordinary_datagrams_to_a_tunnels_port_stay_whole() {
    // Eight signatures, the first of which starts as a VXLAN header does.
    let mut lookalike = [&[8][..], &[0; 8 * 64], &[8, 0, 0, 8], &[0; 9 * 32], &[0]].concat();
    lookalike[1] = 1;
    let packets = [
        lookalike,
        transactions(1).remove(0),
        b"junk, not a header".to_vec(),
    ];
    for port in [4789, 6081, 8472] {
        let frames = packets
            .each_ref()
            .map(|packet| ipv4(UDP, &udp(port, packet)));
        assert_eq!(
            read_with(pcap(RAW, &frames), &to_port(port)).payloads(),
            packets
        );
    }
}

#[test]
fn skipped_frames_are_named_by_protocol() {
    let tcp = ipv4(6, &[0; 20]);
    let frames = [
        ethernet(&[0x0800], &tcp),
        ethernet(&[0x0800], &tunnel(0, false, &tcp)),
        ethernet(&[0x0806], &[0; 28]),
        ethernet(&[0x0800], &ipv4(50, &[0; 28])),
        ethernet(&[0x1234], &[0; 28]),
    ];
    let outcome = read(pcap(ETHERNET, &frames));
    assert_eq!(outcome.summary.skipped, [(Skip::NotUdp, 5)].into());
    outcome.hints("2 TCP, 1 ARP, 1 ESP, 1 of EtherType 0x1234");
    assert!(outcome.summary.warnings[0].contains("no packets found"));
}

#[test]
fn frames_seen_on_two_interfaces_are_told_from_repeats() {
    let packets = transactions(3)
        .iter()
        .map(|p| ipv4(UDP, &udp(9001, p)))
        .collect::<Vec<_>>();
    let cooked = |interface, packet: &[u8]| {
        [&[8, 0, 0, 0, 0, 0, 0, interface][..], &[0; 12], packet].concat()
    };
    let twice = |second: &dyn Fn(&[u8]) -> Vec<u8>| {
        let frames = packets
            .iter()
            .flat_map(|packet| [cooked(2, packet), second(packet)]);
        read(pcap(276, &frames.collect::<Vec<_>>()))
    };
    let on_a_bond = twice(&|packet| cooked(4, packet));
    assert_eq!(on_a_bond.payloads().len(), 6);
    on_a_bond.hints("3 of the packets look like doubled frames");
    twice(&|packet| cooked(2, &tunnel(4, false, packet))).hints("3 of the packets");
    assert!(twice(&|packet| cooked(2, packet)).summary.hints.is_empty());

    // The older cooked header does not name the interface.
    let frame = [&[0; 14][..], &[8, 0], &packets[0]].concat();
    let at = |seconds: [u32; 2]| read(timed_pcap(113, &seconds.map(|time| (time, frame.clone()))));
    at([0, 0]).hints("1 of the packets");
    assert!(at([0, 1]).summary.hints.is_empty());
}
