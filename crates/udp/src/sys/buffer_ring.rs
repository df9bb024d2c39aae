//! Buffers that the kernel picks from as datagrams arrive.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::{io, slice};

use io_uring::IoUring;
use io_uring::types::BufRingEntry;

use super::BUFFER_STRIDE;

/// The ring must start on a page, and this is the largest page size in use.
const PAGE_ALIGNMENT: usize = 64 << 10;

/// A provided-buffer ring and its buffers, in one allocation.
///
/// Each buffer is either the kernel's, from [`Self::give_back`] until a completion
/// names it, or ours.
pub(crate) struct BufferRing {
    memory: NonNull<u8>,
    /// How much of each buffer the kernel may fill.
    buffer_size: u32,
    tail: u16,
}

impl BufferRing {
    pub(crate) const BUFFERS: u16 = 256;
    const ENTRIES_SIZE: usize = Self::BUFFERS as usize * size_of::<BufRingEntry>();
    const LAYOUT: Layout = match Layout::from_size_align(
        Self::ENTRIES_SIZE + Self::BUFFERS as usize * BUFFER_STRIDE,
        PAGE_ALIGNMENT,
    ) {
        Ok(layout) => layout,
        Err(_) => unreachable!(),
    };

    /// Makes a ring with all of its buffers on offer.
    pub(crate) fn new(buffer_size: usize) -> Self {
        assert!(buffer_size <= BUFFER_STRIDE);
        // SAFETY: the layout is not empty.
        let memory = NonNull::new(unsafe { alloc::alloc_zeroed(Self::LAYOUT) });
        let mut ring = Self {
            memory: memory.unwrap_or_else(|| alloc::handle_alloc_error(Self::LAYOUT)),
            buffer_size: buffer_size as u32,
            tail: 0,
        };
        (0..Self::BUFFERS).for_each(|id| ring.give_back(id));
        ring.publish();
        ring
    }

    /// Offers the buffers to the requests of `uring` that name `group`.
    ///
    /// # Safety
    /// `self` must not be dropped while such a request is in flight.
    pub(crate) unsafe fn register(&self, uring: &IoUring, group: u16) -> io::Result<()> {
        let (submitter, entries) = (uring.submitter(), self.entries() as u64);
        // SAFETY: the entries and buffers are valid for as long as the caller has promised.
        unsafe { submitter.register_buf_ring_with_flags(entries, Self::BUFFERS, group, 0) }
    }

    /// The first `length` bytes of a buffer.
    ///
    /// # Safety
    /// The buffer must be ours.
    #[inline]
    pub(crate) unsafe fn filled(&self, id: u16, length: usize) -> &[u8] {
        assert!(length <= BUFFER_STRIDE);
        // SAFETY: the range is inside the zeroed allocation. The kernel doesn't write to a
        // buffer that is ours, and it can't be given back during this borrow.
        unsafe { slice::from_raw_parts(self.buffer(id), length) }
    }

    /// Queues a buffer for the kernel, which sees it after [`Self::publish`].
    #[inline]
    pub(crate) fn give_back(&mut self, id: u16) {
        let position = usize::from(self.tail % Self::BUFFERS);
        // SAFETY: the position is inside the ring. With deferred task work the kernel reads
        // entries only during this thread's system calls, so not during this borrow.
        let entry = unsafe { &mut *self.entries().add(position) };
        entry.set_addr(self.buffer(id) as u64);
        entry.set_len(self.buffer_size);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
    }

    #[inline]
    pub(crate) fn publish(&mut self) {
        // SAFETY: `entries` is the start of a live, aligned ring.
        unsafe { BufRingEntry::publish_tail(self.entries(), self.tail) }
    }

    #[inline]
    fn entries(&self) -> *mut BufRingEntry {
        self.memory.as_ptr().cast()
    }

    #[inline]
    fn buffer(&self, id: u16) -> *const u8 {
        assert!(id < Self::BUFFERS);
        let offset = Self::ENTRIES_SIZE + usize::from(id) * BUFFER_STRIDE;
        self.memory.as_ptr().wrapping_add(offset)
    }
}

impl Drop for BufferRing {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout, and by the contract of `register`
        // the kernel is done with it.
        unsafe { alloc::dealloc(self.memory.as_ptr(), Self::LAYOUT) }
    }
}
