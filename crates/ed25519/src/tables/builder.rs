//! Computes table entries, one table in each lane.

use alloc::vec::Vec;

use super::{BASE, Comb, IDENTITY, Layout, TableMemory};
use crate::backend::float_mode::with_default_float_mode;
use crate::backend::portable::U64x1;
use crate::curve::{BASE_POINT, ExtendedPoint, FieldElement, batch_invert, decompress};
use crate::engine::Engine;
use crate::vector::{Vector, splat_words};

/// Collects points, then converts them all to affine form with one inversion.
pub struct TableBuilder<V> {
    points: Vec<ExtendedPoint<V>>,
    inverses: Vec<FieldElement<V>>,
    /// The teeth of the current table except the last, each with its double.
    teeth: Vec<[ExtendedPoint<V>; 2]>,
}

impl<V: Vector> TableBuilder<V> {
    pub fn with_capacity(points: usize, teeth: usize) -> Self {
        Self {
            points: Vec::with_capacity(points),
            inverses: Vec::with_capacity(points),
            teeth: Vec::with_capacity(teeth),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, point: &ExtendedPoint<V>) {
        self.points.push(*point);
    }

    /// Adds a tooth to the current table, and returns its double.
    #[inline(always)]
    pub fn push_tooth(&mut self, tooth: &ExtendedPoint<V>) -> ExtendedPoint<V> {
        let twice = tooth.double().extended();
        self.teeth.push([*tooth, twice]);
        twice
    }

    /// Ends a table. In entry `i`, tooth `j` is added if bit `j` of `i` is set,
    /// and subtracted if not.
    #[inline(always)]
    pub fn finish_table(&mut self, last_tooth: &ExtendedPoint<V>) {
        outlined!(V, {
            let mut first = *last_tooth;
            for [tooth, _] in &self.teeth {
                first = first.add(&tooth.negated_in(V::ALL)).extended();
            }
            let start = self.points.len();
            self.points.push(first);
            for [_, twice] in &self.teeth {
                for i in start..self.points.len() {
                    self.points.push(self.points[i].add(twice).extended());
                }
            }
            self.teeth.clear();
        });
    }

    /// Adds the tables for full-length multiples of `point`.
    #[inline(always)]
    pub fn push_comb(&mut self, point: &ExtendedPoint<V>, comb: Comb) {
        outlined!(V, {
            let (mut tooth, rows) = (*point, comb.teeth() * comb.tables());
            for row in 1..=rows {
                let twice = self.push_tooth(&tooth);
                if row % comb.teeth() == 0 {
                    self.teeth.pop();
                    self.finish_table(&tooth);
                }
                if row < rows {
                    tooth = twice.double().doubled(comb.columns() as u32 - 2).extended();
                }
            }
        });
    }

    /// Writes out the points so far, as the entries `number(point, lane)`.
    #[inline(always)]
    pub fn store(&mut self, memory: &mut TableMemory, number: impl Fn(usize, usize) -> usize) {
        outlined!(V, {
            let entries = memory.entries_mut();
            self.inverses
                .resize(self.points.len(), FieldElement::small(0));
            batch_invert(
                &ExtendedPoint::niels_scale(),
                |i| self.points[i].z(),
                &mut self.inverses,
            );
            for (i, (point, inverse)) in self.points.iter().zip(&self.inverses).enumerate() {
                let words = point.niels(inverse).to_words();
                unrolled!(half in [0 1] => {
                    V::scatter(words[half], |lane, line| entries[number(i, lane)][half] = line);
                });
            }
            self.points.clear();
        });
    }
}

impl TableMemory {
    /// Memory with the base point's tables filled in, and room for `hot_keys`.
    pub fn for_keys(hot_keys: usize, layout: Layout, engine: &dyn Engine) -> Self {
        let mut memory = Self::new(layout.key_start(hot_keys));
        let [(base, _)] = decompress::<U64x1, 1>(&[splat_words(BASE_POINT)]);
        let mut builder = TableBuilder::with_capacity(layout.base.entries(), layout.base.teeth());
        builder.push(&ExtendedPoint::identity());
        builder.store(&mut memory, |_, _| IDENTITY);
        builder.push_comb(&base, layout.base);
        builder.store(&mut memory, |point, _| BASE + point);
        let built = &mut memory.entries_mut()[..layout.key_start(0)];
        with_default_float_mode(|| engine.import(built));
        memory
    }
}
