//! The packets that wait for one destination, in fair order.

use sigverify_base::{Backing, Nanos, Rank, SECOND, Scheduler};
use sigverify_chain::View;
use sigverify_transaction::{MAX_SIZE, Transaction};

use crate::batch::MAX_PACKETS;
use crate::config::{Config, WAIT_FACTOR};
use crate::copy::PacketCopy;
use crate::destination::Parcel;
use crate::packet::priority;
use crate::pool::{self, Pool, PoolPacket};
use crate::settlement::{CopyOutcome, Settlement};

/// A payer that was unknown has usually been looked up after this long. If it is still unknown, the
/// charge is tried again whenever the packet's wait has doubled.
const LOOKUP_TIME: Nanos = SECOND / 20;

/// The state of a destination, which decides whether a packet has waited too long.
#[derive(Clone, Copy)]
pub(crate) struct Expiry {
    pub max_wait: Nanos,
    /// Whether the destination has sent anything within `max_wait`.
    pub is_moving: bool,
    /// Whether the destination has been down for longer than `max_wait`.
    pub is_gone: bool,
    /// Whether the destination is being closed, and its time for sending what is left has run out.
    pub is_closed: bool,
}

impl Expiry {
    /// Whether the packet has expired. At a slow destination one turn can take longer than
    /// `max_wait`. So while the queue moves, a packet may wait longer if `awaits_turn`, which means
    /// that its source has no backlog.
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
    /// How often the charge for an [awaited](Backing::Awaited) backing has been tried again.
    retries: u8,
}

pub(crate) struct Backlog {
    queue: Scheduler<Waiting>,
    pool: Pool,
}

impl Backlog {
    pub(crate) fn new(config: &Config, size: usize) -> Self {
        // A destination's limit is usually in transactions, so every packet costs one, whatever its
        // size.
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
            // Eviction spares a source whose next victim is owed, which would shield that source's
            // other packets. So streams get a flow apart from the source's datagrams, and from its
            // streams for other sets of destinations.
            source.key ^= copy.scope.0;
        }
        // A source is light if it has under a quarter of the average backlog.
        let is_light = 4 * self.queue.waiting(source) * self.queue.sources() < self.queue.len();
        let rank = Rank::new(Transaction::parse(bytes).map_or(0, priority), copy.backing);
        let packet = Waiting {
            copy,
            bytes: self.pool.store(bytes),
            is_light,
            retries: 0,
        };
        let size = pool::footprint(bytes.len()) as u32;
        self.queue.push(source, 1, size, rank, packet);
        while self.pool.free() < MAX_SIZE
            && let Some(mut packet) = self.queue.evict()
        {
            self.pool.release(packet.bytes);
            settlement.end(&mut packet.copy, CopyOutcome::Overflowed);
        }
    }

    /// Updates the ranks of some packets: of those that better-paying ones have kept waiting for
    /// too long, and of those whose payers the `chain` has come to know.
    pub(crate) fn review(&mut self, expiry: Expiry, chain: Option<View>, now: Nanos) {
        let longest_wait = expiry.max_wait.saturating_mul(WAIT_FACTOR.into());
        self.queue.review(MAX_PACKETS, |packet, rank| {
            let wait = now.saturating_sub(packet.copy.verified);
            rank.is_urgent |=
                wait > longest_wait || expiry.covers(&packet.copy, packet.is_light, now);
            if rank.backing == Backing::Awaited
                && wait >> packet.retries >= LOOKUP_TIME
                && let Some(view) = &chain
            {
                packet.retries += 1;
                let mut bytes = [0; MAX_SIZE];
                let transaction = Transaction::parse(self.pool.read(&packet.bytes, &mut bytes));
                if let Ok(body) = transaction.map(|transaction| transaction.body())
                    && let Ok(needs) = view.needs(&body, packet.copy.fingerprint.0)
                {
                    rank.backing = view.charge_late(&needs);
                }
            }
        });
    }

    /// Moves the packets whose turn it is to `offer`, until `offer` holds `count` packets.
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
