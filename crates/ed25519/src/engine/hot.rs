//! The hot path, for keys that have tables. It computes [S]B - [k]A in 54
//! additions and 17 doublings, or 5 with large tables, and compares that with R's encoding, so R is
//! never decompressed.

use alloc::vec::Vec;

use super::schedule::{CombMultiple, Source, Tables};
use super::{Chunk, Group, ItemSet, VectorEngine};
use crate::Rule;
use crate::curve::{CompletedPoint, FieldElement, batch_invert, decompress};
use crate::tables::{COPIES, Comb};
use crate::vector::{Mask, Vector};

impl<V: Vector> VectorEngine<V> {
    #[inline(always)]
    pub(super) fn hot(&mut self, chunk: &Chunk, picked: &[u8]) -> ItemSet {
        let mut valid = 0;
        for group in Group::split::<V>(picked) {
            let ((r, s), k) = (group.signature::<V>(chunk), group.challenge::<V>(chunk));
            let key_tables = |lane| chunk.key_tables[group.item(lane)];
            let large = (0..V::LANES).all(|lane| key_tables(lane).len() == COPIES);
            let copies = if large { COPIES } else { 1 };
            let tables = Tables::new::<V>(chunk.base, copies, |lane, copy| &key_tables(lane)[copy]);
            let s_times_base = CombMultiple::of_base(&s, Comb::BASE, large);
            let k_times_key = CombMultiple::new(&k, 0, Comb::KEY, Source::Own(0), large);
            let columns = s_times_base.columns().max(k_times_key.columns());
            for column in (0..columns).rev() {
                self.schedule.double();
                self.schedule.add_column(&s_times_base, column);
                self.schedule.add_column(&k_times_key, column);
                if column == columns - if large { 1 } else { 2 } {
                    self.schedule.prefetch_first::<V>(&tables);
                }
            }
            self.schedule.correct_if_even(&k);

            let sum = if group.is_sparse::<V>() {
                self.schedule
                    .run_in_quads::<V>(group.len(), &tables, |_| None)
            } else {
                self.schedule.run::<V>(&tables)
            };

            let same_y = sum.has_y(&FieldElement::from_words(&r)) & V::ALL;
            if chunk.rule == Rule::Simd0376 && same_y != V::ALL {
                valid |= group.items_in::<V>(differs_by_small_order(&sum, &r));
            } else if same_y != 0 {
                // The same y means R or -R, and -R fails under either rule:
                // R has no small order, so neither has 2R.
                let (numerator, denominator) = sum.x_fraction();
                self.sign_checks.groups.push(SignCheck {
                    group,
                    same_y,
                    r,
                    numerator,
                    denominator,
                });
            }
        }
        valid | self.sign_checks.finish()
    }
}

#[inline(always)]
fn differs_by_small_order<V: Vector>(sum: &CompletedPoint<V>, r: &[V; 4]) -> Mask {
    let [(r, on_curve)] = decompress(&[*r]);
    on_curve & sum.extended().add(&r.negated_in(V::ALL)).has_small_order()
}

/// Results whose y equals that of R. Comparing the sign of x takes an
/// inversion, which all groups of a chunk share.
pub(crate) struct SignChecks<V> {
    groups: Vec<SignCheck<V>>,
    inverses: Vec<FieldElement<V>>,
}

struct SignCheck<V> {
    group: Group,
    same_y: Mask,
    r: [V; 4],
    numerator: FieldElement<V>,
    denominator: FieldElement<V>,
}

impl<V: Vector> SignChecks<V> {
    pub(crate) fn with_capacity(groups: usize) -> Self {
        Self {
            groups: Vec::with_capacity(groups),
            inverses: Vec::with_capacity(groups),
        }
    }

    /// Returns the items whose sign matches too.
    #[inline(always)]
    fn finish(&mut self) -> ItemSet {
        if self.groups.is_empty() {
            return 0;
        }
        self.inverses
            .resize(self.groups.len(), FieldElement::small(0));
        batch_invert(
            &FieldElement::small(1),
            |i| &self.groups[i].denominator,
            &mut self.inverses,
        );
        let mut valid = 0;
        for (sums, inverse) in self.groups.iter().zip(&self.inverses) {
            let wrong_sign = sums.numerator.times(inverse).sign_differs(&sums.r);
            valid |= sums.group.items_in::<V>(sums.same_y & !wrong_sign);
        }
        self.groups.clear();
        valid
    }
}
