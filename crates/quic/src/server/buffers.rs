//! An upper bound on what quinn holds for one connection beyond its allowance.
//!
//! quinn does not report its memory, and most of its queues never shrink. So
//! this follows each thing that a peer can make them grow by.

use quinn_proto::Connection;

use crate::congestion;

/// This much is part of every connection's allowance.
const FREE_BYTES: usize = 6 << 10;

/// quinn's record of one piece of a stream, and the records that every stream has room for.
const PIECE_BYTES: usize = 56;
const FREE_PIECES: usize = 4;

// The sizes of queued items are doubled, since a queue doubles as it grows.
const EVENT_BYTES: usize = 48;
const CONNECTION_ID_BYTES: usize = 192;
const CONTROL_FRAME_BYTES: usize = 64;

/// The record of a sent packet, with the frames to send again if it is lost.
const SENT_PACKET_BYTES: usize = 512;

/// The STOP_SENDING frames that fit in the congestion window.
const STOPS_IN_FLIGHT: usize = 3000;

/// A stopped stream keeps the record of its gaps until the peer resets it.
const STOPPED_STREAM_BYTES: usize = 2 << 10;

/// A CRYPTO frame can pin its datagram, and rustls keeps copies of the certificates.
const CRYPTO_FRAME_BYTES: usize = 6 << 10;
const FREE_CRYPTO_FRAMES: u64 = 4;

/// Peers need not acknowledge packets that only acknowledge theirs, so we add a
/// PING after this many, as RFC 9000 suggests in section 13.2.4.
const PACKETS_PER_PING: u64 = 8;

#[derive(Default)]
pub(crate) struct BufferEstimate {
    most_events: usize,
    /// The room for pieces beyond the free ones: in the worst stream, and summed over all.
    most_room: usize,
    total_room: usize,
    connection_id_frames: u64,
    most_connection_id_frames: u64,
    /// Streams granted since quinn last had no control frame waiting. Each can add one.
    backlog: usize,
    most_backlog: usize,
    stops: usize,
    largest_acked: u64,
    last_ping: u64,
}

impl BufferEstimate {
    /// Notes how many events quinn had queued at once.
    pub(crate) fn note_events(&mut self, events: usize) {
        self.most_events = self.most_events.max(events);
    }

    /// Notes how many pieces quinn held of one stream at once. It keeps the room
    /// for them, and hands it on to later streams. Reordering makes it reallocate.
    pub(crate) fn note_pieces(&mut self, pieces: usize, reordered: bool) {
        if pieces > FREE_PIECES || reordered {
            let room = 2 * (pieces.max(FREE_PIECES) - 1) - FREE_PIECES;
            self.most_room = self.most_room.max(room);
            self.total_room = self.total_room.saturating_add(room);
        }
    }

    pub(crate) fn note_stop(&mut self) {
        self.stops += 1;
    }

    pub(crate) fn note_grant(&mut self, streams: u32) {
        self.backlog += streams as usize;
    }

    /// Notes whether control frames still wait, after quinn has sent all that it may.
    pub(crate) fn note_transmit(&mut self, quic: &Connection) {
        if quic.has_pending_retransmits() {
            self.most_backlog = self.most_backlog.max(self.backlog);
        } else {
            self.backlog = 0;
        }
    }

    /// The bytes to count against the server's budget. `window` is the widest
    /// so far, and `stopped` the streams that wait for the peer's reset.
    pub(crate) fn update(&mut self, quic: &mut Connection, window: usize, stopped: usize) -> usize {
        let stats = quic.stats();
        let (received, sent) = (&stats.frame_rx, &stats.frame_tx);
        let id_frames = received.retire_connection_id + received.new_connection_id;
        let new_id_frames =
            id_frames - std::mem::replace(&mut self.connection_id_frames, id_frames);
        self.most_connection_id_frames = self.most_connection_id_frames.max(new_id_frames);
        let unsent_ids = received
            .retire_connection_id
            .saturating_sub(sent.new_connection_id);
        let crypto_frames = received.crypto.saturating_sub(FREE_CRYPTO_FRAMES);
        let control_frames = self.most_backlog + self.stops.min(window + STOPS_IN_FLIGHT);
        let bytes = self.most_events * EVENT_BYTES
            + self.total_room.min(window * self.most_room) * PIECE_BYTES
            + (self.most_connection_id_frames + unsent_ids) as usize * CONNECTION_ID_BYTES
            + control_frames * CONTROL_FRAME_BYTES
            + self.unacknowledged(quic, stats.path.sent_packets) * SENT_PACKET_BYTES
            + stopped * STOPPED_STREAM_BYTES
            + crypto_frames as usize * CRYPTO_FRAME_BYTES;
        bytes.saturating_sub(FREE_BYTES)
    }

    /// The sent packets that quinn remembers. It drops those below the largest acknowledged one.
    fn unacknowledged(&mut self, quic: &mut Connection, sent: u64) -> usize {
        if sent >= self.largest_acked + PACKETS_PER_PING {
            self.largest_acked = congestion::largest_acked(quic);
        }
        if sent >= self.largest_acked.max(self.last_ping) + PACKETS_PER_PING {
            self.last_ping = sent;
            quic.ping();
        }
        sent.saturating_sub(self.largest_acked) as usize
    }
}
