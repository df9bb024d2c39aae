//! `identity`, `replay`, `sink` and `demo`.

use std::fs;

use tempfile::TempDir;

use super::peers::{Validator, listening};
use sigverify_harness::{Launch, Ran, Sink, sigverifyd};

/// Returns standard output, and after it standard error.
#[track_caller]
fn run(folder: &TempDir, words: &str, status: i32) -> String {
    let ran = Ran::new(sigverifyd(words).current_dir(folder)).exits(status);
    ran.text().to_owned() + &ran.stderr
}

#[test]
fn a_staked_replay_goes_through_the_daemon_into_a_sink() {
    let folder = TempDir::new().unwrap();
    let created = run(&folder, "identity new id.json", 0);
    let key = created.lines().next().unwrap();
    assert!(run(&folder, "identity new id.json", 2).contains("exists"));
    assert_eq!(run(&folder, "identity show id.json", 0).trim(), key);
    let overrides = folder.path().join("overrides.yml");
    fs::write(&overrides, format!("staked_map_id:\n  {key}: 1")).unwrap();
    run(&folder, "gen --count 500 -o in.b64", 0);

    let output = folder.path().join("out.b64");
    let sink = Sink::start("quic", &["--count", "500", "-o", output.to_str().unwrap()]);
    let forward = format!("--forward quic://{}", sink.address);
    let daemon = listening(Launch::to(&[]))
        .args(&format!(
            "{forward} --stake-overrides {}",
            overrides.display()
        ))
        .start();
    let flags = "--rate max --identity id.json --sockets 4 --from 127.0.0.2 --from 127.0.0.3";
    let replay = format!("replay in.b64 --to quic://{} {flags}", daemon.listener(0));
    assert!(run(&folder, &replay, 0).contains("sent 500 packets"));
    sink.finish().exits(0);

    let [sent, received] = ["in.b64", "out.b64"].map(|name| {
        let text = fs::read_to_string(folder.path().join(name)).unwrap();
        let mut lines: Vec<_> = text.lines().map(String::from).collect();
        lines.sort();
        lines
    });
    assert!(sent == received);
    assert_eq!(
        daemon.metrics().labelled("quic_streams_total", &["staked"]),
        500
    );
}

#[test]
fn replay_counts_what_is_too_long_for_a_stream() {
    let (folder, validator) = (TempDir::new().unwrap(), Validator::new());
    fs::write(
        folder.path().join("in"),
        format!("{}\nAAAA\n", "AAAA".repeat(2000)),
    )
    .unwrap();
    let replay = format!(
        "replay in --encoding base64 --to quic://{}",
        validator.address
    );
    let summary = run(&folder, &replay, 1);
    assert!(
        summary.contains("sent 1 packet") && summary.contains("4096"),
        "{summary}"
    );
}

#[test]
fn the_demo_passes_over_quic() {
    let report = run(&TempDir::new().unwrap(), "demo --quic --count 2000", 0);
    assert!(
        report.contains("over QUIC") && report.contains("OK: "),
        "{report}"
    );
}
