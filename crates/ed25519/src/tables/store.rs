//! A fixed-size map from public keys to their tables, which many threads read
//! without a lock while one at a time changes it.
//!
//! A removed key's slot is reused only after a grace period, as in read-copy
//! update (McKenney and Slingwine, 1998): every reader that was pinned at the
//! removal must have unpinned since. Nobody waits for that. The writer looks
//! again at its next turn.
//!
//! A slot is *free*, *linked* from a bucket, or *retired*. Only the writer
//! writes to a slot, and only to one that is free or whose grace period is over.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::sync::{Arc, AtomicBool, AtomicU32, UnsafeCell, fence, yield_now};

/// 16 GiB of tables.
pub(crate) const MAX_KEYS: usize = 1 << 20;

/// A link holds its slot's number plus one in these bits, and bits of the key's
/// hash in the others. Zero is no link.
const SLOT_BITS: u32 = 2 * MAX_KEYS as u32 - 1;
/// With two keys in an average bucket, about one bucket in 10^10 overflows.
/// The limit keeps lookups short even against a sender who knows the seed.
const WAYS: usize = 16;
const KEYS_PER_BUCKET: usize = 2;

#[repr(align(64))]
struct Bucket([AtomicU32; WAYS]);

/// Keeps a value that is written often off the cache lines of its neighbours.
#[repr(align(128))]
struct Padded<T>(T);

/// A key and its value.
struct Record<T> {
    key: [u8; 32],
    value: T,
    /// The bucket and the way of its link.
    link: (u32, u8),
}

/// Values `T` by key, and a state `S` that belongs to whoever is the writer.
pub(crate) struct Store<T, S> {
    buckets: Box<[Bucket]>,
    slots: Box<[UnsafeCell<Option<Record<T>>>]>,
    locked: Padded<AtomicBool>,
    guarded: Padded<UnsafeCell<(Slots, S)>>,
}

// SAFETY: readers share the values, and the lock passes values and state from thread to thread.
#[cfg(target_has_atomic = "ptr")]
unsafe impl<T: Send + Sync, S: Send> Sync for Store<T, S> {}

/// The writer's knowledge of slots and readers.
struct Slots {
    free: Vec<u32>,
    retired: Vec<u32>,
    is_linked: Box<[bool]>,
    /// Each reader's epoch, and its value just after the last removal.
    readers: Vec<(Arc<Padded<AtomicU32>>, u32)>,
    removed_since_snapshot: bool,
}

impl<T, S> Store<T, S> {
    pub(crate) const BYTES_PER_SLOT: usize = size_of::<Option<Record<T>>>()
        + size_of::<Bucket>() / KEYS_PER_BUCKET
        + 2 * size_of::<u32>()
        + size_of::<bool>();

    pub(crate) fn new(capacity: usize, state: S) -> Self {
        assert!(capacity <= MAX_KEYS);
        let bucket = |_| Bucket(core::array::from_fn(|_| AtomicU32::new(0)));
        let slots = Slots {
            free: (0..capacity as u32).rev().collect(),
            retired: Vec::with_capacity(capacity),
            is_linked: alloc::vec![false; capacity].into(),
            readers: Vec::new(),
            removed_since_snapshot: false,
        };
        Self {
            buckets: (0..capacity / KEYS_PER_BUCKET + 1).map(bucket).collect(),
            slots: (0..capacity).map(|_| UnsafeCell::new(None)).collect(),
            locked: Padded(AtomicBool::new(false)),
            guarded: Padded(UnsafeCell::new((slots, state))),
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// Runs `change` as the writer, unless another thread is that now.
    pub(crate) fn try_write<R>(
        &self,
        change: impl FnOnce(&mut Writer<T, S>, &mut S) -> R,
    ) -> Option<R> {
        self.try_lock().map(|lock| self.write_with(lock, change))
    }

    /// Waits to become the writer, and runs `change`.
    pub(crate) fn write<R>(&self, change: impl FnOnce(&mut Writer<T, S>, &mut S) -> R) -> R {
        self.write_with(self.lock(), change)
    }

    /// The key in `slot`, unless that is free or retired, and what `read` finds in the writer's
    /// state. Waits for the writer, so neither a writer nor `read` may call the other.
    pub(crate) fn inspect<R>(
        &self,
        slot: u32,
        read: impl FnOnce(&S) -> R,
    ) -> Option<([u8; 32], R)> {
        #[cfg(target_has_atomic = "ptr")]
        let _lock = self.lock();
        self.guarded.0.with(|guarded| {
            // SAFETY: this thread holds the lock. Without compare-and-swap, writing takes a
            // `&mut` to the store's only verifier, which the caller has borrowed.
            let ((slots, state), record) = unsafe { (&*guarded, self.record(slot)?) };
            slots.is_linked[slot as usize].then(|| (record.key, read(state)))
        })
    }

    fn lock(&self) -> Lock<'_> {
        loop {
            match self.try_lock() {
                Some(lock) => return lock,
                None => yield_now(),
            }
        }
    }

    /// No other thread can be writing: see [`sync`](super::sync).
    #[cfg(not(target_has_atomic = "ptr"))]
    fn try_lock(&self) -> Option<Lock<'_>> {
        let locked = &self.locked.0;
        (!locked.load(Relaxed)).then(|| {
            locked.store(true, Relaxed);
            Lock(locked)
        })
    }

    #[cfg(target_has_atomic = "ptr")]
    fn try_lock(&self) -> Option<Lock<'_>> {
        let locked = &self.locked.0;
        let won = !locked.load(Relaxed)
            && locked
                .compare_exchange(false, true, Acquire, Relaxed)
                .is_ok();
        won.then(|| Lock(locked))
    }

    fn write_with<R>(&self, _lock: Lock, change: impl FnOnce(&mut Writer<T, S>, &mut S) -> R) -> R {
        self.guarded.0.with_mut(|guarded| {
            // SAFETY: this thread holds the lock until the function returns.
            let (slots, state) = unsafe { &mut *guarded };
            change(&mut Writer { store: self, slots }, state)
        })
    }

    #[inline]
    fn bucket(&self, hash: u64) -> usize {
        (((hash >> 32) * self.buckets.len() as u64) >> 32) as usize
    }

    /// # Safety
    /// The caller is pinned or is the writer for as long as it uses the result.
    #[inline]
    unsafe fn find(&self, key: &[u8; 32], hash: u64) -> Option<(u32, &T)> {
        for link in &self.buckets[self.bucket(hash)].0 {
            let link = link.load(Acquire);
            if (link ^ hash as u32) & !SLOT_BITS == 0 && link != 0 {
                let slot = (link & SLOT_BITS) - 1;
                // SAFETY: the slot was linked after it was written. If it is retired now, its
                // grace period lasts until the caller unpins.
                let record = unsafe { self.record(slot) }?;
                if record.key == *key {
                    return Some((slot, &record.value));
                }
            }
        }
        None
    }

    /// # Safety
    /// Nobody writes to the slot while the caller uses the result.
    #[inline]
    unsafe fn record(&self, slot: u32) -> Option<&Record<T>> {
        // SAFETY: the caller's promise.
        self.slots[slot as usize].with(|record| unsafe { (*record).as_ref() })
    }
}

struct Lock<'a>(&'a AtomicBool);

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

/// One thread's right to read a store.
pub(crate) struct Reader<T, S> {
    store: Arc<Store<T, S>>,
    /// Odd while the reader is pinned, and new at each pinning. If it wraps round to
    /// the writer's snapshot, the grace period only lasts longer.
    epoch: Arc<Padded<AtomicU32>>,
}

impl<T, S> Reader<T, S> {
    pub(crate) fn new(store: Arc<Store<T, S>>) -> Self {
        let epoch = Arc::new(Padded(AtomicU32::new(0)));
        store.write(|writer, _| {
            let readers = &mut writer.slots.readers;
            // A dropped reader's last unpinning must be seen before it is forgotten.
            readers.retain_mut(|(epoch, _)| Arc::get_mut(epoch).is_none());
            readers.push((Arc::clone(&epoch), 0));
        });
        Self { store, epoch }
    }

    /// Runs `read`. No value that it finds is changed or dropped until it returns.
    #[inline]
    pub(crate) fn pinned<R>(&mut self, read: impl FnOnce(Pinned<T, S>) -> R) -> R {
        let odd = self.epoch.0.load(Relaxed).wrapping_add(1) | 1;
        self.epoch.0.store(odd, Release);
        // With the fence in `reclaim`: either the writer sees this reader pinned, or this
        // reader sees the writer's removals.
        fence(SeqCst);
        let _unpin = Unpin(&self.epoch.0, odd.wrapping_add(1));
        read(Pinned(&self.store))
    }
}

struct Unpin<'a>(&'a AtomicU32, u32);

impl Drop for Unpin<'_> {
    fn drop(&mut self) {
        self.0.store(self.1, Release);
    }
}

/// A pinned reader's view of the store.
pub(crate) struct Pinned<'a, T, S>(&'a Store<T, S>);

impl<'a, T, S> Pinned<'a, T, S> {
    /// The key's slot and value.
    #[inline]
    pub(crate) fn find(&self, key: &[u8; 32], hash: u64) -> Option<(u32, &'a T)> {
        // SAFETY: `'a` cannot outlive the closure that `Reader::pinned` runs.
        unsafe { self.0.find(key, hash) }
    }
}

/// The right to change a store.
pub(crate) struct Writer<'a, T, S> {
    store: &'a Store<T, S>,
    slots: &'a mut Slots,
}

impl<T, S> Writer<'_, T, S> {
    pub(crate) fn slot_of(&self, key: &[u8; 32], hash: u64) -> Option<u32> {
        // SAFETY: this is the writer.
        unsafe { self.store.find(key, hash) }.map(|(slot, _)| slot)
    }

    pub(crate) fn contains(&self, key: &[u8; 32], hash: u64) -> bool {
        self.slot_of(key, hash).is_some()
    }

    /// Whether `slot` has a key, rather than being free or retired.
    pub(crate) fn is_linked(&self, slot: u32) -> bool {
        self.slots.is_linked[slot as usize]
    }

    /// How many slots wait for their grace period to end.
    pub(crate) fn retired(&self) -> usize {
        self.slots.retired.len()
    }

    /// Adds a key that is not in the store, and returns its slot. Gives the
    /// value back if no slot is free or the key's bucket is full.
    pub(crate) fn insert(&mut self, key: [u8; 32], hash: u64, value: T) -> Result<u32, T> {
        let bucket = self.store.bucket(hash);
        let links = &self.store.buckets[bucket].0;
        let Some(way) = links.iter().position(|link| link.load(Relaxed) == 0) else {
            return Err(value);
        };
        let Some(slot) = self.slots.free.pop() else {
            return Err(value);
        };
        let link = (bucket as u32, way as u8);
        let record = Some(Record { key, value, link });
        // SAFETY: no reader can reach a free slot, and this is the only writer.
        self.store.slots[slot as usize].with_mut(|place| unsafe { *place = record });
        links[way].store(hash as u32 & !SLOT_BITS | (slot + 1), Release);
        self.slots.is_linked[slot as usize] = true;
        Ok(slot)
    }

    /// Unlinks and returns the key in `slot`, if there is one. Pinned readers may go on using
    /// its value.
    pub(crate) fn remove(&mut self, slot: u32) -> Option<[u8; 32]> {
        if core::mem::take(&mut self.slots.is_linked[slot as usize])
            // SAFETY: this is the writer.
            && let Some(&Record { key, link: (bucket, way), .. }) = unsafe { self.store.record(slot) }
        {
            self.store.buckets[bucket as usize].0[usize::from(way)].store(0, Relaxed);
            self.slots.retired.push(slot);
            self.slots.removed_since_snapshot = true;
            return Some(key);
        }
        None
    }

    /// If the retired slots' grace period is over, frees them and hands out their values.
    pub(crate) fn reclaim(&mut self, mut reuse: impl FnMut(T)) {
        let slots = &mut *self.slots;
        if core::mem::take(&mut slots.removed_since_snapshot) {
            fence(SeqCst);
            for (epoch, snapshot) in &mut slots.readers {
                *snapshot = epoch.0.load(Acquire);
            }
        }
        let may_still_read = |(epoch, snapshot): &(Arc<Padded<AtomicU32>>, u32)| {
            snapshot & 1 == 1 && epoch.0.load(Acquire) == *snapshot
        };
        if slots.retired.is_empty() || slots.readers.iter().any(may_still_read) {
            return;
        }
        for slot in slots.retired.drain(..) {
            // SAFETY: each reader that could have found the slot has unpinned since.
            let record =
                self.store.slots[slot as usize].with_mut(|place| unsafe { (*place).take() });
            slots.free.push(slot);
            record.into_iter().for_each(|record| reuse(record.value));
        }
    }
}
