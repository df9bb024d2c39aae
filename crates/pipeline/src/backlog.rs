//! The packets that wait for one destination, in fair order.

use sigverify_base::{Nanos, Scheduler};
use sigverify_transaction::MAX_SIZE;

use crate::config::{Config, WAIT_FACTOR};
use crate::copy::PacketCopy;
use crate::destination::Parcel;
use crate::ledger::{CopyOutcome, Settlement};
use crate::pool::{self, Pool, PoolPacket};

/// Which packets have waited too long.
#[derive(Clone, Copy)]
pub(crate) struct Expiry {
    pub max_wait: Nanos,
    /// Whether the destination has sent anything within `max_wait`.
    pub is_moving: bool,
    /// Whether it has been down for longer than that.
    pub is_gone: bool,
    /// Whether it is being closed, and its time for that is over.
    pub is_closed: bool,
}

impl Expiry {
    /// At a slow destination one turn can take longer than `max_wait`. So while the queue moves,
    /// a packet may wait longer if `awaits_turn`, which means that its source has no backlog.
    pub(crate) fn covers(self, packet: &PacketCopy, awaits_turn: bool, now: Nanos) -> bool {
        let factor = if awaits_turn && self.is_moving {
            WAIT_FACTOR.into()
        } else {
            1
        };
        let is_late = now.saturating_sub(packet.verified) > self.max_wait.saturating_mul(factor);
        self.is_closed || (is_late && (self.is_gone || !packet.is_owed()))
    }
}

struct Waiting {
    copy: PacketCopy,
    bytes: PoolPacket,
    is_light: bool,
}

pub(crate) struct Backlog {
    queue: Scheduler<Waiting>,
    pool: Pool,
}

impl Backlog {
    pub(crate) fn new(config: &Config, size: usize) -> Self {
        // A destination's limit is usually in transactions, so each costs one.
        let mut queue = Scheduler::new(size / pool::CHUNK, 1);
        if config.stream_intakes > 0 {
            queue.keep(|packet: &Waiting| packet.copy.is_owed());
        }
        let pool = Pool::new(size);
        Self { queue, pool }
    }

    pub(crate) fn memory(size: usize) -> usize {
        Scheduler::<Waiting>::memory(size / pool::CHUNK) + Pool::memory(size)
    }

    pub(crate) fn len(&self) -> usize {
        self.queue.len()
    }

    /// Queues the packet, and then makes room for the next.
    #[inline]
    pub(crate) fn push(&mut self, bytes: &[u8], copy: PacketCopy, settlement: &mut Settlement) {
        let mut source = copy.source;
        if copy.slot.is_some() {
            // Eviction takes a source's oldest packet, so one that is owed must not shield later
            // ones that are not. Those are datagrams, or streams that have other destinations.
            source.key ^= copy.scope.0;
        }
        // A source is light if it has under a quarter of the average backlog.
        let is_light = 4 * self.queue.waiting(source) * self.queue.sources() < self.queue.len();
        let packet = Waiting {
            copy,
            bytes: self.pool.store(bytes),
            is_light,
        };
        let size = pool::footprint(bytes.len()) as u32;
        self.queue.push(source, 1, size, packet);
        while self.pool.free() < MAX_SIZE
            && let Some(mut packet) = self.queue.evict()
        {
            self.pool.release(packet.bytes);
            settlement.end(&mut packet.copy, CopyOutcome::Overflowed);
        }
    }

    /// Moves the packets whose turn it is to `offer`, until that has `count`.
    pub(crate) fn fill(
        &mut self,
        offer: &mut Parcel,
        count: usize,
        expiry: Expiry,
        mut settlement: Settlement,
    ) {
        let now = settlement.now;
        let check = |packet: &Waiting| {
            let has_expired = expiry.covers(&packet.copy, packet.is_light, now);
            if has_expired { Err(()) } else { Ok(()) }
        };
        while offer.len() < count
            && offer.has_room(MAX_SIZE)
            && let Some((mut packet, verdict)) = self.queue.pop_checked(check)
        {
            match verdict {
                Ok(()) => offer.push(self.pool.parts(&packet.bytes), packet.copy),
                Err(()) => settlement.end(&mut packet.copy, CopyOutcome::Expired),
            }
            self.pool.release(packet.bytes);
        }
    }
}
