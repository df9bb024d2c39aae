//! IP reassembly, after RFC 791 and section 4.5 of RFC 8200.
//!
//! etherparse joins the fragments of one datagram. Its pool of datagrams has no bound on memory,
//! and lets a later datagram with the same identification overwrite an earlier one, so the pool
//! is ours.

use std::net::IpAddr;
use std::time::Duration;

use etherparse::defrag::IpDefragBuf;
use lru::LruCache;

use super::ip::{Fragment, IpPacket};
use crate::read::Skip;

/// Unfinished datagrams are given up, oldest first, to stay below this.
const MAX_MEMORY: usize = 16 << 20;
/// Roughly what keeping a datagram costs beside its bytes.
const OVERHEAD: usize = 512;
/// The default of Linux's `ipfrag_time`. After it, another datagram may reuse the identification.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The source, the destination, the identification and, for IPv4, the protocol.
type Key = (IpAddr, IpAddr, u32, Option<u8>);

pub(super) struct Reassembler {
    unfinished: LruCache<Key, Unfinished>,
    memory: usize,
    /// The fragments that are not part of a finished datagram, including those given up.
    pub(super) unused: u64,
}

struct Unfinished {
    buffer: IpDefragBuf,
    started: Duration,
    fragments: u64,
}

impl Default for Reassembler {
    fn default() -> Self {
        Self {
            unfinished: LruCache::unbounded(),
            memory: 0,
            unused: 0,
        }
    }
}

impl Reassembler {
    /// The whole payload, if this fragment completes it.
    pub(super) fn add(
        &mut self,
        ip: &IpPacket,
        fragment: &Fragment,
        time: Duration,
    ) -> Result<Option<Vec<u8>>, Skip> {
        let start = usize::from(fragment.offset.byte_offset());
        let end = start + ip.payload.len();
        if start == end || end > u16::MAX.into() || fragment.has_more && !end.is_multiple_of(8) {
            return Err(Skip::BadHeader);
        }
        let protocol = ip.source.is_ipv4().then_some(ip.protocol.0);
        let key = (ip.source, ip.destination, fragment.id, protocol);
        let earlier = self.unfinished.pop(&key);
        self.memory -= earlier.as_ref().map_or(0, Unfinished::memory);

        // A fragment that contradicts the earlier ones starts another datagram.
        let fits = |datagram: &Unfinished| {
            time.abs_diff(datagram.started) <= TIMEOUT
                && (datagram.has(start, ip.payload)
                    || datagram.has_room(start, end, fragment.has_more))
        };
        let mut datagram = earlier.filter(fits).unwrap_or_else(|| Unfinished {
            buffer: IpDefragBuf::new(ip.protocol, Vec::new(), Vec::new()),
            started: time,
            fragments: 0,
        });
        // A capture of several interfaces can hold one fragment twice.
        if !datagram.has(start, ip.payload) {
            let added = datagram
                .buffer
                .add(fragment.offset, fragment.has_more, ip.payload);
            added.map_err(|_| Skip::BadHeader)?;
            datagram.fragments += 1;
            self.unused += 1;
        }
        if datagram.buffer.is_complete() {
            self.unused -= datagram.fragments;
            return Ok(Some(datagram.buffer.take_bufs().0));
        }
        self.memory += datagram.memory();
        self.unfinished.push(key, datagram);
        while self.memory > MAX_MEMORY
            && let Some((_, oldest)) = self.unfinished.pop_lru()
        {
            self.memory -= oldest.memory();
        }
        Ok(None)
    }
}

impl Unfinished {
    fn memory(&self) -> usize {
        OVERHEAD + self.buffer.data().capacity()
    }

    fn sections(&self) -> impl Iterator<Item = (usize, usize)> {
        let sections = self.buffer.sections().iter();
        sections.map(|section| (section.start.into(), section.end.into()))
    }

    fn has(&self, start: usize, bytes: &[u8]) -> bool {
        let end = start + bytes.len();
        self.sections().any(|(from, to)| from <= start && end <= to)
            && self.buffer.data()[start..end] == *bytes
    }

    /// Whether a fragment falls into a gap, with nothing after the datagram's end.
    fn has_room(&self, start: usize, end: usize, has_more: bool) -> bool {
        self.buffer.end().is_none_or(|size| end <= size.into())
            && self
                .sections()
                .all(|(from, to)| to <= start || has_more && end <= from)
    }
}
