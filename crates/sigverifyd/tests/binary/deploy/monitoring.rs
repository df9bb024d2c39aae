//! The rules and the dashboard.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use sigverify_quic::Identity;
use sigverify_testkit::{Node, have_program};
use tempfile::TempDir;

use super::files::{self, list, string, strings};
use super::programs::{Prometheus, Running};
use sigverify_harness::*;

fn rules(file: &str) -> Vec<Value> {
    let file = files::yaml(&format!("prometheus/{file}"));
    let groups = list(&file["groups"]).iter();
    groups
        .flat_map(|group| list(&group["rules"]))
        .cloned()
        .collect()
}

/// The dashboard's queries, as Grafana would send them with all instances chosen.
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value =
        serde_json::from_str(&files::text("grafana/dashboards/sigverifyd.json")).unwrap();
    let mut queries = Vec::new();
    for panel in list(&dashboard["panels"]) {
        if panel["type"] == "row" {
            assert!(
                list(&panel["panels"]).is_empty(),
                "a collapsed row hides its queries"
            );
            continue;
        }
        queries.extend(list(&panel["targets"]).iter().map(|target| {
            string(&target["expr"])
                .replace("$__rate_interval", "1m")
                .replace("$__range", "15m")
                .replace("$instance", ".+")
        }));
    }
    // The choice of instances comes from `label_values(SERIES, LABEL)`.
    let choices = string(&dashboard["templating"]["list"][1]["query"]);
    let (series, label) = choices["label_values(".len()..choices.len() - 1]
        .split_once(", ")
        .unwrap();
    queries.push(format!("{series}{{{label}!=''}}"));
    queries
}

/// Each of our series that `expression` names, with its label matchers. An alert
/// with a misspelt one would be valid, and never fire.
fn selectors(expression: &str) -> Vec<&str> {
    let words = expression.split(|c: char| c.is_whitespace() || "()[".contains(c));
    words.filter(|word| word.contains("sigverify")).collect()
}

/// Prometheus with the shipped configuration, but in a hurry and aimed at `daemon`.
fn watch(daemon: &Daemon, folder: &TempDir) -> Prometheus {
    let mut config = files::yaml("prometheus/prometheus.yml");
    let rule_files = strings(&config["rule_files"]).into_iter();
    config["rule_files"] = json!(Vec::from_iter(
        rule_files.map(|file| files::path("prometheus").join(file))
    ));
    config["global"] = json!({"scrape_interval": "1s", "evaluation_interval": "1s"});
    config["scrape_configs"][0]["static_configs"][0]["targets"] = json!([daemon.fact("metrics")]);
    let file = folder.path().join("prometheus.yml");
    fs::write(&file, config.to_string()).unwrap();
    Prometheus::start(&[
        format!("--config.file={}", file.display()),
        format!("--storage.tsdb.path={}/data", folder.path().display()),
        "--web.listen-address=127.0.0.1:0".into(),
    ])
}

fn promtool(folder: &Path, args: &str) {
    let mut promtool = Command::new("promtool");
    promtool.args(args.split(' ')).current_dir(folder);
    Ran::new(&mut promtool).exits(0);
}

#[test]
fn the_alerts_fire_in_their_cases_and_not_in_near_misses() {
    if have_program("promtool") {
        promtool(&files::path("prometheus"), "check config prometheus.yml");
        promtool(&files::path("prometheus"), "test rules alerts.test.yml");
    }
}

/// Prometheus 2 includes a sample at the very start of a range, and Prometheus 3 does not. A real
/// scrape hardly ever falls there either. Ranges that are a millisecond shorter give the same
/// samples under both.
#[test]
fn no_alert_depends_on_a_sample_at_the_start_of_its_range() {
    if !have_program("promtool") {
        return;
    }
    let folder = TempDir::new().unwrap();
    for name in ["recording.yml", "alerts.yml", "alerts.test.yml"] {
        let mut text = files::text(&format!("prometheus/{name}"));
        for minutes in 1..=60 {
            text = text.replace(
                &format!("[{minutes}m]"),
                &format!("[{}ms]", minutes * 60_000 - 1),
            );
        }
        fs::write(folder.path().join(name), text).unwrap();
    }
    promtool(folder.path(), "test rules alerts.test.yml");
}

#[test]
fn every_alert_has_advice_and_a_case() {
    let cases = files::text("prometheus/alerts.test.yml");
    for alert in rules("alerts.yml") {
        let name = string(&alert["alert"]);
        assert!(
            alert["annotations"]["advice"].is_string(),
            "{name} has no advice"
        );
        assert!(
            cases.contains(&format!("alertname=\"{name}\"")),
            "{name} has no case"
        );
    }
}

#[test]
fn every_query_of_the_dashboard_and_the_rules_finds_data() {
    if !have_program("prometheus") {
        return;
    }
    let folder = TempDir::new().unwrap();
    let overrides = folder.path().join("overrides.yml");
    fs::write(
        &overrides,
        format!("staked_map_id:\n  {}: 1000\n", Identity::from_seed([1; 32])),
    )
    .unwrap();
    // A second daemon plays the validator that speaks QUIC.
    let validator = Peer::new();
    let quic_validator = Launch::to(&[&validator])
        .args("--listen quic://127.0.0.1:0")
        .start();
    let node = Node::start();
    node.state().advances = true;
    node.state().leader_slots = (1000..1100).collect();
    let daemon = Launch::to(&[&validator])
        .args("--listen udp://127.0.0.1:0 --listen quic://127.0.0.1:0")
        .args(&format!("--forward quic://{}", quic_validator.listener(0)))
        .args(&format!("--stake-overrides {}", overrides.display()))
        .args(&format!("--chain-rpc {}", node.url()))
        .set("chain.doubtful_rate = 'unlimited'")
        .start();
    let _load = daemon.fact("listen").split(',').zip(["1", "2"]).map(|(url, seed)| {
        let script = r#""$0" gen --seed "$1" --count 60000 --forged 10% --malformed 10% --repeated 10% |
            "$0" replay - --to "$2" --rate 200"#;
        Running::start(Command::new("sh").args(["-c", script, binary(), seed, url]))
    }).collect::<Vec<_>>();
    let packets = json!({"handshakes": 1, "steered": 2, "bypassed": 3});
    let report = json!({"diverted": true, "steered_ports": [], "packets": packets});
    daemon.post_report(&json!({"report": report}).to_string());
    let prometheus = watch(&daemon, &folder);

    let rules = [rules("recording.yml"), rules("alerts.yml")].concat();
    for rule in &rules {
        let named = selectors(string(&rule["expr"]));
        assert!(!named.is_empty(), "{rule}");
        for series in named.into_iter().chain(rule["record"].as_str()) {
            prometheus.expect_data(series);
        }
    }
    for query in dashboard_queries() {
        prometheus.expect_data(&query);
    }

    // Pending is enough here; promtool's cases cover the wait.
    drop(daemon);
    prometheus.expect_data(r#"ALERTS{alertname="SigverifydDown"}"#);
}
