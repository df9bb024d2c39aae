//! Several destinations, in every state of health.

use std::cell::{Cell, RefCell};
use std::num::NonZeroU32;
use std::rc::Rc;

use sigverify_pipeline::{
    Arrival, Clock, Config, Destination, Listeners, Outcome, Route, SendStatus,
};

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

/// Runs its closure in the middle of the next send.
struct Interrupted(Box<dyn Destination>, Interruption);
type Interruption = Rc<Cell<Option<Box<dyn FnOnce()>>>>;

impl Destination for Interrupted {
    fn send(&mut self, packets: &[&[u8]], statuses: &mut [SendStatus]) {
        self.1.take().into_iter().for_each(|run| run());
        self.0.send(packets, statuses);
    }
}

/// The second worker verifies `count` packets while the first is held up with the backlogs'
/// lock, and the slow destination answers with `status`. Returns how many that finally gets.
fn while_the_lock_is_held(count: u64, status: SendStatus) -> u64 {
    let mut rig = Rig::new(Config {
        workers: 2,
        destination_memory: 1 << 20,
        ..config()
    });
    let (slow, healthy) = (peer(SendStatus::Blocked), peer(SendStatus::Sent));
    rig.route(&[(&slow, Listeners::ALL), (&healthy, Listeners::ALL)]);
    let interruption = Interruption::default();
    let routes = [&slow, &healthy].map(|peer| {
        let to = Interrupted(destination(peer, &rig.clock), interruption.clone());
        let state = peer.borrow().state.clone();
        Route::new(Box::new(to), Listeners::ALL, Default::default(), state)
    });
    rig.workers[0].set_routes(routes.into());
    rig.send(&small(0), host(1));
    rig.turn();

    let (mut first, clock) = (rig.workers.remove(0), rig.clock.clone());
    let rig = Rc::new(RefCell::new(rig));
    let shared = (rig.clone(), slow.clone(), healthy.clone());
    interruption.set(Some(Box::new(move || {
        let (mut rig, slow, healthy) = (shared.0.borrow_mut(), &shared.1, &shared.2);
        behave(slow, status);
        for id in 1..=count {
            rig.send(&small(id), host(1));
            rig.turn();
            assert_eq!(healthy.borrow().delivered.len() as u64, id + 1);
        }
    })));
    clock.advance(10 * MILLISECOND);
    first.step(&clock);

    let mut rig = rig.borrow_mut();
    rig.workers.push(first);
    behave(&slow, SendStatus::Sent);
    assert_eq!(rig.drain()[Outcome::Forwarded], count + 1);
    let slow = slow.borrow();
    let arrived = slow.delivered.len() as u64 - 1;
    assert_eq!(arrived + slow.counters[1].overflowed.get(), count);
    arrived
}

#[test]
fn a_worker_that_is_held_up_at_a_slow_destination_holds_up_no_other_worker() {
    assert_eq!(while_the_lock_is_held(1500, SendStatus::Blocked), 1500);
    // These are more than a worker can stage.
    assert_eq!(while_the_lock_is_held(3000, SendStatus::Sent), 3000);
    assert!(while_the_lock_is_held(3000, SendStatus::Blocked) < 3000);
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
