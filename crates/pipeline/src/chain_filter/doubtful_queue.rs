//! Where doubtful transactions wait, unverified, for their turn or for a look-up.
//!
//! It has a pool of its own, so that they never take the room of good ones.

use std::net::SocketAddr;

use sigverify_base::{Account, Scheduler, Source};
use sigverify_chain::{Needs, Reason};
use sigverify_transaction::MAX_SIZE;

use super::ITEM_SIZE;
use crate::arrival::Arrival;
use crate::packet::Meta;
use crate::pool::{Pool, PoolPacket};

const MAX_PACKETS: usize = 8192;
const POOL_SIZE: usize = 4 << 20;

pub(super) struct Doubtful {
    bytes: PoolPacket,
    from: SocketAddr,
    pub meta: Meta,
    /// That of its connection. It takes no slot there while it waits, so it holds up none of
    /// the sender's good transactions.
    pub account: Option<Account>,
    pub needs: Needs,
    pub reason: Reason,
}

pub(super) struct DoubtfulQueue {
    pub scheduler: Scheduler<Doubtful>,
    pub store: Store,
}

/// The bytes of the waiting packets.
pub(super) struct Store {
    pool: Pool,
    /// A packet that leaves is put together here.
    buffer: Vec<u8>,
}

impl DoubtfulQueue {
    pub(crate) fn new() -> Self {
        Self {
            scheduler: Scheduler::new(MAX_PACKETS + 1, 1),
            store: Store {
                pool: Pool::new(POOL_SIZE),
                buffer: Vec::with_capacity(MAX_SIZE),
            },
        }
    }

    pub(crate) fn memory() -> usize {
        Scheduler::<Doubtful>::memory(MAX_PACKETS + 1) + Pool::memory(POOL_SIZE) + MAX_SIZE
    }

    /// Afterwards, [`Self::evict_if_full`] must be called until it gives nothing.
    #[inline]
    pub(crate) fn push(
        &mut self,
        arrival: &Arrival,
        meta: Meta,
        account: Option<&Account>,
        needs: Needs,
        reason: Reason,
    ) {
        // A relayer's first-time payers must not wait behind its own nonce variants.
        let mut source: Source = meta.source;
        source.key ^= u64::from(reason.is_unknown());
        let packet = Doubtful {
            bytes: self.store.pool.store(arrival.bytes),
            from: (arrival.address, arrival.port).into(),
            meta,
            account: account.cloned(),
            needs,
            reason,
        };
        self.scheduler.push(source, 1, ITEM_SIZE, packet);
    }

    #[inline]
    pub(crate) fn evict_if_full(&mut self) -> Option<Doubtful> {
        let is_full = self.scheduler.len() > MAX_PACKETS || self.store.pool.free() < MAX_SIZE;
        is_full.then(|| self.scheduler.evict()).flatten()
    }
}

impl Store {
    /// The packet as it arrived, except for its sender's identity.
    pub(crate) fn read(&mut self, packet: &Doubtful) -> Arrival<'_> {
        self.buffer.clear();
        (self.pool.parts(&packet.bytes)).for_each(|part| self.buffer.extend_from_slice(part));
        Arrival {
            bytes: &self.buffer,
            oversized: false,
            address: packet.from.ip(),
            port: packet.from.port(),
            identity: None,
            listener: packet.meta.listener.into(),
        }
    }

    pub(crate) fn release(&mut self, packet: Doubtful) {
        self.pool.release(packet.bytes);
    }
}
