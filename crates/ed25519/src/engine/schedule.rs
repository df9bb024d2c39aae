//! A scalar multiplication in two passes: the first lists every table lookup,
//! and the second does the additions and doublings.
//!
//! The second pass can therefore prefetch entries, so that tables in main
//! memory cost little more than tables in cache.

use alloc::vec::Vec;

use crate::curve::{CompletedPoint, NielsPoint};
use crate::scalar::Scalar;
use crate::tables::{BASE, Comb, CombDigits, IDENTITY, Layout, TableEntry, prefetch, table_len};
use crate::vector::{MAX_LANES, Mask, Vector};

/// How many additions ahead an entry is fetched.
const PREFETCH_DISTANCE: usize = 4;

/// Doubles the sum some times, then adds or subtracts an entry in each lane.
struct Step {
    doublings: u8,
    subtract: Mask,
    entries: [u64; MAX_LANES],
}

pub struct Schedule {
    steps: Vec<Step>,
    doublings: u8,
}

impl Schedule {
    pub fn new(layout: Layout) -> Self {
        // A new key takes two bits a step, and there can be five corrections.
        let steps = layout.key.additions().max(128) + layout.base.additions() + 5;
        Self {
            steps: Vec::with_capacity(steps),
            doublings: 0,
        }
    }

    #[inline(always)]
    pub fn double(&mut self) {
        self.doublings += 1;
    }

    /// Schedules the entry of the table at `start` that adds the teeth whose
    /// bits are set in `signs` and subtracts the others. The lanes of `negated`
    /// subtract that entry.
    #[inline(always)]
    pub fn add_teeth<V: Vector>(&mut self, start: V, signs: V, teeth: usize, negated: Mask) {
        // Tables hold only the half in which the last tooth is added.
        let len = table_len(teeth) as u64;
        let subtract = signs.less_than(V::splat(len));
        let index = signs ^ V::select(subtract, V::splat(len - 1), V::splat(len));
        self.push(start + index, subtract ^ negated);
    }

    /// Adds one column of a multiple, if its comb has that many.
    #[inline(always)]
    pub fn add_column<V: Vector>(&mut self, multiple: &CombMultiple<V>, column: usize) {
        let &CombMultiple {
            teeth,
            negated,
            excess,
            ..
        } = multiple;
        if column >= multiple.columns {
            return;
        }
        let (len, mut end) = (V::splat(table_len(teeth) as u64), multiple.start);
        for table in 0..multiple.tables {
            self.add_teeth(end, multiple.digits.signs(table, column), teeth, negated);
            end = end + len;
        }
        if excess != 0 && column + 1 == multiple.columns {
            // A table's first and last entries add up to twice its last tooth.
            for entry in [end - len, end - V::splat(1)] {
                self.push(V::select(excess, entry, V::splat(IDENTITY as u64)), negated);
            }
        }
    }

    /// A signed comb computes `scalar | 1` times its point. Where the scalar is
    /// even, this schedules a subtraction of the entry `point` to make up for
    /// that.
    #[inline(always)]
    pub fn correct_if_even<V: Vector>(&mut self, scalar: &Scalar<V>, point: V) {
        let even = scalar.is_even();
        if even & V::ALL != 0 {
            self.push(V::select(even, point, V::splat(IDENTITY as u64)), even);
        }
    }

    #[inline(always)]
    fn push<V: Vector>(&mut self, entries: V, subtract: Mask) {
        let doublings = core::mem::take(&mut self.doublings);
        self.steps.push(Step {
            doublings,
            subtract,
            entries: entries.to_array(),
        });
    }

    /// Prefetches the entries of the first steps, which [`run`](Self::run)
    /// reaches too soon to prefetch.
    #[inline(always)]
    pub fn prefetch_first<V: Vector>(&self, entries: &[TableEntry]) {
        for step in self.steps.iter().take(PREFETCH_DISTANCE + 1) {
            step.prefetch::<V>(entries);
        }
    }

    /// Computes the sum and empties the schedule. Doublings before the first
    /// addition are skipped, as they would double the identity.
    #[inline(always)]
    pub fn run<V: Vector>(&mut self, entries: &[TableEntry]) -> CompletedPoint<V> {
        outlined!(V, {
            let steps = self.steps.as_slice();
            // P - Q is -(-P + Q), and negating the accumulator is cheaper than
            // negating an entry. So the accumulator is kept negated in the lanes that
            // subtract next.
            let sign_change =
                |i: usize| steps[i].subtract ^ steps.get(i + 1).map_or(0, |next| next.subtract);
            let mut sum = CompletedPoint::from_niels(&steps[0].load(entries), sign_change(0));
            for (i, step) in steps.iter().enumerate().skip(1) {
                if let Some(later) = steps.get(i + PREFETCH_DISTANCE) {
                    later.prefetch::<V>(entries);
                }
                for _ in 0..step.doublings {
                    sum = sum.double();
                }
                sum = sum.add(
                    #[inline(always)]
                    || step.load(entries),
                    sign_change(i),
                );
            }
            self.steps.clear();
            sum
        })
    }
}

impl Step {
    #[inline(always)]
    fn prefetch<V: Vector>(&self, entries: &[TableEntry]) {
        for &number in &self.entries[..V::LANES] {
            prefetch(entries, number as usize);
        }
    }

    #[inline(always)]
    fn load<V: Vector>(&self, entries: &[TableEntry]) -> NielsPoint<V> {
        let stored = |lane: usize| &entries[self.entries[lane] as usize];
        let words = unrolled!(half in [0 1] => V::gather(|lane| &stored(lane)[half]));
        NielsPoint::from_words(words)
    }
}

/// A multiple of a point that has a comb.
pub struct CombMultiple<V> {
    digits: CombDigits<V>,
    start: V,
    teeth: usize,
    tables: usize,
    columns: usize,
    negated: Mask,
    /// The lanes whose scalar has one bit more than the comb.
    excess: Mask,
}

impl<V: Vector> CombMultiple<V> {
    /// `scalar | 1` times the point whose tables begin at `start`, or minus
    /// that in the lanes of `negated`. The scalar is at most L.
    #[inline(always)]
    pub fn new(scalar: &Scalar<V>, negated: Mask, comb: Comb, start: V) -> Self {
        Self {
            digits: CombDigits::new(scalar, comb),
            start,
            teeth: comb.teeth(),
            tables: comb.tables(),
            columns: comb.columns(),
            negated,
            excess: !scalar.bits(comb.bits() as u32, 1).is_zero() & V::ALL,
        }
    }

    /// `scalar` times the base point, whose order is L.
    #[inline(always)]
    pub fn of_base(scalar: &Scalar<V>, comb: Comb) -> Self {
        let (odd, negated) = scalar.odd_or_negated();
        Self::new(&odd, negated, comb, V::splat(BASE as u64))
    }
}
