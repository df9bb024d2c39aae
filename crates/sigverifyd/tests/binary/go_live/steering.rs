//! The guard on one host, in the real kernel, with real QUIC senders behind a default-deny firewall.

use std::fs::{self, File};
use std::num::NonZeroU16;
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use rustix::thread::{gettid, move_into_link_name_space};
use sigverify_quic::{Client, ClientOptions, Driver, Identity};
use sigverify_testkit::{across_a_link, have_program, shell};
use sigverify_traffic::{Generator, Profile};

use super::site::{DIVERTED, Site, daemon_identity, quic, says};
use super::validator::Validator;
use sigverify_harness::{DEADLINE, Ran, wait_for};

const REDIRECT: &str = "--redirect-tpu 8009=9009 --redirect-forwards 8010=9010";

/// It opens the validator's ports alone, and does not track them.
const FIREWALL: &str = "nft -f - <<END
table ip firewall {
    chain raw_in { type filter hook prerouting priority raw; udp dport { 8009, 8010 } notrack; }
    chain raw_out { type filter hook output priority raw; udp sport { 8009, 8010 } notrack; }
    chain in {
        type filter hook input priority filter; policy drop
        iif lo accept; ct state established accept; udp dport { 8009, 8010 } accept
    }
    chain out { type filter hook output priority filter; policy drop; oif lo accept; udp sport { 8009, 8010 } accept; }
}
END";

#[derive(Debug, PartialEq)]
enum Side {
    Validator,
    Daemon,
}

/// It never gives a connection up by itself, so it reconnects only if it is told to.
struct Sender {
    client: Client,
    _thread: Driver,
}

impl Sender {
    fn new(validator: &Validator) -> Self {
        let options = ClientOptions {
            connections: NonZeroU16::MIN,
            timeout: 10 * DEADLINE,
            linger: Duration::ZERO,
            ..ClientOptions::default()
        };
        let client = Client::new(validator.tpu, &Identity::generate(), options);
        let _thread = Driver::client(&client).unwrap();
        Self { client, _thread }
    }

    /// Sends a transaction, and returns its signature.
    fn send(&self) -> String {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let profile = Profile {
            sizes: sigverify_traffic::Sizes::Uniform(215..=215),
            ..Profile::default()
        };
        let bytes = Generator::new(&profile)
            .unwrap()
            .packet(SERIAL.fetch_add(1, Relaxed))
            .bytes;
        wait_for("a stream", || {
            (self.client.send([&bytes[..]], |_| ()) == 1).then_some(())
        });
        bs58::encode(&bytes[1..65]).into_string()
    }

    /// Who brings a transaction of its to the validator, which must arrive.
    #[track_caller]
    fn side(&self, validator: &Validator) -> Side {
        let signature = self.send();
        let peer = wait_for("the transaction", || {
            let state = validator.state();
            Some(
                state
                    .received
                    .iter()
                    .find(|one| one.signature == signature)?
                    .peer,
            )
        });
        if peer == daemon_identity().public_key() {
            Side::Daemon
        } else {
            Side::Validator
        }
    }

    fn handshakes(&self) -> u64 {
        self.client.stats().handshakes
    }

    /// Waits until it has been told of its connection's end, and returns how.
    #[track_caller]
    fn reconnects(&self) -> String {
        // Agave's idle timeout would end it too, but only after 30 s, and with another cause.
        let error = wait_for("the connection's end", || self.client.take_error());
        wait_for("a new connection", || {
            self.client.is_connected().then_some(())
        });
        error
    }
}

/// Runs `test` on the validator's host. It can make senders that are on another.
fn on_one_host(test: impl FnOnce(&mut Site, &dyn Fn() -> Sender) + Send) {
    if !have_program("nft") {
        return;
    }
    let namespace = || File::open("/proc/thread-self/ns/net").unwrap();
    across_a_link(namespace, |outside| {
        shell(FIREWALL);
        let validator = Validator::at([10, 9, 0, 1].into(), [8009, 8010, 8012]);
        // Only this thread is in the namespace that has the validator's sockets.
        validator.state().pid = gettid().as_raw_pid().cast_unsigned();
        let listen = [9009, 9010].map(|port| format!("quic://0.0.0.0:{port}"));
        let to = [validator.tpu, validator.forwards].map(quic);
        let mut site = Site::listening(&validator, listen, to, |launch| {
            launch.args("--metrics 127.0.0.1:9464")
        });
        let connect = || {
            move_into_link_name_space(outside.as_fd(), None).unwrap();
            Sender::new(&validator)
        };
        test(&mut site, &|| {
            thread::scope(|scope| scope.spawn(connect).join().unwrap())
        });
    });
}

fn ruleset() -> String {
    Ran::new(Command::new("nft").args(["list", "ruleset"]))
        .exits(0)
        .text()
        .into()
}

#[test]
fn no_connection_changes_sides_and_a_bypassed_daemon_closes_its_own() {
    on_one_host(|site, outsider| {
        let (validator, rules) = (site.validator, ruleset());
        // Like most validators, it has no --full-rpc-api to name its ports.
        validator.state().is_minimal = true;
        let early = outsider();
        assert_eq!(early.side(validator), Side::Validator);
        let mut guard = site.guard_that_has_diverted(REDIRECT);
        let late = outsider();
        assert_eq!(late.side(validator), Side::Daemon);
        assert_eq!(early.side(validator), Side::Validator);
        assert_eq!(Sender::new(validator).side(validator), Side::Validator);

        wait_for("both kinds of packet to be counted", || {
            let metrics = site.daemon.metrics();
            let count = |kind| metrics.count(&format!("guard_{kind}_packets_total"));
            (count("bypassed") > 0 && count("steered") > 0).then_some(())
        });
        validator.state().is_minimal = false;
        site.check("")
            .exits(0)
            .has(
                "ok",
                "traffic",
                &["TPU", "port 9009", "the daemon answers there"],
            )
            .has(
                "ok",
                "traffic",
                &["forwards", "port 9010", "the daemon answers there"],
            )
            .has(
                "warn",
                "guard",
                &["% of the senders' packets go round the daemon"],
            );
        let tracked = fs::read_to_string("/proc/thread-self/net/nf_conntrack").unwrap_or_default();
        assert!(!tracked.contains("10.9.0.2"), "{tracked}");

        guard.stop();
        assert!(late.reconnects().contains("closed by peer"));
        assert_eq!(late.side(validator), Side::Validator);
        assert_eq!(early.side(validator), Side::Validator);
        assert_eq!((early.handshakes(), late.handshakes()), (1, 2));
        assert_eq!(ruleset(), rules);
        assert!(validator.state().overrides.is_empty());
    });
}

#[test]
fn the_connections_of_a_dead_or_frozen_daemon_are_reset_by_a_confined_process() {
    for signal in [Signal::KILL, Signal::STOP] {
        on_one_host(|site, outsider| {
            let guard = site.guard_that_has_diverted(REDIRECT);
            let sender = outsider();
            assert_eq!(sender.side(site.validator), Side::Daemon);
            let children = format!("/proc/{0}/task/{0}/children", guard.pid());
            let is_confined = |pid: &str| {
                let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
                status.contains("Seccomp:\t2") && status.contains("Threads:\t1\n")
            };
            wait_for("the resetter", || {
                fs::read_to_string(&children)
                    .unwrap()
                    .split_whitespace()
                    .any(is_confined)
                    .then_some(())
            });

            site.daemon.signal(signal);
            assert!(sender.reconnects().contains("reset by peer"));
            assert_eq!(sender.side(site.validator), Side::Validator);
        });
    }
}

#[test]
fn a_daemon_that_stops_is_bypassed_first_and_gets_traffic_again_when_it_is_back() {
    on_one_host(|site, outsider| {
        let guard = site.guard_that_has_diverted(REDIRECT);
        let sender = outsider();
        assert_eq!(sender.side(site.validator), Side::Daemon);
        site.wait_for_metric("guard_diverted", 1);
        site.daemon.stop();
        assert!(sender.reconnects().contains("closed by peer"));
        assert_eq!(sender.side(site.validator), Side::Validator);
        assert_eq!(sender.client.stats().failures, 1);

        site.daemon = site.launch.start();
        site.wait_for_metric("guard_diverted", 1);
        assert_eq!(outsider().side(site.validator), Side::Daemon);
        assert!(!guard.log().concat().contains("has no stake"));
    });
}

#[test]
fn connections_outlast_the_guard_and_a_reload_of_the_firewall() {
    on_one_host(|site, outsider| {
        let validator = site.validator;
        let mut guard = site.guard_that_has_diverted(REDIRECT);
        let sender = outsider();
        for damage in [
            "nft flush table ip sigverifyd_guard_8009",
            "nft flush ruleset",
        ] {
            assert_eq!(sender.side(validator), Side::Daemon);
            shell(damage);
        }
        assert_eq!(sender.side(validator), Side::Daemon);

        guard.signal(Signal::KILL);
        guard.wait();
        let mut next = site.guard(REDIRECT);
        says(&next, DIVERTED);
        assert!(!next.log().concat().contains("go to the validator"));
        next.signal(Signal::KILL);
        next.wait();
        site.wait_for_metric("guard_diverted", 0);
        wait_for("the lease to lapse", || {
            (!ruleset().contains("expires")).then_some(())
        });
        assert_eq!(outsider().side(validator), Side::Validator);
        site.check("--wait 0s")
            .exits(1)
            .has("FAIL", "guard", &["silent"]);
        assert_eq!(
            (sender.side(validator), sender.handshakes()),
            (Side::Daemon, 1)
        );
    });
}

#[test]
fn the_check_fails_when_the_rules_are_gone_or_the_daemons_replies_are_dropped() {
    on_one_host(|site, outsider| {
        let guard = site.guard_that_has_diverted(REDIRECT);
        shell("nft insert rule ip firewall out oif wire drop");
        let _sender = outsider();
        wait_for("a handshake to be counted", || {
            let is_counted = site
                .daemon
                .get("/status")
                .body
                .contains("\"handshakes\": 0");
            (!is_counted).then_some(())
        });
        site.check("--wait 0s")
            .exits(1)
            .has("FAIL", "guard", &["none has finished"]);

        // The frozen guard's last report stays fresh for a few seconds.
        guard.signal(Signal::STOP);
        shell("nft flush ruleset");
        site.check("--wait 0s")
            .exits(1)
            .has("FAIL", "traffic", &["forwards", "daemon"]);
    });
}

#[test]
fn connected_senders_can_be_cut_off_on_request() {
    on_one_host(|site, outsider| {
        let early = outsider();
        assert_eq!(early.side(site.validator), Side::Validator);
        let _guard = site.guard_that_has_diverted(&format!("{REDIRECT} --redirect-connected"));
        early.send();
        wait_for("its packets at the daemon", || {
            let metrics = site.daemon.metrics();
            let ignored = metrics.labelled("quic_ignored_datagrams_total", &["not_quic"]);
            (ignored > 0).then_some(())
        });
    });
}
