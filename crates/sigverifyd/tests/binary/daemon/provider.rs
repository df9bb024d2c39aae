//! The built binary against a mock node that has a provider's limits.

use std::thread;
use std::time::Duration;

use base64::prelude::*;
use sigverify_testkit::Node;

use super::chain::{key, launch, node, transfer};
use sigverify_harness::*;

fn wait_for_calls(node: &Node, more: usize) {
    let wanted = node.state().calls + more;
    wait_for("calls", || (node.state().calls >= wanted).then_some(()));
}

#[test]
fn an_idle_daemon_keeps_to_the_public_limits() {
    let (node, validator) = (node(), Peer::new());
    // Without the next epoch's schedule, it asks for the most.
    node.state().schedule_end = 1;
    let _daemon = launch(&node, &validator)
        .args(&format!(
            "--listen quic://127.0.0.1:0 --stake-rpc {}/?key=TOKEN",
            node.url()
        ))
        .set("chain.leader = '4vJ9JU1bJJE96FWSJKvHsmmFADCg4gpZQff4P3bkLKi'")
        .start();
    wait_for_calls(&node, 150);
    let log = node.state().log.clone();
    assert!(log.iter().any(|(_, method)| method == "getVoteAccounts"));
    for (start, method) in &log {
        let span = *start..*start + Duration::from_secs(10);
        let calls = log.iter().filter(|(time, _)| span.contains(time));
        let all = calls.clone().count();
        let alike = calls.filter(|(_, other)| other == method).count();
        assert!(
            all <= 100 && alike <= 40,
            "{all} calls, {alike} of {method}"
        );
    }
}

#[test]
fn the_daemon_waits_as_it_is_told() {
    let (node, validator) = (node(), Peer::new());
    let daemon = launch(&node, &validator).start();
    daemon.logged("the chain rules are on");
    let mut state = node.state();
    (state.status, state.retry_after) = (Some(429), Some(3));
    let refused = state.calls;
    drop(state);
    wait_for("a second call", || {
        (node.state().calls > refused + 1).then_some(())
    });
    let log = &node.state().log;
    assert!(log[refused + 1].0 - log[refused].0 >= Duration::from_secs(3));
}

#[test]
fn the_rules_stay_on_while_the_daemon_learns_a_limit_on_keys() {
    let (node, client, validator) = (node(), Peer::new(), Peer::new());
    node.state().max_keys = 5;
    let daemon = launch(&node, &validator).start();
    daemon.logged("the chain rules are on");
    let recent = node.state().hash_at_age(0);
    let packets: Vec<_> = (2..=100).map(|payer| transfer(payer, recent, 1)).collect();
    let packets: Vec<_> = packets.iter().map(Vec::as_slice).collect();
    client.send_bytes(daemon.listener(0), &packets);
    wait_for("a refused look-up", || {
        (daemon
            .metrics()
            .labelled("chain_rpc_calls_total", &["failed"])
            > 0)
        .then_some(())
    });
    for _ in 0..10 {
        assert_eq!(daemon.metrics().count("chain_rule_active"), 4);
        wait_for_calls(&node, 1);
    }
}

#[test]
fn verify_finishes_with_a_provider_that_has_every_limit() {
    let node = node();
    let recent = node.state().hash_at_age(0);
    let lines = String::from_iter((1..=60).map(|payer| {
        node.state().fund(key(payer).1, u64::from(payer % 2) << 30);
        BASE64_STANDARD.encode(transfer(payer, recent, 1)) + "\n"
    }));
    let mut state = node.state();
    (state.max_keys, state.closes_connections) = (5, true);
    (state.forbidden, state.status) = (Some("getHealth"), Some(429));
    state.retry_after = Some(3);
    drop(state);
    let mut command = sigverifyd(&format!("verify - --chain-rpc {}", node.url()));
    thread::scope(|scope| {
        let verify = scope.spawn(|| Ran::with_input(&mut command, lines.as_bytes()));
        wait_for("a call", || (node.state().calls > 0).then_some(()));
        node.state().status = None;
        verify
            .join()
            .unwrap()
            .exits(0)
            .says("0 cannot land and 30 may not");
    });
    let log = &node.state().log;
    assert!(log[1].0 - log[0].0 >= Duration::from_secs(3));
}
