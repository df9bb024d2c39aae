//! Points and the group law.
//!
//! The formulas are those for a = -1 in Hisil, Wong, Carter and Dawson,
//! "Twisted Edwards Curves Revisited" (Asiacrypt 2008), whose letters e, f, g
//! and h are kept. They are complete: for points on the curve no denominator is
//! ever zero. The types are named as in curve25519-dalek.

use super::FieldElement;
use super::field::{Factor, Minuend, Unreduced};
use crate::vector::{Mask, Vector};

pub(super) const TWO_D: [u64; 4] = [
    0xebd6_9b94_26b2_f159,
    0x00e0_149a_8283_b156,
    0x198e_80f2_eef3_d130,
    0x2406_d9dc_56df_fce7,
];
const FOUR_D: [u64; 4] = [
    0xd7ad_3728_4d65_e2b2,
    0x01c0_2935_0507_62ad,
    0x331d_01e5_dde7_a260,
    0x480d_b3b8_adbf_f9ce,
];
const ONE_HALF: [u64; 4] = [
    0xffff_ffff_ffff_fff7,
    0xffff_ffff_ffff_ffff,
    0xffff_ffff_ffff_ffff,
    0x3fff_ffff_ffff_ffff,
];

/// A point in completed coordinates: x = e / g and y = h / f. This is the
/// accumulator of a scalar multiplication.
///
/// An addition or a doubling yields this form before its last multiplications.
/// The next operation does only those that it needs: three before a doubling,
/// four before an addition.
///
/// The order of the lines in the formulas affects their speed. Where possible,
/// another product stands between a product and its carry, which keeps the
/// multipliers busy. For the same reason, e and h are carried by the next
/// operation.
#[derive(Clone, Copy)]
pub(crate) struct CompletedPoint<V> {
    pub(super) e: Unreduced<V>,
    pub(super) f: Factor<V>,
    pub(super) g: Factor<V>,
    pub(super) h: Unreduced<V>,
}

/// The point (x / z, y / z), with t = x y / z. Tables are built in this form.
#[derive(Clone, Copy)]
pub(crate) struct ExtendedPoint<V> {
    pub(super) x: FieldElement<V>,
    pub(super) y: FieldElement<V>,
    pub(super) z: FieldElement<V>,
    pub(super) t: FieldElement<V>,
}

/// An affine point in Niels coordinates, as tables store it: (y + x) / 2, (y -
/// x) / 2 and d x y. These are half the usual values, which saves each addition
/// the doubling of z.
#[derive(Clone, Copy)]
pub(crate) struct NielsPoint<V> {
    pub(super) sum: Factor<V>,
    pub(super) difference: Factor<V>,
    pub(super) product: Factor<V>,
}

impl<V: Vector> CompletedPoint<V> {
    /// Converts a table entry, and negates it in the lanes of `negate`.
    #[inline(always)]
    pub(crate) fn from_niels(entry: &NielsPoint<V>, negate: Mask) -> Self {
        let one = FieldElement::small(1).factor();
        let (sum, difference) = (entry.sum.element(), entry.difference.element());
        Self {
            e: sum.minus(&difference).negated_in(negate).unreduced(),
            f: one,
            g: one,
            h: sum.plus(&difference).unreduced(),
        }
    }

    /// Adds a table entry in seven multiplications, and negates the result in
    /// the lanes of `negate`. `entry` is called late, when registers are free
    /// for it. `meanwhile` is called with 0 to 7, between the multiplications.
    #[inline(always)]
    pub(crate) fn add(
        &self,
        entry: impl FnOnce() -> NielsPoint<V>,
        negate: Mask,
        meanwhile: impl Fn(usize),
    ) -> Self {
        meanwhile(0);
        let z = self.f.minuend_product(&self.g);
        meanwhile(1);
        let (e, h) = (self.e.reduce(), self.h.reduce());
        let x = e.product(&self.f);
        meanwhile(2);
        let y = self.g.minuend_product(&h);
        meanwhile(3);
        let t = e.product(&h);
        meanwhile(4);
        let (sum, difference) = ((y + x).reduce(), (y - x).reduce());
        let entry = entry();
        meanwhile(5);
        let sums = sum.minuend_product(&entry.sum);
        meanwhile(6);
        let t = t.reduce().product(&entry.product);
        meanwhile(7);
        let differences = difference.product(&entry.difference);
        let mut result = Self::finish_sum(differences, sums, t, z);
        result.e = result.e.negated_in(negate);
        result
    }

    /// Three multiplications and four squarings.
    #[inline(always)]
    pub(crate) fn double(&self) -> Self {
        let z = self.f.product(&self.g);
        let (e, h) = (self.e.reduce(), self.h.reduce());
        let x = e.product(&self.f);
        let z = z.reduce();
        let y = self.g.product(&h);
        let reduced_x = x.reduce();
        let zz = z.square();
        let (reduced_y, sum) = (y.reduce(), (y + x).reduce());
        Self::finish_double(&reduced_x, &reduced_y, &sum, zz)
    }

    #[inline(always)]
    fn finish_sum(
        differences: Unreduced<V>,
        sums: Minuend<V>,
        t: Unreduced<V>,
        z: Minuend<V>,
    ) -> Self {
        Self {
            f: (z - t).reduce(),
            g: (z + t).reduce(),
            e: sums - differences,
            h: sums + differences,
        }
    }

    #[inline(always)]
    fn finish_double(x: &Factor<V>, y: &Factor<V>, sum: &Factor<V>, zz: Unreduced<V>) -> Self {
        let (xx, yy, sum_squared) = (x.minuend_square(), y.square(), sum.square());
        // With e and g both negated, both differences have x^2 in their minuend.
        let (g, h) = (xx - yy, Minuend(xx + yy));
        Self {
            g: g.reduce(),
            f: (zz + zz + g).reduce(),
            h: h.0,
            e: h - sum_squared,
        }
    }

    #[inline(always)]
    pub(crate) fn extended(&self) -> ExtendedPoint<V> {
        outlined!(V, {
            let z = self.f.carried_product(&self.g);
            let (e, h) = (self.e.reduce(), self.h.reduce());
            ExtendedPoint {
                z,
                x: e.carried_product(&self.f),
                y: self.g.carried_product(&h),
                t: e.carried_product(&h),
            }
        })
    }

    /// Takes the lanes of `lanes` from `other`.
    #[inline(always)]
    pub(crate) fn replaced_in(&self, lanes: Mask, other: &Self) -> Self {
        Self {
            e: self.e.replaced_in(lanes, &other.e),
            f: self.f.replaced_in(lanes, &other.f),
            g: self.g.replaced_in(lanes, &other.g),
            h: self.h.replaced_in(lanes, &other.h),
        }
    }

    /// The numerator and the denominator of x.
    #[inline(always)]
    pub(crate) fn x_fraction(&self) -> (FieldElement<V>, FieldElement<V>) {
        (self.e.element(), self.g.element())
    }

    #[inline(always)]
    pub(crate) fn has_y(&self, y: &FieldElement<V>) -> Mask {
        self.h.element().equals(&self.f.element().times(y))
    }

    /// The lanes that hold the identity, which is the only point with y = 1.
    #[inline(always)]
    pub(crate) fn is_identity(&self) -> Mask {
        self.h.element().equals(&self.f.element())
    }

    /// The lanes in which eight times the point is the identity.
    #[inline(always)]
    pub(crate) fn has_small_order(&self) -> Mask {
        self.doubled(3).is_identity()
    }

    /// The point times 2^`count`.
    #[inline(always)]
    pub(crate) fn doubled(&self, count: u32) -> Self {
        outlined!(V, {
            let mut point = *self;
            for _ in 0..count {
                point = point.double();
            }
            point
        })
    }
}

impl<V: Vector> ExtendedPoint<V> {
    #[inline(always)]
    pub(crate) fn identity() -> Self {
        let (zero, one) = (FieldElement::small(0), FieldElement::small(1));
        Self {
            x: zero,
            y: one,
            z: one,
            t: zero,
        }
    }

    #[inline(always)]
    pub(crate) fn from_affine(x: &FieldElement<V>, y: &FieldElement<V>) -> Self {
        Self {
            x: *x,
            y: *y,
            z: FieldElement::small(1),
            t: x.times(y),
        }
    }

    #[inline(always)]
    pub(crate) fn negated_in(&self, lanes: Mask) -> Self {
        Self {
            x: self.x.negated_in(lanes),
            t: self.t.negated_in(lanes),
            ..*self
        }
    }

    /// Takes the lanes of `lanes` from `other`.
    #[inline(always)]
    pub(crate) fn replaced_in(&self, lanes: Mask, other: &Self) -> Self {
        Self {
            x: FieldElement::select(lanes, &other.x, &self.x),
            y: FieldElement::select(lanes, &other.y, &self.y),
            z: FieldElement::select(lanes, &other.z, &self.z),
            t: FieldElement::select(lanes, &other.t, &self.t),
        }
    }

    #[inline(always)]
    pub(crate) fn add(&self, other: &Self) -> CompletedPoint<V> {
        outlined!(V, {
            let scaled_t = other
                .t
                .factor()
                .carried_product(&FieldElement::constant(TWO_D).factor());
            let ((sum, difference), (other_sum, other_difference)) =
                (self.sum_and_difference(), other.sum_and_difference());
            let z = self.z.factor().minuend_product(&other.z.factor());
            CompletedPoint::finish_sum(
                difference.product(&other_difference),
                sum.minuend_product(&other_sum),
                self.t.factor().product(&scaled_t.factor()),
                Minuend(z + z.0),
            )
        })
    }

    /// y + x and y - x.
    #[inline(always)]
    fn sum_and_difference(&self) -> (Factor<V>, Factor<V>) {
        let (x, y) = (self.x.unreduced(), self.y.unreduced());
        ((y + x).reduce(), (y - x).reduce())
    }

    #[inline(always)]
    pub(crate) fn double(&self) -> CompletedPoint<V> {
        outlined!(V, {
            let sum = (self.x.unreduced() + self.y.unreduced()).reduce();
            CompletedPoint::finish_double(
                &self.x.factor(),
                &self.y.factor(),
                &sum,
                self.z.factor().square(),
            )
        })
    }

    pub(crate) fn z(&self) -> &FieldElement<V> {
        &self.z
    }

    /// One half. [`niels`](Self::to_niels) takes this constant divided by z.
    #[inline(always)]
    pub(crate) fn niels_scale() -> FieldElement<V> {
        FieldElement::constant(ONE_HALF)
    }

    #[inline(always)]
    pub(crate) fn niels(&self, scale_over_z: &FieldElement<V>) -> NielsPoint<V> {
        let (half_x, half_y) = (self.x.times(scale_over_z), self.y.times(scale_over_z));
        NielsPoint {
            sum: half_y.plus(&half_x).factor(),
            difference: half_y.minus(&half_x).factor(),
            product: half_x
                .times(&half_y)
                .times(&FieldElement::constant(FOUR_D))
                .factor(),
        }
    }
}

impl<V: Vector> NielsPoint<V> {
    /// Reads what [`to_words`](Self::to_words) gave, or zeros.
    #[inline(always)]
    pub(crate) fn from_words([low, high]: [[V; 8]; 2]) -> Self {
        Self {
            sum: Factor([low[0], low[1], low[2], low[3], low[4]]),
            difference: Factor([low[5], low[6], low[7], high[0], high[1]]),
            product: Factor([high[2], high[3], high[4], high[5], high[6]]),
        }
    }

    /// Reads an entry that the portable backend wrote, which holds field elements.
    #[inline(always)]
    pub(crate) fn from_portable_words(words: [[V; 8]; 2]) -> Self {
        let entry = Self::from_words(words);
        Self {
            sum: FieldElement(entry.sum.0).factor(),
            difference: FieldElement(entry.difference.0).factor(),
            product: FieldElement(entry.product.0).factor(),
        }
    }

    #[inline(always)]
    pub(crate) fn to_words(self) -> [[V; 8]; 2] {
        let (s, d, p) = (self.sum.0, self.difference.0, self.product.0);
        [
            [s[0], s[1], s[2], s[3], s[4], d[0], d[1], d[2]],
            [d[3], d[4], p[0], p[1], p[2], p[3], p[4], V::splat(0)],
        ]
    }
}
