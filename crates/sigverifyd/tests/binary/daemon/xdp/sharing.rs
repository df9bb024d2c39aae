//! Leaving a validator on the same interface what it needs, and the driver alone.

use std::fs;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::netdevice::name_to_index;
use rustix::net::xdp::{SocketAddrXdp, SocketAddrXdpFlags, XdpUmemReg, XdpUmemRegFlags};
use rustix::net::{AddressFamily, SocketType, sockopt};
use sigverify_testkit::have_program;

use super::lifecycle::check;
use super::{QUEUES, Wire, taken};
use sigverify_harness::*;

const LISTENER: &str = "10.9.0.1:9000";

/// The kernel chooses a queue for each sender at random. With so many, every queue gets one in
/// all but one run in 10^15.
const SENDERS: usize = 128;

/// An AF_XDP socket that only sends, in copy mode, as agave-xdp's `Socket::tx` makes one.
struct AgaveSocket {
    _socket: OwnedFd,
    _frames: Vec<u8>,
}

impl AgaveSocket {
    fn bind(queue: u32) -> Result<Self, Errno> {
        // It is a multiple of every page size.
        const ALIGNMENT: usize = 64 << 10;
        let socket = rustix::net::socket(AddressFamily::XDP, SocketType::RAW, None)?;
        let frames = vec![0; 2 * ALIGNMENT];
        let umem = XdpUmemReg {
            addr: frames.as_ptr().addr().next_multiple_of(ALIGNMENT) as u64,
            len: ALIGNMENT as u64,
            chunk_size: 4096,
            headroom: 0,
            flags: XdpUmemRegFlags::empty(),
            tx_metadata_len: 0,
        };
        sockopt::set_xdp_umem_reg(&socket, umem)?;
        sockopt::set_xdp_umem_completion_ring_size(&socket, 16)?;
        sockopt::set_xdp_umem_fill_ring_size(&socket, 1)?;
        sockopt::set_xdp_tx_ring_size(&socket, 16)?;
        let flags = SocketAddrXdpFlags::XDP_USE_NEED_WAKEUP | SocketAddrXdpFlags::XDP_COPY;
        let device = name_to_index(UdpSocket::bind("127.0.0.1:0").unwrap(), "wire")?;
        rustix::net::bind(&socket, &SocketAddrXdp::new(flags, device, queue))?;
        Ok(Self {
            _socket: socket,
            _frames: frames,
        })
    }
}

/// Relays a packet from each of many senders, and returns how many came through AF_XDP.
#[track_caller]
fn relay_on_every_queue(wire: &Wire, daemon: &Daemon) -> usize {
    let packets = valid(SENDERS as u64);
    for packet in packets.chunks(1) {
        wire.relay("10.9.0.2", daemon, 0, packet);
    }
    taken(&daemon.assert_outcomes(&packets), "received")
}

#[test]
fn a_default_validator_starts_and_restarts_after_the_daemon() {
    Wire::run(|wire| {
        let daemon = wire.launch_with_defaults_at(LISTENER).start();
        drop(AgaveSocket::bind(0).unwrap());
        // The kernel frees a closed socket's queue in the background.
        let _agave = wait_for("queue 0", || AgaveSocket::bind(0).ok());

        let through_xdp = relay_on_every_queue(wire, &daemon);
        assert!((1..SENDERS).contains(&through_xdp), "{through_xdp}");
        let queues = daemon.settle(SENDERS).labelled("xdp_queues", &["wire"]);
        assert_eq!(queues, QUEUES - 1);
    });
}

#[test]
fn the_daemon_is_checked_and_starts_after_a_default_validator() {
    Wire::run(|wire| {
        let _agave = AgaveSocket::bind(0).unwrap();
        check("", LISTENER).exits(0);
        let daemon = wire.launch_with_defaults_at(LISTENER).start();
        assert!(relay_on_every_queue(wire, &daemon) > 0);
    });
}

#[test]
fn a_validator_with_more_cores_gets_more_queues() {
    Wire::run(|wire| {
        let _agave = [0, 1].map(|queue| AgaveSocket::bind(queue).unwrap());
        let launch = wire.launch_with_defaults_at(LISTENER);
        launch.assert_refused(&["queue 1 of wire", "udp.xdp_reserved_queues"]);
        let daemon = launch.set("udp.xdp_reserved_queues = 2").start();
        assert!(relay_on_every_queue(wire, &daemon) > 0);
    });
}

#[test]
fn the_only_queue_is_left_to_the_validator() {
    Wire::run_with_queues(1, |wire| {
        (check("", LISTENER).exits(0)).has("warn", "xdp", &["udp.xdp_reserved_queues = 0"]);
        let daemon = wire.launch_with_defaults_at(LISTENER).start();
        let _agave = AgaveSocket::bind(0).unwrap();
        daemon.logged("every queue of wire is reserved");
        assert_eq!(relay_on_every_queue(wire, &daemon), 0);
        assert_eq!(daemon.settle(SENDERS).labelled("xdp_queues", &["wire"]), 0);
    });
}

#[test]
fn refused_ranges_are_dropped_and_counted_on_reserved_queues_too() {
    for reserved in [1, QUEUES] {
        Wire::run(|wire| {
            let launch = wire
                .launch()
                .set(&format!("udp.xdp_reserved_queues = {reserved}"));
            let launch = launch.set("source = [{ range = '10.9.0.2', refuse = true }]");
            let daemon = launch.start();
            for _ in 0..SENDERS {
                let client = wire.client("10.9.0.2");
                client.send_bytes(daemon.listener(0), &[&b"junk"[..]]);
            }
            assert_eq!(taken(&daemon.settle(SENDERS), "refused"), SENDERS);
        });
    }
}

/// veth has no zero-copy, so only the flags of `bind` show whether the driver was asked for it.
#[test]
fn the_driver_is_asked_for_zero_copy_only_if_that_is_configured() {
    if !have_program("strace") {
        return;
    }
    Wire::run(|wire| {
        let with_defaults = || wire.launch_with_defaults_at(LISTENER);
        for (launch, must_copy) in [
            (with_defaults(), true),
            (with_defaults().set("udp.xdp_zero_copy = true"), false),
        ] {
            let trace = tempfile::NamedTempFile::new().unwrap();
            let strace = format!("strace -D -f -e bind -o {}", trace.path().display());
            let daemon = launch.under(&strace).start();
            let trace = fs::read_to_string(trace).unwrap();
            let binds = trace.lines().filter(|line| line.contains("AF_XDP"));
            let mut copies = binds.map(|line| line.contains("XDP_COPY")).peekable();
            assert!(copies.peek().is_some(), "{trace}");
            assert!(copies.all(|copy| copy == must_copy), "{trace}");
            assert!(relay_on_every_queue(wire, &daemon) > 0);
        }
    });
}
