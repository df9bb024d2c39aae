//! AF_XDP's rings, in memory that is shared with the kernel.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU32;

use memmap2::{MmapOptions, MmapRaw};
use rustix::net::xdp::XdpRingOffset;

/// A ring with one producer and one consumer, one of which is the kernel. Their positions count
/// up for ever, and wrap.
pub(crate) struct Ring<T> {
    mapping: MmapRaw,
    offsets: XdpRingOffset,
    mask: u32,
    entries: PhantomData<T>,
}

impl<T> Ring<T> {
    /// # Safety
    /// The socket's ring at `page` must have these `offsets`, and `size` entries of type `T`.
    pub(crate) unsafe fn map(
        socket: BorrowedFd,
        page: u64,
        offsets: XdpRingOffset,
        size: u32,
    ) -> io::Result<Self> {
        let length = offsets.desc as usize + size as usize * size_of::<T>();
        let mut options = MmapOptions::new();
        Ok(Self {
            mapping: options
                .offset(page)
                .len(length)
                .map_raw(socket.as_raw_fd())?,
            offsets,
            mask: size - 1,
            entries: PhantomData,
        })
    }

    #[inline]
    pub(crate) fn producer(&self) -> &AtomicU32 {
        self.word(self.offsets.producer)
    }

    #[inline]
    pub(crate) fn consumer(&self) -> &AtomicU32 {
        self.word(self.offsets.consumer)
    }

    #[inline]
    pub(crate) fn flags(&self) -> Option<&AtomicU32> {
        self.offsets.flags.map(|offset| self.word(offset))
    }

    /// The entry at `position`. The producer's and the consumer's positions decide whether we or
    /// the kernel may use it.
    #[inline]
    pub(crate) fn entry(&self, position: u32) -> *mut T {
        let first = self
            .mapping
            .as_mut_ptr()
            .wrapping_add(self.offsets.desc as usize);
        first
            .cast::<T>()
            .wrapping_add((position & self.mask) as usize)
    }

    #[inline]
    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel's offsets are of aligned words in the mapping, which it too
        // accesses atomically.
        unsafe { AtomicU32::from_ptr(self.mapping.as_mut_ptr().add(offset as usize).cast()) }
    }
}
