//! IP reassembly in bounded memory, after RFC 791 and section 4.5 of RFC 8200.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use super::ip::{Fragment, IpPacket};
use crate::read::Skip;

const MAX_DATAGRAM: usize = u16::MAX as usize;
/// Unfinished datagrams are given up, oldest first, to stay below this.
const MAX_MEMORY: usize = 16 << 20;
/// Roughly what keeping a fragment costs beside its bytes.
const FRAGMENT_OVERHEAD: usize = 512;
/// The default of Linux's `ipfrag_time`. After it, another datagram may reuse the identification.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The source, the destination, the identification and, for IPv4, the protocol.
type Key = (IpAddr, IpAddr, u32, Option<u8>);

#[derive(Default)]
pub(super) struct Reassembler {
    unfinished: HashMap<Key, Unfinished>,
    by_age: BTreeMap<u64, Key>,
    serial: u64,
    memory: usize,
    lost: u64,
}

#[derive(Default)]
struct Unfinished {
    serial: u64,
    started: Duration,
    /// By offset; they never overlap.
    pieces: BTreeMap<usize, Vec<u8>>,
    bytes: usize,
    size: Option<usize>,
}

impl Reassembler {
    /// The whole payload, if this fragment completes it.
    pub(super) fn add(
        &mut self,
        ip: &IpPacket,
        fragment: &Fragment,
        time: Option<Duration>,
    ) -> Result<Option<Vec<u8>>, Skip> {
        if ip.payload.is_empty() || fragment.offset + ip.payload.len() > MAX_DATAGRAM {
            return Err(Skip::BadHeader);
        }
        let protocol = ip.source.is_ipv4().then_some(ip.protocol.0);
        let key = (ip.source, ip.destination, fragment.id, protocol);
        let time = time.unwrap_or_default();
        if let Some(datagram) = self.unfinished.get(&key) {
            let fresh = time.abs_diff(datagram.started) <= TIMEOUT;
            if fresh && datagram.has(fragment, ip.payload) {
                return Ok(None);
            }
            if !fresh || !datagram.has_room(fragment, ip.payload) {
                self.abandon(key);
            }
        }

        self.serial += 1;
        let datagram = self.unfinished.entry(key).or_insert_with(|| {
            self.by_age.insert(self.serial, key);
            Unfinished {
                serial: self.serial,
                started: time,
                ..Unfinished::default()
            }
        });
        datagram.pieces.insert(fragment.offset, ip.payload.to_vec());
        datagram.bytes += ip.payload.len();
        self.memory += ip.payload.len() + FRAGMENT_OVERHEAD;
        if fragment.is_last {
            datagram.size = Some(fragment.offset + ip.payload.len());
        }
        if datagram.size == Some(datagram.bytes) {
            return Ok(Some(self.remove(key).concat()));
        }
        self.shrink_to(MAX_MEMORY);
        Ok(None)
    }

    /// Gives up on every unfinished datagram.
    pub(super) fn abandon_all(&mut self) {
        self.shrink_to(0);
    }

    /// How many fragments were given up since the last call.
    pub(super) fn take_lost(&mut self) -> u64 {
        std::mem::take(&mut self.lost)
    }

    fn shrink_to(&mut self, memory: usize) {
        while self.memory > memory
            && let Some((_, &oldest)) = self.by_age.first_key_value()
        {
            self.abandon(oldest);
        }
    }

    fn abandon(&mut self, key: Key) {
        self.lost += self.remove(key).len() as u64;
    }

    /// Forgets a datagram and returns its pieces in order.
    fn remove(&mut self, key: Key) -> Vec<Vec<u8>> {
        let Some(datagram) = self.unfinished.remove(&key) else {
            return Vec::new();
        };
        self.by_age.remove(&datagram.serial);
        self.memory -= datagram.bytes + datagram.pieces.len() * FRAGMENT_OVERHEAD;
        datagram.pieces.into_values().collect()
    }
}

impl Unfinished {
    /// A capture of several interfaces can see one fragment twice.
    fn has(&self, fragment: &Fragment, bytes: &[u8]) -> bool {
        self.pieces
            .get(&fragment.offset)
            .is_some_and(|piece| piece == bytes)
    }

    /// Whether the fragment falls into a gap. If not, it starts another
    /// datagram with the same identification.
    fn has_room(&self, fragment: &Fragment, bytes: &[u8]) -> bool {
        let end = fragment.offset + bytes.len();
        let overlaps = (self.pieces.range(..end).next_back())
            .is_some_and(|(offset, piece)| offset + piece.len() > fragment.offset);
        let beyond_the_end = self.size.is_some_and(|size| end > size);
        let ends_early = fragment.is_last && self.pieces.range(end..).next().is_some();
        !(overlaps || beyond_the_end || ends_early)
    }
}
