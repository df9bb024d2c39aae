//! How many streams one connection may have open.
//!
//! MAX_STREAMS is the only way in which a server slows a peer. quinn would
//! raise it whenever a stream ends; here it rises only by an explicit grant.

use std::time::{Duration, Instant};

use quinn_proto::{Connection, Dir};

use super::memory::BASE_WINDOW;
use super::{Consumer, Peer, ServerState};

/// The widest window that stake earns. Each `WEIGHT_PER_STREAM` millionths add a stream to the base.
const MAX_STAKED_WINDOW: u32 = 512;
const WEIGHT_PER_STREAM: u32 = 10;

/// Between these round trips a busy peer's window grows in proportion, so that distance costs no rate.
const REFERENCE_RTT: Duration = Duration::from_millis(50);
const MAX_RTT: Duration = Duration::from_millis(350);

/// Each grant costs a packet. After a smaller one than this, the next request waits.
const SMALL_GRANT: u32 = 16;
const MIN_BACKOFF: Duration = Duration::from_millis(1);
const MAX_BACKOFF: Duration = Duration::from_millis(16);

pub struct StreamWindow {
    /// What the peer's stake and distance entitle it to.
    size: u32,
    /// The streams beyond the base that it holds of the listener's budget. quinn
    /// keeps their memory, so they are released only when the connection ends.
    reserved: u32,
    /// The streams that it could have open after the latest request.
    level: u32,
    last_request: Instant,
    last_grant: u32,
    backoff: Duration,
}

impl StreamWindow {
    pub fn new(now: Instant) -> Self {
        Self {
            size: 0,
            reserved: 0,
            level: 0,
            last_request: now,
            last_grant: 0,
            backoff: Duration::ZERO,
        }
    }

    /// Sizes the window for a peer that is new, or whose stake has changed.
    pub fn set_stake(&mut self, peer: &Peer) {
        self.size = staked_window(peer);
        self.level = self.size;
    }

    pub fn reserved(&self) -> u32 {
        self.reserved
    }

    pub fn last_grant(&self) -> u32 {
        self.last_grant
    }

    pub fn next_request(&self) -> Instant {
        self.last_request + self.backoff
    }

    /// Whether the peer has used a quarter of its credit, or cannot open a stream at all.
    pub fn wants_grant(&self, quic: &mut Connection) -> bool {
        let unused = unused_credit(quic);
        let blocked = quic.streams().remote_open_streams(Dir::Uni) == u64::from(unused);
        unused < self.size && (blocked || 4 * unused < 3 * self.level)
    }

    /// Asks the consumer for the credit that would fill the window, and grants what it gives.
    pub fn grant(
        &mut self,
        quic: &mut Connection,
        peer: &Peer,
        consumer: &mut impl Consumer,
        state: &ServerState,
        now: Instant,
    ) -> u32 {
        let (unused, rtt) = (unused_credit(quic), quic.rtt());
        // Only a peer that is limited by its distance gets more, since the budget is shared.
        let busy = 2 * unused <= self.level || now < self.last_request + 2 * rtt;
        if busy && self.last_grant > 0 {
            let scale =
                (quic.min_rtt().clamp(REFERENCE_RTT, MAX_RTT)).div_duration_f32(REFERENCE_RTT);
            self.size = (staked_window(peer) as f32 * scale) as u32;
        }
        let borrowed = match self.size.saturating_sub(BASE_WINDOW + self.reserved) {
            0 => 0,
            missing => state.windows.reserve(missing, peer, &state.limits()),
        };
        let size = self.size.min(BASE_WINDOW + self.reserved + borrowed);
        let wanted = size.saturating_sub(unused);
        let granted = match wanted > 0 && consumer.is_available() {
            true => (consumer.stream_credit(peer, wanted, unused, rtt)).min(wanted),
            false => 0,
        };
        self.level = unused + granted;
        let needed = self.level.saturating_sub(BASE_WINDOW + self.reserved);
        self.reserved += needed;
        if borrowed > needed {
            state.windows.release(borrowed - needed);
        }
        quic.set_max_concurrent_streams(Dir::Uni, self.level.into());
        // The grant stands. This only keeps quinn from renewing it by itself.
        quic.set_max_concurrent_streams(Dir::Uni, 0u8.into());
        self.backoff = match granted < SMALL_GRANT {
            true => (2 * self.backoff).clamp(MIN_BACKOFF, MAX_BACKOFF),
            false => Duration::ZERO,
        };
        (self.last_request, self.last_grant) = (now, granted);
        granted
    }
}

fn staked_window(peer: &Peer) -> u32 {
    (BASE_WINDOW + peer.weight.unwrap_or(0) / WEIGHT_PER_STREAM).min(MAX_STAKED_WINDOW)
}

/// The streams that were granted and have not ended, whether or not they are open yet.
pub fn unused_credit(quic: &Connection) -> u32 {
    quic.max_concurrent_streams(Dir::Uni) as u32
}
