//! pcap and pcapng files.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use sigverify_traffic::{Format, ReadOptions, Skip, Writer};

use crate::{gzip, read, read_with, transactions, zstd};
use sigverify_testkit::frames::*;

fn datagram(payload: &[u8]) -> Vec<u8> {
    ipv4(UDP, &udp(9001, payload))
}

fn capture_of(payloads: &[Vec<u8>]) -> Vec<u8> {
    pcap(
        RAW,
        &payloads
            .iter()
            .map(|payload| datagram(payload))
            .collect::<Vec<_>>(),
    )
}

#[test]
fn the_public_captures_give_tsharks_counts() {
    let Some(folder) = sigverify_testkit::public_data("captures") else {
        return;
    };
    for (name, datagrams, bytes) in [
        ("big-endian-nanosecond-no-udp.pcap", 0, 0),
        ("big-endian.pcapng", 4, 1144),
        ("mixed-endian-sections.pcapng", 2, 272),
        ("nanosecond.pcapng", 13, 170),
        ("eth-ipv4-fragments.pcap", 1, 4052),
        ("eth-ipv6-fragments.pcap", 3, 5528),
        ("eth-ipv4-year2039.pcap", 1, 56),
        ("eth-ipv6-routing-header.pcap", 2, 0),
        ("eth-vlan-mixed.pcap", 9, 378),
        ("linktype229-ipv6.pcap", 1, 29),
        ("raw-ipv4.pcap", 1, 29),
        ("null-ipv6-quic.pcap", 18, 4554),
        ("sll-ipv6.pcap", 24, 1248),
        ("sll2-ipv4.pcap", 2, 775),
    ] {
        let outcome = read(std::fs::read(folder.join(name)).unwrap());
        let payloads = outcome.payloads();
        assert_eq!(
            (payloads.len(), payloads.concat().len()),
            (datagrams, bytes),
            "{name}"
        );
        let hints = outcome.summary.hints.concat();
        assert_eq!(hints.contains("QUIC"), name.contains("quic"), "{name}");
        assert!(!hints.contains("GSO"), "{name}");
        let cut_short = outcome.summary.skipped.get(&Skip::CutShort);
        assert_eq!(cut_short, name.contains("sections").then_some(&6), "{name}");
    }
}

#[test]
fn what_is_written_is_read_back_plain_compressed_and_joined() {
    let mut payloads = transactions(3);
    payloads.extend([vec![], vec![0; 5], vec![9; 5000]]);
    let sources: [SocketAddr; 2] = ["192.0.2.7:70", "[2001:db8::7]:71"].map(|a| a.parse().unwrap());
    let time = |index| Duration::new(3_000_000_000, index as u32 * 1000);
    for format in Format::ALL {
        let mut file = Vec::new();
        let mut writer = Writer::new(&mut file, format).unwrap();
        for (index, payload) in payloads.iter().enumerate() {
            writer
                .write(time(index), sources[index % 2], sources[index / 3], payload)
                .unwrap();
        }
        for (index, packet) in read(&file).packets.iter().enumerate() {
            let is_capture = !matches!(format, Format::Text(_));
            assert_eq!(packet.time, is_capture.then_some(time(index)));
            assert_eq!(packet.source, is_capture.then_some(sources[index % 2]));
        }
        let skippable_frame = vec![0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 7];
        let pzstd = [skippable_frame, zstd(&file)].concat();
        for form in [gzip(&file), zstd(&file), gzip(&zstd(&file)), pzstd, file] {
            let outcome = read(form.repeat(2));
            assert_eq!(
                outcome.payloads(),
                [&payloads[..], &payloads].concat(),
                "{format:?}"
            );
            assert_eq!(outcome.summary.warnings, [""; 0]);
        }
    }
}

#[test]
fn an_error_of_the_output_keeps_its_kind() {
    struct Closes(usize);
    impl Write for Closes {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 = self.0.checked_sub(1).ok_or(io::ErrorKind::BrokenPipe)?;
            Ok(bytes.len().min(1))
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let address = "192.0.2.7:70".parse().unwrap();
    for (format, room) in Format::ALL
        .into_iter()
        .flat_map(|f| (0..200).map(move |room| (f, room)))
    {
        let result = Writer::new(Closes(room), format)
            .and_then(|mut writer| writer.write(Duration::ZERO, address, address, &[1; 200]));
        assert_eq!(
            result.unwrap_err().kind(),
            io::ErrorKind::BrokenPipe,
            "{format:?}"
        );
    }
}

fn frames_of_every_link_type() -> Vec<(u32, Vec<u8>)> {
    let v4 = datagram(b"payload");
    let v6 = ipv6(0, &options(UDP, &udp(9001, b"payload")));
    vec![
        (ETHERNET, ethernet(&[0x0800], &v4)),
        (ETHERNET, ethernet(&[0x8100, 0x86dd], &v6)),
        (ETHERNET, ethernet(&[0x88a8, 0x8100, 0x0800], &v4)),
        (ETHERNET, ethernet(&[0x8100, 0x8100, 0x0800], &v4)),
        (0, [&[30, 0, 0, 0], &v6[..]].concat()),
        (108, [&[0, 0, 0, 2], &v4[..]].concat()),
        (113, [&[0; 14][..], &[8, 0], &v4].concat()),
        (276, [&[0x86, 0xdd][..], &[0; 18], &v6].concat()),
        (RAW, v6.clone()),
        (12, v4.clone()),
        (228, v4),
        (229, v6),
    ]
}

#[test]
fn every_link_type_is_read() {
    let frames = frames_of_every_link_type();
    assert_eq!(
        read(pcapng(&frames)).payloads(),
        vec![b"payload"; frames.len()]
    );
    for (link_type, frame) in frames {
        let outcome = read(pcap(link_type, &[frame]));
        assert_eq!(outcome.payloads(), [b"payload"]);
        assert_eq!(outcome.packets[0].time, Some(Duration::from_nanos(500)));
    }
}

#[test]
fn an_unknown_link_type_is_named() {
    read(pcap(127, &[])).fails_with("link type 127 (IEEE802_11_RADIOTAP)");
    read(pcapng(&[(127, vec![0; 50])])).fails_with("link type 127");
    let mixed = read(pcapng(&[(127, vec![0; 50]), (RAW, datagram(b"kept"))]));
    assert_eq!(mixed.payloads(), [b"kept"]);
    assert_eq!(mixed.summary.skipped, [(Skip::UnknownLinkType, 1)].into());
    assert!(mixed.summary.warnings[0].contains("link type 127"));
}

#[test]
fn skipped_frames_are_counted_by_reason() {
    let mut bad_length = datagram(b"abc");
    bad_length[25] = 7;
    let packets = [
        datagram(b"kept"),
        ipv4(UDP, &udp(53, b"other")),
        ipv4(6, &[0; 20]),
        datagram(&[1; 100])[..60].to_vec(),
        ipv4_fragments(1, &[1; 500]).remove(0),
        bad_length,
    ];
    let mut frames = packets.map(|packet| ethernet(&[0x0800], &packet)).to_vec();
    frames.extend([ethernet(&[0x0806], &[0; 28]), vec![0; 5]]);
    let options = ReadOptions {
        ports: vec![8000, 9001],
        ..ReadOptions::default()
    };
    let outcome = read_with(pcap(ETHERNET, &frames), &options);
    assert_eq!(outcome.payloads(), [b"kept"]);
    let expected = [
        (Skip::NotUdp, 2),
        (Skip::OtherPort, 1),
        (Skip::CutShort, 2),
        (Skip::IncompleteFragment, 1),
        (Skip::BadHeader, 1),
    ];
    assert_eq!(outcome.summary.skipped, expected.into());
}

#[test]
fn fragments_are_joined_in_any_order() {
    let mut payloads = transactions(10);
    payloads.sort();
    for seed in 0..20 {
        let mut frames: Vec<_> = (0..)
            .zip(&payloads)
            .flat_map(|(id, payload)| match id % 2 {
                0 => ipv4_fragments(id.into(), payload),
                _ => ipv6_fragments(id, payload),
            })
            .collect();
        Rng::with_seed(seed).shuffle(&mut frames);
        frames.insert(0, frames[0].clone());
        let outcome = read(timed_pcap(
            RAW,
            &frames.into_iter().map(|f| (0, f)).collect::<Vec<_>>(),
        ));
        let mut joined = outcome.payloads();
        joined.sort();
        assert_eq!(joined, payloads);
        assert!(outcome.summary.skipped.is_empty());
    }
}

#[test]
fn a_reused_identification_does_not_mix_datagrams() {
    let (old, new) = (ipv4_fragments(7, &[1; 300]), ipv4_fragments(7, &[2; 300]));
    // One leftover collides with the new datagram; the other would fit, but is too old.
    for (leftover, later) in [(&old[0], 1), (&old[1], 31)] {
        let frames = [
            (0, leftover.clone()),
            (later, new[0].clone()),
            (later, new[1].clone()),
        ];
        let outcome = read(timed_pcap(RAW, &frames));
        assert_eq!(outcome.payloads(), [[2; 300]]);
        assert_eq!(
            outcome.summary.skipped,
            [(Skip::IncompleteFragment, 1)].into()
        );
    }
}

#[test]
fn the_oldest_unfinished_datagrams_make_way() {
    let piece = |id, index| (0, ipv4_fragments(id, &[id as u8; 300]).remove(index));
    let mut frames: Vec<_> = (0..30_000).map(|id| piece(id, 0)).collect();
    frames.extend([piece(0, 1), piece(29_999, 1)]);
    let outcome = read(timed_pcap(RAW, &frames));
    assert_eq!(outcome.payloads(), [[29_999_u16 as u8; 300]]);
    assert_eq!(
        outcome.summary.skipped,
        [(Skip::IncompleteFragment, 30_000)].into()
    );
}

#[test]
fn a_capture_that_ends_anywhere_yields_what_is_whole() {
    let frames = [b"one", b"two"].map(|payload| (RAW, datagram(payload)));
    for make in [pcapng, |frames: &[_]| timed_pcap(RAW, frames)] {
        let (first, both) = (make(&frames[..1]).len(), make(&frames));
        let mut warned = 0;
        for end in 4..both.len() {
            let outcome = read(&both[..end]);
            assert_eq!(outcome.payloads().len(), usize::from(end >= first));
            warned += usize::from(outcome.summary.warnings.concat().contains("truncated"));
        }
        // All but the ends between records, of which the pcapng file has six.
        assert!(
            warned >= both.len() - 4 - 6 && warned <= both.len() - 4 - 2,
            "{warned}"
        );
    }

    let payloads = transactions(600);
    for compress in [gzip, zstd] {
        let file = compress(&capture_of(&payloads));
        let outcome = read(&file[..file.len() * 3 / 4]);
        let whole = outcome.payloads();
        assert!(whole.len() > 300 && payloads.starts_with(&whole));
        assert!(outcome.summary.warnings[0].contains("truncated"));
    }
}

#[test]
fn an_absurd_length_is_refused() {
    let classic = [pcap(RAW, &[datagram(b"one")]), vec![0x7f; 16]].concat();
    let modern = [pcapng(&[(RAW, datagram(b"one"))]), vec![0x7c; 16]].concat();
    for file in [classic, modern] {
        let outcome = read(file);
        assert_eq!(outcome.packets.len(), 1);
        outcome.fails_with("frame 2: a record length of");
    }
}

#[test]
fn gso_messages_and_quic_get_a_hint() {
    let hints = |payloads: &[Vec<u8>]| read(capture_of(payloads)).summary.hints.concat();
    let valid = transactions(40);
    let short = valid.iter().min_by_key(|bytes| bytes.len()).unwrap();
    assert_eq!(hints(&valid), "");
    assert_eq!(hints(&[[&short[..], &[0]].concat(), vec![]]), "");
    assert!(hints(&[short.repeat(2)]).contains("GSO"));
    assert!(hints(&[vec![0xee; 12_000]]).contains("GSO"));
    assert_eq!(
        read(pcap(RAW, &ipv4_fragments(1, &[0xee; 5000])))
            .summary
            .hints,
        [""; 0]
    );
    assert!(hints(&[[&[0xc3, 0, 0, 0, 1, 8][..], &[0xaa; 1194]].concat()]).contains("encrypted"));
    assert!(hints(&vec![[0x45, 0xaa].repeat(150); 20]).contains("encrypted"));
}

#[test]
fn damage_never_panics_and_never_invents_bytes() {
    let mut frames = frames_of_every_link_type();
    let pieces = [ipv4_fragments(1, &[1; 210]), ipv6_fragments(1, &[1; 210])].concat();
    frames.extend(pieces.iter().map(|piece| (RAW, piece.clone())));
    let files = [pcapng(&frames), pcap(RAW, &pieces)];
    let mut rng = Rng::with_seed(3);
    for round in 0..6000 {
        let mut file = files[round % 2].clone();
        for _ in 0..rng.usize(1..6) {
            let at = rng.usize(4..file.len());
            file[at] = [0, 1, 8, 44, 60, 0xff, rng.u8(..)][rng.usize(..7)];
        }
        let bytes: usize = read(&file)
            .packets
            .iter()
            .map(|packet| packet.bytes.len())
            .sum();
        assert!(bytes < file.len());
    }
}
