//! The shape of the tables for one point, and how a scalar indexes them.

use super::{COPIES, FIRST, table_len};
use crate::scalar::Scalar;
use crate::vector::Vector;

/// The bits that a comb covers. L is just over 2^252, so about one scalar in
/// 2^127 has one more, which costs two extra additions.
const SCALAR_BITS: usize = 252;

/// The side of the bit matrices that [`CombDigits`] transposes, four to a word.
const BLOCK: usize = 16;

/// A scalar is laid out in rows of equal length. Each row is a tooth of one
/// table, and each column costs a doubling and an addition for each table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Comb {
    teeth: usize,
    tables: usize,
}

impl Comb {
    /// For a hot key: 16 KiB, and 36 additions in 18 columns.
    pub(crate) const KEY: Self = Self::new(7, 2);
    /// For the base point: 1 MiB, and 18 additions in 18 columns.
    pub(crate) const BASE: Self = Self::new(14, 1);
    /// For the base point in calls without a verifier. Its 32 KiB are quick to build, at the price
    /// of ten more additions for each signature.
    #[cfg(target_has_atomic = "ptr")]
    pub(crate) const STATELESS_BASE: Self = Self::new(9, 1);

    /// # Panics
    /// If a tooth or a row is too long for [`CombDigits`].
    pub(crate) const fn new(teeth: usize, tables: usize) -> Self {
        let comb = Self { teeth, tables };
        assert!(teeth <= BLOCK && tables * comb.stride() <= 64);
        comb
    }

    /// The rows that one table serves.
    pub(crate) const fn teeth(self) -> usize {
        self.teeth
    }

    /// The number of tables.
    pub(crate) const fn tables(self) -> usize {
        self.tables
    }

    /// The length of a row.
    pub(crate) const fn columns(self) -> usize {
        SCALAR_BITS.div_ceil(self.teeth * self.tables)
    }

    /// The columns that each of the [`COPIES`] serves. Copy `i` is for the point times
    /// 2^(`i` times this).
    pub(crate) const fn columns_per_copy(self) -> usize {
        self.columns().div_ceil(COPIES)
    }

    /// The lookups for one scalar.
    pub(crate) const fn additions(self) -> usize {
        self.columns() * self.tables
    }

    /// All the entries for one point.
    pub(crate) const fn len(self) -> usize {
        FIRST + self.tables * table_len(self.teeth)
    }

    /// The bits of a scalar that the rows cover.
    pub(crate) const fn bits(self) -> usize {
        self.additions() * self.teeth
    }

    /// How far apart two tables' rows lie in a word of [`CombDigits`].
    const fn stride(self) -> usize {
        self.columns().next_multiple_of(BLOCK)
    }
}

/// A scalar's signs, by column.
pub(crate) struct CombDigits<V> {
    words: [V; BLOCK],
    stride: usize,
}

impl<V: Vector> CombDigits<V> {
    #[inline(always)]
    pub(crate) fn new(scalar: &Scalar<V>, comb: Comb) -> Self {
        let (columns, stride) = (comb.columns(), comb.stride());
        let (mut words, mut start) = ([V::splat(0); BLOCK], 0);
        for table in 0..comb.tables {
            for word in &mut words[..comb.teeth] {
                let row = scalar.signs(start, columns, comb.bits());
                *word = *word | row << (table * stride) as u32;
                start += columns;
            }
        }
        // Transpose the 16 x 16 bit matrices by swapping ever smaller blocks
        // (Warren, "Hacker's Delight", section 7-3).
        unrolled!(round in 0..4 => {
            let side = BLOCK >> (round + 1);
            let low_halves = V::splat(u64::MAX / ((1 << side) + 1));
            unrolled!(i in 0..16 => if i & side == 0 {
                let swapped = (words[i] >> side as u32 ^ words[i | side]) & low_halves;
                words[i] = words[i] ^ swapped << side as u32;
                words[i | side] = words[i | side] ^ swapped;
            });
        });
        Self { words, stride }
    }

    /// One bit for each tooth of a table.
    #[inline(always)]
    pub(crate) fn signs(&self, table: usize, column: usize) -> V {
        let offset = table * self.stride + column / BLOCK * BLOCK;
        (self.words[column % BLOCK] >> offset as u32).low_bits(BLOCK as u32)
    }
}
