//! Metrics and logs, and readers of them that misbehave.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};

use sigverify_transaction::Transaction;

use sigverify_harness::*;

#[test]
fn the_metrics_agree_with_the_traffic() {
    let (packets, validator) = (mixed(200), Peer::new());
    let daemon = Launch::to(&[&validator]).start();
    assert_eq!(
        [daemon.get("/readyz").status, daemon.get("/healthz").status],
        [200, 200]
    );
    assert_eq!(daemon.get("/other").status, 404);
    Peer::new().relay(daemon.listener(0), &packets, &[&validator]);
    let metrics = daemon.assert_outcomes(&packets);

    let forwarded = metrics.outcome("forwarded");
    let judged = forwarded + metrics.outcome("bad_signature");
    for (stage, count) in [
        ("ingest", 200),
        ("queue", judged),
        ("verify", judged),
        ("forward", forwarded),
    ] {
        assert_eq!(metrics.labelled("stage_packets_total", &[stage]), count);
        assert_eq!(
            metrics.labelled("stage_latency_seconds_bucket", &[stage, "+Inf"]),
            count
        );
    }
    let seconds = |stage| metrics.sum("stage_latency_seconds_sum", &[stage]);
    assert!(seconds("total") > seconds("forward") && seconds("forward") > 0.0);

    let bytes = packets.iter().map(|packet| packet.bytes.len());
    assert_eq!(metrics.count("received_bytes_total"), bytes.sum::<usize>());
    let distinct = BTreeSet::from_iter(packets.iter().map(|packet| &packet.bytes));
    let parsed = distinct
        .iter()
        .filter_map(|bytes| Transaction::parse(bytes).ok());
    let signatures = parsed.map(|transaction| transaction.signatures().len());
    assert_eq!(
        metrics.count("signatures_verified_total"),
        signatures.sum::<usize>()
    );
    assert!(metrics.sum("worker_busy_seconds_total", &[]) > 0.0);
}

#[test]
fn the_page_is_what_its_header_says_and_passes_promtool() {
    let validator = Peer::new();
    let daemon = Launch::to(&[&validator]).start();
    Peer::new().relay(daemon.listener(0), &mixed(50), &[&validator]);
    let page = daemon.get("/metrics");
    assert!(
        page.head
            .contains("content-type: text/plain; version=0.0.4"),
        "{}",
        page.head
    );
    assert!(!page.body.contains("# EOF"), "that would be OpenMetrics");
    assert_promtool_accepts(&page.body);
}

#[test]
fn the_manual_lists_exactly_the_metrics_that_exist() {
    let manual = include_str!("../../../../../docs/metrics.md");
    let (manual, _) = manual.split_once("## QUIC and stakes").unwrap();
    let rows = manual
        .lines()
        .filter_map(|line| line.strip_prefix("| `sigverify_"));
    let listed = BTreeSet::from_iter(rows.filter_map(|row| row.split(['`', '{']).next()));
    let page = Launch::to(&[&Peer::new()]).start().get("/metrics").body;
    let types = page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE sigverify_"));
    assert_eq!(
        listed,
        types.filter_map(|line| line.split(' ').next()).collect()
    );
}

#[test]
fn a_periodic_line_gives_each_stages_rate() {
    let validator = Peer::new();
    let daemon = Launch::to(&[&validator])
        .set("log.stats_interval = '50ms'")
        .start();
    Peer::new().relay(daemon.listener(0), &valid(100), &[&validator]);
    for field in ["ingest_tps", "verify_tps", "forward_tps"] {
        wait_for(field, || {
            daemon
                .entries("rates")
                .into_iter()
                .find(|line| line[field].as_u64() > Some(0))
        });
    }
}

#[test]
fn hundreds_of_stalled_scrapers_hold_up_neither_packets_nor_health_checks() {
    let (packets, validator) = (mixed(200), Peer::new());
    let mut daemon = Launch::to(&[&validator]).start();
    // Silent, stuck within the request, or never reading the answer.
    let requests = ["", "GET /metr", "GET /metrics HTTP/1.1\r\n\r\n"]
        .iter()
        .cycle();
    let scrapers = Vec::from_iter(requests.take(600).map(|request| {
        let mut stream = daemon.connect();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }));
    Peer::new().relay(daemon.listener(0), &packets, &[&validator]);
    assert_eq!(daemon.get("/healthz").status, 200);
    daemon.assert_outcomes(&packets);
    daemon.stop();
    drop(scrapers);
}

#[test]
fn a_log_pipe_that_is_full_or_closed_holds_up_nothing() {
    for close in [false, true] {
        let (packets, validator) = (mixed(100), Peer::new());
        let (reader, writer) = std::io::pipe().unwrap();
        let (mut command, _file) = Launch::to(&[&validator])
            .set("log.stats_interval = '1ms'")
            .command();
        let child = command.stderr(writer).spawn().unwrap();
        drop(command);
        let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
        let mut daemon = Daemon::adopt(
            child,
            Vec::from_iter(lines.find(|line| line.contains("started"))),
        );
        let _unread = (!close).then_some(lines);

        wait_for("the log to back up", || {
            (daemon.metrics().count("log_lines_dropped_total") > 0).then_some(())
        });
        Peer::new().relay(daemon.listener(0), &packets, &[&validator]);
        daemon.assert_outcomes(&packets);
        daemon.stop();
    }
}

#[test]
fn the_process_metrics_agree_with_the_kernel() {
    let daemon = Launch::to(&[&Peer::new()]).start();
    let page = daemon.get("/metrics").body;
    let figure = |text: &str, name: &str| -> f64 {
        let rest = text.lines().find_map(|line| line.strip_prefix(name));
        rest.expect(name)
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    let metric = |name| figure(&page, &format!("process_{name} "));
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    let resident = metric("resident_memory_bytes");
    assert!((0.8..1.25).contains(&(resident / 1024.0 / figure(&status, "VmRSS:"))));
    assert!(metric("virtual_memory_bytes") > resident && metric("cpu_seconds_total") > 0.0);
    assert!((5.0..metric("max_fds")).contains(&metric("open_fds")) && metric("threads") > 1.0);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    assert!((0.0..DEADLINE.as_secs_f64()).contains(&(now - metric("start_time_seconds"))));
}
