//! Verification for callers that keep no [`Verifier`](crate::Verifier).
//!
//! Every item takes the cold path, in an engine that lasts for one call. Calls share only the
//! base point's table, which is small so that the first of them can build it.

use alloc::boxed::Box;

use once_cell::race::OnceBox;

use crate::backend::float_mode::with_default_float_mode;
use crate::engine::{CHUNK, Chunk, Engine};
use crate::precheck::precheck;
use crate::sha512::block_count;
use crate::tables::{Comb, TableEntry, TableMemory, build_base};
use crate::{Backend, Item, Rule};

/// Whether `signature` is a valid signature of `message` by `public_key`, under the
/// [strict rule](Rule::Strict) that validators apply.
///
/// Any thread may call this, and there is nothing to set up or keep. With many signatures at
/// hand, [`Backend::verify`] is several times faster, and a [`Verifier`](crate::Verifier) faster
/// again for keys that sign often.
#[must_use]
pub fn verify(public_key: &[u8; 32], signature: &[u8; 64], message: &[u8]) -> bool {
    let item = Item {
        public_key,
        signature,
        message,
    };
    let mut verdict = [false];
    Backend::best().verify(&[item], &mut verdict);
    verdict[0]
}

impl Backend {
    /// Sets `verdicts[i]` to what [`verify`] says of `items[i]`, but verifies the items side by
    /// side in this backend's lanes. It learns no keys, and frees its working space on return.
    ///
    /// # Panics
    /// If the two slices differ in length.
    pub fn verify(self, items: &[Item], verdicts: &mut [bool]) {
        assert_eq!(items.len(), verdicts.len(), "each item needs one verdict");
        with_default_float_mode(|| {
            let mut engine = self.engine(Comb::STATELESS_BASE);
            let base = base_table(self, &*engine);
            for (items, verdicts) in items.chunks(CHUNK).zip(verdicts.chunks_mut(CHUNK)) {
                verify_chunk(&mut *engine, base, items, verdicts);
            }
        });
    }
}

/// Each backend has a table of its own, since they differ in the form of their limbs. Threads
/// that come before it exists each build one, and all but one are dropped, so no call waits.
fn base_table(backend: Backend, engine: &dyn Engine) -> &'static [TableEntry] {
    static TABLES: [OnceBox<TableMemory>; Backend::COUNT] =
        [const { OnceBox::new() }; Backend::COUNT];
    TABLES[backend.index()].get_or_init(|| {
        let comb = Comb::STATELESS_BASE;
        let mut table = TableMemory::new(comb.len());
        build_base(&mut table, comb);
        engine.import(&mut table);
        Box::new(table)
    })
}

fn verify_chunk(
    engine: &mut dyn Engine,
    base: &[TableEntry],
    items: &[Item],
    verdicts: &mut [bool],
) {
    let (mut picked, mut count) = ([0; CHUNK], 0);
    for (i, item) in items.iter().enumerate() {
        if precheck(item, Rule::Strict).is_ok() {
            picked[count] = i as u8;
            count += 1;
        }
    }
    let picked = &mut picked[..count];
    // A group of lanes hashes for as long as its longest message takes.
    picked.sort_unstable_by_key(|&i| block_count(&items[usize::from(i)]));
    let mut chunk = Chunk {
        items,
        rule: Rule::Strict,
        challenges: &mut [[0; 64]; CHUNK],
        base,
        key_tables: [&[]; CHUNK],
    };
    engine.hash(&mut chunk, picked);
    let valid = engine.verify_cold(&chunk, picked);
    for (i, verdict) in verdicts.iter_mut().enumerate() {
        *verdict = valid >> i & 1 == 1;
    }
}
