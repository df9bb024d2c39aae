//! Two staked validators that take turns as the leader, each on a host of its own.
//!
//! Ours runs as operators run it: as an ordinary user, sending through AF_XDP, and behind a
//! firewall. The other is the judge of what has landed. Its own TPU port is closed, so a sender
//! that follows the leaders lands nothing unless it gets through our validator's ports.

mod host;
mod senders;

use std::net::{Ipv4Addr, SocketAddr};
use std::thread::sleep;
use std::time::Duration;
use std::{env, fs};

use serde_json::{Value, json};
use sigverify_testkit::{Namespace, shell, wait_for};
use solana_keypair::{Keypair, Signer, read_keypair_file};

use crate::process::programs;
use crate::{HOST, rpc};
use host::{GATEWAY, link_address};

pub use host::Host;
pub use senders::{CONTROL, Losses, PERIOD, Senders};

// Agave sends through AF_XDP only among public addresses. These are reserved for documentation.
pub const OURS: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 2);
pub const OTHER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 3);
/// For a daemon on a host of its own.
pub const SPARE: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 10);

/// The environment variable that names the package under test.
pub const PACKAGE: &str = "SIGVERIFYD_PACKAGE";

/// Installs a host's latest package again, and keeps the configuration.
pub const INSTALL: &str = "dpkg --force-confold --install sigverifyd.deb";

/// The SOL of ours, of the other, and of a peer that runs no validator. Ours has over two thirds,
/// so that its blocks win when a busy machine forks the chain.
const STAKES: &str = "320000000 80000000 50000";

const FLAGS: &str = "--ledger /mnt/ledger --log /home/sol/agave.log --gossip-port 8001 \
    --dynamic-port-range 8008-8040 --rpc-port 8899 --rpc-bind-address 0.0.0.0 \
    --no-genesis-fetch --no-snapshot-fetch --no-incremental-snapshots \
    --no-port-check --no-poh-speed-test --no-os-network-limits-test";

const FIREWALL: &str = "table inet firewall {
    chain input {
        type filter hook input priority filter; policy drop
        iif lo accept
        ct state established,related accept
        udp dport 8001-8040 accept
        tcp dport { 8001, 8899 } accept
    }
}";

/// A validator drops the transactions that it holds unless it leads within 20 slots. So those
/// that have not landed after this many never will.
const PATIENCE_IN_SLOTS: u64 = 28;

pub struct Cluster {
    pub ours: Host,
    pub other: Host,
    /// Our validator's own QUIC addresses.
    pub tpu: SocketAddr,
    pub forwards: SocketAddr,
    _clients: Namespace,
}

impl Cluster {
    /// With the full RPC API on our validator.
    pub fn start() -> Self {
        Self::start_with("--full-rpc-api", |_| ())
    }

    /// `prepare` runs before our validator starts with more `flags`. Returns once both have made
    /// blocks and our host has the package, with this thread in the clients' network namespace.
    pub fn start_with(flags: &str, prepare: impl FnOnce(&Host)) -> Self {
        let clients = Namespace::new().expect("these tests need root");
        clients.enter();
        shell(&format!(
            "ip link set lo up
             ip link add switch address {} up type bridge
             ip address add {GATEWAY}/24 dev switch
             ip route add local 10.9.1.0/24 dev lo
             ip route add local 10.9.2.0/23 dev lo",
            link_address(GATEWAY)
        ));
        let [ours, other] = [OURS, OTHER].map(Host::boot);
        ours.run(&format!(
            "{}/cluster-genesis . {STAKES}; cp faucet.json probe.json",
            programs().display()
        ));
        shell(&format!(
            "cp -r {}/* {}",
            ours.path("/root").display(),
            other.path("/root").display()
        ));

        // The manual gives the validator this private address too.
        ours.run(&format!("ip address add {HOST}/24 dev eth0"));
        // What is sent through AF_XDP does not make the kernel look for a neighbour.
        for neighbour in [GATEWAY, OTHER, SPARE] {
            let link = link_address(neighbour);
            ours.run(&format!(
                "ip neighbour replace {neighbour} lladdr {link} dev eth0"
            ));
        }
        ours.run(&format!("nft '{FIREWALL}'"));
        prepare(&ours);

        // The other makes no block until it has voted on ours, so there is only one chain. It
        // sends what its RPC gets to so many leaders that ours is among them.
        let judge = "--full-rpc-api --no-xdp --rpc-send-leader-count 12";
        start_validator(&other, 1, &format!("--bind-address {OTHER} {judge}"));
        wait_for("the other validator", || ask("getSlot", json!([])));
        let first = "--no-wait-for-vote-to-start-leader --full-snapshot-interval-slots 100";
        start_validator(
            &ours,
            0,
            &format!("--entrypoint {OTHER}:8001 {first} {flags}"),
        );

        let [tpu, forwards] = wait_for("our validator in gossip", || advertised(&key(&ours, 0)));
        let [closed, _] = advertised(&key(&ours, 1)).unwrap();
        other.run(&format!(
            "nft 'table ip closed {{
                chain input {{ type filter hook input priority filter; udp dport {} drop; }}
             }}'",
            closed.port()
        ));
        let cluster = Self {
            ours,
            other,
            tpu,
            forwards,
            _clients: clients,
        };
        install_package(&cluster.ours, PACKAGE);
        let other = cluster.identity(1).pubkey().to_string();
        let has_led = || {
            let made = ask("getBlockProduction", json!([{"commitment": "confirmed"}]))?;
            made["value"]["byIdentity"][&other][1].as_u64()
        };
        // A busy machine stretches the slots, so this counts those and not seconds.
        while has_led().unwrap_or(0) == 0 {
            let last = slot("confirmed");
            assert!(last < 300, "the other validator makes no block");
            wait_for("a slot", || (slot("confirmed") > last).then_some(()));
        }
        cluster
    }

    /// 0 is our validator, 1 the other, and 2 the peer with 50,000 SOL.
    pub fn identity(&self, node: u8) -> Keypair {
        key(&self.ours, node)
    }

    pub fn faucet(&self) -> Keypair {
        read_keypair_file(self.ours.path("/root/faucet.json")).unwrap()
    }

    /// The TPU and forwards addresses of ours that a new client would find.
    pub fn advertised(&self) -> [SocketAddr; 2] {
        advertised(&self.identity(0)).unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.ours.path("/home/sol/agave.log")).unwrap()).into()
    }
}

/// Installs the package that an environment `variable` names.
pub fn install_package(host: &Host, variable: &str) {
    let package = env::var_os(variable).unwrap_or_else(|| panic!("{variable} should be set"));
    fs::copy(package, host.path("/root/sigverifyd.deb")).unwrap();
    host.run(INSTALL);
}

/// Gives the validator on `host` the key in this `file` of the genesis.
pub fn set_identity(host: &Host, file: &str) {
    host.run(&format!(
        "cd /home/sol; setpriv --reuid sol {}/agave-validator --ledger /mnt/ledger set-identity {file}",
        programs().display()
    ));
}

/// The unit is `sol`, and so is its user.
fn start_validator(host: &Host, node: u8, flags: &str) {
    let program = programs().join("agave-validator");
    let keys = format!(
        "--identity identity-{node}.json --vote-account vote-{node}.json --authorized-voter vote-{node}.json"
    );
    // Proof of history goes first where that is allowed, or a busy machine stretches the slots.
    let unit = format!(
        r#"[Service]
        User=sol
        WorkingDirectory=/home/sol
        LimitNOFILE=1000000
        AmbientCapabilities=CAP_IPC_LOCK CAP_NET_ADMIN CAP_NET_RAW
        ExecStart={} {FLAGS} {keys} {flags}
        ExecStartPost=-+sh -c 'until thread=$$(grep -ls solPohTickProd /proc/$MAINPID/task/*/comm); \
            do kill -0 $MAINPID || exit; sleep 0.2; done; chrt --fifo --pid 1 $$(echo $$thread | cut -d/ -f5)'"#,
        program.display()
    );
    host.write("/etc/systemd/system/sol.service", &unit);
    host.run(
        "useradd sol; mkdir -p /home/sol; cp *.json /home/sol; cp -r ledger /mnt
         chown -R sol /home/sol /mnt/ledger
         systemctl start --no-block sol",
    );
}

fn key(host: &Host, node: u8) -> Keypair {
    read_keypair_file(host.path(&format!("/root/identity-{node}.json"))).unwrap()
}

fn advertised(identity: &Keypair) -> Option<[SocketAddr; 2]> {
    sleep(Duration::from_millis(100));
    let (nodes, name) = (ask("getClusterNodes", json!([]))?, identity.pubkey());
    let is_named = |node: &&Value| node["pubkey"] == name.to_string();
    let node = nodes.as_array()?.iter().find(is_named)?;
    let address = |key| node[key].as_str()?.parse().ok();
    Some([address("tpuQuic")?, address("tpuForwardsQuic")?])
}

/// A call to the other validator's RPC.
pub fn ask(method: &str, params: Value) -> Option<Value> {
    rpc::call_at(OTHER, method, params)
}

pub fn slot(commitment: &str) -> u64 {
    sleep(Duration::from_millis(100));
    let slot = ask("getSlot", json!([{"commitment": commitment}]));
    slot.expect("the RPC should answer").as_u64().unwrap()
}

pub fn recent_blockhash() -> [u8; 32] {
    rpc::latest_blockhash(OTHER).unwrap().to_bytes()
}

/// The slot in which the other validator confirms each, or `None` for those that are lost.
pub fn landing_slots(transactions: &[Vec<u8>]) -> Vec<Option<u64>> {
    let last_slot = slot("processed") + PATIENCE_IN_SLOTS;
    let mut slots = vec![None; transactions.len()];
    wait_for("the cluster to confirm slots", || {
        sleep(Duration::from_millis(400));
        let is_late = slot("confirmed") >= last_slot;
        let open = (slots.iter_mut().zip(transactions)).filter(|(slot, _)| slot.is_none());
        let (open, signatures): (Vec<_>, Vec<_>) = open
            .map(|(slot, bytes)| (slot, rpc::signature(bytes)))
            .unzip();
        for (slot, status) in open.into_iter().zip(rpc::statuses(OTHER, &signatures)) {
            if status["confirmationStatus"] != "processed" {
                *slot = status["slot"].as_u64();
            }
        }
        (is_late || slots.iter().all(Option::is_some)).then_some(())
    });
    slots
}
