//! Integers modulo the order L of the base point, in 52-bit limbs. Reduction
//! follows Montgomery, "Modular Multiplication Without Trial Division" (1985).

use crate::vector::{CacheLine, Mask, Vector, bits, splat_words};

/// L, which is a little over 2^252.
pub(crate) const ORDER: [u64; 4] = [
    0x5812_631a_5cf5_d3ed,
    0x14de_f9de_a2f7_9cd6,
    0x0000_0000_0000_0000,
    0x1000_0000_0000_0000,
];
/// 2^520 modulo L, which undoes two Montgomery reductions.
const MONTGOMERY_SQUARE: [u64; 4] = [
    0x69f9_d265_e952_d13b,
    0x6876_04d6_3c71_5bea,
    0xec73_d217_f5be_65cb,
    0x0941_1b7c_309a_3dce,
];
/// -1 / L modulo 2^52.
const MINUS_ORDER_INVERSE: u64 = 0x5_1da3_1254_7e1b;

pub(crate) const RADIX: u32 = 52;

/// An integer below 2^256 in each lane, in limbs below 2^52.
#[derive(Clone, Copy)]
pub(crate) struct Scalar<V>(pub [V; 5]);

/// An integer below 2^512, in columns that are not carried.
#[derive(Clone, Copy)]
pub(crate) struct WideScalar<V>([V; 10]);

impl<V: Vector> Scalar<V> {
    #[inline(always)]
    pub(crate) fn from_words(words: &[V; 4]) -> Self {
        Self(unrolled!(i in 0..5 => bits(words, 64, RADIX * i as u32, RADIX)))
    }

    #[inline(always)]
    pub(crate) fn constant(words: [u64; 4]) -> Self {
        Self::from_words(&splat_words(words))
    }

    /// Reads what [`scatter`](Self::scatter) wrote.
    #[inline(always)]
    pub(crate) fn gather<'a>(line: impl Fn(usize) -> &'a CacheLine) -> Self {
        let [a, b, c, d, e, ..] = V::gather(line);
        Self([a, b, c, d, e])
    }

    #[inline(always)]
    pub(crate) fn scatter(&self, store: impl FnMut(usize, CacheLine)) {
        let ([a, b, c, d, e], zero) = (self.0, V::splat(0));
        V::scatter([a, b, c, d, e, zero, zero, zero], store);
    }

    #[inline(always)]
    pub(crate) fn bits(&self, start: u32, count: u32) -> V {
        bits(&self.0, RADIX, start, count)
    }

    #[inline(always)]
    pub(crate) fn is_even(&self) -> Mask {
        self.0[0].is_even()
    }

    /// The length in bits of the longest lane.
    #[inline(always)]
    pub(crate) fn longest(&self) -> u32 {
        for i in (0..5).rev() {
            let any_lane = self.0[i]
                .to_array()
                .iter()
                .fold(0, |bits, lane| bits | lane);
            if any_lane != 0 {
                return RADIX * i as u32 + any_lane.ilog2() + 1;
            }
        }
        0
    }

    #[inline(always)]
    pub(crate) fn select(mask: Mask, if_set: &Self, if_clear: &Self) -> Self {
        Self(unrolled!(i in 0..5 => V::select(mask, if_set.0[i], if_clear.0[i])))
    }

    /// The signed binary digits of `self | 1`, which is written modulo
    /// 2^`length` as a sum of ±2^i over all i below `length`. Returns `count`
    /// digits from i = `start`, with a set bit for +1.
    ///
    /// The digits are the bits of (`self | 1` + 2^`length` - 1) / 2.
    #[inline(always)]
    pub(crate) fn signs(&self, start: usize, count: usize, length: usize) -> V {
        let top = u64::from(start + count == length) << (count - 1);
        self.bits(start as u32 + 1, count as u32) | V::splat(top)
    }

    /// Returns the scalar where it is odd, and L minus the scalar where it is
    /// even, with the mask of the even lanes. The scalar must be below L.
    #[inline(always)]
    pub(crate) fn odd_or_negated(&self) -> (Self, Mask) {
        let (negated, _) = Self::constant(ORDER).minus(self);
        let even = self.is_even();
        (Self::select(even, &negated, self), even)
    }

    #[inline(always)]
    pub(crate) fn product(&self, other: &Self) -> WideScalar<V> {
        outlined!(V, {
            let mut wide = WideScalar([V::splat(0); 10]);
            unrolled!(i in 0..5 => wide.add_row(i, self.0[i], other));
            wide
        })
    }

    /// Propagates carries. The top limb is not masked.
    #[inline(always)]
    fn carried(mut limbs: [V; 5]) -> Self {
        for i in 0..4 {
            limbs[i + 1] = limbs[i + 1] + (limbs[i] >> RADIX);
            limbs[i] = limbs[i].low_bits(RADIX);
        }
        Self(limbs)
    }

    /// Brings a value below 2L to below L.
    #[inline(always)]
    fn below_order(&self) -> Self {
        let (difference, was_below) = self.minus(&Self::constant(ORDER));
        Self::select(was_below, self, &difference)
    }

    /// The difference modulo 2^256, and the lanes in which it is negative.
    #[inline(always)]
    fn minus(&self, other: &Self) -> (Self, Mask) {
        // Adding 2^260 - other needs no borrow, and bit 260 tells if it fitted.
        let full = V::splat((1 << RADIX) - 1);
        let mut limbs = unrolled!(i in 0..5 => self.0[i] + (full - other.0[i]));
        limbs[0] = limbs[0] + V::splat(1);
        let mut difference = Self::carried(limbs);
        let negative = (difference.0[4] >> RADIX).is_zero();
        difference.0[4] = difference.0[4].low_bits(RADIX - 4);
        (difference, negative)
    }
}

impl<V: Vector> WideScalar<V> {
    #[inline(always)]
    pub(crate) fn from_words(words: &[V; 8]) -> Self {
        Self(unrolled!(i in 0..10 => bits(words, 64, RADIX * i as u32, RADIX)))
    }

    /// The value modulo L, below L.
    #[inline(always)]
    pub(crate) fn reduced(&self) -> Scalar<V> {
        let square = Scalar::constant(MONTGOMERY_SQUARE);
        self.montgomery().product(&square).montgomery()
    }

    /// The lanes in which the value is congruent to `other` modulo 8L, or to
    /// minus `other` in the lanes of `negative`.
    #[inline(always)]
    pub(crate) fn is_congruent(&self, other: &Scalar<V>, negative: Mask) -> Mask {
        // Modulo 8L, subtracting is adding 8L - 1 times.
        const MINUS_ONE: [u64; 4] = [
            (ORDER[0] << 3) - 1,
            ORDER[1] << 3 | ORDER[0] >> 61,
            0,
            1 << 63,
        ];
        let sign = Scalar::select(
            negative,
            &Scalar::constant([1, 0, 0, 0]),
            &Scalar::constant(MINUS_ONE),
        );
        let term = other.product(&sign);
        let sum = Self(unrolled!(i in 0..10 => self.0[i] + term.0[i]));
        let [a, b, c, d, e] = sum.montgomery().0;
        (a | b | c | d | e | sum.0[0].low_bits(3)).is_zero()
    }

    /// Adds `limb * other` from column `first` on.
    #[inline(always)]
    fn add_row(&mut self, first: usize, limb: V, other: &Scalar<V>) {
        unrolled!(j in 0..5 => {
            self.0[first + j] = self.0[first + j].add_product_low(limb, other.0[j]);
            self.0[first + j + 1] = self.0[first + j + 1].add_product_high(limb, other.0[j]);
        });
    }

    /// The value over 2^260 modulo L, below L. As 2^512 < 2^260 L, one
    /// subtraction at the end is enough.
    #[inline(always)]
    fn montgomery(&self) -> Scalar<V> {
        outlined!(V, {
            let (mut wide, order) = (*self, Scalar::constant(ORDER));
            unrolled!(i in 0..5 => {
                let column = wide.0[i].low_bits(RADIX);
                let clearing = V::splat(0).add_product_low(column, V::splat(MINUS_ORDER_INVERSE));
                wide.add_row(i, clearing, &order);
                wide.0[i + 1] = wide.0[i + 1] + (wide.0[i] >> RADIX);
            });
            Scalar::carried(unrolled!(i in 0..5 => wide.0[i + 5])).below_order()
        })
    }
}
