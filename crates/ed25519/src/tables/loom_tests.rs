//! The store, over loom's atomics and cells. Loom fails a test if, in any interleaving that the
//! memory model allows, a slot or a value is written without the earlier reads of it having
//! happened before. `.ci/check-loom` runs these tests.

#![allow(unsafe_code)]

use std::boxed::Box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use loom::thread;

use super::store::{self, Reader, Writer};
use super::sync::{Arc, UnsafeCell};

/// Stands for a key's tables, and holds the number of the key that they are for.
struct Tables(Box<UnsafeCell<u8>>);

impl Tables {
    fn new(owner: u8) -> Self {
        Self(Box::new(UnsafeCell::new(owner)))
    }
}

type Store = store::Store<Tables, ()>;

/// All keys collide, so that a stale link always leads to the slot.
const HASH: u64 = 0;

/// A store of one slot, which key 1 has.
fn full_store() -> Arc<Store> {
    let store = Arc::new(Store::new(1, ()));
    store.write(|writer, ()| assert!(writer.insert([1; 32], HASH, Tables::new(1)).is_ok()));
    store
}

/// Whether the key had tables. If so, they must be its own.
fn look_up(reader: &mut Reader<Tables, ()>, key: u8) -> bool {
    reader.pinned(|store| {
        let found = store.find(&[key; 32], HASH);
        // SAFETY: loom checks this access.
        let owner = found.map(|(_, tables)| tables.0.with(|owner| unsafe { *owner }));
        assert!(
            owner.is_none_or(|owner| owner == key),
            "another key's tables"
        );
        owner.is_some()
    })
}

/// Rebuilds the retired tables for `key`, if their grace period is over.
fn try_reuse(writer: &mut Writer<Tables, ()>, key: u8) -> bool {
    let mut spare = None;
    writer.reclaim(|tables| spare = Some(tables));
    spare.is_some_and(|tables| {
        // SAFETY: loom checks this access.
        tables.0.with_mut(|owner| unsafe { *owner = key });
        writer.insert([key; 32], HASH, tables).is_ok()
    })
}

#[test]
fn an_evicted_slot_is_not_rebuilt_under_a_reader() {
    static REUSED_AT_ONCE: AtomicBool = AtomicBool::new(false);
    static HELD_UP: AtomicBool = AtomicBool::new(false);
    loom::model(|| {
        let store = full_store();
        let mut reader = Reader::new(Arc::clone(&store));
        let reading = thread::spawn(move || {
            look_up(&mut reader, 1);
            look_up(&mut reader, 2);
            reader
        });
        let mut reused = store.write(|writer, ()| {
            writer.remove(0);
            try_reuse(writer, 2)
        });
        (if reused { &REUSED_AT_ONCE } else { &HELD_UP }).store(true, Relaxed);
        reused = reused || store.write(|writer, ()| try_reuse(writer, 2));

        let mut reader = reading.join().unwrap();
        assert!(reused || store.write(|writer, ()| try_reuse(writer, 2)));
        assert!(!look_up(&mut reader, 1) && look_up(&mut reader, 2));
    });
    assert!(REUSED_AT_ONCE.load(Relaxed) && HELD_UP.load(Relaxed));
}

#[test]
fn one_writer_may_finish_what_another_began() {
    loom::model(|| {
        let store = full_store();
        let (mut reader, other) = (Reader::new(Arc::clone(&store)), Arc::clone(&store));
        let threads = [
            thread::spawn(move || _ = look_up(&mut reader, 1)),
            thread::spawn(move || _ = other.try_write(|writer, ()| try_reuse(writer, 2))),
        ];
        store.try_write(|writer, ()| writer.remove(0));
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn readers_may_come_and_go_during_a_grace_period() {
    loom::model(|| {
        let store = full_store();
        let mut leaving = Reader::new(Arc::clone(&store));
        let reading = thread::spawn(move || look_up(&mut leaving, 1));
        store.write(|writer, ()| writer.remove(0));
        let mut new = Reader::new(Arc::clone(&store));
        assert!(!look_up(&mut new, 1));
        store.write(|writer, ()| try_reuse(writer, 2));
        reading.join().unwrap();
    });
}
