//! A host with its own network, files and processes, and with systemd as PID 1.

use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{fs, thread};

use sigverify_testkit::{Namespace, shell, wait_for};

use crate::process::programs;
use sigverify_harness::{Ran, http_get};

const BOOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/cluster/boot");

/// The clients' address, and every host's default route. Nothing lies beyond it.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);

/// It is switched off when this is dropped, or when the test is killed.
pub struct Host {
    supervisor: Child,
    systemd: u32,
    network: Namespace,
}

impl Host {
    /// Plugs a new one into the bridge of this thread's network namespace.
    pub fn boot(address: Ipv4Addr) -> Self {
        let network = Namespace::new().unwrap();
        let (pid, port) = (network.pid(), format!("port{}", address.octets()[3]));
        shell(&format!(
            "ip link add {port} up master switch type veth peer eth0 address {} netns {pid}",
            link_address(address)
        ));
        let mut supervisor = Command::new("nsenter")
            .arg(format!("--net=/proc/{pid}/ns/net"))
            .args(["unshare", "--mount", BOOT])
            // Agave's programs load RocksDB from the folder that they were built in.
            .arg(programs().ancestors().nth(2).unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(supervisor.stdout.take().unwrap()).lines();
        let systemd = lines.next().expect("the host should boot").unwrap();
        let host = Self {
            supervisor,
            systemd: systemd.parse().unwrap(),
            network,
        };
        wait_for("systemd", || {
            (host.try_run("systemctl is-active multi-user.target").status == 0).then_some(())
        });
        host.run(&format!(
            "ip link set lo up; ip link set eth0 up
             ip address add {address}/24 dev eth0
             ip route add default via {GATEWAY}"
        ));
        host
    }

    /// Runs shell commands as root, in /root.
    pub fn try_run(&self, commands: &str) -> Ran {
        let mut command = Command::new("nsenter");
        command
            .args(["--target", &self.systemd.to_string(), "--all"])
            .args(["sh", "-ec", &format!("cd /root; {commands}")])
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin");
        Ran::new(&mut command)
    }

    /// Likewise, and all of them must succeed.
    #[track_caller]
    pub fn run(&self, commands: &str) -> Ran {
        self.try_run(commands).exits(0)
    }

    /// Where the test finds one of this host's files.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.systemd).into()
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.path(path), text).unwrap();
    }

    /// A page of the daemon on this host, or `None` while the daemon is down.
    pub fn daemon_page(&self, path: &str) -> Option<String> {
        let response = self.in_network(|| http_get("127.0.0.1:9464", path, "1.0"));
        Some(response?.body)
    }

    /// The sockets that `work` makes are this host's.
    pub fn in_network<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter_and_work = || {
            self.network.enter();
            work()
        };
        thread::scope(|scope| scope.spawn(enter_and_work).join().unwrap())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs = self.try_run(
                "hostname -I; journalctl --lines 120 --output short-precise --no-hostname | grep -v ']: ok '
                 grep -E ' (WARN|ERROR) |panicked' /home/sol/agave.log | tail -n 10",
            );
            eprintln!("The logs of {}", logs.text());
        }
        // This closes its input first.
        let _ = self.supervisor.wait();
    }
}

/// The Ethernet address of whoever has `address`.
pub fn link_address(address: Ipv4Addr) -> String {
    format!("02:00:00:00:00:{:02x}", address.octets()[3])
}
