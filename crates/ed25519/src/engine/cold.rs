//! The cold path, for keys without tables. It tests whether [cS]B - [c]R - [d]A
//! is the identity, with the c and d of [`half_size`], in about 85 additions
//! and 130 doublings.
//!
//! R and A share one joint table and all three terms share the doublings, as in
//! Straus, "Addition chains of vectors" (1964).

use super::schedule::CombMultiple;
use super::{Chunk, Group, ItemSet, VectorEngine};
use crate::Rule;
use crate::curve::decompress;
use crate::half_size::{self, HalfSizeScalars};
use crate::scalar::Scalar;
use crate::tables::{JOINT_LEN, JOINT_TEETH, TableMemory, joint_start, table_len};
use crate::vector::{Mask, Vector, load_words};

/// A group whose joint table waits for the chunk's batch inversion.
pub struct PreparedGroup<V> {
    group: Group,
    on_curve: Mask,
    half_size: HalfSizeScalars<V>,
    scaled_s: Scalar<V>,
}

impl<V: Vector> VectorEngine<V> {
    #[inline(always)]
    pub(super) fn cold(
        &mut self,
        chunk: &Chunk,
        picked: &[u8],
        memory: &mut TableMemory,
    ) -> ItemSet {
        for group in Group::split::<V>(picked) {
            self.prepare(chunk, group);
        }
        if self.prepared.is_empty() {
            return 0;
        }
        self.builder.store(memory, |point, lane| {
            joint_start(point / JOINT_LEN * V::LANES + lane) + point % JOINT_LEN
        });

        let mut valid = 0;
        for index in 0..self.prepared.len() {
            phase!(Recode);
            self.schedule_cold(index);
            phase!(Multiply);
            let sum = self.schedule.run::<V>(memory.entries());
            phase!(Compare);
            let PreparedGroup {
                group, on_curve, ..
            } = self.prepared[index];
            let mut holds = sum.is_identity();
            if chunk.rule == Rule::Simd0376 && on_curve & !holds != 0 {
                holds = sum.has_small_order();
            }
            valid |= group.items_in::<V>(on_curve & holds);
        }
        self.prepared.clear();
        valid
    }

    /// Computes the half-size scalars and the joint table {1, 3} P ± {1, 3} Q,
    /// where P is -R, and Q is -A, or A if d is negative.
    #[inline(always)]
    fn prepare(&mut self, chunk: &Chunk, group: Group) {
        phase!(Decompress);
        let (r, s, k) = group.load::<V>(chunk);
        let key = load_words(|lane| chunk.items[group.item(lane)].public_key);
        let [(r, r_on_curve), (key, key_on_curve)] = decompress(&[r, key]);
        let on_curve = r_on_curve & key_on_curve & V::ALL;
        if on_curve == 0 {
            return;
        }

        phase!(Halve);
        let half_size = half_size::split(&k);
        let scaled_s = half_size.c.product(&s).reduced();
        self.prepared.push(PreparedGroup {
            group,
            on_curve,
            half_size,
            scaled_s,
        });

        phase!(PairTable);
        let (p, q) = (r.negated_in(V::ALL), key.negated_in(!half_size.negative));
        let twice_q = self.builder.push_tooth(&q);
        self.builder.push_tooth(&twice_q);
        let twice_p = self.builder.push_tooth(&p);
        self.builder.finish_table(&twice_p);
        self.builder.push(&q);
    }

    #[inline(always)]
    fn schedule_cold(&mut self, index: usize) {
        let PreparedGroup {
            half_size: HalfSizeScalars { c, d, .. },
            scaled_s,
            ..
        } = &self.prepared[index];
        let table = V::from_fn(|lane| joint_start(index * V::LANES + lane) as u64);
        let s_times_base = CombMultiple::of_base(scaled_s, self.layout.base);
        let length = (c.longest().max(d.longest()) as usize)
            .max(self.layout.base.columns())
            .next_multiple_of(2);
        for bit in (0..length).rev() {
            self.schedule.double();
            if bit % 2 == 0 {
                let signs = c.signs(bit, 2, length) << 2 | d.signs(bit, 2, length);
                self.schedule.add_teeth(table, signs, JOINT_TEETH, 0);
            }
            self.schedule.add_column(&s_times_base, bit);
        }
        self.schedule
            .correct_if_even(d, table + V::splat(table_len(JOINT_TEETH) as u64));
    }
}
