//! The choice between a backend's wide and narrow vectors, by the number of items.

use super::{AdmittedKey, Chunk, Engine, ItemSet, VectorEngine};
use crate::tables::{Comb, TableEntry};
use crate::vector::Vector;

/// Both vectors must multiply limbs of the same form, as they read the same tables.
pub(crate) struct TwoWidths<Wide, Narrow> {
    wide: VectorEngine<Wide>,
    narrow: VectorEngine<Narrow>,
}

impl<Wide: Vector, Narrow: Vector> TwoWidths<Wide, Narrow> {
    pub(crate) fn new(base: Comb) -> Self {
        Self {
            wide: VectorEngine::new(base),
            narrow: VectorEngine::new(base),
        }
    }

    /// Whether so many items take no more passes in narrow vectors than in wide ones.
    fn is_narrow(items: usize) -> bool {
        items <= Narrow::QUADS || (Wide::QUADS + 1..=Narrow::LANES).contains(&items)
    }
}

impl<Wide: Vector, Narrow: Vector> Engine for TwoWidths<Wide, Narrow> {
    fn reserve(&mut self) {
        self.wide.reserve();
        self.narrow.reserve();
    }

    fn lanes_run(&self, items: usize) -> usize {
        if Self::is_narrow(items) {
            self.narrow.lanes_run(items)
        } else {
            self.wide.lanes_run(items)
        }
    }

    fn hash(&self, chunk: &mut Chunk, picked: &[u8]) {
        if picked.len() <= Narrow::LANES {
            self.narrow.hash(chunk, picked);
        } else {
            self.wide.hash(chunk, picked);
        }
    }

    fn verify_hot(&mut self, chunk: &Chunk, picked: &[u8]) -> ItemSet {
        if Self::is_narrow(picked.len()) {
            self.narrow.verify_hot(chunk, picked)
        } else {
            self.wide.verify_hot(chunk, picked)
        }
    }

    fn verify_cold(&mut self, chunk: &Chunk, picked: &mut [u8]) -> ItemSet {
        if Self::is_narrow(picked.len()) {
            self.narrow.verify_cold(chunk, picked)
        } else {
            self.wide.verify_cold(chunk, picked)
        }
    }

    fn build(&mut self, keys: &mut [AdmittedKey]) {
        self.wide.build(keys);
    }

    fn import(&self, entries: &mut [TableEntry]) {
        self.wide.import(entries);
    }
}
