//! Packs whole transactions into datagrams.
//!
//! quinn fills each datagram to the brim, and so splits the stream that comes
//! last. Firedancer acknowledges and drops a stream's tail that arrives before its
//! head. So streams wait here, and quinn is given one datagram's worth at a time.

use std::collections::VecDeque;
use std::slice;
use std::time::Instant;

use bytes::Bytes;
use quinn_proto::{Connection, StreamId, WriteError};

use super::send_queue::SendQueue;

/// The longest short header, and the authentication tag.
const PACKET_OVERHEAD: usize = 1 + 20 + 4 + 16;

/// The type, ID and length of a STREAM frame, for the first 2^28 streams.
const FRAME_OVERHEAD: usize = 1 + 4 + 2;

/// Room for an ACK frame. It also covers the longer IDs of later streams.
const ACK_ROOM: usize = 28;

/// quinn is given about this much at once of streams that need several datagrams anyway.
const LONG_STREAMS_AT_ONCE: usize = 32 << 10;

#[derive(Default)]
pub struct Packer {
    /// Streams that are open, and the bytes that quinn has not been given yet.
    waiting: VecDeque<(StreamId, Bytes)>,
    /// At least this much of what quinn was given has not left in a datagram.
    unsent: usize,
    /// Whether the peer's flow control holds up the first of those waiting.
    pub is_blocked: bool,
    buffer: Vec<u8>,
}

impl Packer {
    pub fn push(&mut self, id: StreamId, transaction: &[u8]) {
        (self.waiting).push_back((id, Bytes::copy_from_slice(transaction)));
    }

    /// Call it when a stream is reset, since its bytes will then never leave.
    pub fn forget_unsent(&mut self) {
        self.unsent = 0;
    }

    /// Moves datagrams to `queue` until that is full, or quinn may send no more.
    pub fn fill(
        &mut self,
        quic: &mut Connection,
        queue: &mut SendQueue,
        max_segments: usize,
        now: Instant,
    ) {
        let mtu = usize::from(quic.current_mtu());
        while !queue.is_full() {
            self.buffer.clear();
            let Some(transmit) = quic.poll_transmit(now, max_segments, &mut self.buffer) else {
                if self.unsent == 0 && self.write_next(quic, mtu) {
                    continue;
                }
                return;
            };
            let (size, is_probe) = (
                transmit.size,
                transmit.segment_size.is_none() && transmit.size > mtu,
            );
            queue.push(transmit, &self.buffer, mtu, max_segments);
            // A datagram that holds all that was unsent, and has room left, shows that quinn has no more.
            let was_all = (1..size).contains(&self.unsent) && size + ACK_ROOM < mtu;
            self.unsent = self.unsent.saturating_sub(if is_probe { 0 } else { size });
            if was_all {
                self.write_next(quic, mtu);
            }
        }
    }

    /// Gives quinn the streams that share the next datagram, or else a run of
    /// streams that fit in none. Returns whether there was anything to give.
    fn write_next(&mut self, quic: &mut Connection, mtu: usize) -> bool {
        let is_long = |bytes: &Bytes| PACKET_OVERHEAD + FRAME_OVERHEAD + bytes.len() > mtu;
        let long = self
            .waiting
            .front()
            .is_some_and(|(_, bytes)| is_long(bytes));
        let room = match long {
            true => LONG_STREAMS_AT_ONCE,
            false => mtu - PACKET_OVERHEAD - ACK_ROOM,
        };
        let mut used = 0;
        while let Some((id, bytes)) = self.waiting.front_mut()
            && (used == 0 || is_long(bytes) == long && used + FRAME_OVERHEAD + bytes.len() <= room)
        {
            let mut stream = quic.send_stream(*id);
            // An error other than `Blocked` means that the peer has stopped the stream.
            let (written, stopped) = match stream.write_chunks(slice::from_mut(bytes)) {
                Ok(written) => (written.bytes, false),
                Err(error) => (0, error != WriteError::Blocked),
            };
            self.unsent += written;
            self.is_blocked = !(stopped || bytes.is_empty());
            if self.is_blocked {
                return used + written > 0;
            }
            let _ = stream.finish();
            used += FRAME_OVERHEAD + written;
            self.waiting.pop_front();
        }
        used > 0
    }
}
