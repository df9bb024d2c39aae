//! Starting, stopping, dying, and sharing the host.

use std::fs;
use std::net::UdpSocket;
use std::process::Command;

use rustix::process::Signal;
use sigverify_testkit::{have_program, shell};

use super::{Wire, is_attached, taken};
use crate::daemon::lifecycle::freeze;
use sigverify_harness::*;

/// Runs a program with only these capabilities.
fn with_only(capabilities: &[&str]) -> String {
    let kept = String::from_iter(capabilities.iter().map(|name| format!(",+{name}")));
    format!("setpriv --bounding-set=-all{kept} --inh-caps=-all")
}

pub(super) fn check(wrapper: &str, listen: &str) -> Ran {
    let mut words = wrapper.split_whitespace().chain([binary(), "check"]);
    let mut command = Command::new(words.next().unwrap());
    Ran::new(
        command
            .args(words)
            .args(["--io=xdp", "--workers=1", "--listen", listen]),
    )
}

#[test]
fn nothing_stays_attached_after_a_kill_or_a_stop() {
    Wire::run(|wire| {
        for signal in [Signal::KILL, Signal::KILL, Signal::TERM] {
            let (mut daemon, packets) = (wire.launch().start(), valid(10));
            assert!(is_attached());
            wire.relay("10.9.0.2", &daemon, 0, &packets);
            assert_eq!(taken(&daemon.settle(10), "received"), 10);
            daemon.signal(signal);
            daemon.wait();
            wait_for("the program to go", || (!is_attached()).then_some(()));

            let heir = Peer::at("10.9.0.1:9000");
            (wire.client("10.9.0.2")).relay(heir.address(), &packets, &[&heir]);
        }
    });
}

#[test]
fn a_stop_empties_the_rings_and_an_inherited_socket_bridges_the_restart() {
    Wire::run(|wire| {
        let (socket, client) = (
            UdpSocket::bind("10.9.0.1:0").unwrap(),
            wire.client("10.9.0.2"),
        );
        let (address, launch) = (socket.local_addr().unwrap(), wire.launch());
        for packets in valid(80).chunks(40) {
            client.send(address, &packets[..20]);
            let mut daemon = Service::spawn(inheriting(&launch, &[&socket])).daemon;
            wire.validator.expect(&packets[..20]);
            freeze(&daemon);
            client.send(address, &packets[20..]);
            daemon.signal(Signal::TERM);
            daemon.signal(Signal::CONT);
            assert!(daemon.wait().success());
            wire.validator.expect(&packets[20..]);
        }
    });
}

#[test]
fn it_outlasts_its_link_going_down_and_its_interface_going_away() {
    Wire::run(|wire| {
        shell("ip link set wire down");
        let (daemon, packets) = (wire.launch_at("10.9.0.1:9000").start(), valid(40));
        for (round, packets) in (1..).zip(packets[..30].chunks(10)) {
            shell("ip link set wire up");
            wire.far(|| shell("ip link set wire up"));
            wire.wait_until_up();
            wire.relay("10.9.0.2", &daemon, 0, packets);
            assert_eq!(taken(&daemon.settle(10 * round), "received"), 10 * round);
            match round {
                1 => shell("ip link set wire down"),
                _ => wire.far(|| shell("ip link set wire down")),
            }
        }

        shell("ip link delete wire; ip address add 10.9.0.1/32 dev lo");
        Peer::new().relay(daemon.listener(0), &packets[30..], &[&wire.validator]);
        daemon.settle(40);
        // A thread that spun on the dead sockets would never be seen asleep.
        let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
        for status in threads.map(|thread| thread.unwrap().path().join("status")) {
            let is_running =
                || fs::read_to_string(&status).is_ok_and(|text| text.contains("(running)"));
            wait_for("the thread to sleep", || (!is_running()).then_some(()));
        }
    });
}

#[test]
fn another_program_is_named_and_left_alone() {
    Wire::run(|wire| {
        (check("", "10.9.0.1:9001").exits(0)).has("ok", "xdp", &["wire has 4 queues"]);
        assert!(!is_attached());

        let first = wire.launch().start();
        let holder = format!("(sigverifyd) of process {} ", first.pid());
        (wire.launch_at("10.9.0.1:9001")).assert_refused(&["on wire", "held by", &holder]);
        (check("", "10.9.0.1:9001").exits(0)).has("warn", "xdp", &["wire", &holder]);
        if have_program("setpriv") {
            // Now it may not read the program's name, or look at other users' processes.
            let user =
                "setpriv --reuid=65534 --inh-caps=+dac_override --ambient-caps=+dac_override";
            (check(user, "10.9.0.1:9001").exits(1)).has("FAIL", "xdp", &["bpftool prog show id"]);
        }
        wire.relay("10.9.0.2", &first, 0, &valid(10));
        assert_eq!(taken(&first.settle(10), "received"), 10);
    });
}

#[test]
fn it_needs_few_capabilities_and_no_thread_keeps_any() {
    if !have_program("setpriv") {
        return;
    }
    Wire::run(|wire| {
        let needed = ["bpf", "net_admin", "net_raw", "ipc_lock"];
        let launch = || wire.launch().args("--listen quic://127.0.0.1:0");
        let service = Service::start(&launch().under(&with_only(&needed)));
        let daemon = &service.daemon;
        let assert_none_kept = || {
            let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
            let statuses =
                threads.flat_map(|thread| fs::read_to_string(thread?.path().join("status")));
            let statuses = Vec::from_iter(statuses);
            assert!(statuses.len() > 3);
            for status in statuses {
                let lines = ["CapPrm:\t0000000000000000", "NoNewPrivs:\t1"];
                assert!(lines.iter().all(|line| status.contains(line)), "{status}");
            }
        };
        assert_none_kept();
        service.reload(&launch().set("source = [{ range = '10.9.0.2', refuse = true }]"));
        assert_none_kept();
        (wire.client("10.9.0.2")).send(daemon.listener(0), &valid(1));
        assert_eq!(taken(&daemon.settle(1), "refused"), 1);
        drop(service);

        wait_for("the program to go", || (!is_attached()).then_some(()));
        for (missing, name) in ["CAP_BPF", "CAP_NET_ADMIN", "CAP_NET_RAW"]
            .iter()
            .enumerate()
        {
            let mut rest = needed.to_vec();
            rest.remove(missing);
            wire.launch()
                .under(&with_only(&rest))
                .assert_refused(&[name]);
            let checked = check(&with_only(&rest), "10.9.0.1:9000").exits(1);
            checked.has("FAIL", "xdp", &[name, "xdp.conf"]);
        }
    });
}

#[test]
fn a_listener_that_xdp_cannot_serve_is_refused_with_the_reason() {
    Wire::run(|wire| {
        for (listen, reason) in [
            ("0.0.0.0:9000", "every interface"),
            (
                "127.0.0.1:9000",
                "no UDP listener is on an Ethernet interface",
            ),
            ("quic://10.9.0.1:9000", "no UDP listener"),
            ("10.9.0.77:9000", "no interface has the address"),
        ] {
            wire.launch_at(listen).assert_refused(&["--io xdp", reason]);
            check("", listen).exits(1).has("FAIL", "xdp", &[reason]);
        }
    });
}
