//! The leader schedule.

use super::*;

/// At slot 1,000, in epochs of 1,100 slots. A step is a little under 400 ms.
fn rig(leader_slots: &[u64], schedule_end: u64) -> Rig {
    let node = Node::start();
    let mut state = node.state();
    (state.slots_in_epoch, state.schedule_end) = (1100, schedule_end);
    state.leader_slots = leader_slots.to_vec();
    drop(state);
    let mut rig = Rig::with(node, |settings| settings.leader = Some([5; 32]));
    rig.step = Duration::from_millis(399);
    rig
}

/// The slots up to `last` in which a sound transaction is good.
fn good_slots(rig: &mut Rig, last: u64) -> Vec<u64> {
    let is_good = |_: &u64| {
        rig.grow(0, 1);
        let result = rig.check(&rig.at_age(0));
        assert!(matches!(result, Ok(()) | Err(Reason::NoLeaderSlot)));
        result.is_ok()
    };
    (1001..=last).filter(is_good).collect()
}

#[test]
fn traffic_is_good_only_near_a_leader_slot_on_both_sides_of_an_epoch_s_end() {
    let mut rig = rig(&[1040, 1099, 1200, 1201], u64::MAX);
    let expected = (1008..=1048).chain(1067..=1107).chain(1168..=1209);
    assert_eq!(good_slots(&mut rig, 1250), Vec::from_iter(expected));
}

#[test]
fn slots_that_the_node_has_no_schedule_for_count_as_near() {
    let mut rig = rig(&[1005], 1100);
    let expected = (1001..=1013).chain(1068..=1200);
    assert_eq!(good_slots(&mut rig, 1200), Vec::from_iter(expected));
}

/// The snapshot may have to last five seconds, which is 25 slots of 200 ms.
#[test]
fn shorter_slots_bring_a_leader_slot_near_sooner() {
    let mut rig = rig(&[1090], u64::MAX);
    rig.step = Duration::from_millis(199);
    assert_eq!(good_slots(&mut rig, 1050), Vec::from_iter(1045..=1050));
}

#[test]
fn no_lag_makes_a_leader_slot_look_far() {
    for behind in [1, 12, 13, 150] {
        let mut rig = rig(&[1033 + behind], u64::MAX);
        rig.node.state().slots_behind = behind;
        rig.node.state().add_blocks(0, 1);
        rig.poll();
        assert!(rig.rules().starts_with("blockhash"));
        assert_eq!(rig.check(&rig.at_age(0)), Ok(()), "{behind}");
    }
    let mut rig = rig(&[1090], u64::MAX);
    assert_eq!(rig.check(&rig.at_age(0)), Err(Reason::NoLeaderSlot));
    rig.node.state().is_unhealthy = true;
    rig.now += Duration::from_secs(5);
    rig.node.state().add_blocks(0, 1);
    assert_eq!(rig.poll(), Some(Cause::Lagging));
    assert_eq!(rig.check(&rig.at_age(0)), Ok(()));
}

#[test]
fn a_key_that_never_leads_turns_only_that_rule_off() {
    let rig = rig(&[], u64::MAX);
    assert_eq!(rig.rules(), "blockhash nonce_value nonce_variant payer");
    assert_eq!(rig.check(&rig.at_age(0)), Ok(()));
}

#[test]
fn a_node_that_could_lag_unseen_must_be_the_leader_itself() {
    let mut rig = rig(&[1090], u64::MAX);
    rig.node.state().is_minimal = true;
    rig.grow(0, 1);
    assert_eq!(rig.rules(), "nonce_variant payer");
    rig.node.state().identity = [5; 32];
    (0..13).for_each(|_| rig.grow(0, 1));
    assert_eq!(rig.rules(), "nonce_variant payer leader");
}

#[test]
fn the_node_s_own_windows_are_known_without_turning_the_rule_on() {
    let node = Node::start();
    node.state().leader_slots = (1004..1012).collect();
    let mut rig = Rig::with(node, |_| ());
    let window = |_| {
        rig.grow(0, 1);
        rig.feed.leader_window()
    };
    let windows: Vec<_> = (1002..=1012).map(window).collect();
    let expected = [&[None; 2][..], &[Some(1004); 4], &[Some(1008); 4], &[None]];
    assert_eq!(windows, expected.concat());
    assert!(!rig.rules().contains("leader"));
}
