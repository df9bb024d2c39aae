//! The unit of work that goes to a worker, and how large it may grow.

use sigverify_base::{Nanos, Slot};
use sigverify_transaction::{MAX_SIGNATURES, MAX_SIZE};

use crate::buffer::PacketBuffer;
use crate::packet::Meta;

pub(crate) const MAX_BYTES: usize = 128 << 10;
pub(crate) const MAX_PACKETS: usize = 256;
/// A batch closes at `MAX_PACKETS` signatures, but its last packet may add several.
pub(crate) const MAX_ITEMS: usize = MAX_PACKETS + MAX_SIGNATURES;

/// The signatures in one vector.
const LANES: usize = 8;

/// The cost of a signature's curve arithmetic, as the number of bytes that
/// could be hashed in the same time. It lies between a hot key's and a new key's.
const SIGNATURE_COST: usize = 4096;

/// The cost of a short transaction with one signature.
pub(crate) const TYPICAL_COST: u32 = SIGNATURE_COST as u32 + 256;

/// The work that a packet causes: each signature also hashes the message.
pub(crate) fn cost(signatures: usize, len: usize) -> u32 {
    (signatures * (SIGNATURE_COST + len)) as u32
}

pub(crate) struct Batch {
    pub packets: PacketBuffer<Meta>,
    /// The slot of each packet that came as a stream, until a worker takes it.
    pub slots: Vec<Option<Slot>>,
    signatures: usize,
    cost: u64,
    /// The verdict on each packet, once a worker has verified the batch.
    pub valid: Vec<bool>,
    /// How long the worker took to verify the batch.
    pub verify_time: Nanos,
}

impl Batch {
    pub(crate) fn memory() -> usize {
        PacketBuffer::<Meta>::memory(MAX_BYTES, MAX_PACKETS)
            + MAX_PACKETS * size_of::<(Option<Slot>, bool)>()
    }

    pub(crate) fn new() -> Self {
        Self {
            packets: PacketBuffer::new(MAX_BYTES, MAX_PACKETS),
            slots: Vec::with_capacity(MAX_PACKETS),
            signatures: 0,
            cost: 0,
            valid: Vec::with_capacity(MAX_PACKETS),
            verify_time: 0,
        }
    }

    #[inline]
    pub(crate) fn push<'a>(
        &mut self,
        parts: impl Iterator<Item = &'a [u8]>,
        len: usize,
        meta: Meta,
        slot: Option<Slot>,
    ) {
        self.packets.push(parts, meta);
        self.slots.push(slot);
        self.signatures += meta.signature_count();
        self.cost += u64::from(cost(meta.signature_count(), len));
    }

    /// Whether the batch's signatures fit in one vector. Verifying them then takes about as long as
    /// waking a worker.
    pub(crate) fn is_small(&self) -> bool {
        self.signatures <= LANES
    }

    pub(crate) fn clear(&mut self) {
        self.packets.clear();
        self.slots.clear();
        self.valid.clear();
        (self.signatures, self.cost) = (0, 0);
    }
}

/// The most work that goes into a batch.
///
/// Under a flood, an honest packet waits for the batch before its own, so a batch should take about
/// [`BatchLimit::TIME`]. The work that fits in that time varies fiftyfold with the CPU and the
/// keys, so the limit is a moving average over the finished batches.
pub(crate) struct BatchLimit(u64);

impl BatchLimit {
    const TIME: Nanos = 300_000;
    const MIN: u64 = (LANES * SIGNATURE_COST) as u64;
    const MAX: u64 = (MAX_ITEMS * (SIGNATURE_COST + MAX_SIZE)) as u64;

    pub(crate) fn new() -> Self {
        Self(Self::MIN)
    }

    pub(crate) fn has_room(&self, batch: &Batch) -> bool {
        // A batch may exceed the limit by a quarter to fill its last vector, since empty lanes cost
        // as much as full ones.
        let leeway = match batch.signatures % LANES {
            0 => 0,
            _ => self.0 / 4,
        };
        batch.cost < self.0 + leeway
            && batch.signatures < MAX_PACKETS
            && batch.packets.has_room(MAX_SIZE)
    }

    pub(crate) fn learn(&mut self, batch: &Batch) {
        // A small, quick batch says little about the verifier's speed, since most of its time was
        // overhead.
        if batch.cost >= self.0 || batch.verify_time > Self::TIME {
            let fits = batch.cost * Self::TIME / batch.verify_time.max(1);
            self.0 = self.0.midpoint(fits).clamp(Self::MIN, Self::MAX);
        }
    }
}
