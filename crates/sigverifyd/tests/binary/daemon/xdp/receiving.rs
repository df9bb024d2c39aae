//! What arrives, by which way, and how it is counted.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use rustix::process::Signal;
use sigverify_testkit::{say_skipped, send_frames, shell};
use sigverify_traffic::{Generated, Profile, Sizes};
use sigverify_udp::Sender;

use super::{QUEUES, Wire, configure, frames, taken};
use crate::daemon::lifecycle::freeze;
use sigverify_harness::*;

fn sized(size: usize, count: u64) -> Vec<Generated> {
    let profile = Profile {
        seed: size as u64,
        sizes: Sizes::Uniform(size..=size),
        ..Profile::default()
    };
    generate(profile, count)
}

#[test]
fn every_queue_is_served_in_both_families() {
    Wire::run(|wire| {
        for layout in ["", "--ingest-threads 3", "--ingest-threads 5 --busy-poll"] {
            let (daemon, packets) = (wire.launch().args(layout).start(), mixed(128));
            // The sender's port chooses the queue.
            for (turn, packets) in packets.chunks(2).enumerate() {
                let listener = turn % 2;
                let client = wire.client(["10.9.0.2", "[fd09::2]"][listener]);
                client.send(daemon.listener(listener), packets);
            }
            wire.validator.expect(&packets);
            let metrics = daemon.assert_outcomes(&packets);
            assert_eq!(taken(&metrics, "received"), packets.len());
            let ipv6 = metrics.labelled("listener_packets_total", &["udp://[fd09::1]:9000"]);
            assert_eq!(ipv6, packets.len() / 2);

            assert_eq!(metrics.labelled("build_info", &["xdp"]), 1);
            let queues = metrics.labelled("xdp_queues", &["wire", "driver", "false"]);
            assert_eq!(queues, QUEUES);
            let said = daemon.logged("receiving through AF_XDP");
            assert!(said["mode"] == "driver" && said["zero_copy"] == false);
        }
    });
}

#[test]
fn fragments_other_ports_and_local_senders_go_through_the_kernel() {
    Wire::run(|wire| {
        let daemon = wire.launch().args("--listen 127.0.0.1:0").start();
        let packets = [4096, 1473, 1452].map(|size| sized(size, 6));
        for (listener, host) in ["10.9.0.2", "[fd09::2]"].into_iter().enumerate() {
            for packets in &packets {
                wire.relay(host, &daemon, listener, &packets[3 * listener..][..3]);
            }
        }
        let local = valid(2);
        for (listener, packet) in [0, 2].into_iter().zip(local.chunks(1)) {
            Peer::new().relay(daemon.listener(listener), packet, &[&wire.validator]);
        }
        shell("ip address add 10.9.0.4/24 dev wire");
        for other in ["10.9.0.1:9001", "10.9.0.4:9000"].map(Peer::at) {
            (wire.client("10.9.0.2")).relay(other.address(), &local, &[&other]);
        }
        assert_eq!(taken(&daemon.settle(20), "received"), 6);
    });
}

#[test]
fn a_frame_that_is_too_long_for_the_ring_goes_through_the_kernel() {
    Wire::run(|wire| {
        shell("ip link set wire mtu 9000");
        wire.far(|| shell("ip link set wire mtu 9000"));
        let daemon = wire.launch().start();
        for size in [1750, 1751, 4096] {
            wire.relay("10.9.0.2", &daemon, 0, &sized(size, 2));
        }
        assert_eq!(taken(&daemon.settle(6), "received"), 2);
    });
}

#[test]
fn a_full_ring_is_a_socket_drop_and_the_ring_works_on() {
    Wire::run(|wire| {
        let daemon = wire.launch().set("udp.receive_buffer = '256 KiB'").start();
        let (client, packets) = (wire.client("10.9.0.2"), valid(300));
        client.relay(daemon.listener(0), &packets[..1], &[&wire.validator]);
        freeze(&daemon);
        client.send_bytes(daemon.listener(0), &[&b"junk"[..]; 200]);
        daemon.signal(Signal::CONT);
        let metrics = daemon.settle(201);
        assert_eq!(metrics.count("socket_drops_total"), 200 - 128);
        assert_eq!(taken(&metrics, "ring_full"), 200 - 128);
        client.relay(daemon.listener(0), &packets[1..], &[&wire.validator]);
        daemon.settle(500);
    });
}

#[test]
fn refused_ranges_are_dropped_by_the_program_and_follow_each_reload() {
    const HOSTS: [&str; 4] = ["10.9.0.2", "10.9.0.3", "[fd09::2]", "[fd09::3]"];
    Wire::run(|wire| {
        let with_rules = |rules: &str| wire.launch().set(&format!("source = [{rules}]"));
        let all_but_2 = "{ range = '10.0.0.0/8', refuse = true }, { range = '::/0', refuse = true }, \
            { range = '10.9.0.2', weight = 2 }, { range = 'fd09::2', weight = 1 }";
        let only_2 = "{ range = '10.9.0.2', refuse = true }, { range = 'fd09::2', refuse = true }";
        let folder = tempfile::tempdir().unwrap();
        let capture = folder.path().join("rejects.pcap");
        let recording = format!("rejects = {{ file = {capture:?}, outcomes = ['refused'] }}");

        let service = Service::start(&with_rules(all_but_2));
        let (daemon, packets) = (&service.daemon, sized(215, 20));
        let mut packets = packets.chunks(1);
        let (mut sent, mut refused, mut by_program) = (0, 0, 0);
        for (reload, refused_host, is_recorded) in [
            (None, Some('3'), false),
            (
                Some(with_rules(only_2).set("observe = true")),
                Some('2'),
                false,
            ),
            (Some(with_rules(only_2).set(&recording)), Some('2'), true),
            (Some(with_rules(all_but_2)), Some('3'), false),
            (Some(with_rules("")), None, false),
        ] {
            reload.inspect(|launch| service.reload(launch));
            for (position, host) in HOSTS.into_iter().enumerate() {
                let packet = packets.next().unwrap();
                (wire.client(host)).send(daemon.listener(position / 2), packet);
                if refused_host.is_some_and(|digit| host.contains(digit)) {
                    refused += 1;
                    by_program += usize::from(!is_recorded);
                } else {
                    wire.validator.expect(packet);
                }
                sent += 1;
            }
            let metrics = daemon.settle(sent);
            assert_eq!(taken(&metrics, "refused"), by_program);
            assert_eq!(metrics.outcome("refused"), refused);
            assert_eq!(
                metrics.labelled("refused_packets_total", &["source"]),
                refused
            );
            assert_eq!(
                metrics.labelled("class_packets_total", &["refused"]),
                refused
            );
            assert_eq!(metrics.count("received_bytes_total"), 215 * sent);
            let ipv6 = metrics.labelled("listener_packets_total", &["udp://[fd09::1]:9000"]);
            assert_eq!(
                [metrics.count("listener_packets_total"), 2 * ipv6],
                [sent; 2]
            );
        }
        assert!(fs::metadata(&capture).unwrap().len() > 2 * 215);

        // The program doesn't see a fragment's port, so the intake refuses those.
        service.reload(&with_rules(only_2));
        (wire.client("10.9.0.2")).send(daemon.listener(0), &sized(4096, 1));
        assert_eq!(daemon.settle(sent + 1).outcome("refused"), refused + 1);
        wire.validator.expect_nothing();
    });
}

/// veth has no driver mode while its peer sends on more queues than it receives on. In generic
/// mode, a local sender's GSO batch reaches the program in one piece.
#[test]
fn generic_mode_takes_over_where_the_driver_refuses() {
    Wire::run_with_queues(QUEUES - 1, |wire| {
        let (daemon, packets) = (wire.launch().start(), sized(215, 8));
        daemon.logged("generic mode on wire");

        let whole =
            [false, true].map(|ipv6| frames::frame(ipv6, &packets[usize::from(ipv6)].bytes));
        wire.far(|| send_frames("wire", &whole));
        for (listener, batch) in packets[2..].chunks(3).enumerate() {
            let to = daemon.listener(listener);
            let mut sender = wire.far(|| Sender::connect(to, &Default::default()).unwrap());
            sender.send(batch.iter().map(|packet| &packet.bytes[..]));
        }
        wire.validator.expect(&packets);
        let metrics = daemon.assert_outcomes(&packets);
        assert_eq!(taken(&metrics, "received"), 2);
        assert_eq!(
            metrics.labelled("xdp_queues", &["wire", "generic"]),
            QUEUES - 1
        );
    });
}

/// Skips the test on a kernel without such devices.
fn add_device(arguments: &str) -> bool {
    let mut ip = Command::new("ip");
    let added = ip.args(["link", "add"]).args(arguments.split(' ')).output();
    let is_added = added.unwrap().status.success();
    if !is_added {
        say_skipped(&format!("this kernel can't do `ip link add {arguments}`"));
    }
    is_added
}

#[test]
fn a_listener_on_a_vlan_is_served_from_its_parent() {
    Wire::run(|wire| {
        let add_vlan = |host| {
            let is_added = add_device("link wire name vlan7 type vlan id 7");
            is_added.then(|| configure("vlan7", 7, &[host]))
        };
        if add_vlan(1)
            .and_then(|()| wire.far(|| add_vlan(2)))
            .is_none()
        {
            return;
        }
        let launch = wire.launch_at("10.7.0.1:9000 --listen [fd07::1]:9000");
        let (daemon, packets) = (launch.start(), valid(20));
        wire.relay("10.7.0.2", &daemon, 0, &packets[..10]);
        wire.relay("[fd07::2]", &daemon, 1, &packets[10..]);
        wire.relay("10.7.0.2", &daemon, 0, &sized(4096, 1));
        let metrics = daemon.settle(21);
        assert_eq!(
            metrics.labelled("xdp_packets_total", &["wire", "received"]),
            20
        );
    });
}

#[test]
fn a_listener_on_a_bond_is_served_from_its_members() {
    Wire::run(|wire| {
        if !add_device("bond7 type bond mode active-backup") {
            return;
        }
        shell("ip address flush dev wire; ip link set wire down; ip link set wire master bond7");
        configure("bond7", 9, &[1]);
        wire.wait_until_up();
        let daemon = wire.launch().start();
        wire.relay("10.9.0.2", &daemon, 0, &valid(10));
        let metrics = daemon.settle(10);
        assert_eq!(
            metrics.labelled("xdp_packets_total", &["wire", "received"]),
            10
        );
    });
}

#[test]
fn the_manual_lists_exactly_the_metrics_that_xdp_adds() {
    let rows = include_str!("../../../../../../docs/reference/xdp.md").lines();
    let rows = rows.filter_map(|line| line.strip_prefix("| `sigverify_xdp_"));
    let listed = BTreeSet::from_iter(rows.filter_map(|row| row.split('{').next()));
    Wire::run(|wire| {
        let page = wire.launch().start().get("/metrics").body;
        let types = page.lines();
        let types = types.filter_map(|line| line.strip_prefix("# TYPE sigverify_xdp_"));
        assert_eq!(
            listed,
            types.filter_map(|line| line.split(' ').next()).collect()
        );
        assert_promtool_accepts(&page);
    });
}
