//! Packets laid end to end in one buffer that never grows.

use std::ops::Range;

/// Each packet comes with metadata of type `T`.
pub(crate) struct PacketBuffer<T> {
    bytes: Vec<u8>,
    entries: Vec<(Range<usize>, T)>,
}

impl<T> PacketBuffer<T> {
    pub(crate) fn new(bytes: usize, packets: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(bytes),
            entries: Vec::with_capacity(packets),
        }
    }

    pub(crate) fn memory(bytes: usize, packets: usize) -> usize {
        bytes + packets * size_of::<(Range<usize>, T)>()
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn has_room(&self, len: usize) -> bool {
        self.entries.len() < self.entries.capacity()
            && self.bytes.len() + len <= self.bytes.capacity()
    }

    /// Appends the packet made of `parts`, for which there must be room.
    #[inline(always)]
    pub(crate) fn push<'a>(&mut self, parts: impl IntoIterator<Item = &'a [u8]>, meta: T) {
        let start = self.bytes.len();
        for part in parts {
            debug_assert!(self.has_room(part.len()));
            self.bytes.extend_from_slice(part);
        }
        self.entries.push((start..self.bytes.len(), meta));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], &T)> {
        let entries = self.entries.iter();
        entries.map(|(range, meta)| (&self.bytes[range.clone()], meta))
    }

    /// Removes every packet, and gives it to `take`.
    pub(crate) fn drain(&mut self, mut take: impl FnMut(&[u8], T)) {
        for (range, meta) in self.entries.drain(..) {
            take(&self.bytes[range], meta);
        }
        self.bytes.clear();
    }

    /// Removes the packets that `keep` refuses, and closes the gaps.
    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        let mut end = 0;
        self.entries.retain_mut(|(range, meta)| {
            if !keep(meta) {
                return false;
            }
            if range.start != end {
                self.bytes.copy_within(range.clone(), end);
                *range = end..end + range.len();
            }
            end = range.end;
            true
        });
        self.bytes.truncate(end);
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
    }
}

/// Empties a list of borrows and keeps its allocation for the next batch's.
/// `T` and `U` should differ only in their lifetimes, so that the standard
/// library collects in place.
pub(crate) fn recycle<T, U>(mut list: Vec<T>) -> Vec<U> {
    list.clear();
    list.into_iter().map(|_| unreachable!()).collect()
}
