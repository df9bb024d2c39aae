//! The law for stream credit, which slows a QUIC sender so that nothing acknowledged is lost.
//!
//! A connection has the window that Agave would give it. A stream's slot in the window comes
//! back when its transaction leaves the pipeline, and the sender's rate allows. The fair queues
//! decide how fast each sender's transactions leave, and so they decide its credit too.
//!
//! A grant cannot be taken back, and all windows together are far larger than any memory. So
//! the staked and the unstaked each have a budget for their waiting transactions, and every
//! queue has room for both budgets. As a budget fills, windows narrow to each connection's
//! share of it. A connection that still has more credit than that share, from earlier grants,
//! has its datagrams dropped before QUIC acknowledges them, and sends them again.

use std::net::IpAddr;
use std::time::Duration;

use sigverify_base::{Account, Slot};
use sigverify_transaction::MAX_SIZE;

use crate::arrival::Identity;
use crate::config::Config;
use crate::pool::footprint;

/// Agave's window is `LEAST_WINDOW` streams for a peer without stake. Each `STAKE_PER_STREAM`
/// millionths of the cluster's stake add a stream, up to `WIDEST_WINDOW`.
const LEAST_WINDOW: u32 = 128;
const WIDEST_WINDOW: u32 = 512;
const STAKE_PER_STREAM: u32 = 10;
const WHOLE_STAKE: u64 = 1_000_000;

/// Between these round trips Agave widens the window in proportion, so that distance costs no rate.
const NEAR: Duration = Duration::from_millis(50);
const FAR: Duration = Duration::from_millis(350);

/// The memory that a transaction is assumed to take, for a connection that has none waiting.
const ASSUMED_SIZE: usize = 1280;

/// A connection with nothing waiting may always finish this many bytes of streams, since one
/// transaction can span several datagrams, and a datagram can end one and begin another.
const LEAST_SHARE: usize = 2 * MAX_SIZE;

/// A budget can be exceeded by this much. A server asks for room before each datagram, but
/// delivers the streams of up to 32 datagrams together, and each can bring up to 12 KiB.
const OVERSHOOT: usize = 384 << 10;

/// A QUIC connection, as the law sees it.
#[derive(Clone, Copy, Debug)]
pub struct Connection<'a> {
    /// Where the sender is.
    pub address: IpAddr,
    /// Who the sender is, if it is staked. The connection's [`Arrival`](crate::Arrival)s must have
    /// the same identity.
    pub identity: Option<Identity>,
    /// The public key that it has proven, whether it is staked or not.
    pub key: Option<[u8; 32]>,
    /// The number of the listener that it is connected to.
    pub listener: usize,
    /// Counts the connection's transactions that are in the pipeline. An account belongs to the
    /// staked or to the unstaked budget for good, so a connection that gains or loses its identity
    /// needs a new one.
    pub account: &'a Account,
}

/// One intake's budgets.
pub(crate) struct Credit {
    budget: usize,
    /// For the unstaked and for the staked: how many connections have transactions waiting,
    /// and the memory that those take. An unstaked crowd thus takes nothing from the staked.
    classes: [Account; 2],
}

impl Credit {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            budget: Self::budget(config),
            classes: Default::default(),
        }
    }

    /// The two budgets take nearly all of a lone intake's pool. Connections are spread over the
    /// intakes, so with more intakes each needs less.
    fn budget(config: &Config) -> usize {
        config.queue_memory / 32 * 15 / config.stream_intakes.clamp(1, 4)
    }

    /// The most memory that the transactions with a [`Slot`] of one intake can take.
    pub(crate) fn reserve(config: &Config) -> usize {
        config.stream_intakes.min(1) * 2 * (Self::budget(config) + OVERSHOOT)
    }

    /// The memory that the connection's class takes, and the connection's share of the budget. The
    /// share is an equal part, or the connection's part of the cluster's stake if that is more.
    fn usage_and_share(&self, connection: &Connection) -> (usize, usize) {
        let class = &self.classes[usize::from(connection.identity.is_some())];
        let (holders, usage) = class.get();
        let stake = connection.identity.map_or(0, |identity| identity.weight);
        let by_stake = self.budget as u64 * u64::from(stake).min(WHOLE_STAKE) / WHOLE_STAKE;
        let equal_part = self.budget / holders.max(1) as usize;
        (usage, equal_part.max(by_stake as usize))
    }

    /// How many streams the connection may have between their grant and their departure.
    pub(crate) fn window(&self, connection: &Connection, rtt: Duration) -> u32 {
        let stake = connection.identity.map_or(0, |identity| identity.weight);
        let near = (LEAST_WINDOW + stake / STAKE_PER_STREAM).min(WIDEST_WINDOW);
        let mut window = (near as f32 * rtt.clamp(NEAR, FAR).div_duration_f32(NEAR)) as u32;
        let (usage, share) = self.usage_and_share(connection);
        if usage > self.budget / 8 {
            // The window holds a quarter of the connection's share. `has_room` allows half of the
            // share, so datagrams are rarely dropped.
            let (waiting, bytes) = connection.account.get();
            let size = bytes.checked_div(waiting as usize).unwrap_or(ASSUMED_SIZE);
            window = window.min((share / 4 / size).max(1) as u32);
        }
        window
    }

    /// How many more streams the connection may open, if its sender's rate allows. `unused`
    /// counts the streams that it was granted and has not finished.
    pub(crate) fn free_slots(connection: &Connection, window: u32, unused: u32) -> u32 {
        let (waiting, _) = connection.account.get();
        let free = window.saturating_sub(unused + waiting);
        // Each grant costs a packet, so slots come back an eighth of the window at a time, as
        // they do from Agave. A connection that has run out takes what there is.
        if free < window / 8 && unused > 0 {
            0
        } else {
            free
        }
    }

    /// Whether a datagram from the connection may be acknowledged. `pending` is the most memory
    /// that its unfinished and undelivered streams would take.
    pub(crate) fn has_room(&self, connection: &Connection, pending: usize) -> bool {
        let (usage, share) = self.usage_and_share(connection);
        let (waiting, bytes) = connection.account.get();
        // A connection may use the whole budget only while it holds at most half of its share.
        // Those halves add up to about half of the budget, which leaves the rest for newcomers.
        let limit = if bytes + pending <= share / 2 || (waiting == 0 && pending <= LEAST_SHARE) {
            self.budget
        } else if waiting == 0 {
            // This connection has nothing waiting, so no departure can bring it within its share.
            // It must be able to finish its streams, or it would be stuck.
            self.budget / 4 * 3
        } else {
            self.budget / 2
        };
        usage + pending <= limit
    }

    /// Counts a transaction in. This fails only if the server took the stream without asking
    /// [`Self::has_room`].
    #[inline]
    pub(crate) fn take_slot(&self, account: &Account, is_staked: bool, len: usize) -> Option<Slot> {
        let (class, size) = (&self.classes[usize::from(is_staked)], footprint(len));
        (class.get().1 + size <= self.budget + OVERSHOOT).then(|| account.take_slot(class, size))
    }
}
