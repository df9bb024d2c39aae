//! Fixed storage for waiting packets.
//!
//! A packet is a chain of small chunks, so any mix of sizes fills the pool
//! without fragmenting it. The chunks freed last are used first, so without a
//! backlog the same few stay in the cache.

use sigverify_host::{on_huge_pages, prefetch};

pub(crate) const CHUNK: usize = 256;

/// The pool memory that a packet of this length takes.
pub(crate) fn footprint(len: usize) -> usize {
    len.next_multiple_of(CHUNK)
}

#[repr(align(64))]
struct Chunk([u8; CHUNK]);

/// A packet in the pool. It is not `Copy`, so it can be released only once.
#[derive(Debug)]
#[must_use]
pub(crate) struct PoolPacket {
    first: u32,
    len: u16,
}

impl PoolPacket {
    pub(crate) fn len(&self) -> usize {
        self.len.into()
    }
}

pub(crate) struct Pool {
    chunks: Box<[Chunk]>,
    /// For each chunk, the next one in its packet or in the list of free chunks.
    next: Box<[u32]>,
    first_free: u32,
    free_chunks: usize,
}

impl Pool {
    pub(crate) fn new(memory: usize) -> Self {
        let count = memory / CHUNK;
        Self {
            chunks: on_huge_pages(count, || Chunk([0; CHUNK])),
            next: (1..=count as u32).collect(),
            first_free: 0,
            free_chunks: count,
        }
    }

    pub(crate) fn memory(size: usize) -> usize {
        size / CHUNK * (CHUNK + size_of::<u32>())
    }

    pub(crate) fn size(&self) -> usize {
        self.chunks.len() * CHUNK
    }

    pub(crate) fn free(&self) -> usize {
        self.free_chunks * CHUNK
    }

    pub(crate) fn used(&self) -> usize {
        self.size() - self.free()
    }

    /// Copies a packet in. It must not be empty, and there must be room.
    #[inline]
    pub(crate) fn store(&mut self, bytes: &[u8]) -> PoolPacket {
        debug_assert!((1..=self.free()).contains(&bytes.len()));
        let first = self.first_free;
        for part in bytes.chunks(CHUNK) {
            let index = self.first_free as usize;
            self.chunks[index].0[..part.len()].copy_from_slice(part);
            self.first_free = self.next[index];
            self.free_chunks -= 1;
        }
        PoolPacket {
            first,
            len: bytes.len() as u16,
        }
    }

    /// The packet's bytes, in order.
    pub(crate) fn parts(&self, packet: &PoolPacket) -> impl Iterator<Item = &[u8]> {
        let (mut index, mut left) = (packet.first as usize, packet.len());
        std::iter::from_fn(move || {
            let part = (left > 0).then(|| &self.chunks[index].0[..left.min(CHUNK)])?;
            (index, left) = (self.next[index] as usize, left - part.len());
            Some(part)
        })
    }

    /// The packet's bytes in one piece, at the start of `buffer`.
    pub(crate) fn read<'a>(&self, packet: &PoolPacket, buffer: &'a mut [u8]) -> &'a [u8] {
        for (room, part) in buffer.chunks_mut(CHUNK).zip(self.parts(packet)) {
            room[..part.len()].copy_from_slice(part);
        }
        &buffer[..packet.len()]
    }

    /// Starts to fetch the packets into the cache.
    pub(crate) fn prefetch<'a>(&self, packets: impl Iterator<Item = &'a PoolPacket>) {
        let lines = packets
            .flat_map(|packet| self.parts(packet))
            .flat_map(|part| part.chunks(64));
        lines.for_each(|line| prefetch(&line[0]));
    }

    /// Starts to fetch into the cache what releasing the packet will write.
    pub(crate) fn prefetch_link(&self, packet: &PoolPacket) {
        prefetch(&self.next[packet.first as usize]);
    }

    pub(crate) fn release(&mut self, packet: PoolPacket) {
        let count = packet.len().div_ceil(CHUNK);
        let last = (1..count).fold(packet.first, |index, _| self.next[index as usize]);
        self.next[last as usize] = self.first_free;
        self.first_free = packet.first;
        self.free_chunks += count;
    }
}
