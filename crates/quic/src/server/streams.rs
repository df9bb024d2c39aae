//! Reading one connection's streams.
//!
//! Whatever arrives is taken out of quinn at once, so that the memory which
//! unfinished streams hold is ours to count.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use quinn_proto::{Connection, Dir, ReadError, StreamId};

use super::Refusal;
use super::buffers::BufferEstimate;
use super::stats::Counters;
use crate::MAX_STREAM_BYTES;

/// quinn keeps a record of each gap in a stream. Loss and reordering make only a few.
const MAX_GAPS: u8 = 32;

/// The most STREAM frames for one stream between two reads. A transaction needs about four.
const MAX_PIECES_AT_ONCE: usize = 32;

/// A stream that did not arrive all at once.
struct Unfinished {
    bytes: Vec<u8>,
    gaps: u8,
    since: Instant,
}

#[derive(Default)]
pub(crate) struct Streams {
    unfinished: BTreeMap<StreamId, Unfinished>,
    /// The lengths of those streams so far, added up.
    unfinished_bytes: usize,
    /// When the server last dropped a datagram of the connection for lack of room.
    held_back: Option<Instant>,
}

/// The parts of a connection that reading uses.
pub(crate) struct ReadContext<'a> {
    pub quic: &'a mut Connection,
    pub buffers: &'a mut BufferEstimate,
    pub counters: &'a Counters,
    pub now: Instant,
}

impl Streams {
    pub(crate) fn unfinished(&self) -> usize {
        self.unfinished.len()
    }

    /// The most memory that the unfinished streams would take if they ended now. A consumer
    /// may round the size of each up by this much.
    pub(crate) fn unfinished_bytes(&self) -> usize {
        const ROUNDING: usize = 256;
        self.unfinished_bytes + ROUNDING * self.unfinished.len()
    }

    /// A stream's time limit starts anew, because the peer is not to blame for that delay.
    pub(crate) fn note_held_back(&mut self, now: Instant) {
        self.held_back = Some(now);
    }

    /// Reads all that has arrived, and delivers the finished streams. `pieces` names
    /// the stream of each frame since the last read, unless that frame opened it.
    pub(crate) fn read(
        &mut self,
        context: &mut ReadContext,
        pieces: &mut [StreamId],
        scratch: &mut Vec<u8>,
        mut deliver: impl FnMut(&[u8]),
    ) -> Result<(), Refusal> {
        let mut outcome = Ok(());
        pieces.sort_unstable();
        for run in pieces.chunk_by(PartialEq::eq) {
            // quinn splits a frame that spans several gaps into as many pieces.
            let gaps = self.unfinished.get(&run[0]).map_or(0, |stream| stream.gaps);
            context
                .buffers
                .note_pieces(run.len() + 1 + usize::from(gaps), false);
            self.read_more(context, run[0], &mut deliver);
            if run.len() > MAX_PIECES_AT_ONCE {
                outcome = Err(Refusal::BadStreams);
            }
        }
        while let Some(id) = context.quic.streams().accept(Dir::Uni) {
            match read_in_order(context.quic, id, scratch, &mut deliver) {
                Ok(()) => {}
                Err(ReadError::Reset(_)) => context.refuse(id, Refusal::StreamAbandoned),
                Err(ReadError::Blocked) => {
                    let unfinished = Unfinished {
                        bytes: scratch.clone(),
                        gaps: 0,
                        since: context.now,
                    };
                    self.unfinished_bytes += scratch.len();
                    self.unfinished.insert(id, unfinished);
                    self.read_more(context, id, &mut deliver);
                    if self
                        .unfinished
                        .get(&id)
                        .is_some_and(|stream| stream.gaps > 0)
                    {
                        context.buffers.note_pieces(0, true);
                    }
                }
            }
        }
        outcome
    }

    fn read_more(
        &mut self,
        context: &mut ReadContext,
        id: StreamId,
        mut deliver: impl FnMut(&[u8]),
    ) {
        let Some(unfinished) = self.unfinished.get_mut(&id) else {
            return;
        };
        self.unfinished_bytes -= unfinished.bytes.len();
        match unfinished.read_in_any_order(context.quic, id) {
            Ok(false) => return self.unfinished_bytes += unfinished.bytes.len(),
            Ok(true) => deliver(&unfinished.bytes),
            Err(refusal) => context.refuse(id, refusal),
        }
        self.unfinished.remove(&id);
    }

    /// Stops the streams that have outlasted `timeout`, and returns whether there were any.
    pub(crate) fn expire(&mut self, context: &mut ReadContext, timeout: Duration) -> bool {
        let before = self.unfinished.len();
        // Streams are first seen in the order of their IDs.
        while let Some(oldest) = self.unfinished.first_entry()
            && context.now - oldest.get().since > timeout
            && self
                .held_back
                .is_none_or(|time| context.now - time > timeout)
        {
            let (id, stream) = oldest.remove_entry();
            self.unfinished_bytes -= stream.bytes.len();
            context.refuse(id, Refusal::StreamTimeout);
        }
        self.unfinished.len() < before
    }
}

impl ReadContext<'_> {
    fn refuse(&mut self, id: StreamId, why: Refusal) {
        self.counters.raise(why);
        if self.quic.recv_stream(id).stop(why.code().into()).is_ok() {
            self.buffers.note_stop();
        }
    }
}

/// Delivers a new stream if it is complete, or else leaves its start in `bytes`.
fn read_in_order(
    quic: &mut Connection,
    id: StreamId,
    bytes: &mut Vec<u8>,
    deliver: impl FnOnce(&[u8]),
) -> Result<(), ReadError> {
    let mut stream = quic.recv_stream(id);
    let mut chunks = stream
        .read(true)
        .map_err(|_| ReadError::Reset(0u8.into()))?;
    bytes.clear();
    // Nothing was read before, so the stream's receive window still bounds its length.
    let mut next = chunks.next(usize::MAX);
    while let Some(chunk) = next? {
        next = chunks.next(usize::MAX);
        // Most transactions come in one piece, which needs no copy.
        if bytes.is_empty() && matches!(next, Ok(None)) {
            deliver(&chunk.bytes);
            return Ok(());
        }
        bytes.extend_from_slice(&chunk.bytes);
    }
    deliver(bytes);
    Ok(())
}

impl Unfinished {
    /// Takes the pieces that have arrived, and returns whether the stream is finished.
    fn read_in_any_order(&mut self, quic: &mut Connection, id: StreamId) -> Result<bool, Refusal> {
        let mut stream = quic.recv_stream(id);
        let mut chunks = stream.read(false).map_err(|_| Refusal::StreamAbandoned)?;
        loop {
            let chunk = match chunks.next(usize::MAX) {
                Ok(Some(chunk)) => chunk,
                Ok(None) => return Ok(true),
                Err(ReadError::Blocked) => return Ok(false),
                Err(ReadError::Reset(_)) => return Err(Refusal::StreamAbandoned),
            };
            let start = chunk.offset as usize;
            let end = start + chunk.bytes.len();
            self.gaps += u8::from(start != self.bytes.len());
            if end > MAX_STREAM_BYTES {
                return Err(Refusal::StreamTooLong);
            } else if self.gaps > MAX_GAPS {
                return Err(Refusal::StreamFragmented);
            } else if end > self.bytes.len() {
                self.bytes.reserve_exact(end - self.bytes.len());
                self.bytes.resize(end, 0);
            }
            self.bytes[start..end].copy_from_slice(&chunk.bytes);
        }
    }
}
