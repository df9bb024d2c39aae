//! A scalar multiplication in two passes: the first lists every table lookup,
//! and the second does the additions and doublings.
//!
//! The second pass can therefore prefetch entries, so that tables in main
//! memory cost little more than tables in cache.

use alloc::vec::Vec;
use core::ops::Range;

use crate::curve::{CachedPoint, CompletedPoint, NielsPoint, ParallelPoint};
use crate::scalar::Scalar;
use crate::tables::{
    COPIES, Comb, CombDigits, FIRST, IDENTITY, JOINT_LEN, POINT, TableEntry, prefetch, table_len,
};
use crate::vector::{MAX_LANES, Mask, Vector};

/// How many additions ahead an entry is fetched.
const PREFETCH_DISTANCE: usize = 4;

/// A local variable of this type makes the compiler align its function's stack frame to a page.
#[repr(align(4096))]
struct PageAligned;

/// Whose entries a step reads.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// The base point's, in all lanes.
    Base,
    /// Each lane's own: those in one copy of a hot key's tables, or a joint table.
    Own(u8),
}

/// The entries of each [`Source`], for each lane.
pub(crate) struct Tables<'a>([[&'a [TableEntry]; MAX_LANES]; 1 + COPIES]);

impl<'a> Tables<'a> {
    /// Takes each lane's own entries from `own(lane, copy)`.
    #[inline(always)]
    pub(crate) fn new<V: Vector>(
        base: &'a [TableEntry],
        copies: usize,
        own: impl Fn(usize, usize) -> &'a [TableEntry],
    ) -> Self {
        let mut tables = [[base; MAX_LANES]; 1 + COPIES];
        for copy in 0..copies {
            tables[1 + copy] = core::array::from_fn(|lane| own(lane % V::LANES, copy));
        }
        Self(tables)
    }

    #[inline(always)]
    fn of(&self, source: Source) -> &[&'a [TableEntry]; MAX_LANES] {
        match source {
            Source::Base => &self.0[0],
            Source::Own(copy) => &self.0[1 + usize::from(copy)],
        }
    }
}

/// Doubles the sum some times, then adds or subtracts an entry in each lane.
// Aligned, so that `entries` is written as one cache line.
#[repr(C, align(64))]
struct Step {
    entries: [u64; MAX_LANES],
    doublings: u8,
    subtract: Mask,
    source: Source,
}

pub(crate) struct Schedule {
    steps: Vec<Step>,
    doublings: u8,
}

impl Schedule {
    pub(crate) fn new(base: Comb) -> Self {
        // A new key takes two bits a step, and there can be five corrections.
        let steps = Comb::KEY.additions().max(128) + base.additions() + 5;
        Self {
            steps: Vec::with_capacity(steps),
            doublings: 0,
        }
    }

    #[inline(always)]
    pub(crate) fn double(&mut self) {
        self.doublings += 1;
    }

    /// Schedules the entry of the table at `start` that adds the teeth whose
    /// bits are set in `signs` and subtracts the others. The lanes of `negated`
    /// subtract that entry.
    #[inline(always)]
    pub(crate) fn add_teeth<V: Vector>(
        &mut self,
        source: Source,
        start: usize,
        signs: V,
        teeth: usize,
        negated: Mask,
    ) {
        // Tables hold only the half in which the last tooth is added.
        let len = table_len(teeth) as u64;
        let subtract = signs.less_than(V::splat(len));
        let index = signs ^ V::select(subtract, V::splat(len - 1), V::splat(len));
        self.push(source, V::splat(start as u64) + index, subtract ^ negated);
    }

    /// Adds one column of a multiple from each copy of its tables, if it has that many.
    #[inline(always)]
    pub(crate) fn add_column<V: Vector>(&mut self, multiple: &CombMultiple<V>, column: usize) {
        let (teeth, negated) = (multiple.comb.teeth(), multiple.negated);
        if column >= multiple.columns_per_copy {
            return;
        }
        let (mut column, mut copy) = (column, 0);
        while column < multiple.all_columns {
            let (source, mut end) = match multiple.source {
                Source::Base => (Source::Base, copy * multiple.comb.len() + FIRST),
                Source::Own(_) => (Source::Own(copy as u8), FIRST),
            };
            for table in 0..multiple.comb.tables() {
                let signs = multiple.digits.signs(table, column);
                self.add_teeth(source, end, signs, teeth, negated);
                end += table_len(teeth);
            }
            if multiple.excess != 0 && column + 1 == multiple.all_columns {
                // A table's first and last entries add up to twice its last tooth.
                for entry in [end - table_len(teeth), end - 1] {
                    self.push_in::<V>(multiple.excess, source, entry, negated);
                }
            }
            (column, copy) = (column + multiple.columns_per_copy, copy + 1);
        }
    }

    /// A signed comb computes `scalar | 1` times its point. Where the scalar is
    /// even, this schedules a subtraction of the lane's own point to make up
    /// for that.
    #[inline(always)]
    pub(crate) fn correct_if_even<V: Vector>(&mut self, scalar: &Scalar<V>) {
        let even = scalar.is_even();
        if even & V::ALL != 0 {
            self.push_in::<V>(even, Source::Own(0), POINT, even);
        }
    }

    /// Schedules one entry in `lanes`, and the identity in the others.
    #[inline(always)]
    fn push_in<V: Vector>(&mut self, lanes: Mask, source: Source, entry: usize, subtract: Mask) {
        let entries = V::select(lanes, V::splat(entry as u64), V::splat(IDENTITY as u64));
        self.push(source, entries, subtract);
    }

    #[inline(always)]
    fn push<V: Vector>(&mut self, source: Source, entries: V, subtract: Mask) {
        let doublings = core::mem::take(&mut self.doublings);
        self.steps.push(Step {
            doublings,
            subtract,
            source,
            entries: entries.to_array(),
        });
    }

    /// Prefetches the entries of the first steps, which [`run`](Self::run)
    /// reaches too soon to prefetch.
    #[inline(always)]
    pub(crate) fn prefetch_first<V: Vector>(&self, tables: &Tables) {
        for step in self.steps.iter().take(PREFETCH_DISTANCE + 1) {
            step.prefetch(tables, 0..V::LANES);
        }
    }

    /// Computes the sum and empties the schedule. Doublings before the first
    /// addition are skipped, as they would double the identity.
    #[inline(always)]
    pub(crate) fn run<V: Vector>(&mut self, tables: &Tables) -> CompletedPoint<V> {
        outlined!(V, {
            let steps = self.steps.as_slice();
            let mut sum = CompletedPoint::from_niels(&steps[0].load(tables), sign_change(steps, 0));
            for (i, step) in steps.iter().enumerate().skip(1) {
                // A burst of prefetches would stall the CPU, so the addition spreads them out.
                let later = steps.get(i + PREFETCH_DISTANCE).unwrap_or(step);
                let later_tables = tables.of(later.source);
                for _ in 0..step.doublings {
                    sum = sum.double();
                }
                sum = sum.add(
                    #[inline(always)]
                    || step.load(tables),
                    sign_change(steps, i),
                    #[inline(always)]
                    |slot| {
                        let lane = slot * V::LANES / MAX_LANES;
                        if slot % (MAX_LANES / V::LANES) == 0 {
                            prefetch(later_tables[lane], later.entries[lane] as usize);
                        }
                    },
                );
            }
            self.steps.clear();
            sum
        })
    }

    /// Gives the result of [`run`](Self::run) for a sparse group of `count` items,
    /// with a quad for each. Where `joint_table` gives tables for the items from a
    /// lane on, those replace the lanes' own entries.
    #[inline(always)]
    pub(crate) fn run_in_quads<V: Vector>(
        &mut self,
        count: usize,
        tables: &Tables,
        joint_table: impl Fn(usize) -> Option<[CachedPoint<V>; JOINT_LEN]>,
    ) -> CompletedPoint<V> {
        let mut sums = self.run_pass(0, tables, joint_table(0).as_ref());
        if V::QUADS == 1 && count == 2 {
            // Spare lanes repeat the last item.
            let second = self.run_pass(1, tables, joint_table(1).as_ref());
            sums = sums.replaced_in(V::ALL << 1, &second);
        }
        self.steps.clear();
        sums
    }

    /// The sums of as many lanes, from `first` on, as there are quads.
    #[inline(always)]
    fn run_pass<V: Vector>(
        &self,
        first: usize,
        tables: &Tables,
        joint_table: Option<&[CachedPoint<V>; JOINT_LEN]>,
    ) -> CompletedPoint<V> {
        outlined!(V, {
            // This loop spills registers to the stack. On Zen 3 it ran up to a fifth slower at a
            // third of the stack's possible positions in a page, so its frame gets a fixed one.
            let aligned = PageAligned;
            core::hint::black_box(&aligned);

            let steps = self.steps.as_slice();
            let mut sum = ParallelPoint::identity();
            for (i, step) in steps.iter().enumerate() {
                if let Some(later) = steps.get(i + PREFETCH_DISTANCE)
                    && (joint_table.is_none() || matches!(later.source, Source::Base))
                {
                    later.prefetch(tables, first..first + V::QUADS);
                }
                for _ in 0..if i == 0 { 0 } else { step.doublings } {
                    sum = sum.double();
                }
                let mut entry = step.load_cached(tables, joint_table, first);
                if V::QUADS == 2 {
                    entry = entry.beside(&step.load_cached(tables, joint_table, first + 1));
                }
                sum = sum.add(&entry, sign_change(steps, i) >> first);
            }
            sum.completed()
        })
    }
}

/// The lanes in which the sum is negated after step `i`.
///
/// P - Q is -(-P + Q), and negating the sum is cheaper than negating an entry.
/// So the sum is kept negated in the lanes that subtract next.
#[inline(always)]
fn sign_change(steps: &[Step], i: usize) -> Mask {
    steps[i].subtract ^ steps.get(i + 1).map_or(0, |next| next.subtract)
}

impl Step {
    #[inline(always)]
    fn prefetch(&self, tables: &Tables, lanes: Range<usize>) {
        for lane in lanes {
            prefetch(tables.of(self.source)[lane], self.entries[lane] as usize);
        }
    }

    #[inline(always)]
    fn entry<'a>(&self, tables: &Tables<'a>, lane: usize) -> &'a TableEntry {
        &tables.of(self.source)[lane][self.entries[lane] as usize]
    }

    #[inline(always)]
    fn load<V: Vector>(&self, tables: &Tables) -> NielsPoint<V> {
        let words = unrolled!(half in [0 1] => V::gather(|lane| &self.entry(tables, lane)[half]));
        NielsPoint::from_words(words)
    }

    /// One lane's entry, in the quad that serves the lane.
    #[inline(always)]
    fn load_cached<V: Vector>(
        &self,
        tables: &Tables,
        joint_table: Option<&[CachedPoint<V>; JOINT_LEN]>,
        lane: usize,
    ) -> CachedPoint<V> {
        if let (Source::Own(_), Some(table)) = (self.source, joint_table) {
            return table[self.entries[lane] as usize];
        }
        let entry = self.entry(tables, lane);
        CachedPoint::from_niels(&NielsPoint::from_words(unrolled!(half in [0 1] => {
            unrolled!(i in 0..8 => V::splat(u64::from_le_bytes(entry[half].as_chunks().0[i])))
        })))
    }
}

/// A multiple of a point that has a comb.
pub(crate) struct CombMultiple<V> {
    digits: CombDigits<V>,
    source: Source,
    comb: Comb,
    all_columns: usize,
    columns_per_copy: usize,
    negated: Mask,
    /// The lanes whose scalar has one bit more than the comb.
    excess: Mask,
}

impl<V: Vector> CombMultiple<V> {
    /// `scalar | 1` times the point of `source`, or minus
    /// that in the lanes of `negated`. The scalar is at most L. If `large`, all
    /// [`COPIES`] of the tables are used.
    #[inline(always)]
    pub(crate) fn new(
        scalar: &Scalar<V>,
        negated: Mask,
        comb: Comb,
        source: Source,
        large: bool,
    ) -> Self {
        Self {
            digits: CombDigits::new(scalar, comb),
            source,
            comb,
            all_columns: comb.columns(),
            columns_per_copy: if large {
                comb.columns_per_copy()
            } else {
                comb.columns()
            },
            negated,
            excess: !scalar.bits(comb.bits() as u32, 1).is_zero() & V::ALL,
        }
    }

    /// `scalar` times the base point, whose order is L.
    #[inline(always)]
    pub(crate) fn of_base(scalar: &Scalar<V>, comb: Comb, large: bool) -> Self {
        let (odd, negated) = scalar.odd_or_negated();
        Self::new(&odd, negated, comb, Source::Base, large)
    }

    /// The columns to schedule, with a doubling between each and the next.
    #[inline(always)]
    pub(crate) fn columns(&self) -> usize {
        self.columns_per_copy
    }
}
