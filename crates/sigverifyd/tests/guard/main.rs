//! The built guard, between mocks of the validator and the daemon. The timing of its
//! decisions is tested in virtual time beside its policy, and against a real validator in
//! benches/agave/validator.

mod advertise;
#[path = "../harness/mod.rs"]
mod harness;
mod mocks;
mod redirect;
mod refusals;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use harness::*;
use mocks::{DAEMON_KEY, Mocks};
use rustix::process::Signal;

const ADVERTISE: &str = "--advertise-tpu 192.0.2.1:8009=192.0.2.2:9009 \
    --advertise-forwards 192.0.2.1:8010=192.0.2.2:9010";
const OWN: [&str; 2] = ["192.0.2.1:8009", "192.0.2.1:8010"];
const THROUGH_DAEMON: [&str; 2] = ["192.0.2.2:9009", "192.0.2.2:9010"];

const DIVERTED: &str = "traffic goes through the daemon";

impl Mocks {
    fn command(&self, flags: &str) -> Command {
        let mut command = sigverifyd(&format!("guard --metrics {} {flags}", self.http));
        command.arg("--ledger").arg(self.path(""));
        command.arg("--state-dir").arg(self.path("state"));
        command
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn guard(&self, flags: &str) -> Daemon {
        Daemon::spawn_unready(self.command(flags))
    }

    /// A guard that meets a starting validator doesn't have to wait for the stake to count.
    fn guard_that_has_diverted(&self, flags: &str) -> Daemon {
        self.state().is_starting = true;
        let guard = self.guard(flags);
        says(&guard, DIVERTED);
        self.state().is_starting = false;
        guard
    }

    #[track_caller]
    fn wait_until(&self, advertised: [&str; 2], staked: bool) {
        wait_for("the validator's settings", || {
            let state = self.state();
            let has_stake = state.overrides.contains_key(&DAEMON_KEY);
            (state.advertised == advertised && has_stake == staked).then_some(())
        });
    }

    /// Returns once the guard has gone round its loop that many times.
    fn wait_for_rounds(&self, count: usize) {
        let end = self.state().rounds + count;
        wait_for("the guard's rounds", || {
            (self.state().rounds > end).then_some(())
        });
    }
}

#[track_caller]
fn says(guard: &Daemon, words: &str) {
    wait_for(words, || {
        guard
            .log()
            .iter()
            .any(|line| line.contains(words))
            .then_some(())
    });
}

fn base58(key: [u8; 32]) -> String {
    bs58::encode(key).into_string()
}
