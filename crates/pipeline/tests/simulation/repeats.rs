//! Copies are dropped, but never at the cost of the transaction itself.

use sigverify_pipeline::{Arrival, Clock, Config, Count, Listeners, Outcome};

use crate::rig::*;

#[test]
fn a_copy_is_dropped_whichever_way_it_comes_until_the_window_ends() {
    let mut rig = Rig::new(Config {
        intakes: 2,
        ..config()
    });
    let packet = small(1);
    let elsewhere = Arrival {
        listener: 1,
        ..arrival(&packet, host(2))
    };
    rig.send(&packet, host(1));
    rig.intakes[1].accept(&elsewhere, 0);
    rig.drain();
    rig.clock.advance(1_900 * MILLISECOND);
    rig.intakes[1].accept(&elsewhere, rig.clock.now());
    let totals = rig.drain();
    assert_eq!(
        (totals[Outcome::Duplicate], totals[Count::Signatures]),
        (2, 1)
    );

    rig.clock.advance(200 * MILLISECOND);
    rig.send(&packet, host(1));
    rig.drain();
    assert_eq!(delivered(&rig.peer), [1, 1]);
}

#[test]
fn a_forgery_with_the_victims_signature_does_not_keep_it_out() {
    let mut rig = Rig::new(config());
    let real = transaction(1, 2, 400);
    rig.send(&forge(real.clone(), 0), host(1));
    rig.drain();
    rig.send(&real, host(2));
    assert_eq!(rig.drain()[Outcome::BadSignature], 1);
    assert_eq!(rig.peer.borrow().delivered[0].1, real);
}

#[test]
fn the_retry_of_a_shed_packet_goes_through() {
    let mut rig = Rig::new(config());
    (0..10_000).for_each(|id| rig.send(&small(id), host(1)));
    assert!(rig.drain()[ShedReason::QueueFull] > 0);
    assert!(!delivered(&rig.peer).contains(&2000));
    rig.send(&small(2000), host(1));
    rig.drain();
    assert!(delivered(&rig.peer).contains(&2000));
}

#[test]
fn the_retry_of_an_expired_packet_goes_through() {
    let mut rig = Rig::new(config());
    rig.send(&small(1), host(1));
    rig.clock.advance(501 * MILLISECOND);
    assert_eq!(rig.drain()[ShedReason::Expired], 1);
    rig.send(&small(1), host(1));
    rig.drain();
    assert_eq!(delivered(&rig.peer), [1]);
}

#[test]
fn the_retry_of_an_unsent_packet_goes_through() {
    for trouble in [SendStatus::Failed, SendStatus::Blocked] {
        let mut rig = Rig::new(config());
        behave(&rig.peer, trouble);
        rig.send(&small(1), host(1));
        assert_eq!(rig.drain()[Outcome::SendFailed], 1);
        behave(&rig.peer, SendStatus::Sent);
        rig.send(&small(1), host(1));
        rig.drain();
        assert_eq!(delivered(&rig.peer), [1], "{trouble:?}");
    }
}

#[test]
fn a_flooders_copy_that_is_shed_does_not_displace_the_honest_one() {
    let mut rig = Rig::new(config());
    (0..2100).for_each(|id| rig.send(&small(id), host(1)));
    rig.send(&small(2000), host(2));
    (2100..10_000).for_each(|id| rig.send(&small(id), host(1)));
    rig.drain();
    let delivered = delivered(&rig.peer);
    assert!(delivered.contains(&2000) && !delivered.contains(&2001));
}

#[test]
fn repeats_take_no_room_from_their_sources_other_packets() {
    let mut rig = Rig::new(config());
    rig.send(&small(0), host(1));
    rig.drain();
    for id in 1..=100 {
        rig.send(&small(id), host(1));
        (0..100).for_each(|_| rig.send(&small(0), host(1)));
    }
    let totals = rig.drain();
    assert_eq!(
        (totals[Outcome::Forwarded], totals[Outcome::Shed]),
        (101, 0)
    );
}

#[test]
fn a_repeat_is_a_repeat_only_for_the_destinations_that_were_sent_it() {
    // Listeners 0 and 1 have a destination each, and listener 2 has both.
    for (order, verified) in [([0, 1, 2], 3), ([0, 2, 1], 2), ([2, 0, 1], 1)] {
        let mut rig = Rig::new(config());
        let peers = [peer(SendStatus::Sent), peer(SendStatus::Sent)];
        rig.route(&[0, 1].map(|number| (&peers[number], Listeners::from_iter([number, 2]))));
        for listener in order.repeat(2) {
            rig.accept(&Arrival {
                listener,
                ..arrival(&small(1), host(1))
            });
            rig.drain();
        }
        assert!(peers.iter().all(|peer| delivered(peer) == [1]), "{order:?}");
        let totals = rig.totals();
        assert_eq!(totals[Count::Signatures], verified);
        assert_eq!(totals[Outcome::Forwarded] + totals[Outcome::Duplicate], 6);
    }
}

#[test]
fn a_retry_reaches_the_destination_that_missed_it_and_no_other() {
    let mut rig = Rig::new(config());
    let peers = [peer(SendStatus::Sent), peer(SendStatus::Failed)];
    rig.route(&peers.each_ref().map(|peer| (peer, Listeners::ALL)));
    for status in [
        SendStatus::Failed,
        SendStatus::Failed,
        SendStatus::Sent,
        SendStatus::Sent,
    ] {
        behave(&peers[1], status);
        rig.send(&small(1), host(1));
        rig.drain();
    }
    assert!(peers.iter().all(|peer| delivered(peer) == [1]));
    assert_eq!(rig.totals()[Outcome::Duplicate], 2);
}
