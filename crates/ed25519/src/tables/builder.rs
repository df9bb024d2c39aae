//! Computes table entries, one table in each lane.

use alloc::vec::Vec;

use super::{Comb, FIRST, JOINT_LEN, POINT, TableEntry};
use crate::backend::portable::U64x1;
use crate::curve::{
    BASE_POINT, CachedPoint, ExtendedPoint, FieldElement, ParallelPoint, batch_invert, decompress,
};
use crate::vector::{CacheLine, Vector, splat_words};

/// Collects points, then converts them all to affine form with one inversion.
pub(crate) struct TableBuilder<V> {
    points: Vec<ExtendedPoint<V>>,
    inverses: Vec<FieldElement<V>>,
    /// The teeth of the current table except the last, each with its double.
    teeth: Vec<[ExtendedPoint<V>; 2]>,
}

impl<V: Vector> TableBuilder<V> {
    pub(crate) fn with_capacity(points: usize, teeth: usize) -> Self {
        Self {
            points: Vec::with_capacity(points),
            inverses: Vec::with_capacity(points),
            teeth: Vec::with_capacity(teeth),
        }
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, point: &ExtendedPoint<V>) {
        self.points.push(*point);
    }

    /// Adds a tooth to the current table, and returns its double.
    #[inline(always)]
    pub(crate) fn push_tooth(&mut self, tooth: &ExtendedPoint<V>) -> ExtendedPoint<V> {
        let twice = tooth.double().extended();
        self.teeth.push([*tooth, twice]);
        twice
    }

    /// Ends a table. In entry `i`, tooth `j` is added if bit `j` of `i` is set,
    /// and subtracted if not.
    #[inline(always)]
    pub(crate) fn finish_table(&mut self, last_tooth: &ExtendedPoint<V>) {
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

    /// Adds all the entries for `point`, with tables for full-length scalars.
    #[inline(always)]
    pub(crate) fn push_comb(&mut self, point: &ExtendedPoint<V>, comb: Comb) {
        outlined!(V, {
            self.points.extend([ExtendedPoint::identity(), *point]);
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

    /// Hands out the points so far as entries, through `write(point, lane, i, line)`
    /// for each cache line `i`.
    #[inline(always)]
    pub(crate) fn store(&mut self, mut write: impl FnMut(usize, usize, usize, CacheLine)) {
        outlined!(V, {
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
                    V::scatter(words[half], |lane, line| write(i, lane, half, line));
                });
            }
            self.points.clear();
        });
    }
}

/// The point of the next copy of `point`'s tables.
#[inline(always)]
pub(crate) fn next_copy<V: Vector>(point: &ExtendedPoint<V>, comb: Comb) -> ExtendedPoint<V> {
    let doublings = comb.columns_per_copy() as u32;
    point.double().doubled(doublings - 1).extended()
}

/// Fills in as many copies of the base point's tables as `entries` holds, in the portable
/// backend's format.
pub(crate) fn build_base(entries: &mut [TableEntry], comb: Comb) {
    let [(mut base, _)] = decompress::<U64x1, 1>(&[splat_words(BASE_POINT)]);
    let mut builder = TableBuilder::with_capacity(comb.len(), comb.teeth());
    for copy in entries.chunks_exact_mut(comb.len()) {
        builder.push_comb(&base, comb);
        builder.store(|point, _, half, line| copy[point][half] = line);
        base = next_copy(&base, comb);
    }
}

/// The joint table {1, 3} P ± {1, 3} Q of one signature in each quad, in the order that
/// [`TableBuilder`] gives it. P and Q are in the lanes of `points` from `p` and from `q` on.
#[inline(always)]
pub(crate) fn parallel_joint_table<V: Vector>(
    points: &ExtendedPoint<V>,
    p: usize,
    q: usize,
) -> [CachedPoint<V>; JOINT_LEN] {
    let minus_points = points.negated_in(V::ALL);
    let [minus_q, plus_q, plus_p] = [
        once_and_thrice(&minus_points, q),
        once_and_thrice(points, q),
        once_and_thrice(points, p),
    ];
    let mut table = [ParallelPoint::identity().cached(); JOINT_LEN];
    for (i, multiple) in [minus_q[1], minus_q[0], plus_q[0], plus_q[1]]
        .iter()
        .enumerate()
    {
        let multiple = multiple.cached();
        for (j, point) in plus_p.iter().enumerate() {
            table[FIRST + 4 * j + i] = sum(point, &multiple).cached();
        }
    }
    table[POINT] = plus_q[0].cached();
    table
}

#[inline(always)]
fn once_and_thrice<V: Vector>(points: &ExtendedPoint<V>, lane: usize) -> [ParallelPoint<V>; 2] {
    outlined!(V, {
        let point = ParallelPoint::from_affine(points, lane);
        [point, sum(&point.double(), &point.cached())]
    })
}

#[inline(always)]
fn sum<V: Vector>(point: &ParallelPoint<V>, other: &CachedPoint<V>) -> ParallelPoint<V> {
    outlined!(V, point.add(other, 0))
}
