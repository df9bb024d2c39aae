//! The cold path, for keys without tables. It tests whether [cS]B - [c]R - [d]A
//! is the identity, with the c and d of [`half_size`], in about 85 additions
//! and 130 doublings.
//!
//! R and A share one joint table and all three terms share the doublings, as in
//! Straus, "Addition chains of vectors" (1964).

use alloc::vec::Vec;

use super::schedule::{CombMultiple, Source, Tables};
use super::{CHUNK, Chunk, Group, ItemSet, VectorEngine};
use crate::Rule;
use crate::backend::portable::U64x1;
use crate::curve::{CompletedPoint, decompress};
use crate::half_size::{self, HalfSizeScalars};
use crate::tables::{
    FIRST, IDENTITY, JOINT_LEN, JOINT_TEETH, POINT, TableEntry, TableMemory, parallel_joint_table,
};
use crate::vector::{Mask, Vector, load_words};

/// The cold path's working space.
pub(crate) struct ColdScratch {
    /// The half-size scalars of each item of the chunk.
    half_size: Vec<half_size::Stored>,
    /// Groups whose joint tables wait for the batch inversion, with the lanes
    /// in which R and A are on the curve.
    prepared: Vec<(Group, Mask)>,
    /// The joint table of each lane of each prepared group.
    joint_tables: TableMemory,
}

impl ColdScratch {
    pub(crate) fn with_capacity(items: usize) -> Self {
        Self {
            half_size: Vec::with_capacity(items),
            prepared: Vec::with_capacity(items),
            joint_tables: TableMemory::new(items * JOINT_LEN),
        }
    }
}

impl<V: Vector> VectorEngine<V> {
    #[inline(always)]
    pub(super) fn cold(&mut self, chunk: &Chunk, picked: &mut [u8]) -> ItemSet {
        self.split_challenges(chunk, picked);
        let mut valid = 0;
        for group in Group::split::<V>(picked) {
            if group.is_sparse::<V>() {
                valid |= self.cold_in_quads(chunk, group);
            } else {
                self.prepare(chunk, group);
            }
        }
        if self.cold.prepared.is_empty() {
            return valid;
        }
        self.store_joint_tables(&chunk.base[IDENTITY]);

        for index in 0..self.cold.prepared.len() {
            let (group, on_curve) = self.cold.prepared[index];
            self.schedule_cold(chunk, group);
            let joint_tables = self.cold.joint_tables.as_chunks::<JOINT_LEN>().0;
            let tables = Tables::new::<V>(chunk.base, 1, |lane, _| {
                &joint_tables[index * V::LANES + lane]
            });
            let sum = self.schedule.run::<V>(&tables);
            valid |= valid_items(&sum, chunk.rule, group, on_curve);
        }
        self.cold.prepared.clear();
        valid
    }

    /// Finds the half-size scalars, and sorts `picked` by their length.
    ///
    /// A group takes as long as its longest scalar, and a sender can search for
    /// a hash whose scalars are twice the usual length. Sorted, such items share
    /// their groups and do not slow the others.
    #[inline(always)]
    fn split_challenges(&mut self, chunk: &Chunk, picked: &mut [u8]) {
        let stored = &mut self.cold.half_size;
        if stored.len() < chunk.items.len() {
            stored.resize(chunk.items.len(), [[0; 64]; 2]);
        }
        for group in Group::split::<V>(picked) {
            half_size::split(&group.challenge::<V>(chunk))
                .scatter(|lane, half, line| stored[group.item(lane)][half] = line);
        }
        if V::LANES > 1 && picked.len() > V::LANES {
            let mut lengths = [0; CHUNK];
            for i in picked.iter().map(|&i| usize::from(i)) {
                lengths[i] = HalfSizeScalars::<U64x1>::gather(|_| &stored[i]).length();
            }
            picked.sort_unstable_by_key(|&i| lengths[usize::from(i)]);
        }
    }

    #[inline(always)]
    fn half_size(&self, group: Group) -> HalfSizeScalars<V> {
        HalfSizeScalars::gather(|lane| &self.cold.half_size[group.item(lane)])
    }

    /// Computes the joint table {1, 3} P ± {1, 3} Q, where P is -R, and Q is -A,
    /// or A if d is negative.
    #[inline(always)]
    fn prepare(&mut self, chunk: &Chunk, group: Group) {
        let (r, _) = group.signature::<V>(chunk);
        let key = load_words(|lane| chunk.items[group.item(lane)].public_key);
        let [(r, r_on_curve), (key, key_on_curve)] = decompress(&[r, key]);
        let on_curve = r_on_curve & key_on_curve & V::ALL;
        if on_curve == 0 {
            return;
        }
        self.cold.prepared.push((group, on_curve));

        let negative = self.half_size(group).negative;
        let (p, q) = (r.negated_in(V::ALL), key.negated_in(!negative));
        self.builder.push(&q);
        let twice_q = self.builder.push_tooth(&q);
        self.builder.push_tooth(&twice_q);
        let twice_p = self.builder.push_tooth(&p);
        self.builder.finish_table(&twice_p);
    }

    #[inline(always)]
    fn store_joint_tables(&mut self, identity: &TableEntry) {
        const BUILT: usize = JOINT_LEN - POINT;
        let lanes = self.cold.prepared.len() * V::LANES;
        if self.cold.joint_tables.len() < lanes * JOINT_LEN {
            self.cold.joint_tables = TableMemory::new(lanes * JOINT_LEN);
        }
        let tables = self.cold.joint_tables.as_chunks_mut::<JOINT_LEN>().0;
        for table in &mut tables[..lanes] {
            table[IDENTITY] = *identity;
        }
        self.builder.store(|point, lane, half, line| {
            tables[point / BUILT * V::LANES + lane][POINT + point % BUILT][half] = line;
        });
    }

    /// Verifies a sparse group with each point spread over four lanes. Its joint
    /// tables stay projective, so it needs no inversion.
    #[inline(always)]
    fn cold_in_quads(&mut self, chunk: &Chunk, group: Group) -> ItemSet {
        outlined!(V, {
            // Lanes 0 and 1 hold the two items' R, and lanes 2 and 3 their keys.
            let encodings = load_words(|lane| {
                let item = &chunk.items[group.item(lane % 2)];
                if lane < 2 { item.r() } else { item.public_key }
            });
            let [(points, on_curve)] = decompress::<V, 1>(&[encodings]);
            let on_curve = on_curve & on_curve >> 2 & 0b11;
            if on_curve == 0 {
                return 0;
            }
            let points = points.negated_in(!((self.half_size(group).negative & 0b11) << 2));

            self.schedule_cold(chunk, group);
            let tables = Tables::new::<V>(chunk.base, 0, |_, _| &[]);
            let sum = self.schedule.run_in_quads(
                group.len(),
                &tables,
                #[inline(always)]
                |lane| Some(parallel_joint_table(&points, lane, lane + 2)),
            );
            valid_items(&sum, chunk.rule, group, on_curve)
        })
    }

    #[inline(always)]
    fn schedule_cold(&mut self, chunk: &Chunk, group: Group) {
        outlined!(V, {
            let (half_size, (_, s)) = (self.half_size(group), group.signature::<V>(chunk));
            let HalfSizeScalars { c, d, .. } = &half_size;
            let base = self.cold_base;
            let s_times_base = CombMultiple::of_base(&c.product(&s).reduced(), base, false);
            let length = (half_size.length() as usize)
                .max(base.columns())
                .next_multiple_of(2);
            for bit in (0..length).rev() {
                self.schedule.double();
                if bit % 2 == 0 {
                    let signs = c.signs(bit, 2, length) << 2 | d.signs(bit, 2, length);
                    self.schedule
                        .add_teeth(Source::Own(0), FIRST, signs, JOINT_TEETH, 0);
                }
                self.schedule.add_column(&s_times_base, bit);
            }
            self.schedule.correct_if_even(d);
        });
    }
}

#[inline(always)]
fn valid_items<V: Vector>(
    sum: &CompletedPoint<V>,
    rule: Rule,
    group: Group,
    on_curve: Mask,
) -> ItemSet {
    let mut holds = sum.is_identity();
    if rule == Rule::Simd0376 && on_curve & !holds != 0 {
        holds = sum.has_small_order();
    }
    group.items_in::<V>(on_curve & holds)
}
