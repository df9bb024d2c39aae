//! Settings that stop the start, each with a message that names it.

use std::net::TcpListener;

use sigverify_harness::*;

#[test]
fn a_bad_setting_is_named() {
    let validator = Peer::new();
    for (line, words) in [
        ("lisen = []", &["lisen", "line"][..]),
        ("udp.gro = true", &["gro", "gso"]),
        ("udp.io = 'epoll'", &["epoll", "mmsg"]),
        ("queue.memory = 'lots'", &["queue.memory"]),
        ("queue.memory = '1 KiB'", &["queue.memory", "256"]),
        ("queue.max_wait = '0s'", &["queue.max_wait", "1ms"]),
        ("repeats.window = 2", &["repeats.window"]),
        ("threads.cores = '3-1'", &["threads.cores"]),
        ("threads.ingest = 0", &["threads.ingest"]),
        (
            "source = [{ range = '10.0.0.1/8', weight = 2 }]",
            &["10.0.0.1/8", "10.0.0.0/8"],
        ),
        (
            "source = [{ range = '10.0.0.0/8', weight = 0 }]",
            &["10.0.0.0/8", "weight"],
        ),
        ("source = [{ range = '10.0.0.0/8' }]", &["weight", "refuse"]),
        (
            "route = [{ listen = '127.0.0.9:0', forward = [] }]",
            &["127.0.0.9:0", "listen"],
        ),
        ("source = [{ rate = 5 }]", &["range", "identity"]),
        (
            "source = [{ identity = 'abc', rate = 5 }]",
            &["abc", "base58"],
        ),
        (
            "source = [{ identity = 'abc', weight = 5 }]",
            &["only a rate"],
        ),
        ("destinations.rate = 0", &["destinations.rate", "unlimited"]),
        (
            "listener = [{ listen = '127.0.0.1:0' }]",
            &["QUIC", "[[source]]"],
        ),
        (
            "listener = [{ listen = 'quic://127.0.0.9:1' }]",
            &["127.0.0.9:1", "`listen`"],
        ),
        ("rejects.rate = 0", &["rejects.rate", "10000"]),
        ("rejects.from = ['ours']", &["rejects.from", "ours"]),
        ("rejects.outcomes = ['forwarded']", &["forwarded", "shed"]),
        ("hot_keys.preload = 'absent.txt'", &["absent.txt"]),
        ("hot_keys.save = 'absent/keys.txt'", &["absent", "save"]),
    ] {
        Launch::to(&[&validator]).set(line).assert_refused(words);
    }
    Launch::to(&[&validator])
        .args("--cores 8000")
        .assert_refused(&["CPU 8000"]);
    Launch::to(&[&validator, &validator]).assert_refused(&["forward", "twice"]);
    let greedy = Launch::to(&[&validator]).args("--workers 1000");
    greedy
        .set("hot_keys.memory = '16 GiB'")
        .assert_refused(&["memory", "fewer workers"]);
}

#[test]
fn a_port_in_use_is_named() {
    let (validator, taken) = (Peer::new(), Peer::new());
    let address = taken.address().to_string();
    for threads in [1, 2] {
        let flags = format!("--listen {address} --ingest-threads {threads}");
        Launch::to(&[&validator])
            .args(&flags)
            .assert_refused(&[&address, "in use"]);
    }
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    Launch::to(&[&validator])
        .args(&format!("--metrics {address}"))
        .assert_refused(&[&address, "in use"]);
}

#[test]
fn a_destination_that_is_our_own_listener_is_refused() {
    let own = Peer::new();
    let listen = format!("--listen 0.0.0.0:{}", own.address().port());
    Launch::to(&[&own])
        .args(&listen)
        .assert_refused(&[&own.address().to_string(), "own listener"]);
}

#[test]
fn two_daemons_run_side_by_side_with_only_their_addresses_given() {
    let start = |forward: String| {
        let words = format!("run --listen 127.0.0.1:0 --forward {forward} --log-format json");
        Daemon::spawn(sigverifyd(&words))
    };
    let (packets, validator) = (valid(10), Peer::new());
    let second = start(validator.address().to_string());
    let first = start(second.listener(0).to_string());
    Peer::new().relay(first.listener(0), &packets, &[&validator]);
    first.assert_outcomes(&packets);
    second.assert_outcomes(&packets);
}
