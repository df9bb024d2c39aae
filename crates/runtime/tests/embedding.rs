//! The runtime as another program would use it. One test, as it counts the process's threads.

use std::fs;
use std::net::UdpSocket;

use sigverify_pipeline::Outcome;
use sigverify_runtime::{Daemon, Endpoint, Scheme, Spec};
use sigverify_testkit::{DEADLINE, uninterrupted, wait_for};
use sigverify_traffic::{Generator, Profile};

fn packet_threads() -> usize {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let names = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok());
    let roles = ["ingest", "worker", "quic"];
    (names.filter(|name| roles.iter().any(|role| name.starts_with(role)))).count()
}

fn validator() -> (UdpSocket, Endpoint) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    let endpoint = Endpoint::new(Scheme::Udp, socket.local_addr().unwrap());
    (socket, endpoint)
}

#[test]
fn a_daemon_is_started_updated_and_ended_by_its_handle() {
    let packets = Generator::new(&Profile::default()).unwrap().batch(0..2);
    let [(first, to_first), (second, to_second)] = [validator(), validator()];
    let listen = Endpoint::new(Scheme::Udp, "127.0.0.1:0".parse().unwrap());
    let spec = Spec::new(&[listen], &[to_first]).unwrap();
    // The kernel lists a joined thread for a moment longer.
    let wait_until_joined = || wait_for("no threads", || (packet_threads() == 0).then_some(()));

    drop(Daemon::open(spec.clone()).unwrap());
    wait_until_joined();

    let (daemon, _warnings) = Daemon::open(spec).unwrap();
    daemon.start();
    assert!(packet_threads() > 0);
    let monitor = daemon.monitor().clone();
    let own = monitor.listeners()[0].endpoint();
    let relay = |packet: &[u8], validator: &UdpSocket| {
        first.send_to(packet, own.address).unwrap();
        let mut buffer = [0; 4096];
        let len = uninterrupted(|| validator.recv(&mut buffer)).unwrap();
        assert_eq!(buffer[..len], *packet);
    };
    relay(&packets[0].bytes, &first);

    let mut policy = daemon.spec().policy.clone();
    policy.destinations = vec![own.into()];
    assert!(
        daemon
            .update(&policy)
            .unwrap_err()
            .to_string()
            .contains("loop")
    );
    policy.destinations = vec![to_second.into()];
    daemon.update(&policy).unwrap();
    relay(&packets[1].bytes, &second);

    drop(daemon);
    assert_eq!(monitor.totals()[Outcome::Forwarded], 2);
    wait_until_joined();
}
