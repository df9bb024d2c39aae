//! Network namespaces that end with the test, and links between them. Making one needs root.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::thread;

use rustix::thread::move_into_link_name_space;

use crate::{have, have_program, wait_for};

/// An empty network namespace, held by a process that ends when its input closes.
pub struct Namespace(Child);

impl Namespace {
    /// `None` if this user may not make one.
    pub fn new() -> Option<Self> {
        let mut unshare = Command::new("unshare");
        unshare
            .args(["--net", "sh", "-c", "echo; exec cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut namespace = Self(unshare.spawn().ok()?);
        namespace.0.stdout.as_mut()?.read_exact(&mut [0]).ok()?;
        Some(namespace)
    }

    /// The number that `ip ... netns` takes.
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Moves this thread, and the sockets and programs that it makes from now on.
    pub fn enter(&self) {
        let file = File::open(format!("/proc/{}/ns/net", self.pid())).unwrap();
        move_into_link_name_space(file.as_fd(), None).unwrap();
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// Runs `action` on a thread that may enter namespaces without moving the test's own. It takes the
/// test's name, so that a skip inside it can say which test it is.
pub fn on_another_thread<T: Send>(action: impl FnOnce() -> T + Send) -> T {
    let named = thread::Builder::new().name(thread::current().name().unwrap_or("").into());
    thread::scope(|scope| named.spawn_scoped(scope, action).unwrap().join().unwrap())
}

/// Whether namespaces can be made and configured with `ip`; see [`have`].
pub fn have_namespaces() -> bool {
    have(Namespace::new().is_some(), "network namespaces") && have_program("ip")
}

/// Runs shell commands, all of which must succeed.
#[track_caller]
pub fn shell(commands: &str) {
    let status = Command::new("sh").args(["-ec", commands]).status();
    assert!(status.unwrap().success(), "failed: {commands}");
}

/// Waits until a device in this thread's namespace can carry traffic.
pub fn wait_until_up(device: &str) {
    wait_for(device, || {
        let shown = Command::new("ip").args(["link", "show", device]).output();
        String::from_utf8_lossy(&shown.unwrap().stdout)
            .contains("state UP")
            .then_some(())
    });
}

/// Joins two namespaces by a veth pair with an MTU of 1,500, called `wire` at both ends.
///
/// Runs `far` at 10.9.0.2 and fd09::2, and then `near` with its result at 10.9.0.1 and
/// fd09::1. Skips the test if the namespaces, `ip` or `tc` are missing.
pub fn across_a_link<T>(far: impl FnOnce() -> T + Send, near: impl FnOnce(T) + Send) {
    if !(have_namespaces() && have_program("tc")) {
        return;
    }
    // With fixed neighbours, no datagram waits in the short queue for ARP.
    let configure = |own: u8, other: u8| {
        shell(&format!(
            "ip link set lo up; ip link set wire address 02:00:00:00:00:0{own} mtu 1500 up
             ip address add 10.9.0.{own}/24 dev wire
             ip neighbour add 10.9.0.{other} lladdr 02:00:00:00:00:0{other} dev wire
             if [ -e /proc/net/if_inet6 ]; then
                 ip address add fd09::{own}/64 nodad dev wire
                 ip neighbour add fd09::{other} lladdr 02:00:00:00:00:0{other} dev wire
             fi"
        ));
    };
    let [near_end, far_end] = [(); 2].map(|()| Namespace::new().unwrap());
    on_another_thread(|| {
        near_end.enter();
        let pid = far_end.pid();
        shell(&format!("ip link add wire type veth peer wire netns {pid}"));
        configure(1, 2);
        far_end.enter();
        configure(2, 1);
        wait_until_up("wire");
        let made = far();
        near_end.enter();
        wait_until_up("wire");
        near(made);
    });
}

/// Sends Ethernet frames from a device in this thread's namespace, byte for byte.
pub fn send_frames(device: &str, frames: &[Vec<u8>]) {
    // Safe Rust can't make a packet socket's address, so Python sends the frames.
    const SCRIPT: &str = "import socket, sys
out = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
for frame in sys.argv[2:]: out.sendto(bytes.fromhex(frame), (sys.argv[1], 0))";
    let hex = |frame: &Vec<u8>| {
        frame
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    let mut python = Command::new("python3");
    python.args(["-c", SCRIPT, device]);
    let status = python.args(frames.iter().map(hex)).status();
    assert!(status.unwrap().success(), "cannot send on {device}");
}
