//! A chained hash table from public keys to slots. Any key can have any slot.

use alloc::vec;
use alloc::vec::Vec;
use core::iter::successors;

use super::hasher::place;

const CHAINS_PER_SLOT: usize = 2;
/// Random keys practically never fill a chain. The limit keeps lookups short
/// even against a sender who knows the seed.
const MAX_CHAIN: usize = 12;

pub struct CachedKey {
    pub key: [u8; 32],
    /// Recent valid signatures.
    pub uses: u32,
    chain: u32,
    next: Option<u32>,
}

pub struct KeyIndex {
    cached: Vec<CachedKey>,
    capacity: usize,
    chains: Vec<Option<u32>>,
}

impl KeyIndex {
    pub const BYTES_PER_SLOT: usize =
        size_of::<CachedKey>() + CHAINS_PER_SLOT * size_of::<Option<u32>>();

    pub fn new(capacity: usize) -> Self {
        Self {
            cached: Vec::with_capacity(capacity),
            capacity,
            chains: vec![None; (CHAINS_PER_SLOT * capacity).max(1)],
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn cached(&self) -> &[CachedKey] {
        &self.cached
    }

    pub fn cached_mut(&mut self) -> &mut [CachedKey] {
        &mut self.cached
    }

    /// The next slot that was never used.
    pub fn vacant(&self) -> Option<u32> {
        (self.cached.len() < self.capacity).then_some(self.cached.len() as u32)
    }

    #[inline]
    pub fn find(&self, key: &[u8; 32], hash: u64) -> Option<u32> {
        self.walk(place(hash, self.chains.len()))
            .find(|&slot| self.cached[slot as usize].key == *key)
    }

    /// Assigns `slot` to a key that is not in the index. The slot is either in
    /// use, and its key is evicted, or the [`vacant`](Self::vacant) one.
    /// Returns false if the key's chain is full.
    pub fn assign(&mut self, slot: u32, key: [u8; 32], hash: u64, uses: u32) -> bool {
        let chain = place(hash, self.chains.len());
        if self.walk(chain).count() == MAX_CHAIN {
            return false;
        }
        let cached = CachedKey {
            key,
            uses,
            chain: chain as u32,
            next: None,
        };
        if self.vacant() == Some(slot) {
            self.cached.push(cached);
        } else {
            self.unlink(slot);
            self.cached[slot as usize] = cached;
        }
        self.cached[slot as usize].next = self.chains[chain].replace(slot);
        true
    }

    fn unlink(&mut self, slot: u32) {
        let CachedKey { chain, next, .. } = self.cached[slot as usize];
        let before = self
            .walk(chain as usize)
            .take_while(|&other| other != slot)
            .last();
        match before {
            Some(before) => self.cached[before as usize].next = next,
            None => self.chains[chain as usize] = next,
        }
    }

    fn walk(&self, chain: usize) -> impl Iterator<Item = u32> {
        successors(self.chains[chain], |&slot| self.cached[slot as usize].next)
    }
}
