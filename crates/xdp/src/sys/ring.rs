//! Memory that is shared with the kernel, and AF_XDP's rings in it.

use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU32;
use std::{io, ptr};

use rustix::net::xdp::XdpRingOffset;

pub(crate) struct Mapping {
    pub start: *mut u8,
    pub length: usize,
}

// SAFETY: a mapping owns its memory, which no thread has a special claim on.
unsafe impl Send for Mapping {}

impl Mapping {
    /// Zeroed memory, on huge pages where the kernel gives them.
    pub(crate) fn anonymous(length: usize) -> io::Result<Self> {
        let mapping = Self::new(length, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)?;
        // SAFETY: the range is this mapping's, and the advice leaves its contents alone.
        unsafe { libc::madvise(mapping.start.cast(), length, libc::MADV_HUGEPAGE) };
        Ok(mapping)
    }

    fn new(length: usize, flags: i32, descriptor: i32, offset: u64) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so nothing that exists is replaced.
        match unsafe {
            libc::mmap(
                ptr::null_mut(),
                length,
                access,
                flags,
                descriptor,
                offset as _,
            )
        } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self {
                start: start.cast(),
                length,
            }),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrows its owner.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}

/// A ring with one producer and one consumer, one of which is the kernel. Their positions count
/// up for ever, and wrap.
pub(crate) struct Ring<T> {
    mapping: Mapping,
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
        Ok(Self {
            mapping: Mapping::new(length, libc::MAP_SHARED, socket.as_raw_fd(), page)?,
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
        let first = self.mapping.start.wrapping_add(self.offsets.desc as usize);
        first
            .cast::<T>()
            .wrapping_add((position & self.mask) as usize)
    }

    #[inline]
    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel's offsets are of aligned words in the mapping, which it too
        // accesses atomically.
        unsafe { AtomicU32::from_ptr(self.mapping.start.add(offset as usize).cast()) }
    }
}
