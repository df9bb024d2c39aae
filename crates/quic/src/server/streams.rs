//! One connection's streams: reading them, and granting more.
//!
//! Whatever arrives is taken out of quinn at once, so that the memory held is
//! ours to count. A peer is held back only by being granted no more streams.

use std::collections::BTreeMap;
use std::time::Instant;

use quinn_proto::{Connection, Dir, ReadError, StreamId};

use super::{Refusal, ServerState};
use crate::MAX_STREAM_BYTES;

/// quinn keeps a record of each gap. Loss and reordering make only a few.
const MAX_GAPS: u8 = 32;

/// quinn makes room for the pieces that a stream gets between two reads, and
/// keeps that room while the connection lasts. A transaction needs about four.
const MAX_PIECES_AT_ONCE: usize = 32;

/// quinn queues a notice for each stream that we stop, and a peer that
/// acknowledges nothing keeps that queue from emptying.
const MAX_STOPPED: u32 = 4096;

/// A stream that did not arrive all at once.
struct Unfinished {
    bytes: Vec<u8>,
    gaps: u8,
    since: Instant,
}

#[derive(Default)]
pub struct Streams {
    /// How many the peer may have open.
    window: u32,
    /// How many have ended since the last grant.
    pub owed: u32,
    /// How many we have stopped. Each holds its place until the peer resets it, of which there is no event.
    stopped: u32,
    unfinished: BTreeMap<StreamId, Unfinished>,
}

/// What reading needs besides the connection.
pub struct Reading<'a, F> {
    pub state: &'a ServerState,
    pub now: Instant,
    pub scratch: &'a mut Vec<u8>,
    pub deliver: F,
}

impl Streams {
    pub fn unfinished(&self) -> usize {
        self.unfinished.len()
    }

    pub fn open_window(&mut self, connection: &mut Connection, window: u32) {
        self.window = window;
        self.grant(connection);
    }

    /// Each grant costs a packet, so they are made in lumps.
    pub fn wants_grant(&self) -> bool {
        self.owed > self.window / 4
    }

    /// Lets the peer have a whole window open again, and returns how many more that is.
    pub fn grant(&mut self, connection: &mut Connection) -> u32 {
        connection.set_max_concurrent_streams(Dir::Uni, self.window.into());
        // A grant stands. This only keeps quinn from renewing it by itself.
        connection.set_max_concurrent_streams(Dir::Uni, 0u8.into());
        std::mem::take(&mut self.owed)
    }

    pub fn read_new(
        &mut self,
        connection: &mut Connection,
        reading: &mut Reading<impl FnMut(&[u8])>,
    ) {
        while let Some(id) = connection.streams().accept(Dir::Uni) {
            let mut stream = connection.recv_stream(id);
            let Ok(mut chunks) = stream.read(true) else {
                continue;
            };
            // Nothing was read before, so the stream's window still bounds its length.
            reading.scratch.clear();
            let end = loop {
                match chunks.next(usize::MAX) {
                    Ok(Some(chunk)) => reading.scratch.extend_from_slice(&chunk.bytes),
                    Ok(None) => break Ok(()),
                    Err(error) => break Err(error),
                }
            };
            drop(chunks);
            match end {
                Ok(()) => {
                    (reading.deliver)(reading.scratch);
                    self.owed += 1;
                }
                Err(ReadError::Reset(_)) => {
                    self.refuse(connection, id, Refusal::StreamAbandoned, reading.state);
                }
                Err(ReadError::Blocked) => {
                    let unfinished = Unfinished {
                        bytes: reading.scratch.clone(),
                        gaps: 0,
                        since: reading.now,
                    };
                    self.unfinished.insert(id, unfinished);
                    self.read_more(connection, id, reading);
                }
            }
        }
    }

    pub fn read_more(
        &mut self,
        connection: &mut Connection,
        id: StreamId,
        reading: &mut Reading<impl FnMut(&[u8])>,
    ) {
        let Some(unfinished) = self.unfinished.get_mut(&id) else {
            return;
        };
        match unfinished.gather(connection, id) {
            Ok(false) => return,
            Ok(true) => {
                (reading.deliver)(&unfinished.bytes);
                self.owed += 1;
            }
            Err(refusal) => self.refuse(connection, id, refusal, reading.state),
        }
        self.unfinished.remove(&id);
    }

    /// Stops the streams that began before `cutoff`. Returns whether to grant, however few are owed.
    pub fn expire(
        &mut self,
        connection: &mut Connection,
        cutoff: Instant,
        state: &ServerState,
    ) -> bool {
        // Streams are first seen in the order of their numbers.
        while let Some(oldest) = self.unfinished.first_entry()
            && oldest.get().since < cutoff
        {
            let (id, _) = oldest.remove_entry();
            self.refuse(connection, id, Refusal::StreamTimeout, state);
        }
        self.stopped > 0
    }

    /// Whether quinn holds too much for this peer. `pieces` names the stream of
    /// each piece that came in this step, except those that opened theirs.
    pub fn are_abused(&self, pieces: &mut [StreamId]) -> bool {
        pieces.sort_unstable();
        let mut runs = pieces.windows(MAX_PIECES_AT_ONCE + 1);
        self.stopped > MAX_STOPPED || runs.any(|run| run.first() == run.last())
    }

    fn refuse(
        &mut self,
        connection: &mut Connection,
        id: StreamId,
        why: Refusal,
        state: &ServerState,
    ) {
        state.count(why);
        self.stopped += u32::from(connection.recv_stream(id).stop(why.code().into()).is_ok());
        self.owed += 1;
    }
}

impl Unfinished {
    /// Takes the pieces that have come, in any order, and says whether it is whole.
    fn gather(&mut self, connection: &mut Connection, id: StreamId) -> Result<bool, Refusal> {
        let mut stream = connection.recv_stream(id);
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
