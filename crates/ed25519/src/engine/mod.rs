//! The vector arithmetic for one chunk of items. The [`Engine`] trait hides
//! which backend does it.

mod cold;
mod hot;
mod schedule;

use alloc::vec::Vec;

use crate::curve::{NielsPoint, decompress};
use crate::scalar::Scalar;
use crate::tables::{JOINT_LEN, Layout, TableBuilder, TableEntry, TableMemory};
use crate::vector::{CacheLine, MAX_LANES, Mask, Vector, load_words};
use crate::{Item, Rule, sha512};
use schedule::Schedule;

/// The most items that are sorted together and share an inversion.
pub const CHUNK: usize = 64;

/// One bit for each item of a chunk.
pub type ItemSet = u64;

/// The items being verified, and what has been computed for each.
pub struct Chunk<'a> {
    pub items: &'a [Item<'a>],
    pub rule: Rule,
    pub challenges: &'a mut [CacheLine; CHUNK],
    /// The cache slot of each item's key, if it has one.
    pub slots: [Option<u32>; CHUNK],
}

/// A key, and the cache slot that its tables go to.
pub type AdmittedKey = ([u8; 32], u32);

/// In each method, `picked` holds the indexes of items that passed the
/// precheck.
pub trait Engine: Send + Sync {
    /// Computes the challenges.
    fn hash(&self, chunk: &mut Chunk, picked: &[u8]);
    /// Returns the valid ones among items whose keys have slots.
    fn verify_hot(&mut self, chunk: &Chunk, picked: &[u8], memory: &TableMemory) -> ItemSet;
    /// Returns the valid ones among any items.
    fn verify_cold(&mut self, chunk: &Chunk, picked: &[u8], memory: &mut TableMemory) -> ItemSet;
    /// Builds the tables of keys that are on the curve.
    fn build(&mut self, keys: &[AdmittedKey], memory: &mut TableMemory);
    /// Converts entries that the portable backend built to this backend's format.
    fn import(&self, entries: &mut [TableEntry]);
}

/// The engine for one backend, with all the working space that it needs.
pub struct VectorEngine<V> {
    layout: Layout,
    schedule: Schedule,
    builder: TableBuilder<V>,
    sign_checks: hot::SignChecks<V>,
    prepared: Vec<cold::PreparedGroup<V>>,
}

impl<V: Vector> VectorEngine<V> {
    pub fn new(layout: Layout) -> Self {
        let groups = CHUNK / V::LANES;
        let points = layout.key_len().max(groups * JOINT_LEN);
        Self {
            layout,
            schedule: Schedule::new(layout),
            builder: TableBuilder::with_capacity(points, layout.key.teeth()),
            sign_checks: hot::SignChecks::with_capacity(groups),
            prepared: Vec::with_capacity(groups),
        }
    }
}

impl<V: Vector> Engine for VectorEngine<V> {
    fn hash(&self, chunk: &mut Chunk, picked: &[u8]) {
        outlined!(V, {
            for group in Group::split::<V>(picked) {
                let challenge = sha512::challenge::<V>(|lane| &chunk.items[group.item(lane)]);
                challenge.scatter(|lane, line| chunk.challenges[group.item(lane)] = line);
            }
        });
    }

    fn verify_hot(&mut self, chunk: &Chunk, picked: &[u8], memory: &TableMemory) -> ItemSet {
        outlined!(V, self.hot(chunk, picked, memory.entries()))
    }

    fn verify_cold(&mut self, chunk: &Chunk, picked: &[u8], memory: &mut TableMemory) -> ItemSet {
        outlined!(V, self.cold(chunk, picked, memory))
    }

    fn build(&mut self, keys: &[AdmittedKey], memory: &mut TableMemory) {
        outlined!(V, {
            for group in keys.chunks(V::LANES) {
                let admitted = |lane: usize| &group[lane.min(group.len() - 1)];
                let [(key, _)] = decompress::<V, 1>(&[load_words(|lane| &admitted(lane).0)]);
                // Negating k modulo L instead would be wrong for a key of mixed order.
                let minus_key = key.negated_in(V::ALL);
                self.builder.push_comb(&minus_key, self.layout.key);
                self.builder.push(&minus_key);
                self.builder.store(memory, |point, lane| {
                    self.layout.key_start(admitted(lane).1 as usize) + point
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
struct Group([u8; MAX_LANES]);

impl Group {
    #[inline(always)]
    fn split<V: Vector>(picked: &[u8]) -> impl Iterator<Item = Self> {
        picked.chunks(V::LANES).map(|items| {
            Self(core::array::from_fn(|lane| {
                items[lane.min(items.len() - 1)]
            }))
        })
    }

    #[inline(always)]
    fn item(self, lane: usize) -> usize {
        self.0[lane].into()
    }

    #[inline(always)]
    fn items_in<V: Vector>(self, lanes: Mask) -> ItemSet {
        (0..V::LANES).fold(0, |set, lane| {
            set | ItemSet::from(lanes >> lane & 1) << self.item(lane)
        })
    }

    /// The encoding of R, then S and k.
    #[inline(always)]
    fn load<V: Vector>(self, chunk: &Chunk) -> ([V; 4], Scalar<V>, Scalar<V>) {
        let [r0, r1, r2, r3, s @ ..] = V::gather(|lane| chunk.items[self.item(lane)].signature);
        let k = Scalar::gather(|lane| &chunk.challenges[self.item(lane)]);
        ([r0, r1, r2, r3], Scalar::from_words(&s), k)
    }
}
