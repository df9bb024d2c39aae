//! The units, and the daemon's side of systemd's protocols, with the test as the manager.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use sigverify_testkit::{have_program, uninterrupted};
use sigverify_udp::Listener;

use super::lifecycle::{Halted, SilentPipe};
use sigverify_harness::*;

#[test]
fn the_units_are_valid_and_the_service_is_well_confined() {
    if !have_program("systemd-analyze") {
        return;
    }
    let shipped = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../systemd");
    let folder = tempfile::tempdir().unwrap();
    let units = [
        "sigverifyd.service",
        "sigverifyd.socket",
        "sigverifyd-guard.service",
    ]
    .map(|name| {
        let text = fs::read_to_string(shipped.join(name)).unwrap();
        let copy = folder.path().join(name);
        // `verify` wants the program to exist.
        fs::write(&copy, text.replace("/usr/bin/sigverifyd", binary())).unwrap();
        copy
    });
    let analyze = || Command::new("systemd-analyze");
    let verify = |units: &[PathBuf]| {
        let verify = analyze().args(["verify", "--man=no"]).args(units).output();
        let verify = verify.unwrap();
        // A mistyped key is only a warning. The host's own units may earn some too.
        let is_silent = !String::from_utf8_lossy(&verify.stderr).contains("sigverifyd");
        assert!(verify.status.success() && is_silent, "{verify:?}");
    };
    verify(&units);

    // The guard needs root, and sight of the validator's ledger and process.
    for (unit, threshold) in [(&units[0], "--threshold=20"), (&units[2], "--threshold=30")] {
        let flags = ["security", "--offline=true", threshold];
        let security = analyze().args(flags).arg(unit).output().unwrap();
        assert!(security.status.success(), "{security:?}");
    }

    // systemd reads a drop-in as if it were appended.
    let drop_in = fs::read_to_string(shipped.join("xdp.conf")).unwrap();
    let text = fs::read_to_string(&units[0]).unwrap() + &drop_in;
    fs::write(&units[0], text.replace("/usr/bin/sigverifyd", binary())).unwrap();
    verify(&units[..1]);
}

struct Manager(UnixDatagram);

impl Manager {
    /// `name` is as in NOTIFY_SOCKET.
    fn start(name: &str, launch: &Launch, variables: &[(&str, &str)]) -> (Self, Service) {
        let address = match name.strip_prefix('@') {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(name),
        };
        let socket = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let (mut command, file) = launch.command();
        command
            .env("NOTIFY_SOCKET", name)
            .envs(variables.iter().copied());
        (Self(socket), Service::spawn((command, file)))
    }

    fn next(&self) -> Option<String> {
        let mut buffer = [0; 1024];
        let len = uninterrupted(|| self.0.recv(&mut buffer)).ok()?;
        Some(String::from_utf8(buffer[..len].to_vec()).unwrap())
    }

    #[track_caller]
    fn expect(&self, start: &str) -> String {
        let message = self.next().unwrap();
        assert!(message.starts_with(start), "{message:?} instead of {start}");
        message
    }

    /// Takes the messages that are waiting, and says how many there were.
    fn drain(&self) -> usize {
        self.0.set_nonblocking(true).unwrap();
        let count = std::iter::from_fn(|| self.next()).count();
        self.0.set_nonblocking(false).unwrap();
        count
    }
}

#[test]
fn the_manager_hears_of_the_start_each_reload_and_the_stop() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify").display().to_string();
    for name in [format!("@{path}"), path] {
        let (packets, validator) = (valid(10), Peer::new());
        let launch = || Launch::to(&[&validator]);
        let for_another = [("WATCHDOG_USEC", "1000"), ("WATCHDOG_PID", "1")];
        let (manager, mut service) = Manager::start(&name, &launch(), &for_another);
        manager.expect("READY=1\n");
        Peer::new().relay(service.daemon.listener(0), &packets, &[&validator]);

        service.fail_to_reload(&launch().set("nonsense = 1"));
        manager.expect("RELOADING=1\nMONOTONIC_USEC=");
        assert!(manager.expect("READY=1\n").contains("failed"));
        service.reload(&launch());
        manager.expect("RELOADING=1\n");
        assert!(!manager.expect("READY=1\n").contains("failed"));

        service.daemon.stop();
        manager.expect("STOPPING=1\n");
    }
}

#[test]
fn the_watchdog_starves_while_a_packet_thread_is_stuck() {
    let folder = tempfile::tempdir().unwrap();
    let name = format!("@{}", folder.path().display());
    let launch = Launch::to(&[&Peer::new()]).args("--ingest-threads 2");
    let (manager, service) = Manager::start(&name, &launch, &[("WATCHDOG_USEC", "100000")]);
    manager.expect("READY=1\n");
    for role in ["ingest1", "worker0"] {
        for _ in 0..2 {
            manager.expect("WATCHDOG=1");
        }
        let Some(halted) = Halted::new(&service.daemon, role) else {
            return;
        };
        // One feed may be under way, and one more may be owed for the thread's last round.
        manager.drain();
        thread::sleep(Duration::from_millis(800));
        assert_eq!(service.daemon.get("/healthz").status, 200);
        assert!(manager.drain() <= 2, "it was fed with {role} stuck");
        drop(halted);
    }
    manager.expect("WATCHDOG=1");
}

#[test]
fn a_reload_that_is_stuck_holds_up_neither_packets_nor_the_watchdog_nor_the_stop() {
    let (packets, validator, pipe) = (valid(10), Peer::new(), SilentPipe::new());
    let (name, launch) = (
        format!("@{}", pipe.path().display()),
        Launch::to(&[&validator]),
    );
    let (manager, mut service) = Manager::start(&name, &launch, &[("WATCHDOG_USEC", "100000")]);
    service.begin_reload(&launch.set(&format!("hot_keys.preload = {:?}", pipe.path())));
    // It says so before it opens anything.
    while !manager.next().unwrap().starts_with("RELOADING=1") {}
    let _stuck = pipe.hold_reader();

    manager.drain();
    manager.expect("WATCHDOG=1");
    Peer::new().send(service.daemon.listener(0), &packets);
    service.daemon.stop();
    validator.expect(&packets);
}

#[test]
fn packets_sent_between_two_runs_wait_in_the_inherited_socket() {
    for io in io_modes() {
        for layout in ["--workers 1", "--workers 2 --ingest-threads 3"] {
            let (socket, validator) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Peer::new());
            let address = socket.local_addr().unwrap();
            // It could not start if it tried to bind this.
            let flags = format!("--io {io} {layout} --listen {address}");
            let launch = Launch::to(&[&validator]).args(&flags);
            for packets in valid(4 * BURST as u64).chunks(2 * BURST) {
                let (early, late) = packets.split_at(BURST);
                Peer::new().send(address, early);
                let mut daemon = Service::spawn(inheriting(&launch, &[&socket])).daemon;
                assert_eq!(daemon.fact("listen"), format!("udp://{address}"));
                validator.expect(early);
                Peer::new().relay(address, late, &[&validator]);
                daemon.assert_outcomes(packets);
                daemon.stop();
            }
        }
    }
}

#[test]
fn a_socket_for_another_port_leaves_the_configured_listeners_as_they_are() {
    let (socket, validator) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Peer::new());
    let launch = Launch::to(&[&validator]).args("--listen quic://127.0.0.2:0");
    let daemon = Service::spawn(inheriting(&launch, &[&socket])).daemon;
    let inherited = socket.local_addr().unwrap();
    let expected = format!(
        "udp://{inherited},quic://127.0.0.2:{}",
        daemon.listener(1).port()
    );
    assert_eq!(daemon.fact("listen"), expected);
    sigverify_quic::ping(daemon.listener(1), DEADLINE).unwrap();
}

#[test]
fn every_socket_of_an_inherited_group_is_read() {
    for threads in [1, 2, 3] {
        let group = Listener::bind_group(([127, 0, 0, 1], 0).into(), &Default::default(), 2);
        let (group, packets, validator) = (group.unwrap(), valid(64), Peer::new());
        let launch = Launch::to(&[&validator]).args(&format!("--ingest-threads {threads}"));
        let daemon = Service::spawn(inheriting(&launch, &[&group[0], &group[1]])).daemon;
        // The kernel picks the socket by the sender's port.
        for packet in packets.chunks(1) {
            Peer::new().relay(group[0].local_addr(), packet, &[&validator]);
        }
        daemon.assert_outcomes(&packets);
    }
}

#[test]
fn an_inherited_descriptor_that_is_not_udp_stops_the_start() {
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let (unix, file) = (
        UnixDatagram::unbound().unwrap(),
        tempfile::tempfile().unwrap(),
    );
    for other in [&tcp as &dyn AsFd, &unix, &file] {
        let (mut command, _file) = inheriting(&Launch::to(&[&Peer::new()]), &[&udp, other]);
        let output = command.output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{error}");
        assert!(
            error.contains("2 of 2") && error.contains("ListenDatagram"),
            "{error}"
        );
    }
}

#[test]
fn sockets_meant_for_another_process_are_ignored() {
    let (packets, validator) = (valid(10), Peer::new());
    let (mut command, file) = Launch::to(&[&validator]).command();
    command.env("LISTEN_FDS", "1").env("LISTEN_PID", "1");
    let daemon = Service::spawn((command, file)).daemon;
    Peer::new().relay(daemon.listener(0), &packets, &[&validator]);
}
