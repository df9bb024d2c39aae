//! Two replicas behind deploy/balancer.nft, each host in a network namespace.
//!
//! ```text
//! senders ───────── router ───────┬─ replica 0  10.0.0.11
//! 198.51.100.0/24   203.0.113.10  ├─ replica 1  10.0.0.12
//!                                 └─ validator  10.0.0.2
//! ```

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::thread;

use sigverify_testkit::{Namespace, have_namespaces, have_program, shell, wait_until_up};
use tempfile::NamedTempFile;

use super::files;
use sigverify_harness::*;

const PUBLIC: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 10));
pub const UDP: SocketAddr = SocketAddr::new(PUBLIC, 9000);
pub const QUIC: SocketAddr = SocketAddr::new(PUBLIC, 9009);
const REPLICAS: [&str; 2] = ["10.0.0.11", "10.0.0.12"];

/// The replicas have a rule that refuses this sender.
pub const REFUSED: &str = "198.51.100.99";

pub struct Site {
    pub replicas: [Daemon; 2],
    pub validator: Peer,
    outside: Namespace,
    router: Namespace,
    /// The replicas', and then the validator's.
    hosts: [Namespace; 3],
}

impl Site {
    /// Runs `test` where the senders are.
    pub fn run(test: impl FnOnce(Self) + Send + 'static) {
        if have_namespaces() && have_program("nft") {
            thread::spawn(|| test(Self::build())).join().unwrap();
        }
    }

    fn build() -> Self {
        let [outside, router, hosts @ ..] = [(); 5].map(|()| Namespace::new().unwrap());
        router.enter();
        shell(&format!(
            "echo 1 >/proc/sys/net/ipv4/ip_forward
             ip link set lo up; ip address add {PUBLIC} dev lo
             ip link add lan up type bridge; ip address add 10.0.0.1/24 dev lan
             ip link add wan up type veth peer wire netns {}; ip address add 198.51.100.1/24 dev wan",
            outside.pid()
        ));
        for (host, address) in hosts.iter().zip([REPLICAS[0], REPLICAS[1], "10.0.0.2"]) {
            router.enter();
            shell(&format!(
                "ip link add to{0} up master lan type veth peer wire netns {0}",
                host.pid()
            ));
            host.enter();
            connect(address, "10.0.0.1");
        }
        let validator = Peer::at("10.0.0.2:0");
        let replicas = [0, 1].map(|number| {
            hosts[number].enter();
            let own = REPLICAS[number];
            // With io_uring, a dead process's port would stay open for a moment.
            Launch::to(&[&validator])
                .args(&format!(
                    "--io mmsg --listen {own}:{} --listen quic://{own}:{}",
                    UDP.port(),
                    QUIC.port()
                ))
                .set(&format!(
                    "source = [{{ range = '{REFUSED}', refuse = true }}]"
                ))
                .start()
        });
        outside.enter();
        connect("198.51.100.2", "198.51.100.1");
        for address in sender_addresses().chain(REFUSED.parse()) {
            shell(&format!("ip address add {address} dev wire"));
        }
        let site = Self {
            replicas,
            validator,
            outside,
            router,
            hosts,
        };
        site.router.enter();
        for link in ["lan", "wan"] {
            wait_until_up(link);
        }
        site.balance(&files::text("balancer.nft"));
        site
    }

    /// Loads `ruleset` on the router.
    pub fn balance(&self, ruleset: &str) {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, ruleset).unwrap();
        self.router.enter();
        shell(&format!("nft --file '{}'", file.path().display()));
        self.outside.enter();
    }

    /// Gives the buckets of replica 1 to replica 0.
    pub fn take_out_second(&self) {
        self.balance(&files::text("balancer.nft").replace(REPLICAS[1], REPLICAS[0]));
    }

    /// Runs `look` on a replica's host, where its metrics are.
    pub fn at<T>(&self, replica: usize, look: impl FnOnce(&Daemon) -> T) -> T {
        self.hosts[replica].enter();
        let seen = look(&self.replicas[replica]);
        self.outside.enter();
        seen
    }

    /// The datagrams that reached a replica's host and found their port closed.
    pub fn undeliverable(&self, replica: usize) -> usize {
        let table =
            fs::read_to_string(format!("/proc/{}/net/snmp", self.hosts[replica].pid())).unwrap();
        let mut rows = table
            .lines()
            .filter(|row| row.starts_with("Udp:"))
            .map(|row| row.split(' '));
        let mut columns = rows.next().unwrap().zip(rows.next().unwrap());
        let (_, count) = columns.find(|(name, _)| *name == "NoPorts").unwrap();
        count.parse().unwrap()
    }
}

/// The addresses that senders can use.
pub fn sender_addresses() -> impl Iterator<Item = IpAddr> {
    (10..26).map(|host| IpAddr::from([198, 51, 100, host]))
}

/// Brings up the link of the host that this thread is on.
fn connect(address: &str, gateway: &str) {
    shell(&format!(
        "ip link set lo up; ip link set wire up
         ip address add {address}/24 dev wire; ip route add default via {gateway}"
    ));
    wait_until_up("wire");
}
