//! `--io xdp`, over a veth pair between two network namespaces.

mod frames;
mod lifecycle;
mod receiving;
mod sharing;

use std::process::Command;

use sigverify_testkit::{
    Namespace, have_namespaces, have_program, on_another_thread, shell, wait_until_up,
};
use sigverify_traffic::Generated;

use sigverify_harness::*;

const QUEUES: usize = 4;

/// A veth pair called `wire` at both ends. The near end is 10.9.0.1 and fd09::1, and the far end
/// has the hosts 2 and 3. Neighbours are not fixed, so ARP and ICMPv6 must get past the program.
struct Wire {
    far: Namespace,
    /// On the near end's loopback.
    validator: Peer,
}

impl Wire {
    /// Runs `test` at the near end, or skips it.
    fn run(test: impl FnOnce(&Self) + Send) {
        Self::run_with_queues(QUEUES, test);
    }

    /// The far end always has [`QUEUES`].
    fn run_with_queues(near_queues: usize, test: impl FnOnce(&Self) + Send) {
        if !(have_namespaces() && have_program("python3")) {
            return;
        }
        let [near, far] = [(); 2].map(|()| Namespace::new().unwrap());
        let at_the_near_end = || {
            near.enter();
            let [own, peers] = [near_queues, QUEUES]
                .map(|count| format!("numrxqueues {count} numtxqueues {count}"));
            shell(&format!(
                "ip link set lo up
                 ip link add wire address 02:00:00:00:00:01 {own} type veth peer wire {peers} netns {}",
                far.pid()
            ));
            let validator = Peer::new();
            let wire = Self { far, validator };
            configure("wire", 9, &[1]);
            wire.far(|| configure("wire", 9, &[2, 3]));
            wire.wait_until_up();
            test(&wire);
        };
        on_another_thread(at_the_near_end);
    }

    fn far<T: Send>(&self, action: impl FnOnce() -> T + Send) -> T {
        let at_the_far_end = || {
            self.far.enter();
            action()
        };
        on_another_thread(at_the_far_end)
    }

    fn wait_until_up(&self) {
        wait_until_up("wire");
        self.far(|| wait_until_up("wire"));
    }

    /// A sender at one of the far end's addresses.
    fn client(&self, host: &str) -> Peer {
        self.far(|| Peer::at(&format!("{host}:0")))
    }

    /// A daemon that listens on both of the near end's addresses.
    fn launch(&self) -> Launch {
        self.launch_at("10.9.0.1:9000 --listen [fd09::1]:9000")
    }

    /// It reserves no queue, so that the way a datagram takes does not depend on its sender's port.
    fn launch_at(&self, listen: &str) -> Launch {
        let launch = self.launch_with_defaults_at(listen);
        launch.set("udp.xdp_reserved_queues = 0")
    }

    fn launch_with_defaults_at(&self, listen: &str) -> Launch {
        Launch::to(&[&self.validator]).args(&format!("--io xdp --listen {listen}"))
    }

    /// Sends packets to the daemon's listener with this number, and waits for the valid ones.
    #[track_caller]
    fn relay(&self, host: &str, daemon: &Daemon, listener: usize, packets: &[Generated]) {
        (self.client(host)).relay(daemon.listener(listener), packets, &[&self.validator]);
    }
}

/// Brings a device up with addresses in 10.`network`.0.0/24 and fd0`network`::/64.
fn configure(device: &str, network: u8, hosts: &[u8]) {
    shell(&format!(
        "echo 0 >/proc/sys/net/ipv6/conf/{device}/accept_dad; ip link set {device} up"
    ));
    for host in hosts {
        shell(&format!(
            "ip address add 10.{network}.0.{host}/24 dev {device}
             ip address add fd0{network}::{host}/64 nodad dev {device}"
        ));
    }
}

/// Whether the near end has an XDP program.
fn is_attached() -> bool {
    let shown = Command::new("ip").args(["link", "show", "wire"]).output();
    String::from_utf8_lossy(&shown.unwrap().stdout).contains("prog/xdp")
}

/// How many of the datagrams that the program took had this result.
#[track_caller]
fn taken(metrics: &Metrics, result: &str) -> usize {
    metrics.labelled("xdp_packets_total", &[result])
}
