//! What senders and the validator see of replicas, and of the loss of one.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::time::Duration;

use rustix::process::Signal;
use sigverify_quic::{Client, ClientOptions, Driver, Identity};
use sigverify_traffic::{Generated, Profile, Sizes};

use super::files;
use super::site::{QUIC, REFUSED, Site, UDP, sender_addresses};
use sigverify_harness::*;

fn received(site: &Site, replica: usize) -> usize {
    site.at(replica, |daemon| {
        daemon.metrics().count("packets_received_total")
    })
}

fn wait_for_outcome(site: &Site, replica: usize, outcome: &str, count: usize) {
    wait_for(&format!("{count} {outcome} at replica {replica}"), || {
        (site.at(replica, Daemon::metrics).outcome(outcome) == count).then_some(())
    });
}

/// Each call is a new port.
fn sender(address: IpAddr) -> Peer {
    Peer::at(&format!("{address}:0"))
}

/// The senders of each replica, found by sending a byte of junk from each.
fn shares(site: &Site) -> [Vec<IpAddr>; 2] {
    let junk = Generated {
        bytes: vec![0],
        ..valid(1).remove(0)
    };
    let mut shares = [Vec::new(), Vec::new()];
    for address in sender_addresses() {
        let before = [0, 1].map(|replica| received(site, replica));
        sender(address).send(UDP, std::slice::from_ref(&junk));
        let replica = wait_for("a replica to receive it", || {
            (0..2).find(|&replica| received(site, replica) > before[replica])
        });
        shares[replica].push(address);
    }
    assert!(shares.iter().all(|share| share.len() >= 2), "{shares:?}");
    shares
}

/// One QUIC connection.
struct Connection {
    client: Client,
    _thread: Driver,
}

impl Connection {
    fn new(from: IpAddr, timeout: Duration) -> Self {
        let options = ClientOptions {
            connections: NonZeroU16::MIN,
            from: Some(from),
            timeout,
            ..ClientOptions::default()
        };
        let client = Client::new(QUIC, &Identity::from_seed([1; 32]), options);
        let _thread = Driver::client(&client).unwrap();
        Self { client, _thread }
    }

    fn send(&self, mut packets: &[Generated]) {
        wait_for("streams", || {
            let bytes = packets.iter().map(|packet| &packet.bytes[..]);
            packets = &packets[self.client.send(bytes, |_| ())..];
            packets.is_empty().then_some(())
        });
    }

    fn wait_for_reconnection(&self) {
        wait_for("a new connection", || {
            (self.client.stats().handshakes >= 2).then_some(())
        });
    }
}

#[test]
fn a_sender_keeps_its_address_and_its_replica_and_its_fragments_follow() {
    Site::run(|site| {
        let before = shares(&site);
        site.balance(&files::text("balancer.nft"));
        assert_eq!(
            shares(&site),
            before,
            "with new ports, and the rules loaded again"
        );

        let sizes = Sizes::Uniform(4096..=4096);
        let longest = generate(
            Profile {
                sizes,
                ..Profile::default()
            },
            16,
        );
        for (address, packet) in sender_addresses().zip(longest.chunks(1)) {
            sender(address).relay(UDP, packet, &[&site.validator]);
        }

        sender(REFUSED.parse().unwrap()).send(UDP, &valid(1));
        wait_for("the refusal", || {
            (0..2).find(|&replica| site.at(replica, Daemon::metrics).outcome("refused") == 1)
        });
    });
}

#[test]
fn a_repeat_is_forwarded_once_by_each_replica_that_gets_it() {
    Site::run(|site| {
        let packets = valid(20);
        for (replica, senders) in shares(&site).into_iter().enumerate() {
            sender(senders[0]).relay(UDP, &packets, &[&site.validator]);
            sender(senders[0]).send(UDP, &packets);
            wait_for_outcome(&site, replica, "duplicate", 20);
            sender(senders[1]).send(UDP, &packets);
            wait_for_outcome(&site, replica, "duplicate", 40);
        }
        site.validator.expect_nothing();
    });
}

#[test]
fn a_replica_that_is_taken_out_and_then_stopped_loses_no_datagram() {
    Site::run(|mut site| {
        let [_, moving] = shares(&site);
        let packets = valid(4 * 16 + 20);
        let (datagrams, streams) = packets.split_at(4 * 16);
        // Only a goodbye from the replica can end it in time.
        let connection = Connection::new(moving[0], 2 * DEADLINE);
        connection.send(&streams[..10]);
        site.validator.expect(&streams[..10]);

        // The same sockets throughout, which connection tracking would not move.
        let senders = Vec::from_iter(sender_addresses().map(sender));
        for (round, packets) in datagrams.chunks(16).enumerate() {
            for (sender, packet) in senders.iter().zip(packets.chunks(1)) {
                sender.relay(UDP, packet, &[&site.validator]);
            }
            match round {
                1 => {
                    site.take_out_second();
                    // These reach a replica that doesn't know the connection.
                    connection.send(&streams[10..]);
                }
                2 => site.replicas[1].stop(),
                _ => {}
            }
        }
        assert_eq!(
            site.replicas[1].logged("totals")["forwarded"],
            10 + 2 * moving.len()
        );

        connection.wait_for_reconnection();
        assert!(connection.client.stats().unacknowledged >= 10);
        site.validator.expect_nothing();
        connection.send(&streams[10..]);
        site.validator.expect(&streams[10..]);
        wait_for_outcome(&site, 0, "forwarded", packets.len() - 10 - 2 * moving.len());
        site.validator.expect_nothing();
    });
}

#[test]
fn a_replica_that_dies_loses_its_senders_packets_until_it_is_taken_out() {
    Site::run(|mut site| {
        let [lucky, unlucky] = shares(&site).map(|senders| sender(senders[0]));
        let packets = valid(40);
        let [lucky_early, unlucky_early, lucky_late, lost] =
            [0, 10, 20, 30].map(|at| &packets[at..at + 10]);
        lucky.relay(UDP, lucky_early, &[&site.validator]);
        unlucky.relay(UDP, unlucky_early, &[&site.validator]);

        site.replicas[1].signal(Signal::KILL);
        site.replicas[1].wait();
        unlucky.send(UDP, lost);
        lucky.relay(UDP, lucky_late, &[&site.validator]);
        wait_for("the losses", || {
            (site.undeliverable(1) == lost.len()).then_some(())
        });
        site.validator.expect_nothing();

        site.take_out_second();
        unlucky.relay(UDP, lost, &[&site.validator]);
        // What the dead replica remembered is gone, and the other's memory is not.
        unlucky.relay(UDP, unlucky_early, &[&site.validator]);
        unlucky.send(UDP, lucky_early);
        wait_for_outcome(&site, 0, "duplicate", lucky_early.len());
        site.validator.expect_nothing();
    });
}

#[test]
fn a_quic_connection_dies_with_its_replica_and_the_sender_knows_what_was_lost() {
    Site::run(|mut site| {
        let ([_, unlucky], packets) = (shares(&site), valid(20));
        let (early, lost) = packets.split_at(10);
        let connection = Connection::new(unlucky[0], Duration::from_secs(5));
        connection.send(early);
        site.validator.expect(early);

        site.replicas[1].signal(Signal::KILL);
        site.replicas[1].wait();
        connection.send(lost);
        site.take_out_second();
        connection.wait_for_reconnection();
        // The replica may also have died before acknowledging the early ones.
        assert!(connection.client.stats().unacknowledged >= lost.len() as u64);
        site.validator.expect_nothing();

        connection.send(lost);
        site.validator.expect(lost);
    });
}
