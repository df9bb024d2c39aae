//! A destination as the other threads see it: an inbox, and some figures.
//!
//! Each destination has one owner, the thread that holds its [`Outlet`](crate::Outlet). Workers
//! copy their valid packets into parcels, and pass those to the owner through the inbox. The
//! owner empties every parcel at once, whatever the destination takes. So a slow destination
//! holds up no worker, and nothing that another destination needs.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::task::Waker;

use crossbeam_queue::ArrayQueue;
use sigverify_base::counters;

use crate::batch::{MAX_BYTES, MAX_PACKETS};
use crate::buffer::PacketBuffer;
use crate::config::Config;
use crate::copy::PacketCopy;
use crate::repeats::Scope;

/// A worker can get this many batches ahead of an owner that is busy with another role.
const PARCELS_PER_WORKER: usize = 4;

/// The packets of one batch that go to one destination.
pub(crate) type Parcel = PacketBuffer<PacketCopy>;

counters! {
    /// What became of the packets for one destination.
    DestinationFigures from DestinationCounters {
        /// Packets sent.
        sent,
        /// Bytes sent.
        sent_bytes: "destination_sent_bytes",
        /// Packets that the destination could not send.
        failed,
        /// Packets that were dropped because its queue was full.
        overflowed,
        /// Packets that waited too long in its queue.
        expired,
        /// Packets in its queue now.
        queued,
    }
}

/// Names a destination in a [`Route`](crate::Route). Clones name the same one.
#[derive(Clone)]
pub struct Destination(pub(crate) Arc<Inbox>);

pub(crate) struct Inbox {
    scope: Scope,
    /// Every parcel is in one of these three queues, with a worker, or with the owner.
    pub full: ArrayQueue<Parcel>,
    pub empty: ArrayQueue<Parcel>,
    /// The empty parcel that is taken first, since it was used last and is still in the cache.
    warm: ArrayQueue<Parcel>,
    /// Whether a worker has found no empty parcel, and may have gone to sleep.
    is_awaited: AtomicBool,
    pub owner: Waker,
    pub is_down: AtomicBool,
    /// The version of the first policy to have no route here any more, or else `u64::MAX`.
    pub removed_in: AtomicU64,
    /// Whether the owner must give up what is left. The owner also sets it when it has ended.
    pub is_abandoned: AtomicBool,
    pub counters: DestinationCounters,
}

impl Destination {
    pub(crate) fn new(config: &Config, scope: Scope, owner: Waker) -> Self {
        let parcels = Self::parcels(config);
        let empty = ArrayQueue::new(parcels);
        while !empty.is_full() {
            let _ = empty.push(Parcel::new(MAX_BYTES, MAX_PACKETS));
        }
        Self(Arc::new(Inbox {
            scope,
            full: ArrayQueue::new(parcels),
            empty,
            warm: ArrayQueue::new(1),
            is_awaited: AtomicBool::new(false),
            owner,
            is_down: AtomicBool::new(false),
            removed_in: AtomicU64::new(u64::MAX),
            is_abandoned: AtomicBool::new(false),
            counters: DestinationCounters::default(),
        }))
    }

    pub(crate) fn memory(config: &Config) -> usize {
        let each = Parcel::memory(MAX_BYTES, MAX_PACKETS) + 4 * size_of::<Parcel>();
        size_of::<Inbox>() + Self::parcels(config) * each
    }

    /// How many parcels a destination has. A helper's batches are small and rare, so one parcel is
    /// enough for each helper.
    fn parcels(config: &Config) -> usize {
        PARCELS_PER_WORKER * config.workers + config.helpers
    }

    /// Its counters, which any thread may read.
    pub fn counters(&self) -> &DestinationCounters {
        &self.0.counters
    }

    /// Whether its transport was down at its owner's last step.
    pub(crate) fn is_down(&self) -> bool {
        self.0.is_down.load(Relaxed)
    }

    pub(crate) fn scope(&self) -> Scope {
        self.0.scope
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Inbox {
    /// Takes an empty parcel. After `None`, the next [`Self::put_empty`] returns true. Each of the
    /// two methods has a fence between its write and its read, so at least one sees the other.
    pub(crate) fn take_empty(&self) -> Option<Parcel> {
        let take = || self.warm.pop().or_else(|| self.empty.pop());
        take().or_else(|| {
            self.is_awaited.store(true, Relaxed);
            fence(SeqCst);
            take()
        })
    }

    /// Puts back a parcel that the owner has emptied, and returns whether a worker is waiting for
    /// one.
    pub(crate) fn put_empty(&self, parcel: Parcel) -> bool {
        if let Err(parcel) = self.warm.push(parcel) {
            // The queue has room for every parcel.
            let _ = self.empty.push(parcel);
        }
        fence(SeqCst);
        self.is_awaited.load(Relaxed) && self.is_awaited.swap(false, Relaxed)
    }
}
