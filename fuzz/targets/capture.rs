//! Input that starts as a capture is read as one. Any other is a recipe for a
//! capture, whose datagrams must come back exactly, and which is then damaged.

#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use sigverify_fuzz::{in_pieces, is_capture, read};
use sigverify_testkit::frames::{self, ETHERNET, RAW, UDP};
use sigverify_traffic::{ReadOptions, Skip};

const PORT: u16 = 9001;

fuzz_target!(|input: &[u8]| {
    if is_capture(input) {
        check_any_capture(input);
    } else {
        let _ = follow_recipe(&mut Unstructured::new(input));
    }
});

fn check_any_capture(file: &[u8]) {
    let options = ReadOptions::default();
    let whole = read(file, &options);
    assert_eq!(read(&in_pieces(file), &options), whole);

    let start = read(&file[..(file.len() * 3 / 4).max(4)], &options);
    assert!(whole.packets.starts_with(&start.packets));

    // A port filter only leaves packets out, and counts each.
    let ports = vec![PORT];
    let filtered = read(file, &ReadOptions { ports, ..options });
    let mut rest = whole.packets.iter();
    assert!(
        filtered
            .packets
            .iter()
            .all(|kept| rest.any(|packet| packet == kept))
    );
    let [all, same] = [whole, filtered]
        .map(|outcome| outcome.summary.packets + outcome.summary.skipped.values().sum::<u64>());
    assert_eq!(all, same);
}

/// A datagram, and the IP packets of it that have not been captured yet.
struct Datagram {
    payload: Vec<u8>,
    waiting: Vec<Vec<u8>>,
    captured: Vec<Vec<u8>>,
}

fn datagram(recipe: &mut Unstructured, id: u8) -> Result<Datagram> {
    let size = recipe.int_in_range(0..=1500)?;
    let payload: Vec<_> = (0..size).map(|at| (at % 251) as u8 ^ id).collect();
    let udp = frames::udp(PORT, &payload);
    let mut waiting = match recipe.choose_index(5)? {
        0 => frames::ipv4_fragments(id.into(), &payload),
        1 => frames::ipv6_fragments(id, &payload),
        2 => vec![frames::ipv4(UDP, &udp)],
        3 => vec![frames::ipv6(UDP, &udp)],
        _ => vec![frames::ipv6(0, &frames::options(UDP, &udp))],
    };
    for _ in 0..recipe.int_in_range(0..=4)? {
        let (kind, over_ipv6) = (recipe.choose_index(frames::TUNNELS)?, recipe.arbitrary()?);
        for packet in &mut waiting {
            *packet = frames::tunnel(kind, over_ipv6, packet);
        }
    }
    Ok(Datagram {
        payload,
        waiting,
        captured: Vec::new(),
    })
}

/// A link type, and the packet in a frame of it.
fn frame(link: usize, packet: &[u8]) -> (u32, Vec<u8>) {
    let (ether_type, family) = match packet[0] >> 4 {
        4 => (0x0800_u16, 2),
        _ => (0x86dd, 30),
    };
    let type_bytes = &ether_type.to_be_bytes()[..];
    let tagged = [0x88a8, 0x8100, ether_type];
    match link {
        0 => (RAW, packet.into()),
        1 => (ETHERNET, frames::ethernet(&[ether_type], packet)),
        2 => (ETHERNET, frames::ethernet(&tagged, packet)),
        3 => (113, [&[0; 14], type_bytes, packet].concat()),
        4 => (276, [type_bytes, &[0; 18], packet].concat()),
        _ => (0, [&[family, 0, 0, 0], packet].concat()),
    }
}

/// Interleaves the fragments of a few datagrams, some in tunnels, with repeats and losses.
fn follow_recipe(recipe: &mut Unstructured) -> Result<()> {
    let link = recipe.choose_index(6)?;
    let is_pcapng: bool = recipe.arbitrary()?;
    let mut unfinished = (0..recipe.int_in_range(1..=4)?)
        .map(|id| datagram(recipe, id))
        .collect::<Result<Vec<_>>>()?;

    let (mut captured, mut expected) = (Vec::new(), Vec::new());
    for _ in 0..recipe.int_in_range(1..=40)? {
        let Ok(chosen) = recipe.choose_index(unfinished.len()) else {
            break;
        };
        let datagram = &mut unfinished[chosen];
        if recipe.arbitrary()? && !datagram.captured.is_empty() {
            captured.push(frame(link, recipe.choose(&datagram.captured)?));
            continue;
        }
        let next = recipe.choose_index(datagram.waiting.len())?;
        let packet = datagram.waiting.remove(next);
        captured.push(frame(link, &packet));
        datagram.captured.push(packet);
        if datagram.waiting.is_empty() {
            expected.push(unfinished.remove(chosen).payload);
        }
    }

    let mut file = if is_pcapng {
        frames::pcapng(&captured)
    } else {
        let link_type = captured[0].0;
        let at_once: Vec<_> = captured.into_iter().map(|(_, frame)| (0, frame)).collect();
        frames::timed_pcap(link_type, &at_once)
    };
    let outcome = read(&file, &ReadOptions::default());
    assert_eq!(outcome.payloads(), expected);
    let lost = unfinished.iter().map(|datagram| datagram.captured.len());
    let lost = lost.sum::<usize>() as u64;
    let skipped = (lost > 0).then_some((Skip::IncompleteFragment, lost));
    assert_eq!(outcome.summary.skipped, skipped.into_iter().collect());

    while !recipe.is_empty() {
        let at = recipe.int_in_range(4..=file.len() - 1)?;
        file[at] = recipe.arbitrary()?;
    }
    check_any_capture(&file);
    Ok(())
}
