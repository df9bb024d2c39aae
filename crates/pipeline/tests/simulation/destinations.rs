//! Several destinations, in every state of health.

use std::num::NonZeroU32;

use sigverify_pipeline::{Arrival, Clock, Config, Listeners, Outcome, SendStatus};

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
    let counters = &stuck.borrow().counters[0];
    let (expired, overflowed) = (counters.expired.get(), counters.overflowed.get());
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
        std::rc::Rc::strong_count(&rig.peer),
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
    peer.borrow().state.set_rate(NonZeroU32::new(1000));
    (0..900).for_each(|id| rig.send(&small(id), host(1)));
    while rig.clock.now() < 200 * MILLISECOND {
        rig.turn();
        rig.clock.advance(100 * MICROSECOND);
    }
    // The burst is 50.
    assert!((245..=250).contains(&delivered(&peer).len()));
    rig.route(&[(&peer, Listeners::ALL)]);
    peer.borrow().state.set_rate(None);
    assert_eq!(rig.drain()[Outcome::Forwarded], 900);
}

#[test]
#[expect(deprecated)]
fn an_outlet_still_works_as_a_route() {
    let mut rig = Rig::new(config());
    let peers = [peer(SendStatus::Sent), peer(SendStatus::Sent)];
    let outlets = peers.iter().map(|peer| sigverify_pipeline::Outlet {
        destination: destination(peer, &rig.clock),
        listeners: Listeners::ALL,
        counters: Default::default(),
    });
    rig.workers[0].set_outlets(outlets.collect());
    for id in [1, 1, 2] {
        rig.send(&small(id), host(1));
        rig.drain();
    }
    assert!(peers.iter().all(|peer| delivered(peer) == [1, 2]));
}
