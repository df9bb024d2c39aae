//! A feed that cannot be relied on turns its rules off, and never traffic.

use sigverify_testkit::NodeState;

use super::*;

/// Both its hash and its payer are bad.
fn spam(rig: &Rig) -> Result<(), Reason> {
    rig.check(&Transfer::new([3; 32], blockhash(0, 900), 1))
}

#[test]
fn each_problem_turns_the_rules_off_until_it_ends() {
    type Switch = fn(&mut NodeState, bool);
    let problems: [(Cause, Switch); 6] = [
        (Cause::Failing, |node, on| {
            node.barred = on.then_some("getGenesisHash")
        }),
        (Cause::Failing, |node, on| node.status = on.then_some(503)),
        (Cause::RateLimited, |node, on| {
            node.status = on.then_some(429)
        }),
        (Cause::Lagging, |node, on| node.is_unhealthy = on),
        (Cause::Lagging, |node, on| {
            node.slots_behind = 12 + u64::from(on)
        }),
        (Cause::OtherCluster, |node, on| {
            node.genesis_hash[0] = on.into()
        }),
    ];
    let mut rig = Rig::new();
    rig.grow(0, 200);
    for (cause, switch) in problems {
        switch(&mut rig.node.state(), true);
        rig.node.state().add_blocks(0, 1);
        assert_eq!(rig.poll(), Some(cause));
        assert_eq!((rig.rules().as_str(), spam(&rig)), ("", Ok(())));
        switch(&mut rig.node.state(), false);
        rig.grow(0, 1);
        assert_eq!(spam(&rig), Err(Reason::ExpiredBlockhash), "{cause:?}");
    }
}

#[test]
fn a_node_that_stops_or_goes_back_is_not_believed() {
    let mut rig = Rig::new();
    let causes = [(); 5].map(|()| rig.poll());
    assert_eq!(causes, [None, None, None, None, Some(Cause::Stale)]);
    assert_eq!(spam(&rig), Ok(()));
    rig.grow(0, 1);
    rig.node.state().slot -= 13;
    assert_eq!((rig.poll(), spam(&rig)), (Some(Cause::Lagging), Ok(())));
}

#[test]
fn one_reply_from_far_ahead_is_forgotten_after_a_minute() {
    let mut rig = Rig::new();
    rig.node.state().slot += 1_000_000;
    rig.poll();
    rig.node.state().slot -= 1_000_000;
    let lagging = (0..100).take_while(|_| rig.poll() == Some(Cause::Lagging));
    assert_eq!(lagging.count(), 60);
    assert!(spam(&rig).is_err());
}

#[test]
fn the_rules_lapse_if_the_feed_hangs() {
    let mut rig = Rig::new();
    assert!(spam(&rig).is_err());
    rig.now += Duration::from_secs(5);
    assert_eq!((rig.rules().as_str(), spam(&rig)), ("", Ok(())));
}

#[test]
fn after_a_failed_lookup_the_rules_stay_off_until_one_works() {
    let mut rig = Rig::new();
    rig.node.state().status = Some(429);
    assert!(rig.feed.look_up(&[PAYER], rig.now).is_err());
    rig.node.state().status = None;
    rig.grow(0, 1);
    assert_eq!(rig.feed.problem().unwrap().cause(), Cause::RateLimited);
    assert_eq!(spam(&rig), Ok(()));
    rig.feed.look_up(&[PAYER], rig.now).unwrap();
    rig.grow(0, 1);
    assert_eq!(spam(&rig), Err(Reason::UnfundedPayer));
}

#[test]
fn the_cluster_can_be_named_or_taken_from_another_node() {
    let other = Node::start();
    other.state().genesis_hash = [1; 32];
    let reference = Settings::new(other.url()).unwrap().rpc;
    for rig in [
        Rig::with(Node::start(), |own| own.genesis_hash = Some([1; 32])),
        Rig::with(Node::start(), |own| own.reference = Some(reference)),
    ] {
        assert_eq!(rig.feed.problem().unwrap().cause(), Cause::OtherCluster);
        assert_eq!(spam(&rig), Ok(()));
    }
}
