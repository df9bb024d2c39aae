//! A node in trouble turns the rules off only when their snapshot lapses, and never traffic.

use sigverify_testkit::{NodeState, wait_for};

use super::*;

/// Both its hash and its payer are bad.
fn spam(rig: &Rig) -> Result<(), Reason> {
    rig.check(&Transfer::new([3; 32], blockhash(0, 900), 1))
}

const ALL_RULES: &str = "blockhash nonce_value nonce_variant payer";

/// Lets a slot and a second pass, and polls.
fn advance(rig: &mut Rig) -> Option<Cause> {
    rig.node.state().add_blocks(0, 1);
    rig.poll()
}

#[test]
fn the_rules_outlast_failed_polls_until_their_snapshot_lapses() {
    type Switch = fn(&mut NodeState, bool);
    let problems: [(Cause, Switch); 3] = [
        (Cause::Failing, |node, on| node.status = on.then_some(503)),
        (Cause::RateLimited, |node, on| {
            node.status = on.then_some(429)
        }),
        (Cause::RateLimited, |node, on| {
            node.error = on.then_some(429)
        }),
    ];
    for (cause, switch) in problems {
        let mut rig = Rig::new();
        rig.grow(0, 200);
        switch(&mut rig.node.state(), true);
        for rules in [ALL_RULES, ALL_RULES, ALL_RULES, ALL_RULES, ""] {
            assert_eq!(advance(&mut rig), Some(cause));
            assert_eq!(rig.rules(), rules);
        }
        assert_eq!(spam(&rig), Ok(()));
        switch(&mut rig.node.state(), false);
        wait_for("the end of the pause", || rig.feed.poll(rig.now).ok());
        assert_eq!(spam(&rig), Err(Reason::ExpiredBlockhash), "{cause:?}");
    }
}

#[test]
fn lag_is_reported_and_a_quirk_is_not_and_neither_turns_the_rules_off() {
    type Change = fn(&mut NodeState);
    let changes: [(Option<Cause>, Change); 7] = [
        (Some(Cause::Lagging), |node| node.is_unhealthy = true),
        (Some(Cause::Lagging), |node| node.slots_behind = 13),
        (None, |node| node.slots_behind = 12),
        (None, |node| node.forbidden = Some("getHealth")),
        (None, |node| node.forbidden = Some("getMaxShredInsertSlot")),
        (None, |node| node.closes_connections = true),
        (None, |node| node.lacks_finalized = true),
    ];
    for (number, (cause, change)) in changes.into_iter().enumerate() {
        let mut rig = Rig::new();
        change(&mut rig.node.state());
        for second in 1..12 {
            let found = advance(&mut rig);
            assert!(
                found == cause || (second < 5 && found.is_none()),
                "{number}: {found:?}"
            );
            assert_eq!(rig.rules(), ALL_RULES, "{number}");
        }
    }
}

#[test]
fn a_stale_poll_is_discarded() {
    let mut rig = Rig::new();
    for _ in 0..10 {
        (0..3).for_each(|_| rig.grow(0, 1));
        rig.node.state().reply_age = 20;
        assert_eq!((rig.poll(), rig.rules().as_str()), (None, ALL_RULES));
        rig.node.state().reply_age = 0;
        assert_eq!(rig.check(&rig.at_age(0)), Ok(()));
    }
}

#[test]
fn a_stale_or_failed_lookup_stores_nothing_and_leaves_the_rules_on() {
    let rig = Rig::new();
    rig.feed.look_up(&[PAYER], rig.now).unwrap();
    rig.node.state().accounts.clear();
    let look_up = || {
        rig.feed
            .look_up(&[PAYER], rig.now)
            .map_err(|problem| problem.cause())
    };
    rig.node.state().reply_age = 3;
    assert_eq!(look_up(), Err(Cause::Stale));
    rig.node.state().status = Some(503);
    assert_eq!(look_up(), Err(Cause::Failing));
    assert_eq!(rig.rules(), ALL_RULES);
    assert_eq!(rig.check(&rig.at_age(0)), Ok(()));
    rig.node.state().status = None;
    rig.node.state().reply_age = 2;
    assert_eq!(look_up(), Ok(()));
    assert_eq!(rig.check(&rig.at_age(0)), Err(Reason::UnfundedPayer));
}

#[test]
fn a_node_that_stops_or_goes_back_is_not_believed() {
    let mut rig = Rig::new();
    let causes = [(); 5].map(|()| rig.poll());
    assert_eq!(causes, [None, None, None, None, Some(Cause::Stale)]);
    assert_eq!(spam(&rig), Ok(()));
    rig.node.state().slot -= 13;
    assert_eq!((rig.poll(), spam(&rig)), (Some(Cause::Stale), Ok(())));
}

#[test]
fn one_reply_from_far_ahead_is_forgotten_after_a_minute() {
    let mut rig = Rig::new();
    rig.node.state().slot += 1_000_000;
    rig.poll();
    rig.node.state().slot -= 1_000_000;
    let causes: Vec<_> = (0..61).map(|_| advance(&mut rig)).collect();
    assert_eq!((causes[59], causes[60]), (Some(Cause::Stale), None));
    assert_eq!(rig.rules(), ALL_RULES);
}

#[test]
fn a_leap_into_another_cluster_turns_the_rules_off_at_once() {
    let mut rig = Rig::new();
    rig.node.state().genesis_hash = [1; 32];
    rig.node.state().slot += 1_000_000;
    assert_eq!(rig.poll(), Some(Cause::OtherCluster));
    assert_eq!((rig.rules().as_str(), spam(&rig)), ("", Ok(())));
    rig.node.state().slot -= 1_000_000;
    rig.node.state().barred = Some("getGenesisHash");
    assert_eq!(rig.poll(), Some(Cause::Failing));
    rig.node.state().barred = None;
    rig.node.state().genesis_hash = [0; 32];
    assert_eq!((rig.poll(), rig.rules().as_str()), (None, ALL_RULES));
}

#[test]
fn the_rules_lapse_if_the_feed_hangs() {
    let mut rig = Rig::new();
    assert!(spam(&rig).is_err());
    rig.now += Duration::from_secs(5);
    assert_eq!((rig.rules().as_str(), spam(&rig)), ("", Ok(())));
}

#[test]
fn the_cluster_can_be_named_or_taken_from_another_node() {
    let other = Node::start();
    other.state().genesis_hash = [1; 32];
    let reference = Settings::new(other.url()).unwrap().rpc;
    for rig in [
        Rig::with(Node::start(), |settings| {
            settings.genesis_hash = Some([1; 32])
        }),
        Rig::with(Node::start(), |settings| {
            settings.reference = Some(reference)
        }),
    ] {
        assert_eq!(rig.feed.problem().unwrap().cause(), Cause::OtherCluster);
        assert_eq!(spam(&rig), Ok(()));
    }
}
