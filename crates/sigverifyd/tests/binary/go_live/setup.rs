//! What `setup` writes, what it keeps, and when it refuses.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};
use sigverify_quic::Identity;
use tempfile::TempDir;

use super::validator::{Validator, identity};
use sigverify_harness::{Launch, Peer, Ran, sigverifyd};

const PACKAGED: [(&str, &str); 2] = [
    (
        "sigverifyd.toml",
        include_str!("../../../../../config/sigverifyd.toml"),
    ),
    ("guard.env", include_str!("../../../../../config/guard.env")),
];

/// A host with the package installed.
struct Host {
    validator: Validator,
    folder: TempDir,
    key: Identity,
}

impl Host {
    fn new() -> Self {
        let host = Self {
            validator: Validator::start(),
            folder: TempDir::new().unwrap(),
            key: Identity::generate(),
        };
        for (name, text) in PACKAGED {
            fs::write(host.path(name), text).unwrap();
        }
        host.key.create(&host.path("identity.json")).unwrap();
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn config(&self) -> Value {
        toml::from_str(&self.read("sigverifyd.toml")).unwrap()
    }

    fn is_untouched(&self) -> bool {
        PACKAGED.iter().all(|(name, text)| self.read(name) == *text)
    }

    /// `LEDGER` and `RPC` in `flags` stand for the validator's.
    fn setup(&self, flags: &str) -> Ran {
        let flags = flags.replace("RPC", &self.validator.url());
        let flags = flags.replace("LEDGER", self.validator.ledger.path().to_str().unwrap());
        let mut command = sigverifyd("setup --config-dir . --identity identity.json");
        if !flags.contains("--metrics") {
            // It looks for a running daemon there, and the mock gives no answer to that.
            command.arg(format!("--metrics={}", self.validator.rpc));
        }
        command.args(flags.split_whitespace());
        let ran = Ran::new(command.current_dir(&self.folder));
        assert!(!ran.stderr.contains("TOKEN"), "{}", ran.stderr);
        assert_eq!(self.validator.state().changes, [""; 0]);
        ran
    }

    #[track_caller]
    fn assert_refused(&self, flags: &str, words: &[&str]) {
        let ran = self.setup(flags).exits(2);
        words.iter().fold(ran, |ran, words| ran.says(words));
        assert!(self.is_untouched());
    }
}

#[test]
fn on_one_host_the_ledger_is_all_that_it_needs() {
    let host = Host::new();
    let partners = format!("staked_map_id:\n  {}: 5\n", Identity::generate());
    fs::write(host.path("partners.yml"), partners).unwrap();
    host.setup("--ledger LEDGER --overrides partners.yml")
        .exits(0);

    let (config, validator) = (host.config(), &host.validator);
    let route = |port, to| json!({"listen": format!("quic://0.0.0.0:{port}"), "forward": [format!("quic://{to}")]});
    let routes = [route(9009, validator.tpu), route(9010, validator.forwards)];
    assert_eq!(config["route"], json!(routes));
    assert_eq!(config["listener"][0]["listen"], "quic://0.0.0.0:9010");
    assert_eq!(config["listener"][0]["unstaked_connections"], 0);
    assert_eq!(config["stakes"]["rpc"], format!("http://{}", validator.rpc));
    assert_eq!(
        config["stakes"]["overrides"],
        json!(host.path("partners.yml"))
    );
    assert_eq!(config["identity"], json!(host.path("identity.json")));
    let cores = config["threads"]["cores"].as_str().unwrap_or("1");
    assert!(!cores.parse::<sigverify_host::CpuSet>().unwrap().contains(0));
    let flags = format!(
        "--redirect-tpu {}=9009 --redirect-forwards {}=9010 --daemon-key {} --overrides {}\"",
        validator.tpu.port(),
        validator.forwards.port(),
        host.key,
        host.path("partners.yml").display()
    );
    assert!(
        host.read("guard.env").contains(&flags),
        "{}",
        host.read("guard.env")
    );
}

#[test]
fn on_two_hosts_each_gets_its_own_file() {
    let host = Host::new();
    let daemon = Launch::to(&[&Peer::new()]).args("--listen quic://127.0.0.1:0");
    let identity = format!("--identity {}", host.path("identity.json").display());
    let daemon = daemon.args(&identity).start();
    let both = format!(
        "--advertise 203.0.113.10 --metrics {}",
        daemon.fact("metrics")
    );
    host.assert_refused(
        "--ledger LEDGER --advertise 203.0.113.10",
        &["start that first"],
    );

    host.setup(&format!("--rpc RPC {both}")).exits(0);
    let mode = fs::metadata(host.path("sigverifyd.toml"))
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o007, 0, "others can read the token");
    assert_eq!(host.config()["metrics"], daemon.fact("metrics"));
    assert_eq!(host.config()["threads"], Value::Null);
    assert_eq!(host.read("guard.env"), PACKAGED[1].1);

    let config = host.config();
    host.setup(&format!("--ledger LEDGER {both}")).exits(0);
    let flags = format!(
        "--advertise-tpu {}=203.0.113.10:9009 --advertise-forwards {}=203.0.113.10:9010 --daemon-key {}",
        host.validator.tpu, host.validator.forwards, host.key
    );
    assert!(
        host.read("guard.env").contains(&flags),
        "{}",
        host.read("guard.env")
    );
    assert_eq!(host.config(), config);
}

#[test]
fn the_limits_follow_the_validators_version_and_flags() {
    let mut host = Host::new();
    host.setup("--ledger LEDGER").exits(0);
    let quic = json!({
        "staked_connections": 2000, "unstaked_connections": 2000, "connections_per_minute": 8,
        "connections_per_staked_peer": 16, "connections_per_unstaked_peer": 8,
    });
    assert_eq!(host.config()["quic"], quic);
    assert_eq!(host.config()["listener"][0]["staked_connections"], 4000);

    let flags = "--tpu-max-staked-connections=2500 --tpu-max-connections-per-peer 32 \
        --tpu-max-connections-per-ipaddr-per-minute 60 --tpu-max-fwd-unstaked-connections 5 \
        --tpu-max-streams-per-ms 2000";
    host.validator.set_flags(flags);
    host.validator.state().node["version"] = "4.4.0".into();
    host.validator.state().rpc_identity = Identity::generate().to_string();
    let two_hosts = format!(
        "--rpc RPC --advertise 203.0.113.10 --validator {} --replace",
        identity()
    );
    for words in [
        "--ledger LEDGER --rpc RPC --replace",
        &format!("{two_hosts} -- {flags}"),
    ] {
        host.setup(words).exits(0);
        let quic = json!({
            "unstaked_rate": 400,
            "staked_connections": 2500, "unstaked_connections": 3000, "connections_per_minute": 60,
            "connections_per_staked_peer": 32, "connections_per_unstaked_peer": 32,
        });
        let config = host.config();
        assert_eq!(config["quic"], quic);
        assert_eq!(config["listener"][0]["unstaked_connections"], 5);
        assert_eq!(config["stakes"]["threshold"], 200_000);
    }

    // With two hosts, the validator's own notices that the daemon was not told of the flags.
    let daemon = Launch::to(&[&Peer::new()])
        .args("--listen quic://127.0.0.1:0")
        .start();
    host.setup(&format!(
        "--ledger LEDGER --advertise 203.0.113.10 --metrics {}",
        daemon.fact("metrics")
    ))
    .exits(2)
    .says("--replace -- --tpu-max-staked-connections");
}

#[test]
fn overrides_that_the_daemon_may_not_read_are_copied_and_only_staked_peers_are_passed_on() {
    let mut host = Host::new();
    let (partner, file) = (
        Identity::generate(),
        host.validator.ledger.path().join("mine.yml"),
    );
    fs::write(&file, format!("staked_map_id:\n  {partner}: 5000000000\n")).unwrap();
    host.validator
        .set_flags("--staked-nodes-overrides mine.yml");
    let ran = host.setup("--ledger LEDGER").exits(0);
    assert!(!ran.stderr.contains("overrides"), "{}", ran.stderr);

    let (config, copy) = (host.config(), host.path("overrides-copy.yml"));
    assert_eq!(config["stakes"]["overrides"], json!(copy));
    let copied = sigverify_stakes::Overrides::parse(&host.read("overrides-copy.yml"));
    let copied = copied.unwrap().lamports;
    assert_eq!(copied, [(partner.public_key(), 5_000_000_000)].into());
    let flags = format!(
        "--overrides {} --copy-overrides-to {}",
        file.display(),
        copy.display()
    );
    assert!(host.read("guard.env").contains(&flags));
    let forwards = format!("quic://{}", host.validator.forwards);
    assert_eq!(config["route"][0]["forward_unstaked"], json!([forwards]));
}

#[test]
fn addresses_that_nobody_can_reach_are_refused() {
    let host = Host::new();
    host.assert_refused("--rpc RPC --advertise 0.0.0.0", &["public address"]);
    host.assert_refused("--ledger LEDGER --metrics 127.0.0.1:0", &["fixed port"]);
}

#[test]
fn an_edited_file_is_never_lost() {
    let host = Host::new();
    fs::set_permissions(host.path("sigverifyd.toml"), Permissions::from_mode(0o640)).unwrap();
    assert!(
        host.setup("--ledger LEDGER --print")
            .exits(0)
            .text()
            .contains("GUARD_ARGS")
    );
    assert!(host.is_untouched());
    host.setup("--ledger LEDGER").exits(0);
    assert!(
        host.setup("--ledger LEDGER")
            .exits(0)
            .text()
            .contains("is up to date")
    );

    let edited = host
        .read("guard.env")
        .replace("--ledger", "--stake 5 --ledger");
    fs::write(host.path("guard.env"), &edited).unwrap();
    fs::rename(host.path("sigverifyd.toml"), host.path("moved.toml")).unwrap();
    host.setup("--ledger LEDGER").exits(2).says("--replace");
    assert!(!host.path("sigverifyd.toml").exists());
    assert_eq!(host.read("guard.env"), edited);

    std::os::unix::fs::symlink("moved.toml", host.path("sigverifyd.toml")).unwrap();
    host.setup("--ledger LEDGER --port 7000 --replace").exits(0);
    assert_eq!(host.read("guard.env.old"), PACKAGED[1].1);
    assert_eq!(host.read("guard.env.old2"), edited);
    assert!(
        host.read("moved.toml").contains(":7001") && host.read("moved.toml.old").contains(":9010")
    );
    let mode = fs::metadata(host.path("sigverifyd.toml"))
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o640);
}

#[test]
fn it_says_what_to_do_about_an_rpc_that_cannot_help() {
    let host = Host::new();
    let two_hosts = "--rpc RPC --advertise 203.0.113.10";
    host.assert_refused("--ledger .", &["is --ledger its ledger"]);
    host.validator.state().rpc_address = None;
    host.assert_refused("--ledger LEDGER", &["serves no RPC", "--rpc any full"]);
    host.validator.state().is_dead = true;
    host.assert_refused(two_hosts, &["--private-rpc", "--rpc-bind-address"]);
    host.validator.state().is_dead = false;
    host.validator.state().is_minimal = true;
    host.assert_refused(two_hosts, &["--full-rpc-api", "--tpu-forwards"]);

    host.validator.state().is_minimal = false;
    host.validator.state().rpc_identity = Identity::generate().to_string();
    host.assert_refused(two_hosts, &["has no stake", "--validator"]);
    let named = format!("--validator {}", identity());
    let ran = host.setup(&format!("{two_hosts} {named}")).exits(0);
    assert!(ran.text().contains(&named) && !ran.text().contains("TOKEN"));
    host.setup("--ledger LEDGER --rpc RPC --replace").exits(0);
}

#[test]
fn it_never_takes_an_advertised_daemon_for_the_validator() {
    let host = Host::new();
    let daemon = Launch::to(&[&Peer::new()])
        .args("--listen quic://127.0.0.1:0")
        .start();
    let flags = format!("--ledger LEDGER --metrics {}", daemon.fact("metrics"));
    for tpu in [
        "203.0.113.10:8009",
        "127.0.0.1:9009",
        &daemon.listener(0).to_string(),
    ] {
        host.validator.advertise(tpu, host.validator.forwards);
        host.assert_refused(&flags, &[tpu, "Stop sigverifyd-guard", "--tpu-forwards"]);
    }
    // This host lacks that address, as if it were behind NAT.
    host.setup(&format!(
        "{flags} --tpu 192.0.2.1:8009 --tpu-forwards 192.0.2.1:8010"
    ))
    .exits(0);
    assert_eq!(
        host.config()["forward"],
        json!(["quic://127.0.0.1:8009", "quic://127.0.0.1:8010"])
    );
}

#[test]
fn it_refuses_firedancer_and_bam_and_the_validators_own_key() {
    let host = Host::new();
    host.validator.state().node["clientId"] = "Frankendancer".into();
    host.assert_refused("--ledger LEDGER", &["firedancer.md"]);
    host.validator.state().node["clientId"] = "AgaveBam\x1b[2J".into();
    host.assert_refused("--ledger LEDGER", &["connected to BAM"]);
    host.validator.state().node["clientId"] = "JitoLabs".into();

    fs::remove_file(host.path("identity.json")).unwrap();
    identity().create(&host.path("identity.json")).unwrap();
    host.assert_refused("--ledger LEDGER", &["the validator's own key"]);
}

#[test]
fn it_waits_for_a_rate_limit_to_lift() {
    let host = Host::new();
    host.validator.state().rate_limited_calls = 2;
    host.setup("--ledger LEDGER").exits(0);
    assert_eq!(host.validator.state().rate_limited_calls, 0);
}

#[test]
fn the_chain_rules_follow_the_validators_own_rpc_and_no_other() {
    let (host, public) = (Host::new(), Validator::start());
    public.state().rpc_identity = Identity::generate().to_string();
    let chain_rpc = |flags: &str| {
        host.setup(&format!("--replace {flags}")).exits(0);
        host.config()["chain"]["rpc"].as_str().map(String::from)
    };
    let own = Some(format!("http://{}", host.validator.rpc));
    let with_public = format!("--ledger LEDGER --rpc {}", public.url());
    assert_eq!(chain_rpc("--ledger LEDGER"), own);
    assert_eq!(
        chain_rpc("--rpc RPC --advertise 203.0.113.10"),
        Some(host.validator.url())
    );
    host.validator.state().is_minimal = true;
    assert_eq!(chain_rpc(&with_public), own);
    host.validator.state().rpc_address = None;
    assert_eq!(chain_rpc(&with_public), None);
}
