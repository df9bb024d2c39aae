//! Datagrams on their way to the socket, joined for GSO where their sizes allow.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};

use quinn_proto::Transmit;

use crate::Datagram;
use crate::socket::Socket;

/// About what one GSO message holds. Filling stops here, while the bytes are still in the cache.
const FULL_BYTES: usize = 60 << 10;

#[derive(Default)]
pub(crate) struct SendQueue {
    /// Each message, and where it starts in `bytes`.
    messages: VecDeque<(Transmit, usize)>,
    bytes: Vec<u8>,
}

impl SendQueue {
    pub(crate) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES
    }

    /// Joins the datagram to the last message if GSO can carry both: the segments
    /// must be of one size, except that the last may be shorter.
    pub(crate) fn push(
        &mut self,
        transmit: Transmit,
        bytes: &[u8],
        mtu: usize,
        max_segments: usize,
    ) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&bytes[..transmit.size]);
        if let Some((last, _)) = self.messages.back_mut()
            && let segment = last.segment_size.unwrap_or(last.size)
            // A probe for a larger MTU may be refused, so it travels alone.
            && (transmit.size..=mtu).contains(&segment)
            && last.size % segment == 0
            && last.size / segment < max_segments
            && (transmit.ecn, transmit.segment_size) == (last.ecn, None)
        {
            (last.size, last.segment_size) = (last.size + transmit.size, Some(segment));
        } else {
            self.messages.push_back((transmit, start));
        }
    }

    /// Sends messages until none is left or the socket's buffer is full, and returns how many
    /// datagrams that was.
    pub(crate) fn flush(&mut self, socket: &Socket) -> io::Result<usize> {
        let mut datagrams = 0;
        while let Some((message, start)) = self.messages.pop_front() {
            let datagram = Datagram::from_transmit(&message, &self.bytes[start..]);
            match socket.send(datagram, message.segment_size) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.messages.push_front((message, start));
                    return Ok(datagrams);
                }
                result => unless_fatal(result)?,
            }
            datagrams += message
                .size
                .div_ceil(message.segment_size.unwrap_or(message.size));
        }
        self.bytes.clear();
        Ok(datagrams)
    }
}

/// Only a closed port ends a connection. Any other error is a lost datagram, which QUIC recovers from.
pub(crate) fn unless_fatal<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() != ErrorKind::ConnectionRefused => Ok(T::default()),
        result => result,
    }
}
