//! Sending with `sendmmsg`, straight from the caller's buffers.

use std::io;
use std::marker::PhantomData;
use std::os::fd::AsRawFd;

use socket2::Socket;

use super::{check, empty_header};
use crate::gso::{Message, Segment};

/// The most messages that one `sendmmsg` takes.
const MAX_MESSAGES: usize = libc::UIO_MAXIOV as usize;

/// A control message that gives the segment size, `UDP_SEGMENT`.
#[repr(C)]
struct SegmentSize {
    header: libc::cmsghdr,
    size: u16,
}

impl SegmentSize {
    fn new(size: u16) -> Self {
        // SAFETY: a `cmsghdr` holds only integers, for which zero is valid.
        let mut header: libc::cmsghdr = unsafe { std::mem::zeroed() };
        header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<u16>()) as _;
        header.cmsg_level = libc::SOL_UDP;
        header.cmsg_type = libc::UDP_SEGMENT;
        Self { header, size }
    }
}

/// The arrays that `sendmmsg` reads, kept from batch to batch so as not to allocate.
pub(crate) struct SendBuffers {
    datagrams: Vec<libc::iovec>,
    gathered: Vec<libc::iovec>,
    controls: Vec<SegmentSize>,
    headers: Vec<libc::mmsghdr>,
}

// SAFETY: the pointers in these buffers are followed only through a `Batch`, which has just written
// them.
unsafe impl Send for SendBuffers {}

impl SendBuffers {
    pub(crate) fn with_capacity(datagrams: usize) -> Self {
        Self {
            datagrams: Vec::with_capacity(datagrams),
            gathered: Vec::with_capacity(datagrams),
            controls: Vec::with_capacity(datagrams),
            headers: Vec::with_capacity(datagrams),
        }
    }

    pub(crate) fn load<'a>(&mut self, datagrams: impl Iterator<Item = &'a [u8]>) -> Batch<'_, 'a> {
        self.headers.clear();
        self.datagrams.clear();
        self.datagrams.extend(datagrams.map(|bytes| libc::iovec {
            iov_base: bytes.as_ptr().cast_mut().cast(),
            iov_len: bytes.len(),
        }));
        Batch {
            buffers: self,
            datagrams: PhantomData,
        }
    }
}

/// Send buffers loaded with datagrams, which stay borrowed for as long as this lives.
pub(crate) struct Batch<'buffers, 'data> {
    buffers: &'buffers mut SendBuffers,
    datagrams: PhantomData<&'data [u8]>,
}

impl Batch<'_, '_> {
    /// The datagrams, in the order in which they were loaded.
    pub(crate) fn segments(&self) -> impl Iterator<Item = Segment> {
        let datagrams = self.buffers.datagrams.iter().enumerate();
        datagrams.map(|(index, datagram)| Segment {
            index,
            length: datagram.iov_len,
        })
    }

    /// Builds a header for each message.
    pub(crate) fn compose(&mut self, segments: &[Segment], messages: &[Message]) {
        let SendBuffers {
            datagrams,
            gathered,
            controls,
            headers,
        } = &mut *self.buffers;
        headers.clear();
        gathered.clear();
        gathered.extend(segments.iter().map(|segment| datagrams[segment.index]));
        controls.clear();
        let segment_size =
            |message: &Message| SegmentSize::new(segments[message.start].length as u16);
        controls.extend(messages.iter().map(segment_size));
        headers.extend(messages.iter().zip(&*controls).map(|(message, control)| {
            let iovecs = join_neighbours(&mut gathered[message.clone()]);
            let mut header = empty_header();
            header.msg_hdr.msg_iov = iovecs.as_ptr().cast_mut();
            header.msg_hdr.msg_iovlen = iovecs.len() as _;
            if message.len() > 1 {
                header.msg_hdr.msg_control = std::ptr::from_ref(control).cast_mut().cast();
                header.msg_hdr.msg_controllen = size_of::<SegmentSize>() as _;
            }
            header
        }));
    }

    /// Sends messages from number `first` on, and returns how many. An error
    /// concerns message `first`; sendmmsg(2) does not report a later message's.
    pub(crate) fn send(&mut self, socket: &Socket, first: usize) -> io::Result<usize> {
        let headers = &mut self.buffers.headers[first..];
        let count = headers.len().min(MAX_MESSAGES);
        // SAFETY: `compose` pointed the headers into vectors that have not changed since,
        // and those at datagrams that `self` borrows. The kernel writes only to the headers.
        check(unsafe {
            libc::sendmmsg(
                socket.as_raw_fd(),
                headers.as_mut_ptr(),
                count as _,
                libc::MSG_DONTWAIT as _,
            )
        })
    }
}

/// Merges iovecs that are adjacent in memory, since the kernel copies one long run faster.
fn join_neighbours(parts: &mut [libc::iovec]) -> &[libc::iovec] {
    let mut last = 0;
    for next in 1..parts.len() {
        let (run, part) = (parts[last], parts[next]);
        if run.iov_base.addr() + run.iov_len == part.iov_base.addr() {
            parts[last].iov_len += part.iov_len;
        } else {
            last += 1;
            parts[last] = part;
        }
    }
    &parts[..=last]
}
