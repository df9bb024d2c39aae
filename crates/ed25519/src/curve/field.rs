//! Field elements. Each type stands for one bound on the limbs.

use core::ops::{Add, Sub};

use super::{Limbs, ifma};
use crate::vector::{Mask, Vector, bits, splat_words};

pub(super) const P: Limbs<u64> = [(1 << 51) - 19, FULL_LIMB, FULL_LIMB, FULL_LIMB, FULL_LIMB];
const FULL_LIMB: u64 = (1 << 51) - 1;

/// A field element in each lane. No limb exceeds that of 2p.
#[derive(Clone, Copy)]
pub(crate) struct FieldElement<V>(pub(super) Limbs<V>);

/// An operand of a multiplication. Its limbs are integers below 2^52 for IFMA
/// and below 2^54 for the portable backend, and floats of about ±2^50 for FMA.
#[derive(Clone, Copy)]
pub(super) struct Factor<V>(pub(super) Limbs<V>);

/// A sum of a few products whose carries have not been propagated.
#[derive(Clone, Copy)]
pub(super) struct Unreduced<V>(pub(super) Limbs<V>);

/// An [`Unreduced`] that a product will be subtracted from. That takes a bias, which
/// it includes already if [`Vector::MINUEND_IS_BIASED`].
#[derive(Clone, Copy)]
pub(super) struct Minuend<V>(pub(super) Unreduced<V>);

impl<V: Vector> FieldElement<V> {
    /// The low 255 bits of four words. The value may be p or more.
    #[inline(always)]
    pub(crate) fn from_words(words: &[V; 4]) -> Self {
        Self(unrolled!(i in 0..5 => bits(words, 64, 51 * i as u32, 51)))
    }

    #[inline(always)]
    pub(crate) fn constant(words: [u64; 4]) -> Self {
        Self::from_words(&splat_words(words))
    }

    #[inline(always)]
    pub(crate) fn small(value: u64) -> Self {
        Self::constant([value, 0, 0, 0])
    }

    #[inline(always)]
    pub(crate) fn plus(&self, other: &Self) -> Self {
        (self.unreduced() + other.unreduced()).element()
    }

    #[inline(always)]
    pub(crate) fn minus(&self, other: &Self) -> Self {
        self.plus(&other.negated())
    }

    #[inline(always)]
    pub(crate) fn negated(&self) -> Self {
        Self(unrolled!(i in 0..5 => V::splat(2 * P[i]) - self.0[i]))
    }

    #[inline(always)]
    pub(crate) fn times(&self, other: &Self) -> Self {
        outlined!(V, self.factor().carried_product(&other.factor()))
    }

    /// Squares each of one or two values `count` times.
    #[inline(always)]
    pub(crate) fn square_each<const N: usize>(values: &mut [Self; N], count: u8) {
        const { assert!(N == 1 || N == 2) };
        // The two chains are staggered, so that the CPU carries one while it
        // multiplies the other.
        let (mut first, mut last) = (values[0].factor(), values[N - 1].unreduced());
        for _ in 0..count {
            let square = first.square_inline();
            if N == 2 {
                last = last.reduce().square_inline();
            }
            first = square.reduce();
        }
        if N == 2 {
            values[N - 1] = Self(V::carry_product(&last.0));
        }
        values[0] = Self(V::factor_to_integers(&first.0));
    }

    #[inline(always)]
    pub(crate) fn select(mask: Mask, if_set: &Self, if_clear: &Self) -> Self {
        Self(unrolled!(i in 0..5 => V::select(mask, if_set.0[i], if_clear.0[i])))
    }

    #[inline(always)]
    pub(crate) fn negated_in(&self, lanes: Mask) -> Self {
        Self::select(lanes, &self.negated(), self)
    }

    /// Moves the value of lane `i` to lane `i ^ distance`.
    #[inline(always)]
    pub(super) fn lanes_swapped(&self, distance: usize) -> Self {
        Self(unrolled!(i in 0..5 => self.0[i].permute(|lane| lane ^ distance)))
    }

    #[inline(always)]
    pub(crate) fn is_zero(&self) -> Mask {
        let [a, b, c, d, e] = self.canonical();
        (a | b | c | d | e).is_zero()
    }

    #[inline(always)]
    pub(crate) fn equals(&self, other: &Self) -> Mask {
        self.minus(other).is_zero()
    }

    /// The lanes whose parity is not the top bit of `encoding`, which is how a
    /// point's encoding tells x from -x.
    #[inline(always)]
    pub(crate) fn sign_differs(&self, encoding: &[V; 4]) -> Mask {
        !(self.canonical()[0] ^ encoding[3] >> 63).is_even()
    }

    /// The limbs of the one representative below p.
    #[inline(always)]
    pub(super) fn canonical(&self) -> Limbs<V> {
        outlined!(V, {
            // After one carry the value is below 2p. It is at least p exactly if
            // adding 19 carries into bit 255.
            let mut limbs = ifma::carry(&self.0);
            let mut carried = V::splat(19);
            unrolled!(i in 0..5 => carried = (limbs[i] + carried) >> 51);
            // To subtract p, add 19 and drop bit 255.
            carried = carried.times_19();
            for limb in &mut limbs {
                let sum = *limb + carried;
                (*limb, carried) = (sum.low_bits(51), sum >> 51);
            }
            limbs
        })
    }

    #[inline(always)]
    pub(super) fn factor(&self) -> Factor<V> {
        Factor(V::element_to_factor(&self.0))
    }

    #[inline(always)]
    pub(super) fn unreduced(&self) -> Unreduced<V> {
        Unreduced(self.0)
    }
}

impl<V: Vector> Factor<V> {
    #[inline(always)]
    pub(crate) fn product(&self, other: &Self) -> Unreduced<V> {
        Unreduced(V::multiply(&self.0, &other.0))
    }

    #[inline(always)]
    pub(crate) fn square(&self) -> Unreduced<V> {
        Unreduced(V::square(&self.0))
    }

    #[inline(always)]
    pub(crate) fn minuend_product(&self, other: &Self) -> Minuend<V> {
        Minuend(Unreduced(V::multiply_minuend(&self.0, &other.0)))
    }

    #[inline(always)]
    pub(crate) fn minuend_square(&self) -> Minuend<V> {
        Minuend(Unreduced(V::square_minuend(&self.0)))
    }

    #[inline(always)]
    pub(crate) fn product_inline(&self, other: &Self) -> Unreduced<V> {
        Unreduced(V::multiply_inline(&self.0, &other.0))
    }

    #[inline(always)]
    pub(crate) fn square_inline(&self) -> Unreduced<V> {
        Unreduced(V::square_inline(&self.0))
    }

    /// The product as a field element.
    #[inline(always)]
    pub(crate) fn carried_product(&self, other: &Self) -> FieldElement<V> {
        FieldElement(V::carry_product(&self.product(other).0))
    }

    #[inline(always)]
    pub(crate) fn element(&self) -> FieldElement<V> {
        Unreduced(V::factor_to_integers(&self.0)).element()
    }
}

impl<V: Vector> Unreduced<V> {
    #[inline(always)]
    pub(crate) fn negated_in(&self, lanes: Mask) -> Self {
        let bias = unrolled!(i in 0..5 => V::splat(P[i] << (V::BIAS_SHIFT + 1)));
        Self(unrolled!(i in 0..5 => V::select(lanes, bias[i] - self.0[i], self.0[i])))
    }

    #[inline(always)]
    pub(crate) fn reduce(&self) -> Factor<V> {
        Factor(V::reduce(&self.0))
    }

    #[inline(always)]
    pub(crate) fn element(&self) -> FieldElement<V> {
        FieldElement(ifma::carry(&self.0))
    }
}

macro_rules! lane_moves {
    ($($type:ident)*) => {
        $(impl<V: Vector> $type<V> {
            /// Lane `i` gets the value of lane `source(i)`.
            #[inline(always)]
            pub(crate) fn rearranged(&self, source: impl Fn(usize) -> usize + Copy) -> Self {
                Self(unrolled!(i in 0..5 => self.0[i].permute(source)))
            }

            /// In each quad, lane `i` gets the value of lane `order[i]`.
            #[inline(always)]
            pub(crate) fn permuted(&self, order: [usize; 4]) -> Self {
                self.rearranged(|lane| lane / 4 * 4 + order[lane % 4])
            }

            /// Takes the lanes of `lanes` from `other`.
            #[inline(always)]
            pub(crate) fn replaced_in(&self, lanes: Mask, other: &Self) -> Self {
                Self(unrolled!(i in 0..5 => V::select(lanes, other.0[i], self.0[i])))
            }
        })*
    };
}

lane_moves!(Factor Unreduced);

impl<V: Vector> Add for Unreduced<V> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(unrolled!(i in 0..5 => self.0[i] + other.0[i]))
    }
}

impl<V: Vector> Sub for Unreduced<V> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        let bias = unrolled!(i in 0..5 => V::splat(P[i] << V::BIAS_SHIFT));
        Self(unrolled!(i in 0..5 => self.0[i] + bias[i] - other.0[i]))
    }
}

impl<V: Vector> Add<Unreduced<V>> for Minuend<V> {
    type Output = Unreduced<V>;

    #[inline(always)]
    fn add(self, other: Unreduced<V>) -> Unreduced<V> {
        self.0 + other
    }
}

impl<V: Vector> Sub<Unreduced<V>> for Minuend<V> {
    type Output = Unreduced<V>;

    #[inline(always)]
    fn sub(self, other: Unreduced<V>) -> Unreduced<V> {
        if V::MINUEND_IS_BIASED {
            Unreduced(unrolled!(i in 0..5 => self.0.0[i] - other.0[i]))
        } else {
            self.0 - other
        }
    }
}
