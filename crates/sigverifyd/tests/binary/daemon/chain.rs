//! The chain rules in the built binary, against a mock node.

use std::collections::BTreeSet;

use base64::prelude::*;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::Value;
use sigverify_testkit::{Node, Transfer};

use sigverify_harness::*;

const FUNDED: u8 = 1;

pub fn key(seed: u8) -> (Ed25519KeyPair, [u8; 32]) {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap();
    let public = pair.public_key().as_ref().try_into().unwrap();
    (pair, public)
}

pub fn transfer(payer: u8, blockhash: [u8; 32], lamports: u64) -> Vec<u8> {
    let (pair, public) = key(payer);
    Transfer::new(public, blockhash, lamports)
        .encode(|message| pair.sign(message).as_ref().try_into().unwrap())
}

pub fn node() -> Node {
    let node = Node::start();
    node.state().advances = true;
    node.state().fund(key(FUNDED).1, 1_000_000_000);
    node
}

pub fn launch(node: &Node, validator: &Peer) -> Launch {
    let flag = format!("--chain-rpc {}/?key=TOKEN", node.url());
    Launch::to(&[validator]).args(&flag)
}

fn wait_for_gauge(daemon: &Daemon, name: &str, label: &str) {
    wait_for(label, || {
        (daemon.metrics().labelled(name, &[label]) == 1).then_some(())
    });
}

#[test]
fn an_expired_hash_is_refused_except_while_the_feed_fails_or_under_observe() {
    let (node, client, validator) = (node(), Peer::new(), Peer::new());
    let service = Service::start(&launch(&node, &validator));
    let daemon = &service.daemon;
    daemon.logged("the chain rules are on");
    // Once a poll has seen these, the oldest hash of the first poll has expired.
    let expired = node.state().hash_at_age(180);
    node.state().add_blocks(0, 10);
    let mut sent = 0;
    let mut is_forwarded = || {
        let before = daemon.metrics().outcome("forwarded");
        sent += 1;
        client.send_bytes(daemon.listener(0), &[&transfer(FUNDED, expired, sent)]);
        daemon.settle(sent as usize).outcome("forwarded") > before
    };
    wait_for("a refusal", || (!is_forwarded()).then_some(()));
    let expired_as = |name| daemon.metrics().labelled(name, &["expired_blockhash"]);
    assert_eq!(expired_as("refused_packets_total"), 1);

    node.state().status = Some(429);
    wait_for_gauge(daemon, "chain_feed_problem", "rate_limited");
    daemon.logged("the chain rules that need it are off");
    assert_eq!(daemon.metrics().count("chain_rule_active"), 0);
    assert!(is_forwarded());

    node.state().status = None;
    wait_for_gauge(daemon, "chain_rule_active", "blockhash");
    assert!(!is_forwarded());
    service.reload(&launch(&node, &validator).set("observe = true"));
    assert!(is_forwarded());
    assert_eq!(expired_as("would_drop_packets_total"), 1);
    assert!(!daemon.log().concat().contains("TOKEN"));
}

#[test]
fn new_payers_pass_until_nearly_all_are_found_unfunded_and_calls_stay_bounded() {
    let (node, client, validator) = (node(), Peer::new(), Peer::new());
    let start = std::time::Instant::now();
    let service = Service::start(&launch(&node, &validator).set("chain.doubtful_rate = 1"));
    let daemon = &service.daemon;
    daemon.logged("the chain rules are on");
    let mut sent = 0;
    let mut refused_of = |payers: std::ops::Range<u8>| {
        let (before, recent) = (
            daemon.metrics().outcome("refused"),
            node.state().hash_at_age(20),
        );
        for payer in payers {
            sent += 1;
            client.send_bytes(daemon.listener(0), &[&transfer(payer, recent, sent)]);
        }
        daemon.settle(sent as usize).outcome("refused") - before
    };
    assert_eq!(refused_of(2..100), 0);
    assert_eq!(
        daemon
            .metrics()
            .labelled("doubtful_packets_total", &["cleared"]),
        98
    );
    assert_eq!(refused_of(FUNDED..FUNDED + 1), 0);
    wait_for("the strangers' record to turn bad", || {
        refused_of(100..150);
        let refused = daemon
            .metrics()
            .labelled("refused_packets_total", &["unknown_payer"]);
        (refused > 0 || refused_of(150..250) > 90).then_some(())
    });
    assert!(node.state().calls as f64 <= 10.0 + 30.0 * start.elapsed().as_secs_f64());

    service.reload(&launch(&node, &validator).set("chain.doubtful_rate = 'unlimited'"));
    assert_eq!(refused_of(2..250), 0);
}

#[test]
fn the_manual_lists_exactly_the_metrics_that_the_rules_add_and_every_reason() {
    let manual = include_str!("../../../../../docs/reference/chain.md");
    let (node, validator) = (node(), Peer::new());
    let page = launch(&node, &validator).start().get("/metrics").body;
    assert_promtool_accepts(&page);
    let names = |text: &str, prefix| {
        let rests = text.lines().filter_map(|line| line.strip_prefix(prefix));
        BTreeSet::from_iter(
            rests.filter_map(|rest| rest.split([' ', '`', '{']).next().map(String::from)),
        )
    };
    let plain = Launch::to(&[&validator]).start().get("/metrics").body;
    let added = &names(&page, "# TYPE sigverify_") - &names(&plain, "# TYPE sigverify_");
    assert_eq!(added, names(manual, "| `sigverify_"));
    for reason in sigverify_chain::Reason::ALL {
        assert!(
            manual.contains(&format!("| `{}` |", reason.label())),
            "{reason:?}"
        );
    }
}

#[test]
fn verify_explains_each_rule_and_fails_only_for_what_can_never_land() {
    let node = node();
    let recent = node.state().hash_at_age(0);
    let (pair, public) = key(FUNDED);
    let mut twice = Transfer::new(public, recent, 1);
    twice.to = public;
    let transactions = [
        transfer(FUNDED, recent, 1),
        transfer(2, recent, 1),
        transfer(FUNDED, [9; 32], 1),
        twice.encode(|message| pair.sign(message).as_ref().try_into().unwrap()),
    ];
    let verify = |flags: &str, count| {
        let lines = transactions[..count]
            .iter()
            .map(|bytes| BASE64_STANDARD.encode(bytes) + "\n");
        let mut command = sigverifyd(&format!("verify - --chain-rpc {} {flags}", node.url()));
        Ran::with_input(&mut command, String::from_iter(lines).as_bytes())
    };
    let ran = verify("", 3).exits(0).says("0 cannot land and 2 may not");
    assert!(ran.lines()[1].contains("unfunded_payer: it may not land, since its fee payer"));
    let reports = verify("--json", 4).exits(1);
    let classes = reports.lines().into_iter().map(|line| {
        let report: Value = serde_json::from_str(line).unwrap();
        format!("{} {}", report["chain"], report["reason"]).replace('"', "")
    });
    let expected = [
        "good null",
        "doubtful unfunded_payer",
        "doubtful unknown_blockhash",
        "cannot_land duplicate_account",
    ];
    assert_eq!(Vec::from_iter(classes), expected);

    node.state().is_unhealthy = true;
    verify("", 1).exits(2).says("the node is behind");
}

#[test]
fn check_live_says_which_rules_the_node_supports() {
    let (node, validator) = (node(), Peer::new());
    let daemon = launch(&node, &validator).start();
    let (metrics, url) = (daemon.fact("metrics"), node.url());
    let flags = format!(
        "--metrics {metrics} --forward {} --chain-rpc {url}",
        validator.address()
    );
    let check = || Ran::new(&mut sigverifyd(&format!("check --live --wait 0s {flags}")));
    check().has(
        "ok",
        "chain rules",
        &["blockhash, nonce_value, nonce_variant, payer"],
    );
    node.state().is_minimal = true;
    check()
        .has("ok", "chain rules", &["supports nonce_variant, payer"])
        .has("warn", "chain rules", &["minimal API", "--full-rpc-api"]);
    node.state().status = Some(500);
    check().has("warn", "chain rules", &["only those that need no feed"]);
}

#[test]
fn a_leader_window_s_gain_is_logged_exported_and_shown_by_top() {
    let (node, client, validator) = (Node::start(), Peer::new(), Peer::new());
    node.state().fund(key(FUNDED).1, 1_000_000_000);
    node.state().leader_slots = (1000..1004).collect();
    let daemon = launch(&node, &validator).start();
    daemon.logged("the chain rules are on");
    let recent = node.state().hash_at_age(20);
    let mut packets: Vec<_> = (0..4).map(|n| transfer(FUNDED, recent, n)).collect();
    packets[3][1] ^= 1;
    for packet in &packets {
        client.send_bytes(daemon.listener(0), &[packet]);
    }
    let metrics = daemon.settle(4);
    assert_eq!(metrics.count("fees_lamports_total"), 15_000);
    assert_eq!(
        metrics.labelled("fees_lamports_total", &["forwarded"]),
        15_000
    );

    node.state().add_blocks(0, 4);
    let line = daemon.logged("a leader window has ended");
    assert_eq!(line["first_slot"], 1000);
    assert_eq!(line["mostly"], "bad_signature");
    assert_eq!(line["fees_forwarded_lamports"], 15_000);
    let flags = format!("--interval 100ms --metrics {}", daemon.fact("metrics"));
    let top = Ran::new(&mut sigverifyd(&format!("top --once {flags}"))).exits(0);
    let expected = "Kept out 25% (most: bad_signature)  Fees through 100%  Last lead 25%, 100%";
    assert_eq!(top.lines()[1], expected);
    let metrics = daemon.metrics();
    assert_eq!(metrics.labelled("leader_window_packets", &["kept_out"]), 1);
}
