//! A running agave-validator, which is always the leader.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use sigverify_testkit::wait_for;
use solana_keypair::{Address, Keypair};
use tempfile::TempDir;

use crate::process::{Process, Program, reported};
use crate::{HOST, Network, genesis, rpc};

/// There is no entrypoint, so it is a cluster of its own.
const FLAGS: &str = "--ledger ledger --log - --identity ledger/validator-keypair.json
    --vote-account ledger/vote-account-keypair.json --authorized-voter ledger/vote-account-keypair.json
    --gossip-port 8001 --dynamic-port-range 8008-8040 --full-rpc-api --allow-private-addr
    --no-xdp --no-port-check --no-poh-speed-test --no-os-network-limits-test
    --no-wait-for-vote-to-start-leader --full-snapshot-interval-slots 100 --no-incremental-snapshots";

pub struct Validator {
    // Fields are dropped in order, and the process must go first.
    process: Process,
    program: Program,
    flags: String,
    folder: TempDir,
    pub network: Network,
    /// Its own QUIC addresses.
    pub tpu: SocketAddr,
    pub forwards: SocketAddr,
}

impl Validator {
    /// Starts one with more `flags`, and with an override for the `staked` identity. Returns
    /// once it confirms slots, with this thread in the clients' namespace.
    pub fn start(flags: &str, staked: Option<Address>) -> Self {
        Self::start_program(Program::named("agave-validator"), flags, staked)
    }

    /// Likewise, with another build.
    pub fn start_program(program: Program, flags: &str, staked: Option<Address>) -> Self {
        let (network, folder) = (Network::enter(), TempDir::new().unwrap());
        genesis::create_ledger(&network, &folder.path().join("ledger"));
        let flags = format!(
            "{FLAGS} --bind-address {HOST} --rpc-port {} {flags}",
            rpc::PORT
        );
        let unknown = SocketAddr::from((HOST, 0));
        let mut validator = Self {
            process: Process::spawn(&network, folder.path(), program, &flags),
            program,
            flags,
            folder,
            network,
            tpu: unknown,
            forwards: unknown,
        };
        // The admin socket opens before the TPU, which so has the stake from its start.
        if let Some(identity) = staked {
            validator.give_stake(identity);
        }
        validator.wait_until_confirming();
        [validator.tpu, validator.forwards] = validator.advertised();
        validator
    }

    /// Kills it, starts it again, and returns once it confirms new slots.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&self.network, self.folder.path(), self.program, &self.flags);
        self.wait_until_confirming();
    }

    /// Likewise, without `--full-rpc-api`, so it no longer says what has landed.
    pub fn restart_with_minimal_api(&mut self) {
        self.flags = self.flags.replace("--full-rpc-api", "");
        self.restart();
    }

    fn wait_until_confirming(&mut self) {
        let mut first = None;
        wait_for("the validator to confirm slots", || {
            self.process.assert_running();
            sleep(Duration::from_millis(100));
            let slot = confirmed_slot()?;
            (slot >= *first.get_or_insert(slot) + 2).then_some(())
        });
    }

    pub fn ledger(&self) -> PathBuf {
        self.folder.path().join("ledger")
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    pub fn rpc_url(&self) -> String {
        format!("http://{HOST}:{}", rpc::PORT)
    }

    /// The TPU and forwards addresses that a new client would find.
    pub fn advertised(&self) -> [SocketAddr; 2] {
        let nodes = rpc::call("getClusterNodes", json!([])).unwrap();
        ["tpuQuic", "tpuForwardsQuic"].map(|name| nodes[0][name].as_str().unwrap().parse().unwrap())
    }

    /// Loads an override through the admin socket. It takes effect within five seconds.
    pub fn give_stake(&self, identity: Address) {
        let file = self.folder.path().join("overrides.yml");
        fs::write(
            &file,
            format!("staked_map_id:\n  {identity}: 5000000000000000000\n"),
        )
        .unwrap();
        wait_for("the admin socket", || {
            rpc::admin(&self.ledger(), "setStakedNodesOverrides", json!([file]))
        });
    }

    /// The stake of the whole cluster, without overrides.
    pub fn total_stake(&self) -> u64 {
        let accounts = rpc::call("getVoteAccounts", json!([])).unwrap();
        let accounts = ["current", "delinquent"].map(|list| accounts[list].as_array().unwrap());
        let stakes = accounts
            .into_iter()
            .flatten()
            .map(|account| account["activatedStake"].as_u64().unwrap());
        stakes.sum()
    }

    pub fn faucet(&self) -> Keypair {
        solana_keypair::read_keypair_file(self.ledger().join("faucet-keypair.json")).unwrap()
    }

    /// How many packets its verify stage has taken in, once no more are coming.
    pub fn packets_received(&self) -> u64 {
        let mut last = self.reported("total_packets");
        wait_for("the validator's count to settle", || {
            // It reports every two seconds, if anything has come.
            sleep(Duration::from_secs(3));
            let count = self.reported("total_packets");
            (std::mem::replace(&mut last, count) == count).then_some(count)
        })
    }

    /// How many of those it has found valid.
    pub fn packets_verified(&self) -> u64 {
        self.reported("total_valid_packets")
    }

    fn reported(&self, counter: &str) -> u64 {
        reported(&self.log(), "tpu-verifier", counter)
    }
}

fn confirmed_slot() -> Option<u64> {
    rpc::call("getSlot", json!([{"commitment": "confirmed"}]))?.as_u64()
}
