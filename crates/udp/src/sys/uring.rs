//! Receiving with io_uring: one multishot `recvmsg` for each socket.
//!
//! Task work is deferred, so the kernel copies datagrams only when this thread
//! asks, in batches, and never interrupts it. A flag in shared memory says whether
//! there is anything to ask for, so polling idle sockets takes no system call.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;
use std::{io, mem};

use io_uring::types::{CancelBuilder, Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode};
use sigverify_host::EventFd;

use super::buffer_ring::BufferRing;
use super::{NAME_SIZE, SharedSocket, empty_header, is_transient, parse_source, tolerate};
use crate::{Datagram, MAX_DATAGRAM};

/// A buffer holds an `io_uring_recvmsg_out`, the source address, and the payload.
#[repr(C)]
struct Prefix {
    name_length: u32,
    control_length: u32,
    payload_length: u32,
    flags: u32,
    name: [u8; NAME_SIZE],
}

pub(crate) struct UringReceiver {
    uring: IoUring,
    /// A request's user data is its socket's position here, or one past the end for
    /// the eventfd.
    sockets: Vec<Socket>,
    event_fd: EventFd,
    /// Requests that have not had their last completion.
    in_flight: usize,
    stopped: bool,
    /// Tells the kernel how much room to leave for the source address.
    template: Box<libc::msghdr>,
}

struct Socket {
    listener: SharedSocket,
    /// Each socket has buffers of its own, so that a flood on another socket can't use them up.
    buffers: BufferRing,
}

impl UringReceiver {
    pub(crate) fn new(listeners: &[SharedSocket], event_fd: &EventFd) -> io::Result<Self> {
        let requests = listeners.len() as u32 + 1;
        // The completion queue has room for every buffer's completion, and for the end of every
        // request.
        let completions = listeners.len() as u32 * u32::from(BufferRing::BUFFERS) + 4 * requests;
        let uring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(completions)
            .setup_clamp()
            .build(requests)?;
        let mut sockets = Vec::new();
        for (group, listener) in (0..=u16::MAX).zip(listeners.iter().cloned()) {
            let buffers = BufferRing::new(size_of::<Prefix>() + MAX_DATAGRAM);
            // SAFETY: no request exists until `Self` does, whose `drop` ends them all.
            unsafe { buffers.register(&uring, group)? };
            sockets.push(Socket { listener, buffers });
        }
        let mut template = Box::new(empty_header().msg_hdr);
        template.msg_namelen = NAME_SIZE as _;
        let mut receiver = Self {
            uring,
            sockets,
            event_fd: event_fd.clone(),
            in_flight: 0,
            stopped: false,
            template,
        };
        // The requests are only queued here. The first receive or wait submits them, so no datagram
        // is taken before then.
        (0..requests as usize).try_for_each(|request| receiver.arm(request))?;
        Ok(receiver)
    }

    /// Queues a multishot request: a socket's receive, or the poll of the eventfd.
    fn arm(&mut self, request: usize) -> io::Result<()> {
        let entry = match self.sockets.get(request) {
            Some(_) if self.stopped => return Ok(()),
            Some(socket) => {
                let descriptor = Fd(socket.listener.as_fd().as_raw_fd());
                opcode::RecvMsgMulti::new(descriptor, &*self.template, request as u16).build()
            }
            // A multishot poll is edge-triggered, so the eventfd never needs clearing.
            None => opcode::PollAdd::new(Fd(self.event_fd.as_fd().as_raw_fd()), libc::POLLIN as _)
                .multi(true)
                .build(),
        };
        let entry = entry.user_data(request as u64);
        // SAFETY: the template, buffers and descriptors live as long as `self`, whose
        // `drop` ends every request.
        unsafe { self.uring.submission().push(&entry) }.map_err(io::Error::other)?;
        self.in_flight += 1;
        Ok(())
    }

    pub(crate) fn receive(
        &mut self,
        max: usize,
        mut each: impl FnMut(Datagram<'_>),
    ) -> io::Result<usize> {
        let mut total = 0;
        while total < max {
            let completion = self.uring.completion().next();
            match completion {
                Some(completion) => total += usize::from(self.complete(&completion, &mut each)?),
                None if self.fetch_completions()? => {}
                None => break,
            }
        }
        Ok(total)
    }

    /// Deals with a completion, and returns whether it held a datagram.
    #[inline]
    fn complete(
        &mut self,
        completion: &cqueue::Entry,
        each: &mut impl FnMut(Datagram<'_>),
    ) -> io::Result<bool> {
        let request = completion.user_data() as usize;
        let ended = !cqueue::more(completion.flags());
        self.in_flight -= usize::from(ended);

        let mut delivered = false;
        if let Some(id) = cqueue::buffer_select(completion.flags()) {
            let buffers = &mut self.sockets[request].buffers;
            // SAFETY: this completion has made the buffer ours.
            let filled = unsafe { buffers.filled(id, completion.result().max(0) as usize) };
            if let Some(datagram) = parse(filled, request) {
                each(datagram);
                delivered = true;
            }
            buffers.give_back(id);
            buffers.publish();
        }
        if completion.result() < 0 {
            let error = io::Error::from_raw_os_error(-completion.result());
            if !is_transient(&error) {
                return Err(error);
            }
        }
        // Running out of buffers ends a request, and so does an empty datagram. Completions
        // come in order, so all of its buffers are back by now and the new one won't spin.
        if ended {
            self.arm(request)?;
        }
        Ok(delivered)
    }

    /// Enters the kernel if it has work to do, and returns whether anything completed.
    fn fetch_completions(&mut self) -> io::Result<bool> {
        let queue = self.uring.submission();
        let has_work = !queue.is_empty() || queue.taskrun() || queue.cq_overflow();
        drop(queue);
        if has_work {
            tolerate(self.uring.submit())?;
        }
        Ok(!self.uring.completion().is_empty())
    }

    pub(crate) fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        let timeout = Timespec::from(timeout);
        let arguments = SubmitArgs::new().timespec(&timeout);
        // Without `NO_IOWAIT`, an idle daemon shows up as a CPU stuck in I/O wait.
        let mut flags = EnterFlags::empty();
        flags.set(
            EnterFlags::NO_IOWAIT,
            self.uring.params().is_feature_no_iowait(),
        );
        let submitter = self.uring.submitter();
        tolerate(submitter.submit_with_args_and_flags(1, &arguments, flags)).map(drop)
    }

    pub(crate) fn stop_intake(&mut self) -> io::Result<()> {
        self.stopped = true;
        // A request that is only queued can't be cancelled, so submit them all first.
        self.uring.submit()?;
        (0..self.sockets.len()).try_for_each(|request| self.cancel(request))
    }

    /// Returns once the request can take nothing more.
    fn cancel(&self, request: usize) -> io::Result<()> {
        let timeout = Some(Timespec::new().sec(1));
        let target = CancelBuilder::user_data(request as u64);
        match self.uring.submitter().register_sync_cancel(timeout, target) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    fn end_all_requests(&mut self) -> io::Result<()> {
        if self.in_flight == self.uring.submission().len() {
            return Ok(()); // The kernel has seen none of them.
        }
        self.stop_intake()?;
        self.cancel(self.sockets.len())?;
        while self.in_flight > 0 {
            self.wait(Duration::from_secs(1))?;
            let completions = self.uring.completion();
            if completions.is_empty() {
                return Err(io::ErrorKind::TimedOut.into());
            }
            self.in_flight -= completions.filter(|c| !cqueue::more(c.flags())).count();
        }
        Ok(())
    }
}

impl Drop for UringReceiver {
    /// Closing the ring would end the requests too, but only some time later, and
    /// until then they would hold the buffers and keep the ports bound.
    fn drop(&mut self) {
        if self.end_all_requests().is_err() {
            for socket in self.sockets.drain(..) {
                mem::forget(socket.buffers);
            }
        }
    }
}

#[inline]
fn parse(filled: &[u8], listener: usize) -> Option<Datagram<'_>> {
    let (prefix, bytes) = filled.split_first_chunk::<{ size_of::<Prefix>() }>()?;
    // SAFETY: the sizes are equal, and any bytes make a valid `Prefix`.
    let prefix = unsafe { mem::transmute::<[u8; size_of::<Prefix>()], Prefix>(*prefix) };
    Some(Datagram {
        bytes,
        oversized: prefix.flags & libc::MSG_TRUNC as u32 != 0,
        source: parse_source(&prefix.name),
        listener,
    })
}
