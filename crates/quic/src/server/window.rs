//! Granting one connection its streams.
//!
//! MAX_STREAMS is the only way in which a server slows a peer. quinn would raise it whenever
//! a stream ends; here it rises only by a grant, whose size the [`Consumer`] decides.

use std::time::{Duration, Instant};

use quinn_proto::{Connection, Dir};
use sigverify_base::{Account, Limits, nanos};

use super::consumer::{Consumer, Peer};
use super::memory::BASE_WINDOW;
use super::state::ServerState;

/// Each grant costs a packet. After a smaller one than this, the next request waits.
const SMALL_GRANT: u32 = 16;

/// The wait starts at about the time that a few transactions take to leave, and doubles.
const MIN_BACKOFF: Duration = Duration::from_micros(125);
const MAX_BACKOFF: Duration = Duration::from_millis(16);

/// Longer waits end on multiples of this, so that many connections share one wake-up.
const BACKOFF_GRID: Duration = Duration::from_millis(1);

pub(crate) struct StreamWindow {
    /// The window that the consumer last named.
    pub size: u32,
    /// The streams beyond the base that the connection holds of the listener's budget. quinn
    /// keeps their memory, so they are released only when the connection ends.
    pub reserved: u32,
    /// Whether the budget had less than the window needed at the latest request.
    is_capped: bool,
    pub next_request: Instant,
    pub last_grant: u32,
    has_had_grant: bool,
    backoff: Duration,
}

impl StreamWindow {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            size: 0,
            reserved: 0,
            is_capped: false,
            next_request: now,
            last_grant: 0,
            has_had_grant: false,
            backoff: Duration::ZERO,
        }
    }

    /// Whether the peer has used an eighth of its window, or cannot open a stream at all.
    pub(crate) fn wants_grant(&self, quic: &mut Connection) -> bool {
        let most = BASE_WINDOW + self.reserved;
        let size = self.size.min(if self.is_capped { most } else { u32::MAX });
        let unused = unused_credit(quic);
        let is_blocked = quic.streams().remote_open_streams(Dir::Uni) == u64::from(unused);
        unused < size && (is_blocked || size - unused > size / 8)
    }

    /// Asks the consumer for credit, and grants what it gives.
    pub(crate) fn grant(
        &mut self,
        quic: &mut Connection,
        (peer, account): (&Peer, &Account),
        consumer: &mut impl Consumer,
        (state, limits): (&ServerState, &Limits),
        now: Instant,
    ) -> u32 {
        let (unused, most) = (unused_credit(quic), BASE_WINDOW + self.reserved);
        self.size = consumer.window(peer, account, quic.min_rtt());
        let missing = self.size.saturating_sub(most);
        let is_busy = self.has_had_grant && unused <= most / 2;
        let borrowed = state.windows.reserve(missing, peer, is_busy, limits);
        self.is_capped = borrowed < missing;
        let window = self.size.min(most + borrowed);
        let granted = if unused < window && consumer.is_available() {
            let credit = consumer.stream_credit(peer, account, window, unused);
            credit.min(window - unused)
        } else {
            0
        };
        let needed = (unused + granted).saturating_sub(most);
        self.reserved += needed;
        state.windows.release(borrowed - needed);
        quic.set_max_concurrent_streams(Dir::Uni, (unused + granted).into());
        // The grant stands. This only keeps quinn from renewing it by itself.
        quic.set_max_concurrent_streams(Dir::Uni, 0u8.into());

        self.next_request = now;
        if granted >= SMALL_GRANT.min(window.max(2)) {
            self.backoff = Duration::ZERO;
        } else {
            self.backoff = (2 * self.backoff).clamp(MIN_BACKOFF, MAX_BACKOFF);
            let past_grid = state.clock(now) % nanos(self.backoff.min(BACKOFF_GRID));
            self.next_request += self.backoff - Duration::from_nanos(past_grid);
        }
        self.last_grant = granted;
        self.has_had_grant |= granted > 0;
        granted
    }
}

/// The streams that were granted and have not ended, whether or not they are open yet.
pub(crate) fn unused_credit(quic: &Connection) -> u32 {
    quic.max_concurrent_streams(Dir::Uni) as u32
}
