//! `bench`, through the built binary. No test depends on how fast it runs.

use serde_json::Value;
use sigverify_ed25519::Backend;

use sigverify_harness::{Ran, sigverifyd};

fn bench(args: &[&str]) -> Ran {
    Ran::new(sigverifyd("bench --packets 64").args(args))
}

fn results(args: &[&str]) -> String {
    bench(args).exits(0).text().to_owned()
}

#[test]
fn the_cores_for_each_link_follow_from_the_rates() {
    let threads = sigverify_host::affinity().unwrap().len().min(2);
    let list = format!("{threads},1");
    let json = results(&["--json", "--backend", "portable", "--threads", &list]);
    let report: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(report["backend"], "portable");

    let number = |value: &Value| value.as_f64().unwrap();
    let workloads = report["workloads"].as_array().unwrap();
    let names: Vec<_> = workloads.iter().map(|workload| &workload["name"]).collect();
    assert_eq!(names, ["mainnet", "hot", "new", "forged"]);
    assert_eq!(workloads[1]["links"][0]["transactions_per_second"], 444_839);

    let basis = number(&report["cores_from_threads"]);
    for workload in workloads {
        assert_eq!(workload["rates"].as_array().unwrap().len(), threads);
        let rate = &workload["rates"][basis as usize - 1];
        let per_core = number(&rate["transactions_per_second"]) / basis;
        let bits = 8.0 * (number(&workload["transaction_bytes"]) + 66.0);
        for (i, gbps) in [1.0, 10.0, 100.0].into_iter().enumerate() {
            let link = &workload["links"][i];
            let needed = (gbps * 1e9 / bits).floor() / per_core;
            assert_eq!(number(&link["gbps"]), gbps);
            assert_eq!(number(&link["cores"]), needed.ceil());
        }
    }
}

#[test]
fn the_tables_state_what_they_assume() {
    let text = results(&["--threads", "1"]);
    let backend = Backend::best().name();
    for words in [backend, "215 bytes", "100 Gbps", "verification alone"] {
        assert!(text.contains(words), "no {words:?} in:\n{text}");
    }
}

#[test]
fn the_whole_daemon_is_measured_on_each_count_of_cpus() {
    let cpus = sigverify_host::affinity().unwrap().len();
    let counts: Vec<_> = (1..=cpus.min(2)).map(|count| count.to_string()).collect();
    let json = results(&["--daemon", "--json", "--threads", &counts.join(",")]);
    let report: Value = serde_json::from_str(&json).unwrap();
    let runs = report["runs"].as_array().unwrap();
    assert_eq!(runs.len(), counts.len());
    for (run, count) in runs.iter().zip(1..) {
        assert_eq!(run["cpus"], count);
        assert_eq!(run["load_cpus"], cpus - count);
        assert!(run["layout"].as_str().unwrap().contains("quic0"), "{run}");
        assert!(run["cpu_micros"].as_f64().unwrap() > 0.0, "{run}");
    }
    assert!(results(&["--daemon", "--threads", "1"]).contains("QUIC in and out"));
}

#[test]
fn counts_may_have_a_suffix() {
    let run = |flags: &str| Ran::new(&mut sigverifyd(&format!("bench {flags}")));
    run("--threads 1 --packets 0.1k").exits(0);
    run("--packets 2M").exits(2).says("from 64 to 1048576");
    run("--threads 1,50k").exits(2).says("at most");
}

#[test]
fn what_the_machine_cannot_do_is_refused() {
    let mut cases = vec![
        (["--threads", "100000"], "at most"),
        (["--threads", "0"], "zero"),
    ];
    if Backend::avx512().is_none() {
        cases.push((["--backend", "avx512"], "AVX-512 IFMA"));
    }
    for (args, words) in cases {
        bench(&args).exits(2).says(words);
    }
}
