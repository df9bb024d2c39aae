//! `/sources` and `/signatures/`.

use serde_json::{Value, json};
use sigverify_traffic::Generated;
use sigverify_transaction::Transaction;

use sigverify_harness::*;

fn get(daemon: &Daemon, path: &str) -> Value {
    let response = daemon.get(path);
    assert!(
        response.head.contains("application/json"),
        "{}",
        response.body
    );
    serde_json::from_str(&response.body).unwrap()
}

fn path_of(packet: &Generated) -> String {
    let signature = Transaction::parse(&packet.bytes).unwrap().signatures()[0];
    format!("/signatures/{}", bs58::encode(signature).into_string())
}

#[test]
fn the_busiest_senders_are_listed_with_their_outcomes_and_never_become_labels() {
    let validator = Peer::new();
    let daemon = Launch::to(&[&validator]).args("--workers 2").start();
    Peer::at("127.0.0.71:0").relay(daemon.listener(0), &valid(3), &[&validator]);
    Peer::at("127.0.0.72:0").send(daemon.listener(0), &forged(30));
    let metrics = daemon.settle(33);
    let sources = &get(&daemon, "/sources")["sources"];
    for (index, address, outcome, count) in [
        (0, "127.0.0.72", "bad_signature", 30),
        (1, "127.0.0.71", "forwarded", 3),
    ] {
        let source = &sources[index];
        assert_eq!(
            json!([
                source["address"],
                source["identity"],
                source["listener"],
                source["received"],
                source["outcomes"][outcome]
            ]),
            json!([address, null, daemon.fact("listen"), count, count])
        );
        assert_eq!(
            metrics.labelled("class_packets_total", &["unstaked", outcome]),
            count
        );
        assert!(!daemon.get("/metrics").body.contains(address));
    }
    assert_eq!(
        metrics.labelled("listener_packets_total", &["unstaked"]),
        33
    );
}

#[test]
fn a_signature_is_answered_for_its_own_transaction_and_not_for_a_forgery() {
    let (packets, validator) = (valid(2), Peer::new());
    let daemon = Launch::to(&[&validator]).start();
    // One bit of the last signer's key differs, and every signature is the same.
    let (real, mut forgery) = (&packets[0].bytes, packets[0].bytes.clone());
    let key = Transaction::parse(real).unwrap().signers().last().unwrap();
    forgery[real.windows(32).position(|bytes| bytes == key).unwrap()] ^= 1;
    Peer::at("127.0.0.72:0").send_bytes(daemon.listener(0), &[&forgery]);
    daemon.settle(1);
    assert_eq!(
        get(&daemon, &path_of(&packets[0]))["outcome"],
        "bad_signature"
    );
    Peer::at("127.0.0.71:0").send_bytes(daemon.listener(0), &[real]);
    daemon.settle(2);

    let report = get(&daemon, &path_of(&packets[0]));
    assert_eq!(
        [&report["outcome"], &report["verdict"]],
        ["forwarded", "ok"]
    );
    assert_eq!(
        [0, 1].map(|index| &report["records"][index]["address"]),
        ["127.0.0.71", "127.0.0.72"]
    );
    assert_eq!(get(&daemon, &path_of(&packets[1]))["outcome"], "unknown");
    for bad in ["", "abc", "0", "%00", &"z".repeat(10_000)] {
        assert_eq!(daemon.get(&format!("/signatures/{bad}")).status, 400);
    }
}

#[test]
fn the_record_of_signatures_can_be_turned_off() {
    let launch =
        |size| Launch::to(&[&Peer::new()]).set(&format!("activity.signature_memory = '{size}'"));
    let response = launch("0").start().get(&path_of(&valid(1)[0]));
    assert!(response.status == 404 && response.body.contains("activity.signature_memory"));
    launch("16").assert_refused(&["activity.signature_memory"]);
}

#[test]
fn senders_are_shown_beyond_loopback_only_while_that_is_configured() {
    sigverify_testkit::across_a_link(
        || (),
        |()| {
            let (validator, signature) = (Peer::new(), path_of(&valid(1)[0]));
            let launch = || Launch::to(&[&validator]).args("--metrics [::]:0");
            let service = Service::start(&launch());
            let port = service.daemon.fact("metrics").replace("[::]", "");
            let statuses = |host: &str| {
                let get = |path| http_get(&format!("{host}{port}"), path, "1.1").unwrap();
                ["/metrics", "/sources", &signature].map(|path| get(path).status)
            };
            assert_eq!(["127.0.0.1", "[::1]"].map(statuses), [[200; 3]; 2]);
            assert_eq!(statuses("10.9.0.1"), [200, 403, 403]);
            service.reload(&launch().set("activity.allow_remote = true"));
            assert_eq!(statuses("10.9.0.1"), [200; 3]);
            service.reload(&launch());
            assert_eq!(statuses("10.9.0.1"), [200, 403, 403]);
        },
    );
}
