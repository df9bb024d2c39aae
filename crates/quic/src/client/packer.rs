//! Packs whole transactions into datagrams.
//!
//! quinn fills each datagram completely, and so splits the stream that comes
//! last. Firedancer acknowledges and drops a stream's tail that arrives before its
//! head. So transactions wait here, and quinn is given one datagram's worth at a time.
//!
//! A datagram starts with the oldest transaction and is filled by best fit from
//! the next few. When sizes vary it is then padded, since GSO needs equal datagrams.

use std::collections::VecDeque;
use std::slice;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use quinn_proto::{Connection, StreamId, WriteError};
use rustc_hash::FxHashMap;

use super::padding::Padding;
use super::send_queue::SendQueue;
use crate::MAX_STREAM_BYTES;

/// The longest short header, and the authentication tag.
const PACKET_OVERHEAD: usize = 1 + 20 + 4 + 16;

/// Room for an ACK frame, which quinn may add.
const ACK_ROOM: usize = 24;

/// How many of the oldest transactions may fill a datagram, which bounds reordering.
const LOOKAHEAD: usize = 64;

/// A datagram is padded to the next of a few sizes that lie this far apart. More padding would cost
/// the receiver more time than GSO saves. The full size alone would not do: a backlog that is
/// ordered by priority has long runs of transactions that each fill little over half a datagram.
const SIZE_STEP: usize = 300;

/// quinn is given about this much at once of transactions that need several datagrams anyway.
const LONG_STREAMS_AT_ONCE: usize = 56 << 10;

/// A transaction that the destination has not acknowledged.
pub(crate) struct Outgoing {
    pub bytes: Bytes,
    /// Whether an earlier connection ended while it had this transaction.
    pub is_resent: bool,
}

pub(crate) struct Packer {
    /// Open streams, and as many transactions. They are paired only when quinn is
    /// given them, so that streams leave in the order of their IDs, as Agave reads them.
    streams: VecDeque<StreamId>,
    waiting: VecDeque<Outgoing>,
    /// The transactions that quinn has been given. They are kept in case the connection ends.
    in_flight: FxHashMap<StreamId, Outgoing>,
    /// The rest of the latest allocation, which transactions share. None is larger than the
    /// longest transaction, so one that stays unacknowledged holds no more memory than that.
    spare: BytesMut,
    /// A stream that the peer's flow control holds up, and the rest of it.
    blocked: Option<(StreamId, Bytes)>,
    /// At least this much of what quinn was given has not left in a datagram.
    unsent: usize,
    padding: Padding,
    buffer: Vec<u8>,
}

/// The size of a STREAM frame that holds a whole transaction.
fn frame_size(id: StreamId, length: usize) -> usize {
    let varint = |value: u64| match value {
        ..0x40 => 1,
        0x40..0x4000 => 2,
        0x4000..0x4000_0000 => 4,
        _ => 8,
    };
    1 + varint(id.into()) + varint(length as u64) + length
}

impl Packer {
    pub(crate) fn new(padding: Padding) -> Self {
        Self {
            streams: VecDeque::new(),
            waiting: VecDeque::new(),
            in_flight: FxHashMap::default(),
            spare: BytesMut::new(),
            blocked: None,
            unsent: 0,
            padding,
            buffer: Vec::new(),
        }
    }

    pub(crate) fn is_blocked(&self) -> bool {
        self.blocked.is_some()
    }

    pub(crate) fn push(&mut self, id: StreamId, transaction: &[u8], is_resent: bool) {
        self.streams.push_back(id);
        if self.spare.capacity() < transaction.len() {
            self.spare = BytesMut::with_capacity(MAX_STREAM_BYTES.max(transaction.len()));
        }
        self.spare.extend_from_slice(transaction);
        let bytes = self.spare.split().freeze();
        self.waiting.push_back(Outgoing { bytes, is_resent });
    }

    pub(crate) fn note_acknowledged(&mut self, id: StreamId) {
        self.in_flight.remove(&id);
    }

    /// Forgets a stream that the peer has stopped, since its remaining bytes will never leave.
    pub(crate) fn note_stopped(&mut self, id: StreamId) {
        self.in_flight.remove(&id);
        self.unsent = 0;
    }

    /// Takes out every transaction that is unacknowledged, the oldest first.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = Outgoing> {
        let mut in_flight: Vec<_> = self.in_flight.drain().collect();
        in_flight.sort_unstable_by_key(|&(id, _)| id);
        let in_flight = in_flight.into_iter().map(|(_, transaction)| transaction);
        in_flight.chain(self.waiting.drain(..))
    }

    /// Moves datagrams to `queue` until that is full, or quinn may send no more.
    pub(crate) fn fill(
        &mut self,
        quic: &mut Connection,
        queue: &mut SendQueue,
        max_segments: usize,
        now: Instant,
    ) {
        let mtu = usize::from(quic.current_mtu());
        while !queue.is_full() {
            self.buffer.clear();
            let transmit = quic.poll_transmit(now, max_segments, &mut self.buffer);
            self.padding.set(0);
            let Some(transmit) = transmit else {
                if self.unsent == 0 && self.write_next(quic, mtu) {
                    continue;
                }
                return;
            };
            let size = transmit.size;
            let is_mtu_probe = transmit.segment_size.is_none() && size > mtu;
            queue.push(transmit, &self.buffer, mtu, max_segments);
            // A datagram that holds all that was unsent, and has room left, shows that quinn has no more.
            let was_all = (1..size).contains(&self.unsent) && size + ACK_ROOM < mtu;
            self.unsent = self
                .unsent
                .saturating_sub(if is_mtu_probe { 0 } else { size });
            if was_all && !queue.is_full() {
                self.write_next(quic, mtu);
            }
        }
    }

    /// Gives quinn the transactions of the next datagram, or else a run of
    /// those that fit in none. Returns whether there was anything to give.
    fn write_next(&mut self, quic: &mut Connection, mtu: usize) -> bool {
        if let Some((id, rest)) = self.blocked.take() {
            self.write(quic, id, rest);
            return self.unsent > 0 || !self.is_blocked();
        }
        let Some(first) = self.frame_size_at(0) else {
            return false;
        };
        let is_long = |size: usize| PACKET_OVERHEAD + size > mtu;
        if is_long(first) {
            while self.unsent < LONG_STREAMS_AT_ONCE && self.frame_size_at(0).is_some_and(is_long) {
                self.write_at(quic, 0);
            }
            return true;
        }
        let length = self.waiting[0].bytes.len();
        let mut oldest = self.waiting.iter().take(LOOKAHEAD);
        let uniform = oldest.all(|transaction| transaction.bytes.len() == length);
        let mut room = (mtu - PACKET_OVERHEAD - ACK_ROOM).saturating_sub(first);
        self.write_at(quic, 0);
        while let Some(index) = self.best_fit(room, if uniform { 1 } else { LOOKAHEAD })
            && let Some(size) = self.frame_size_at(index)
        {
            self.write_at(quic, index);
            room -= size;
        }
        if !uniform && !self.waiting.is_empty() {
            self.padding.set(room % SIZE_STEP);
        }
        true
    }

    /// The longest of the oldest `candidates` whose frame fits in `room`; the oldest of equals.
    fn best_fit(&self, room: usize, candidates: usize) -> Option<usize> {
        // No transaction that fits has a longer frame header than one of `room` bytes.
        let header = frame_size(*self.streams.front()?, room) - room;
        let longest = room.checked_sub(header)?;
        // One number ranks both length and age, so that the scan has no branch to mispredict.
        let rank = |(index, Outgoing { bytes, .. }): (usize, &Outgoing)| {
            let rank = (bytes.len() + 1) * LOOKAHEAD + (LOOKAHEAD - 1 - index);
            if bytes.len() <= longest { rank } else { 0 }
        };
        let oldest = self.waiting.range(..candidates.min(self.waiting.len()));
        let best = oldest.enumerate().map(rank).fold(0, usize::max);
        (best > 0).then_some(LOOKAHEAD - 1 - best % LOOKAHEAD)
    }

    /// What the transaction at `index` would take on the next stream, if that can be written.
    fn frame_size_at(&self, index: usize) -> Option<usize> {
        let id = self.streams.front().filter(|_| !self.is_blocked())?;
        Some(frame_size(*id, self.waiting.get(index)?.bytes.len()))
    }

    fn write_at(&mut self, quic: &mut Connection, index: usize) {
        if let Some((id, transaction)) = self.streams.pop_front().zip(self.waiting.remove(index)) {
            let bytes = transaction.bytes.clone();
            self.in_flight.insert(id, transaction);
            self.write(quic, id, bytes);
        }
    }

    fn write(&mut self, quic: &mut Connection, id: StreamId, mut bytes: Bytes) {
        let mut stream = quic.send_stream(id);
        match stream.write_chunks(slice::from_mut(&mut bytes)) {
            Ok(written) => self.unsent += written.bytes,
            Err(WriteError::Blocked) => {}
            // The peer has stopped the stream, which the session counts.
            Err(_) => return drop(self.in_flight.remove(&id)),
        }
        if bytes.is_empty() {
            _ = stream.finish();
        } else {
            self.blocked = Some((id, bytes));
        }
    }
}
