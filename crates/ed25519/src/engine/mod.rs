//! The vector arithmetic for one chunk of items. The [`Engine`] trait hides
//! which backend does it.

mod cold;
mod hot;
mod schedule;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod two_widths;

use crate::backend::portable::U64x1;
use crate::curve::{NielsPoint, decompress};
use crate::scalar::Scalar;
use crate::tables::{COPIES, Comb, JOINT_LEN, TableBuilder, TableEntry, TableMemory, next_copy};
use crate::vector::{CacheLine, MAX_LANES, Mask, Vector, load_words};
use crate::{Item, Rule, sha512};
use schedule::Schedule;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(crate) use two_widths::TwoWidths;

/// The most items that are sorted together and share an inversion.
pub(crate) const CHUNK: usize = 64;

/// One bit for each item of a chunk.
pub(crate) type ItemSet = u64;

/// The items being verified, and what has been computed for each.
pub(crate) struct Chunk<'a> {
    pub items: &'a [Item<'a>],
    pub rule: Rule,
    pub challenges: &'a mut [CacheLine; CHUNK],
    /// The base point's entries, with at least as many copies as any key has.
    pub base: &'a [TableEntry],
    /// The copies of each item's key's tables, or none if it is not cached.
    pub key_tables: [&'a [TableMemory]; CHUNK],
}

/// One copy of a key's tables that is to be built.
pub(crate) struct AdmittedKey {
    pub key: [u8; 32],
    pub copy: usize,
    pub memory: TableMemory,
}

/// In each method, `picked` holds the indexes of items that passed the
/// precheck.
pub(crate) trait Engine: Send + Sync {
    /// Allocates all the working space that any later call can need. Until then, each call
    /// allocates what it lacks.
    fn reserve(&mut self);
    /// The lanes that a path computes for so many items, used or not.
    fn lanes_run(&self, items: usize) -> usize;
    /// Computes the challenges.
    fn hash(&self, chunk: &mut Chunk, picked: &[u8]);
    /// Returns the valid ones among items whose keys have tables.
    fn verify_hot(&mut self, chunk: &Chunk, picked: &[u8]) -> ItemSet;
    /// Returns the valid ones among any items, which it may reorder.
    fn verify_cold(&mut self, chunk: &Chunk, picked: &mut [u8]) -> ItemSet;
    /// Builds the tables of keys that are on the curve.
    fn build(&mut self, keys: &mut [AdmittedKey]);
    /// Converts entries that the portable backend built to this backend's format.
    fn import(&self, entries: &mut [TableEntry]);
}

/// The engine for one backend, with its working space.
pub(crate) struct VectorEngine<V> {
    /// The shape of the base point's tables on the cold path. The hot path takes [`Comb::BASE`].
    cold_base: Comb,
    schedule: Schedule,
    builder: TableBuilder<V>,
    sign_checks: hot::SignChecks<V>,
    cold: cold::ColdScratch,
}

impl<V: Vector> VectorEngine<V> {
    pub(crate) fn new(cold_base: Comb) -> Self {
        Self {
            cold_base,
            schedule: Schedule::new(cold_base),
            builder: TableBuilder::with_capacity(0, 0),
            sign_checks: hot::SignChecks::with_capacity(0),
            cold: cold::ColdScratch::with_capacity(0),
        }
    }
}

impl<V: Vector> Engine for VectorEngine<V> {
    fn reserve(&mut self) {
        let (key, groups) = (Comb::KEY, CHUNK / V::LANES);
        self.builder = TableBuilder::with_capacity(key.len().max(groups * JOINT_LEN), key.teeth());
        self.sign_checks = hot::SignChecks::with_capacity(groups);
        self.cold = cold::ColdScratch::with_capacity(CHUNK);
    }

    fn lanes_run(&self, items: usize) -> usize {
        if items % V::LANES <= V::MAX_SPARSE {
            items.next_multiple_of(V::QUADS.max(1))
        } else {
            items.next_multiple_of(V::LANES)
        }
    }

    fn hash(&self, chunk: &mut Chunk, picked: &[u8]) {
        outlined!(V, {
            for group in Group::split::<V>(picked) {
                if group.is_sparse::<V>() && group.len() == 1 {
                    group.hash::<U64x1>(chunk);
                } else {
                    group.hash::<V>(chunk);
                }
            }
        });
    }

    fn verify_hot(&mut self, chunk: &Chunk, picked: &[u8]) -> ItemSet {
        outlined!(V, self.hot(chunk, picked))
    }

    fn verify_cold(&mut self, chunk: &Chunk, picked: &mut [u8]) -> ItemSet {
        outlined!(V, self.cold(chunk, picked))
    }

    fn build(&mut self, keys: &mut [AdmittedKey]) {
        outlined!(V, {
            for group in keys.chunks_mut(V::LANES) {
                let last = group.len() - 1;
                let keys = load_words(|lane| &group[lane.min(last)].key);
                let [(mut key, _)] = decompress::<V, 1>(&[keys]);
                let copies = V::from_fn(|lane| group[lane.min(last)].copy as u64);
                for copy in 1..COPIES as u64 {
                    let lanes = !copies.less_than(V::splat(copy)) & V::ALL;
                    if lanes != 0 {
                        key = key.replaced_in(lanes, &next_copy(&key, Comb::KEY));
                    }
                }
                // Negating k modulo L instead would be wrong for a key of mixed order.
                self.builder.push_comb(&key.negated_in(V::ALL), Comb::KEY);
                self.builder.store(|point, lane, half, line| {
                    group[lane.min(last)].memory[point][half] = line
                });
            }
        });
    }

    fn import(&self, entries: &mut [TableEntry]) {
        outlined!(V, {
            for group in entries.chunks_mut(V::LANES) {
                let last = group.len() - 1;
                let words =
                    unrolled!(half in [0 1] => V::gather(|lane| &group[lane.min(last)][half]));
                let words = NielsPoint::from_portable_words(words).to_words();
                unrolled!(half in [0 1] => {
                    V::scatter(words[half], |lane, line| group[lane.min(last)][half] = line);
                });
            }
        });
    }
}

/// The item in each lane. Spare lanes repeat the last one.
#[derive(Clone, Copy)]
struct Group {
    items: [u8; MAX_LANES],
    len: u8,
}

impl Group {
    #[inline(always)]
    fn split<V: Vector>(picked: &[u8]) -> impl Iterator<Item = Self> {
        picked.chunks(V::LANES).map(|items| Self {
            items: core::array::from_fn(|lane| items[lane.min(items.len() - 1)]),
            len: items.len() as u8,
        })
    }

    #[inline(always)]
    fn len(self) -> usize {
        self.len.into()
    }

    /// Whether it has so few items that they are faster with a quad each.
    #[inline(always)]
    fn is_sparse<V: Vector>(self) -> bool {
        V::MAX_SPARSE > 0 && self.len() <= V::MAX_SPARSE
    }

    #[inline(always)]
    fn item(self, lane: usize) -> usize {
        self.items[lane].into()
    }

    #[inline(always)]
    fn items_in<V: Vector>(self, lanes: Mask) -> ItemSet {
        (0..V::LANES).fold(0, |set, lane| {
            set | ItemSet::from(lanes >> lane & 1) << self.item(lane)
        })
    }

    #[inline(always)]
    fn hash<V: Vector>(self, chunk: &mut Chunk) {
        let challenge = sha512::challenge::<V>(|lane| &chunk.items[self.item(lane)]);
        challenge.scatter(|lane, line| chunk.challenges[self.item(lane)] = line);
    }

    /// The encoding of R, and S.
    #[inline(always)]
    fn signature<V: Vector>(self, chunk: &Chunk) -> ([V; 4], Scalar<V>) {
        let [r0, r1, r2, r3, s @ ..] = V::gather(|lane| chunk.items[self.item(lane)].signature);
        ([r0, r1, r2, r3], Scalar::from_words(&s))
    }

    #[inline(always)]
    fn challenge<V: Vector>(self, chunk: &Chunk) -> Scalar<V> {
        Scalar::gather(|lane| &chunk.challenges[self.item(lane)])
    }
}
