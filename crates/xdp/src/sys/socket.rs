//! An AF_XDP socket that only receives, with its own frames (the UMEM).
//!
//! A frame goes to the kernel through the fill ring, and comes back full through the receive
//! ring. It is ours from then until we put it in the fill ring again.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{io, slice};

use memmap2::{Advice, MmapMut, MmapRaw};
use rustix::net::xdp::{
    SocketAddrXdp, SocketAddrXdpFlags, XDP_PGOFF_RX_RING, XDP_UMEM_PGOFF_FILL_RING, XdpDesc,
    XdpOptionsFlags, XdpRingFlags, XdpUmemReg, XdpUmemRegFlags,
};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, sockopt};

use super::ring::Ring;

/// The smallest frame that the kernel allows.
pub(crate) const FRAME_SIZE: usize = 2048;

/// The longest Ethernet frame that fits, after the kernel's `XDP_PACKET_HEADROOM`.
pub(crate) const MAX_FRAME: usize = FRAME_SIZE - 256;

/// How many frames ahead of the one being read are fetched into the cache. Another CPU or the
/// device wrote them, so each would otherwise miss.
const PREFETCH_DISTANCE: u32 = 4;

pub(crate) struct Socket {
    descriptor: Arc<OwnedFd>,
    received: Ring<XdpDesc>,
    /// The fill ring has room for every frame, so it is never full.
    fill: Ring<u64>,
    frames: MmapRaw,
    ring_size: usize,
    is_zero_copy: bool,
}

impl Socket {
    /// `ring_size` is a power of two. The `spare` frames are used only with zero-copy.
    pub(crate) fn new(ring_size: usize, spare: usize) -> io::Result<Self> {
        let (family, flags) = (AddressFamily::XDP, SocketFlags::CLOEXEC);
        let socket = rustix::net::socket_with(family, SocketType::RAW, flags, None)?;
        let frames = MmapRaw::from(MmapMut::map_anon((ring_size + spare) * FRAME_SIZE)?);
        // If the kernel declines, small pages work too.
        let _ = frames.advise(Advice::HugePage);
        let umem = XdpUmemReg {
            addr: frames.as_mut_ptr() as u64,
            len: frames.len() as u64,
            chunk_size: FRAME_SIZE as u32,
            headroom: 0,
            flags: XdpUmemRegFlags::empty(),
            tx_metadata_len: 0,
        };
        let fill_size = (ring_size + spare).next_power_of_two() as u32;
        sockopt::set_xdp_umem_reg(&socket, umem)?;
        sockopt::set_xdp_rx_ring_size(&socket, ring_size as u32)?;
        sockopt::set_xdp_umem_fill_ring_size(&socket, fill_size)?;
        // The kernel insists on a completion ring, though nothing is sent.
        sockopt::set_xdp_umem_completion_ring_size(&socket, 1)?;
        let (offsets, descriptor) = (sockopt::xdp_mmap_offsets(&socket)?, socket.as_fd());
        // SAFETY: each ring has the size that was just set, and the kernel's type and offsets.
        let (received, fill) = unsafe {
            (
                Ring::map(descriptor, XDP_PGOFF_RX_RING, offsets.rx, ring_size as u32)?,
                Ring::map(descriptor, XDP_UMEM_PGOFF_FILL_RING, offsets.fr, fill_size)?,
            )
        };
        let mut socket = Self {
            descriptor: Arc::new(socket),
            received,
            fill,
            frames,
            ring_size,
            is_zero_copy: false,
        };
        socket.add_frames(0..ring_size);
        Ok(socket)
    }

    /// Binds the socket to a queue, which can succeed only once. Without `XDP_COPY`, the kernel
    /// tries zero-copy first.
    pub(crate) fn bind(&mut self, device: u32, queue: u32, may_zero_copy: bool) -> io::Result<()> {
        let mut flags = SocketAddrXdpFlags::XDP_USE_NEED_WAKEUP;
        flags.set(SocketAddrXdpFlags::XDP_COPY, !may_zero_copy);
        rustix::net::bind(&self.descriptor, &SocketAddrXdp::new(flags, device, queue))?;
        let options = sockopt::xdp_options(&self.descriptor)?;
        self.is_zero_copy = options.contains(XdpOptionsFlags::XDP_OPTIONS_ZEROCOPY);
        if self.is_zero_copy {
            self.add_frames(self.ring_size..self.frames.len() / FRAME_SIZE);
        }
        Ok(())
    }

    pub(crate) fn descriptor(&self) -> &Arc<OwnedFd> {
        &self.descriptor
    }

    pub(crate) fn is_zero_copy(&self) -> bool {
        self.is_zero_copy
    }

    /// Lends up to `max` waiting frames to `each`, and returns how many.
    #[inline]
    pub(crate) fn receive(&mut self, max: usize, mut each: impl FnMut(&[u8])) -> usize {
        let first = self.received.consumer().load(Relaxed);
        let waiting = self.received.producer().load(Acquire).wrapping_sub(first);
        let count = max.min(waiting as usize) as u32;
        let filled = self.fill.producer().load(Relaxed);
        let frame = |index: u32| {
            // SAFETY: `index` is below `waiting`, so the kernel has finished with this entry.
            let entry = unsafe { self.received.entry(first.wrapping_add(index)).read() };
            let (offset, length) = (entry.addr as usize, entry.len as usize);
            assert!(offset < self.frames.len() && offset % FRAME_SIZE + length <= FRAME_SIZE);
            // SAFETY: the range lies within a frame, which is ours until the fill ring's producer
            // moves.
            let bytes =
                unsafe { slice::from_raw_parts(self.frames.as_mut_ptr().add(offset), length) };
            (bytes, offset - offset % FRAME_SIZE)
        };
        (0..waiting.min(PREFETCH_DISTANCE)).for_each(|index| prefetch(frame(index).0));
        for index in 0..count {
            if index + PREFETCH_DISTANCE < waiting {
                prefetch(frame(index + PREFETCH_DISTANCE).0);
            }
            let (bytes, start) = frame(index);
            each(bytes);
            // SAFETY: the ring has room, and the kernel reads no entry beyond the producer.
            unsafe {
                self.fill
                    .entry(filled.wrapping_add(index))
                    .write(start as u64)
            };
        }
        if count > 0 {
            self.received
                .consumer()
                .store(first.wrapping_add(count), Release);
            self.fill
                .producer()
                .store(filled.wrapping_add(count), Release);
            self.wake_driver();
        }
        count as usize
    }

    /// Gives the kernel frames that it has never had.
    fn add_frames(&mut self, frames: Range<usize>) {
        let mut position = self.fill.producer().load(Relaxed);
        for frame in frames {
            // SAFETY: the ring has room, and the kernel reads no entry beyond the producer.
            unsafe { self.fill.entry(position).write((frame * FRAME_SIZE) as u64) };
            position = position.wrapping_add(1);
        }
        self.fill.producer().store(position, Release);
        self.wake_driver();
    }

    /// A zero-copy driver that ran out of frames sleeps until it is told of more.
    #[inline]
    fn wake_driver(&self) {
        let flags = self.fill.flags().map_or(0, |flags| flags.load(Relaxed));
        if flags & XdpRingFlags::XDP_RING_NEED_WAKEUP.bits() != 0 {
            // The call fails while the link is down, which is harmless since the driver then starts
            // afresh.
            let _ = rustix::net::recv(&self.descriptor, &mut [0; 0], RecvFlags::DONTWAIT);
        }
    }
}

#[inline]
fn prefetch(bytes: &[u8]) {
    bytes.iter().step_by(64).for_each(sigverify_host::prefetch);
}
