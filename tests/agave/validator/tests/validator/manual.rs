//! The steps of docs/validators.md, read from that page and run as they stand, with the package
//! under systemd.

use sigverify_agave_validator::cluster::*;
use sigverify_agave_validator::payments::payment;
use sigverify_harness::Ran;

use super::*;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/validators.md");

const CHECK: &str = "sigverifyd check --live --wait 0s";
const CONFIG: &str = "/etc/sigverifyd/sigverifyd.toml";

#[derive(Clone, Copy)]
pub enum Place {
    ValidatorsHost,
    DaemonsHost,
}

/// The commands of a section, each with the host that its step names. They lack their `sudo`,
/// since the tests are root.
pub fn steps(heading: &str) -> Vec<(Place, String)> {
    let page = fs::read_to_string(PAGE).unwrap();
    let section = page.split("\n## ").find(|text| text.starts_with(heading));
    let (mut steps, mut place, mut is_code) = (Vec::new(), Place::ValidatorsHost, false);
    for line in section.expect(heading).lines() {
        if line.starts_with("```") {
            is_code = !is_code;
        } else if is_code {
            steps.push((place, line.strip_prefix("sudo ").expect(line).to_owned()));
        } else if line.starts_with("**") && line.contains(". On the daemon's host") {
            place = Place::DaemonsHost;
        } else if line.starts_with("**") {
            place = Place::ValidatorsHost;
        }
    }
    assert!(
        (1..=5).contains(&steps.len()),
        "{heading} has {} commands",
        steps.len()
    );
    steps
}

/// Runs a section's commands, and returns the last one's output.
pub fn follow(heading: &str, validators_host: &Host, daemons_host: &Host) -> Ran {
    let mut last = None;
    for (place, line) in steps(heading) {
        let ran = match place {
            Place::ValidatorsHost => validators_host.try_run(&line),
            Place::DaemonsHost => daemons_host.try_run(&line),
        };
        println!("$ {line}\n{}{}", ran.stderr, ran.text());
        last = Some(ran.exits(0));
    }
    last.unwrap()
}

fn bypass_and_check(cluster: &Cluster, daemons_host: &Host) {
    follow("Bypassing the daemon", &cluster.ours, daemons_host);
    wait_for("the validator's own addresses", || {
        (cluster.advertised() == [cluster.tpu, cluster.forwards]).then_some(())
    });
    let check = daemons_host.try_run(&format!("{CHECK} --config {CONFIG}"));
    check
        .exits(1)
        .has("FAIL", "traffic", &["not through the daemon"]);
}

#[test]
#[ignore = "slow"]
fn one_host() {
    let cluster = Cluster::start_with("--full-rpc-api --poh-pinned-cpu-core 1", |_| ());
    let host = &cluster.ours;
    follow("One host", host, host)
        .has("ok", "traffic", &["TPU", "9009"])
        .has("ok", "stake", &["staked"])
        .has("ok", "probe", &["confirmed"]);
    let again = host.run("sigverifyd setup --ledger /mnt/ledger --print");
    let config = fs::read_to_string(host.path(CONFIG)).unwrap();
    assert!(again.text().contains(&config));
    // The list is in ascending order, so its start shows whether it has CPU 1.
    let cores = config.split_once("cores = \"").map_or("", |(_, list)| list);
    let has_poh = cores.starts_with("0-") || matches!(cores.get(..2), Some("1-" | "1," | "1\""));
    assert!(!has_poh, "{config}");
    bypass_and_check(&cluster, host);
}

#[test]
#[ignore = "slow"]
fn two_hosts() {
    let cluster = Cluster::start();
    let host = Host::boot(SPARE);
    // This is its address in the private network between the two hosts.
    host.run("ip address add 10.9.0.1/24 dev eth0");
    install_package(&host, PACKAGE);
    let payer = "/root/probe.json";
    fs::copy(cluster.ours.path(payer), host.path(payer)).unwrap();
    follow("Two hosts", &cluster.ours, &host)
        .has(
            "ok",
            "traffic",
            &["advertises the daemon, 203.0.113.10:9009"],
        )
        .has("ok", "stake", &["staked"])
        .has("ok", "probe", &["confirmed"]);

    // Gossip now lacks the validator's own ports.
    let setup = host.try_run(&steps("Two hosts")[0].1);
    setup.exits(2).says("Stop sigverifyd-guard");
    check_finds_wrong_destinations(&cluster, &host);

    // A client that starts five seconds after the daemon's death finds the validator itself.
    assert_eq!(cluster.advertised().map(|address| address.ip()), [SPARE; 2]);
    host.run("mv /usr/bin/sigverifyd .; systemctl kill --kill-whom main --signal KILL sigverifyd");
    sleep(seconds(5));
    assert_eq!(cluster.advertised(), [cluster.tpu, cluster.forwards]);
    let transfer = [payment(&cluster.faucet(), recent_blockhash(), |_| {})];
    let sender = Sender::new(cluster.tpu, HONEST);
    sender.send(&transfer);
    assert!(landing_slots(&transfer)[0].is_some());

    host.run("mv sigverifyd /usr/bin; systemctl restart sigverifyd");
    wait_for("the daemon's addresses", || {
        (cluster.advertised()[0].ip() == SPARE).then_some(())
    });
    bypass_and_check(&cluster, &host);
}

/// While the daemon is advertised, `check` has to tell the validator's ports apart by itself.
fn check_finds_wrong_destinations(cluster: &Cluster, host: &Host) {
    let right = fs::read_to_string(host.path(CONFIG)).unwrap();
    let configure = |text: &str| {
        host.write(CONFIG, text);
        host.run("systemctl reload sigverifyd");
    };
    let [tpu, forwards] = [cluster.tpu, cluster.forwards].map(|address| address.to_string());
    let parts: Vec<_> = right
        .split(&tpu)
        .map(|part| part.replace(&forwards, &tpu))
        .collect();
    let votes = format!("{OURS}:{}", cluster.forwards.port() + 2);

    // The guard would take the daemon's addresses back before the check.
    cluster
        .ours
        .run("systemctl kill --signal STOP sigverifyd-guard");
    for (wrong, words) in [
        (parts.join(&forwards), "unstaked client"),
        (right.replace(&tpu, &votes), "QUIC vote"),
    ] {
        configure(&wrong);
        let check = host.try_run(&format!("{CHECK} --config {CONFIG}"));
        check.exits(1).has("FAIL", "destination", &[words]);
    }
    configure(&right);
    cluster
        .ours
        .run("systemctl kill --signal CONT sigverifyd-guard");
    host.run(&format!("sigverifyd check --live --config {CONFIG}"));
}
