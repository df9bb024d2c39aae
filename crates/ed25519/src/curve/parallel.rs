//! The group law with a point's coordinates in four lanes, a quad.
//!
//! When too few signatures fill the lanes, this does an addition or a doubling
//! in two vector multiplications instead of seven. These are the formulas of
//! [`point`](super::point), arranged as in section 4.2 of Hisil, Wong, Carter
//! and Dawson. Eight lanes hold two points.

use super::field::{Factor, Unreduced};
use super::point::TWO_D;
use super::{CompletedPoint, ExtendedPoint, FieldElement, NielsPoint};
use crate::vector::{Mask, Vector};

/// One lane of every quad.
const LANE: [Mask; 4] = [0x11, 0x22, 0x44, 0x88];

/// A [`CompletedPoint`] whose e, h, f and g are in lanes 0 to 3 of each quad.
#[derive(Clone, Copy)]
pub(crate) struct ParallelPoint<V>(pub(super) Unreduced<V>);

/// A point ready to be added: y - x, y + x, 2 d t and 2 z, or any multiple of
/// these, in lanes 0 to 3 of each quad.
#[derive(Clone, Copy)]
pub(crate) struct CachedPoint<V>(pub(super) Factor<V>);

impl<V: Vector> ParallelPoint<V> {
    #[inline(always)]
    pub(crate) fn identity() -> Self {
        Self::from_affine(&ExtendedPoint::identity(), 0)
    }

    /// The points in the lanes of `points` from `first` on, whose z must be 1.
    #[inline(always)]
    pub(crate) fn from_affine(points: &ExtendedPoint<V>, first: usize) -> Self {
        let x = points.x.unreduced().rearranged(|lane| first + lane / 4);
        let y = points.y.unreduced().rearranged(|lane| first + lane / 4);
        let one = FieldElement::small(1).unreduced();
        Self(one.replaced_in(LANE[0], &x).replaced_in(LANE[1], &y))
    }

    /// The sums. Bit `i` of `negate` negates that of quad `i`.
    #[inline(always)]
    pub(crate) fn add(&self, other: &CachedPoint<V>, negate: Mask) -> Self {
        let sum = butterflies(self.addend().product_inline(&other.0));
        Self(sum.negated_in(negate & 1 | (negate & 2) << 3))
    }

    #[inline(always)]
    pub(crate) fn double(&self) -> Self {
        let point = self.extended();
        let x_plus_y = point.permuted([0; 4]) + point.permuted([1; 4]);
        // x^2, y^2, (x + y)^2 and z^2.
        let squares = point
            .replaced_in(LANE[2], &x_plus_y)
            .reduce()
            .square_inline();
        let hhgg = butterflies(squares).permuted([1, 1, 0, 0]);
        // e is (x + y)^2 - h, and f is 2 z^2 - g.
        let minuends = squares.permuted([2, 2, 3, 3]);
        let minuends = minuends.replaced_in(LANE[2], &(minuends + minuends));
        Self(hhgg.replaced_in(LANE[0] | LANE[2], &(minuends + hhgg.negated_in(V::ALL))))
    }

    #[inline(always)]
    pub(crate) fn cached(&self) -> CachedPoint<V> {
        outlined!(V, {
            let scale =
                FieldElement::select(LANE[3], &FieldElement::small(2), &FieldElement::small(1));
            let scale = FieldElement::select(LANE[2], &FieldElement::constant(TWO_D), &scale);
            CachedPoint(self.addend().product(&scale.factor()).reduce())
        })
    }

    /// The point of quad `i` in lane `i`. The other lanes repeat the last point.
    #[inline(always)]
    pub(crate) fn completed(&self) -> CompletedPoint<V> {
        let quad = |lane: usize| 4 * lane.min(V::QUADS - 1);
        let reduced = self.0.reduce();
        CompletedPoint {
            e: self.0.rearranged(quad),
            h: self.0.rearranged(|lane| quad(lane) + 1),
            f: reduced.rearranged(|lane| quad(lane) + 2),
            g: reduced.rearranged(|lane| quad(lane) + 3),
        }
    }

    /// x, y, t and z, which are e f, h g, e h and g f.
    #[inline(always)]
    fn extended(&self) -> Unreduced<V> {
        let point = self.0.reduce();
        let (left, right) = (point.permuted([0, 1, 0, 3]), point.permuted([2, 3, 1, 2]));
        left.product_inline(&right)
    }

    /// y - x, y + x, t and z.
    #[inline(always)]
    fn addend(&self) -> Factor<V> {
        let point = self.extended();
        point
            .replaced_in(LANE[0] | LANE[1], &butterflies(point))
            .reduce()
    }
}

impl<V: Vector> CachedPoint<V> {
    /// Takes the second quad, if there is one, from `other`.
    #[inline(always)]
    pub(crate) fn beside(&self, other: &Self) -> Self {
        Self(self.0.replaced_in(0xf0, &other.0))
    }

    /// `entry` must hold the same point in every lane.
    #[inline(always)]
    pub(crate) fn from_niels(entry: &NielsPoint<V>) -> Self {
        let one = FieldElement::small(1).factor();
        let lanes = entry.difference.replaced_in(LANE[1], &entry.sum);
        Self(
            lanes
                .replaced_in(LANE[2], &entry.product)
                .replaced_in(LANE[3], &one),
        )
    }
}

/// Turns the lanes (a, b, c, d) into (b - a, b + a, d - c, d + c).
#[inline(always)]
fn butterflies<V: Vector>(lanes: Unreduced<V>) -> Unreduced<V> {
    let swapped = lanes.permuted([1, 0, 3, 2]);
    (swapped + lanes).replaced_in(LANE[0] | LANE[2], &(swapped - lanes))
}
