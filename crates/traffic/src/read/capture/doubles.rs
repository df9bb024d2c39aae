//! Noticing datagrams that were captured twice, on their way through two interfaces.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use pcap_file::DataLink;

use super::records::Frame;
use crate::read::Packet;

/// How many datagrams are remembered. The second copy follows at once, but other CPUs may
/// capture a few frames in between.
const RECENT: usize = 16;

/// Linux cooked v1 does not name the interface. There, a datagram that comes again within this
/// time is taken for a copy.
const MAX_GAP: Duration = Duration::from_micros(50);

/// Where a frame was seen: the interface in a pcapng file, the one in a Linux cooked header, and the tunnel depth.
type Place = (Option<u32>, Option<[u8; 4]>, u8);

#[derive(Default)]
pub(super) struct Doubles {
    recent: VecDeque<(u64, Place, Duration)>,
    pub(super) count: u64,
}

impl Doubles {
    pub(super) fn observe(&mut self, packet: &Packet, frame: &Frame, depth: u8) {
        let link_type = DataLink::from(frame.link_type);
        let is_cooked = matches!(link_type, DataLink::LINUX_SLL | DataLink::LINUX_SLL2);
        if !is_cooked && frame.interface.is_none() {
            // The capture is of a single interface.
            return;
        }
        let index = frame
            .bytes
            .get(4..8)
            .and_then(|index| index.try_into().ok());
        let index = index.filter(|_| link_type == DataLink::LINUX_SLL2);
        let (place, time) = (
            (frame.interface, index, depth),
            frame.time.unwrap_or_default(),
        );

        // Every transaction has a signature at one end, so hashing the two ends is enough.
        let mut blocks = packet.bytes.chunks(16);
        let ends = (blocks.next(), blocks.next_back(), blocks.next_back());
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((packet.source, ends));

        let is_copy = |&(other_hash, other_place, other_time): &(u64, Place, Duration)| {
            let at_once = link_type == DataLink::LINUX_SLL && time.abs_diff(other_time) < MAX_GAP;
            hash == other_hash && (place != other_place || at_once)
        };
        if let Some(position) = self.recent.iter().position(is_copy) {
            self.recent.remove(position);
            self.count += 1;
        } else {
            self.recent.truncate(RECENT - 1);
            self.recent.push_front((hash, place, time));
        }
    }
}
