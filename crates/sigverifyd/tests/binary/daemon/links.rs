//! Links that are narrow, slow or gone, between network namespaces.

use sigverify_testkit::shell;
use sigverify_traffic::{Profile, Sizes};

use sigverify_harness::*;

/// Runs `test` at 10.9.0.1, with two sockets that are across a 1,500-byte link, `wire`.
fn across_a_link(test: impl FnOnce([Peer; 2]) + Send) {
    sigverify_testkit::across_a_link(|| [(); 2].map(|()| Peer::at("10.9.0.2:0")), test);
}

#[test]
fn the_largest_transactions_cross_a_narrow_link_in_both_directions() {
    let sized = |size, count| {
        generate(
            Profile {
                sizes: Sizes::Uniform(size..=size),
                ..Profile::default()
            },
            count,
        )
    };
    let packets = Vec::from_iter(
        [4096, 1473, 1472, 215]
            .into_iter()
            .flat_map(|size| sized(size, 6)),
    );
    let modes = io_modes();
    across_a_link(move |[client, validator]| {
        for io in modes {
            let daemon = Launch::to(&[&validator])
                .args(&format!("--io {io} --listen 10.9.0.1:0"))
                .start();
            client.relay(daemon.listener(0), &packets, &[&validator]);
            daemon.assert_outcomes(&packets);
        }
    });
}

#[test]
fn a_slow_destination_holds_up_no_other() {
    across_a_link(|[slow, _]| {
        shell("tc qdisc add dev wire root tbf rate 8kbit burst 4kb limit 1mb");
        let (packets, quick) = (valid(600), Peer::new());
        let launch = Launch::to(&[&slow, &quick]).set("udp.send_buffer = '64 KiB'");
        let daemon = launch.set("destinations.memory = '256 KiB'").start();
        Peer::new().relay(daemon.listener(0), &packets, &[&quick]);
        assert!(daemon.metrics().destination(slow.address(), "queue_full") > 0);

        shell("tc qdisc delete dev wire root");
        let metrics = daemon.assert_outcomes(&packets);
        let results =
            ["sent", "queue_full"].map(|result| metrics.destination(slow.address(), result));
        assert_eq!(results.iter().sum::<usize>(), 600);
        assert_eq!(metrics.destination(quick.address(), "sent"), 600);
    });
}

#[test]
fn what_could_not_be_sent_is_counted_and_its_retry_goes_through() {
    across_a_link(|[validator, _]| {
        let (packets, client) = (valid(20), Peer::new());
        let daemon = Launch::to(&[&validator]).start();
        shell("ip route add unreachable 10.9.0.2");
        client.send(daemon.listener(0), &packets);
        let metrics = daemon.settle(20);
        assert_eq!(
            [
                metrics.outcome("send_failed"),
                metrics.destination(validator.address(), "failed")
            ],
            [20, 20]
        );

        shell("ip route delete unreachable 10.9.0.2");
        client.relay(daemon.listener(0), &packets, &[&validator]);
        assert_eq!(daemon.settle(40).outcome("forwarded"), 20);
    });
}

#[test]
fn a_destination_without_a_route_stops_no_start_and_works_once_it_has_one() {
    across_a_link(|[far, _]| {
        let (packets, near, client) = (valid(20), Peer::new(), Peer::new());
        shell("ip route add unreachable 10.9.0.2");
        let alone = Launch::to(&[&far]).start();
        assert_eq!(alone.get("/forwardingz").status, 503);
        let daemon = Launch::to(&[&near, &far]).start();
        client.relay(daemon.listener(0), &packets[..10], &[&near]);
        daemon.settle(10);
        assert_eq!(daemon.get("/forwardingz").status, 200);

        shell("ip route delete unreachable 10.9.0.2");
        assert_eq!(alone.get("/forwardingz").status, 200);
        // The socket looks its route up again twice a second.
        std::thread::sleep(std::time::Duration::from_millis(600));
        client.relay(daemon.listener(0), &packets[10..], &[&near, &far]);
    });
}
