//! Receiving with `recvmmsg`.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;
use std::{io, ptr};

use sigverify_host::EventFd;

use super::{BUFFER_STRIDE, NAME_SIZE, SharedSocket, check, empty_header, parse_source, tolerate};
use crate::{Datagram, MAX_DATAGRAM};

/// Datagrams in one system call.
const BATCH: usize = 64;

#[derive(Clone)]
#[repr(C, align(64))]
struct Slot {
    name: [u8; NAME_SIZE],
    iovec: libc::iovec,
    payload: [u8; MAX_DATAGRAM],
}

const _: () = assert!(size_of::<Slot>() == BUFFER_STRIDE);

pub(crate) struct MmsgReceiver {
    listeners: Vec<SharedSocket>,
    next_listener: usize,
    /// The buffers, which must not be resized or mutably borrowed once `headers` points into them.
    slots: Vec<Slot>,
    headers: Vec<libc::mmsghdr>,
}

impl MmsgReceiver {
    pub(crate) fn new(listeners: &[SharedSocket]) -> Self {
        let empty_slot = Slot {
            name: [0; NAME_SIZE],
            iovec: libc::iovec {
                iov_base: ptr::null_mut(),
                iov_len: MAX_DATAGRAM,
            },
            payload: [0; MAX_DATAGRAM],
        };
        let mut slots = vec![empty_slot; BATCH];
        let mut headers = vec![empty_header(); BATCH];
        for (index, header) in headers.iter_mut().enumerate() {
            // SAFETY: `index` is within `slots`, to which no reference exists.
            unsafe {
                let slot = slots.as_mut_ptr().add(index);
                (*slot).iovec.iov_base = (&raw mut (*slot).payload).cast();
                header.msg_hdr.msg_name = (&raw mut (*slot).name).cast();
                header.msg_hdr.msg_iov = &raw mut (*slot).iovec;
            }
            header.msg_hdr.msg_namelen = NAME_SIZE as _;
            header.msg_hdr.msg_iovlen = 1;
        }
        Self {
            listeners: listeners.to_vec(),
            next_listener: 0,
            slots,
            headers,
        }
    }

    pub(crate) fn receive(
        &mut self,
        max: usize,
        mut each: impl FnMut(Datagram<'_>),
    ) -> io::Result<usize> {
        let mut total = 0;
        let mut emptied_in_a_row = 0;
        while total < max && emptied_in_a_row < self.listeners.len() {
            let listener = self.next_listener;
            self.next_listener = (listener + 1) % self.listeners.len();
            let wanted = BATCH.min(max - total);
            let count = self.fill_slots(listener, wanted)?;
            for (header, slot) in self.headers[..count].iter_mut().zip(&self.slots) {
                // The kernel has overwritten `msg_namelen` with the length of this datagram's
                // address, so restore it for the next call.
                header.msg_hdr.msg_namelen = NAME_SIZE as _;
                each(Datagram {
                    bytes: &slot.payload[..header.msg_len as usize],
                    oversized: header.msg_hdr.msg_flags & libc::MSG_TRUNC != 0,
                    source: parse_source(&slot.name),
                    listener,
                });
            }
            total += count;
            emptied_in_a_row = if count < wanted {
                emptied_in_a_row + 1
            } else {
                0
            };
        }
        Ok(total)
    }

    fn fill_slots(&mut self, listener: usize, wanted: usize) -> io::Result<usize> {
        let headers = &mut self.headers[..wanted];
        // SAFETY: each header points at the name, iovec and payload of its own slot, with
        // their true sizes, and `&mut self` rules out any reference to a slot.
        tolerate(check(unsafe {
            libc::recvmmsg(
                self.listeners[listener].as_fd().as_raw_fd(),
                headers.as_mut_ptr(),
                headers.len() as _,
                libc::MSG_DONTWAIT as _,
                ptr::null_mut(),
            )
        }))
    }

    pub(crate) fn wait(&self, event_fd: &EventFd, timeout: Duration) -> io::Result<()> {
        event_fd.poll(self.listeners.iter().map(AsFd::as_fd), timeout, |_| ())
    }

    pub(crate) fn stop_intake(&mut self) {
        self.listeners.clear();
    }
}
