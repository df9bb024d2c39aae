//! A worker's way to its destinations' owners.

use std::sync::Arc;
use std::task::Waker;

use sigverify_base::{Backing, Nanos, Slot};

use crate::activity::{Ledger, Trace};
use crate::batch::Batch;
use crate::copy::PacketCopy;
use crate::destination::Parcel;
use crate::packet::Meta;
use crate::policy::PolicySnapshot;
use crate::repeats::Scope;
use crate::settlement::end_unsent;
use crate::shared::Shared;

/// What a worker has found out about a packet.
#[derive(Clone, Copy)]
pub(crate) struct Assessment {
    /// The packet's trace, with the verdict filled in.
    pub trace: Trace,
    pub fee: u64,
    pub backing: Backing,
}

pub(crate) struct Router {
    pub snapshot: Arc<PolicySnapshot>,
    /// The parcel that the next batch goes into, for each of the snapshot's routes.
    parcels: Vec<Option<Parcel>>,
    /// The routes of the packet in hand.
    chosen: Vec<usize>,
}

impl Router {
    pub(crate) fn new(snapshot: Arc<PolicySnapshot>) -> Self {
        let routes = &snapshot.policy.routes;
        Self {
            parcels: routes.iter().map(|_| None).collect(),
            chosen: Vec::with_capacity(routes.len()),
            snapshot,
        }
    }

    /// Whether the router has a parcel for each route. If not, an owner wakes the workers when it
    /// returns one, and until then the backlog stays in the intakes' fair queues.
    pub(crate) fn is_ready(&mut self) -> bool {
        let mut parcels = self.parcels.iter_mut().zip(&self.snapshot.policy.routes);
        parcels.all(|(parcel, route)| {
            if parcel.is_none() {
                *parcel = route.destination.0.take_empty();
            }
            parcel.is_some()
        })
    }

    /// Fetches into the cache the repeat table's buckets that `push` will need.
    pub(crate) fn prefetch(&self, batch: &Batch, shared: &Shared) {
        let routes = &self.snapshot.policy.routes;
        for route in routes.iter().filter(|_| routes.len() > 1) {
            for (_, meta) in batch.packets.iter() {
                let key = meta.fingerprint.within(route.destination.scope());
                shared.repeats.prefetch(key);
            }
        }
    }

    /// Copies a packet for each of its listener's destinations that has not had it.
    /// One batch may be pushed after [`Self::is_ready`].
    #[inline]
    pub(crate) fn push(
        &mut self,
        (bytes, meta): (&[u8], &Meta),
        slot: Option<Slot>,
        assessment: Assessment,
        (shared, ledger): (&Shared, &Ledger),
        now: Nanos,
    ) {
        let repeats = &shared.repeats;
        let (listener, is_staked) = (usize::from(meta.listener), meta.source.is_staked());
        let scope = self.snapshot.scope(listener, is_staked);
        let mut recorded = meta.scope;
        if recorded != scope {
            // The routes changed after the intake recorded the packet, so that record names the
            // wrong destinations.
            repeats.erase(meta.fingerprint.within(recorded), now);
            recorded = Scope::NONE;
        }
        let mut is_repeat = false;
        self.chosen.clear();
        for (index, route) in self.snapshot.policy.routes.iter().enumerate() {
            if !route.listeners.contains(listener, is_staked) {
                continue;
            }
            // If the listener has only this destination, the intake has recorded the packet for it
            // already.
            let to = route.destination.scope();
            if to == recorded || repeats.record(meta.fingerprint.within(to), repeats.tick(now)) {
                self.chosen.push(index);
            } else {
                is_repeat = true;
            }
        }
        let copy = |slot, siblings| PacketCopy {
            source: meta.source,
            slot,
            siblings,
            is_repeat,
            arrived: meta.arrived,
            verified: now,
            fingerprint: meta.fingerprint,
            scope,
            len: bytes.len() as u16,
            fee: assessment.fee,
            backing: assessment.backing,
            trace: assessment.trace,
        };
        let Some((&last, others)) = self.chosen.split_last() else {
            return end_unsent(&copy(slot, None), shared, ledger, now);
        };
        let siblings = (!others.is_empty()).then(|| shared.siblings.take(1 + others.len()));
        for &index in others {
            let parcel = self.parcels[index].as_mut().expect("the router is ready");
            let slot = slot.as_ref().map(Slot::duplicate);
            parcel.push([bytes], copy(slot, siblings.clone()));
        }
        let parcel = self.parcels[last].as_mut().expect("the router is ready");
        parcel.push([bytes], copy(slot, siblings));
    }

    /// Hands the parcels to their owners. `caller` is the waker of this thread, which is awake.
    pub(crate) fn flush(&mut self, caller: &Waker) {
        for (parcel, route) in self.parcels.iter_mut().zip(&self.snapshot.policy.routes) {
            let inbox = &route.destination.0;
            if let Some(parcel) = parcel.take_if(|parcel| !parcel.is_empty()) {
                // The queue has room for every parcel.
                let _ = inbox.full.push(parcel);
                if !inbox.owner.will_wake(caller) {
                    inbox.owner.wake_by_ref();
                }
            }
        }
    }
}

impl Drop for Router {
    /// Gives its empty parcels back, since their destinations may have routes in the next snapshot.
    fn drop(&mut self) {
        for (parcel, route) in self.parcels.drain(..).zip(&self.snapshot.policy.routes) {
            if let Some(parcel) = parcel {
                let _ = route.destination.0.empty.push(parcel);
            }
        }
    }
}
