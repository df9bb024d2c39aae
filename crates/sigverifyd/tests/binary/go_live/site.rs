//! A daemon in front of the mock, and the guard and the check for it.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use sigverify_quic::Identity;
use tempfile::TempDir;

use super::validator::{STAKE, Validator};
use sigverify_harness::{Daemon, Launch, Ran, sigverifyd, wait_for};

pub const DIVERTED: &str = "traffic goes through the daemon";

pub fn daemon_identity() -> Identity {
    Identity::from_seed([1; 32])
}

pub fn quic(address: SocketAddr) -> String {
    format!("quic://{address}")
}

pub struct Site<'a> {
    pub validator: &'a Validator,
    pub daemon: Daemon,
    pub launch: Launch,
    folder: TempDir,
}

impl<'a> Site<'a> {
    pub fn correct(validator: &'a Validator) -> Self {
        Self::new(validator, [validator.tpu, validator.forwards].map(quic))
    }

    /// A daemon on loopback, whose TPU and forwards listeners feed these two destinations.
    pub fn new(validator: &'a Validator, to: [String; 2]) -> Self {
        let any_ports = [1, 2].map(|host| format!("quic://127.0.0.{host}:0"));
        Self::listening(validator, any_ports, to, |launch| launch)
    }

    pub fn listening(
        validator: &'a Validator,
        listen: [String; 2],
        to: [String; 2],
        adjust: impl FnOnce(Launch) -> Launch,
    ) -> Self {
        let folder = TempDir::new().unwrap();
        let path = |name| folder.path().join(name);
        daemon_identity().create(&path("identity.json")).unwrap();
        Identity::generate().create(&path("payer.json")).unwrap();
        let settings = |listen: &[String; 2]| {
            let route =
                |n: usize| format!("{{ listen = '{}', forward = ['{}'] }}", listen[n], to[n]);
            [
                format!("route = [{}, {}]", route(0), route(1)),
                format!("forward = {to:?}"),
                format!("stakes.rpc = '{}'", validator.url()),
                format!("listen = {listen:?}"),
                format!("identity = {:?}", path("identity.json")),
            ]
        };
        let launch =
            Launch::to(&[]).args(&format!("--listen {} --listen {}", listen[0], listen[1]));
        let launch = settings(&listen)
            .iter()
            .fold(launch, |launch, line| launch.set(line));
        let launch = adjust(launch);
        let daemon = launch.start();

        let lines = settings(&[0, 1].map(|n| quic(daemon.listener(n)))).join("\n");
        let config = format!("{lines}\nmetrics = '{}'", daemon.fact("metrics"));
        fs::write(path("config.toml"), config).unwrap();
        Self {
            validator,
            daemon,
            launch,
            folder,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn own_addresses(&self) -> [SocketAddr; 2] {
        [self.validator.tpu, self.validator.forwards]
    }

    pub fn daemon_addresses(&self) -> [SocketAddr; 2] {
        [0, 1].map(|number| self.daemon.listener(number))
    }

    pub fn check_command(&self, flags: &str) -> Command {
        let mut command = sigverifyd(&format!("check --live --config config.toml {flags}"));
        command.current_dir(&self.folder);
        command
    }

    pub fn check(&self, flags: &str) -> Ran {
        let ran = Ran::new(&mut self.check_command(flags));
        assert!(!ran.text().contains("TOKEN") && !ran.stderr.contains("TOKEN"));
        ran
    }

    /// The guard's flags for two hosts.
    pub fn advertise_flags(&self) -> String {
        let (own, daemon) = (self.own_addresses(), self.daemon_addresses());
        format!(
            "--advertise-tpu {}={} --advertise-forwards {}={}",
            own[0], daemon[0], own[1], daemon[1]
        )
    }

    /// Unless it is to steer, it has no `PATH` and so no nft, and leaves this host's rules alone.
    pub fn guard_command(&self, flags: &str) -> Command {
        let metrics = self.daemon.fact("metrics");
        let mut command = sigverifyd(&format!(
            "guard --metrics {metrics} --state-dir state {flags}"
        ));
        command.arg("--ledger").arg(self.validator.ledger.path());
        if !self.daemon.listener(0).ip().is_unspecified() {
            command.env("PATH", self.folder.path());
        }
        command.current_dir(&self.folder);
        command
    }

    pub fn guard(&self, flags: &str) -> Daemon {
        Daemon::spawn_unready(self.guard_command(flags))
    }

    /// Leaves what a guard would that gave the daemon its stake a minute ago and was killed. The
    /// next one then has no need to wait until the stake counts.
    pub fn give_stake_long_ago(&self) {
        fs::create_dir_all(self.path("state")).unwrap();
        let (file, key) = (self.path("state/overrides.yml"), daemon_identity());
        fs::write(&file, format!("staked_map_id:\n  {key}: {}", STAKE / 250)).unwrap();
        let time = SystemTime::now() - Duration::from_secs(60);
        File::open(file).unwrap().set_modified(time).unwrap();
        self.validator
            .state()
            .set_overrides([(key.public_key(), STAKE / 250)].into());
    }

    pub fn guard_that_has_diverted(&self, flags: &str) -> Daemon {
        self.give_stake_long_ago();
        let guard = self.guard(flags);
        says(&guard, DIVERTED);
        guard
    }

    #[track_caller]
    pub fn wait_until(&self, advertised: [SocketAddr; 2], staked: bool) {
        wait_for("the validator's settings", || {
            let key = daemon_identity().public_key();
            let has_stake = self.validator.state().overrides.contains_key(&key);
            (self.validator.advertised() == advertised && has_stake == staked).then_some(())
        });
    }

    /// Returns once the guard has gone all the way round its loop that many times.
    pub fn wait_for_rounds(&self, count: usize) {
        let end = self.validator.state().rounds + count;
        wait_for("the guard's rounds", || {
            (self.validator.state().rounds > end).then_some(())
        });
    }

    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, value: usize) {
        wait_for(name, || {
            let is_there = self.daemon.get("/metrics").body.contains(name);
            (is_there && self.daemon.metrics().count(name) == value).then_some(())
        });
    }
}

#[track_caller]
pub fn says(guard: &Daemon, words: &str) {
    wait_for(words, || guard.log().concat().contains(words).then_some(()));
}
