//! What `setup` writes, what it keeps, and when it refuses.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};
use sigverify_quic::Identity;
use tempfile::TempDir;

use crate::harness::{Launch, Peer, Ran, sigverifyd};
use crate::validator::{Validator, identity};

const PACKAGED: [(&str, &str); 2] = [
    (
        "sigverifyd.toml",
        include_str!("../../../../config/sigverifyd.toml"),
    ),
    ("guard.env", include_str!("../../../../config/guard.env")),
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
        let mut command = sigverifyd(&format!(
            "setup --config-dir . --identity identity.json {flags}"
        ));
        if !flags.contains("--metrics") {
            // It looks for a running daemon there, and the mock gives no answer to that.
            command.arg(format!("--metrics={}", self.validator.rpc));
        }
        let ran = Ran::new(command.current_dir(&self.folder));
        assert!(!ran.stderr.contains("TOKEN"), "{}", ran.stderr);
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

    host.setup(&format!("--rpc RPC {both}"))
        .exits(0)
        .says("token");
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
fn it_refuses_firedancer_and_the_validators_own_key_and_warns_of_bam() {
    let host = Host::new();
    host.validator.state().node["clientId"] = "Frankendancer".into();
    host.assert_refused("--ledger LEDGER", &["firedancer.md"]);
    host.validator.state().node["clientId"] = "AgaveBam\x1b[2J".into();
    let ran = host
        .setup("--ledger LEDGER --print")
        .exits(0)
        .says("connected to BAM");
    assert!(!ran.stderr.contains('\x1b'));

    fs::remove_file(host.path("identity.json")).unwrap();
    identity().create(&host.path("identity.json")).unwrap();
    host.assert_refused("--ledger LEDGER", &["the validator's own key"]);
}
