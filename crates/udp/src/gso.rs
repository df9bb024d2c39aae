//! Grouping datagrams for UDP generic segmentation offload (`UDP_SEGMENT` in udp(7)).
//!
//! A GSO message crosses the network stack as one packet, and the kernel or the
//! device then splits it into segments of a given size. So its datagrams must all
//! have one length, except that the last may be shorter.

use std::ops::Range;

/// The kernel's original `UDP_MAX_SEGMENTS`, which every kernel with GSO accepts.
pub(crate) const MAX_SEGMENTS: usize = 64;

/// The `UDP_MAX_SEGMENTS` of newer kernels. A virtual machine's host may be older and silently drop
/// so long a message, so this is used on loopback only.
pub(crate) const MAX_LOOPBACK_SEGMENTS: usize = 128;

/// A message must fit one IP packet, with either version's headers.
const MAX_MESSAGE_BYTES: usize = 65_535 - 40 - 8;

/// A datagram to be sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    /// Its position in the caller's batch.
    pub index: usize,
    pub length: usize,
}

/// Consecutive segments that leave together. A message of one is a plain datagram.
pub(crate) type Message = Range<usize>;

/// Sorts by falling length, which puts equal lengths together and a shorter one after them.
pub(crate) fn sort(segments: &mut [Segment]) {
    segments.sort_unstable_by_key(|segment| {
        (u64::from(!(segment.length as u32)) << 32) | segment.index as u64
    });
}

/// Divides `segments`, in their order, into messages. A datagram longer than `max_size`
/// goes alone, since the kernel fragments plain datagrams but not GSO segments.
pub(crate) fn group(
    segments: &[Segment],
    max_size: usize,
    max_segments: usize,
) -> impl Iterator<Item = Message> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let message = start..start + first_message(&segments[start..], max_size, max_segments)?;
        start = message.end;
        Some(message)
    })
}

fn first_message(segments: &[Segment], max_size: usize, max_segments: usize) -> Option<usize> {
    let size = segments.first()?.length;
    if size == 0 || size > max_size {
        return Some(1);
    }
    let room = (MAX_MESSAGE_BYTES / size).clamp(1, max_segments);
    let segments = &segments[..segments.len().min(room)];
    let equal = segments
        .iter()
        .take_while(|segment| segment.length == size)
        .count();
    // An empty last segment would add no bytes, so the kernel would not send it.
    let fits_last = |segment: &Segment| (1..size).contains(&segment.length);
    Some(equal + usize::from(segments.get(equal).is_some_and(fits_last)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(lengths: &[usize], max_size: usize) -> Vec<Vec<usize>> {
        let numbered = lengths.iter().copied().enumerate();
        let mut segments: Vec<Segment> = numbered
            .map(|(index, length)| Segment { index, length })
            .collect();
        sort(&mut segments);
        group(&segments, max_size, MAX_SEGMENTS)
            .map(|message| {
                segments[message]
                    .iter()
                    .map(|segment| segment.length)
                    .collect()
            })
            .collect()
    }

    #[test]
    fn equal_lengths_share_a_message_and_the_rest_go_in_pairs() {
        let messages = plan(&[215, 900, 215, 300, 100, 215, 700, 500], 1472);
        let expected: [&[usize]; 3] = [&[900, 700], &[500, 300], &[215, 215, 215, 100]];
        assert_eq!(messages, expected);
    }

    #[test]
    fn empty_datagrams_and_those_above_the_mtu_go_alone() {
        let messages = plan(&[0, 4096, 1472, 0, 4096, 1473, 1472], 1472);
        let expected: [&[usize]; 6] = [&[4096], &[4096], &[1473], &[1472, 1472], &[0], &[0]];
        assert_eq!(messages, expected);
    }

    #[test]
    fn messages_stay_within_the_kernels_limits() {
        let sizes = |lengths: &[usize]| -> Vec<usize> {
            plan(lengths, 65_507).iter().map(Vec::len).collect()
        };
        assert_eq!(sizes(&[215; 130]), [64, 64, 2]);
        assert_eq!(sizes(&[4096; 20]), [15, 5]);
        assert_eq!(sizes(&[65_507; 2]), [1, 1]);
    }
}
