//! Several destinations, in every state of health.

use std::num::NonZeroU32;
use std::rc::Rc;

use sigverify_pipeline::{Arrival, Clock, Config, Listeners, Outcome};

use crate::rig::*;

#[test]
fn a_stuck_destination_holds_up_no_other() {
    let mut rig = Rig::new(config());
    let (stuck, healthy) = (peer(SendStatus::Blocked), peer(SendStatus::Sent));
    rig.route(&[(&stuck, Listeners::ALL), (&healthy, Listeners::ALL)]);
    for id in 0..3_000 {
        rig.send(&small(id), host(1));
        rig.turn();
        assert_eq!(healthy.borrow().delivered.len() as u64, id + 1);
    }
    assert_eq!(rig.drain()[Outcome::Forwarded], 3_000);
    let counters = stuck.borrow().destinations[0].counters().snapshot();
    let (expired, overflowed) = (counters.expired, counters.overflowed);
    assert!((1_000..=1_024).contains(&expired) && expired + overflowed == 3_000);
}

#[test]
fn a_packet_is_forwarded_only_once_it_is_sent() {
    let mut rig = Rig::new(config());
    behave(&rig.peer, SendStatus::Blocked);
    rig.send(&small(1), host(1));
    rig.turn();
    assert_eq!(rig.totals().ended(), 0);
    behave(&rig.peer, SendStatus::Sent);
    assert_eq!(rig.drain()[Outcome::Forwarded], 1);
    assert_eq!(delivered(&rig.peer), [1]);
}

#[test]
fn a_listener_can_be_routed_to_chosen_destinations() {
    let mut rig = Rig::new(config());
    let (first, both) = (peer(SendStatus::Sent), peer(SendStatus::Sent));
    rig.route(&[
        (&first, Listeners::from_iter([0])),
        (&both, Listeners::from_iter([0, 63])),
    ]);
    for listener in [0, 1, 63] {
        rig.accept(&Arrival {
            listener,
            ..arrival(&small(listener as u64), host(1))
        });
    }
    assert_eq!(rig.drain()[Outcome::SendFailed], 1);
    assert_eq!(
        (delivered(&first), delivered(&both)),
        (vec![0], vec![0, 63])
    );
}

#[test]
fn replacing_a_destination_loses_nothing_that_it_held() {
    let mut rig = Rig::new(config());
    behave(&rig.peer, SendStatus::Blocked);
    rig.send(&small(1), host(1));
    rig.turn();
    let new = peer(SendStatus::Sent);
    rig.route(&[(&new, Listeners::ALL)]);
    rig.send(&small(2), host(1));
    behave(&rig.peer, SendStatus::Sent);
    rig.drain();
    assert_eq!((delivered(&rig.peer), delivered(&new)), (vec![1], vec![2]));
    assert_eq!(
        Rc::strong_count(&rig.peer),
        1,
        "the old destination is dropped"
    );
}

#[test]
fn a_rate_holds_for_all_workers_together_and_changes_without_loss() {
    let mut rig = Rig::new(Config {
        workers: 3,
        ..config()
    });
    let peer = rig.peer.clone();
    peer.borrow_mut().rate = NonZeroU32::new(1000);
    rig.route(&[(&peer, Listeners::ALL)]);
    (0..900).for_each(|id| rig.send(&small(id), host(1)));
    while rig.clock.now() < 200 * MILLISECOND {
        rig.turn();
        rig.clock.advance(100 * MICROSECOND);
    }
    // The burst is 50.
    assert!((245..=250).contains(&delivered(&peer).len()));
    peer.borrow_mut().rate = None;
    rig.route(&[(&peer, Listeners::ALL)]);
    assert_eq!(rig.drain()[Outcome::Forwarded], 900);
}

#[test]
fn workers_wait_for_an_owner_that_is_held_up_and_lose_nothing() {
    let mut rig = Rig::new(Config {
        workers: 8,
        ..config()
    });
    for id in 0..3000 {
        rig.send(&small(id), host(1));
        rig.intakes[0].dispatch(&rig.clock);
        rig.workers[id as usize % 8].step(&rig.clock);
    }
    assert!(rig.totals()[Gauge::Queued] > 2000);
    assert_eq!(rig.drain()[Outcome::Forwarded], 3000);
}

#[test]
fn what_any_worker_verifies_leaves_in_the_owners_next_step() {
    let mut rig = Rig::new(Config {
        workers: 8,
        ..config()
    });
    for round in 1..100 {
        for worker in 0..8 {
            rig.send(&small(8 * round + worker as u64), host(1));
            rig.intakes[0].dispatch(&rig.clock);
            assert!(rig.workers[worker].step(&rig.clock));
        }
        rig.forward();
        assert_eq!(rig.peer.borrow().delivered.len() as u64, 8 * round);
    }
}
