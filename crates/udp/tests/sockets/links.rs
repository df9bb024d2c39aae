//! Links that are narrow, slow or gone, between two network namespaces.

use sigverify_testkit::shell;
use sigverify_udp::{SendOptions, SendStatus, Sender};

use super::*;

const FAR_V4: &str = "10.9.0.2:0";
const FAR_V6: &str = "[fd09::2]:0";

/// Runs `test` at the near end of a link, with a listener on `address` at the far end.
fn across_a_link(address: &str, test: impl FnOnce(Listener) + Send) {
    sigverify_testkit::across_a_link(|| listen(address), test);
}

#[test]
fn the_largest_transactions_cross_a_narrow_link_even_as_it_narrows() {
    for address in [FAR_V4].into_iter().chain(have_ipv6().then_some(FAR_V6)) {
        for io in io_modes() {
            across_a_link(address, move |listener| {
                let mut receiver = receiver(&listener, io);
                let mut sender =
                    Sender::connect(listener.local_addr(), &Default::default()).unwrap();
                let lengths = [4096, 1473, 1472, 1453, 1452, 1400, 215];
                let batch = datagrams(lengths.repeat(3));
                let mut cross = |fallbacks| {
                    let trains = sender.stats().trains;
                    assert_eq!(sender.send(slices(&batch)), [SendStatus::Sent; 21]);
                    expect(&mut receiver, &batch);
                    assert_eq!(sender.stats().gso_fallbacks, fallbacks);
                    sender.stats().trains > trains
                };
                assert!(cross(0));
                shell("ip link set wire mtu 1300");
                cross(1);
                assert!(cross(1), "short datagrams should still use GSO");
            });
        }
    }
}

#[test]
fn a_slow_link_blocks_datagrams_instead_of_losing_them() {
    // First the socket's buffer is the tighter limit, then the device's queue.
    for (send_buffer, queue) in [(8 << 10, "1mb"), (1 << 20, "8kb")] {
        across_a_link(FAR_V4, move |listener| {
            shell(&format!(
                "tc qdisc add dev wire root tbf rate 400kbit burst 4kb limit {queue}"
            ));
            let options = SendOptions {
                gso: false,
                send_buffer,
            };
            let mut sender = Sender::connect(listener.local_addr(), &options).unwrap();
            let batch = datagrams([1000; 40]);
            let (mut rest, mut rounds) = (&batch[..], 0);
            let start = Instant::now();
            while !rest.is_empty() {
                let statuses = sender.send(slices(rest));
                let sent = statuses
                    .iter()
                    .take_while(|&&status| status == SendStatus::Sent)
                    .count();
                assert!(
                    statuses[sent..]
                        .iter()
                        .all(|&status| status == SendStatus::Blocked)
                );
                (rest, rounds) = (&rest[sent..], rounds + 1);
                std::thread::sleep(Duration::from_micros(200));
                assert!(start.elapsed() < DEADLINE);
            }
            assert!(rounds > 1);
            expect(&mut receiver(&listener, Io::Mmsg), &batch);
        });
    }
}

#[test]
fn sends_fail_while_the_route_is_gone_and_resume_after() {
    across_a_link(FAR_V4, |listener| {
        let mut sender = Sender::connect(listener.local_addr(), &Default::default()).unwrap();
        let batch = datagrams([215; 10]);
        shell("ip route add unreachable 10.9.0.2");
        assert_eq!(sender.send(slices(&batch)), [SendStatus::Failed; 10]);
        let error = sender.take_error().unwrap();
        assert_eq!(error.kind(), std::io::ErrorKind::HostUnreachable);

        shell("ip route delete unreachable 10.9.0.2");
        assert_eq!(sender.send(slices(&batch)), [SendStatus::Sent; 10]);
        expect(&mut receiver(&listener, Io::Mmsg), &batch);
        assert_eq!(sender.stats().trains, 1);
    });
}

#[test]
fn a_sender_follows_the_hosts_address_within_two_seconds() {
    let v4 = (FAR_V4, "10.9.0.1/24", "10.9.0.3", "/24");
    let v6 = (FAR_V6, "fd09::1/64", "fd09::3", "/64 nodad");
    for (far, old, new, suffix) in [v4].into_iter().chain(have_ipv6().then_some(v6)) {
        across_a_link(far, move |listener| {
            let mut receiver = receiver(&listener, Io::Mmsg);
            let mut sender = Sender::connect(listener.local_addr(), &Default::default()).unwrap();
            let mut source_after = |pause| {
                std::thread::sleep(Duration::from_millis(pause));
                assert_eq!(sender.send([&b"x"[..]]), [SendStatus::Sent]);
                let source = collect(&mut receiver, 1)[0].source;
                assert_eq!(source, sender.local_addr());
                source
            };
            let first = source_after(0);
            assert_eq!(source_after(600), first, "the port changed for no reason");
            shell(&format!(
                "ip address delete {old} dev wire; ip address add {new}{suffix} dev wire"
            ));
            assert_eq!(source_after(1000).ip().to_string(), new);
        });
    }
}

#[test]
fn a_sender_opened_without_a_route_starts_when_one_appears() {
    for address in [FAR_V4].into_iter().chain(have_ipv6().then_some(FAR_V6)) {
        across_a_link(address, |listener| {
            let (to, batch) = (listener.local_addr(), datagrams([215; 10]));
            shell(&format!("ip route add unreachable {}", to.ip()));
            assert!(Sender::connect(to, &Default::default()).is_err());
            let mut sender = Sender::open(to, &Default::default()).unwrap();
            assert!(sender.check_route().is_err());
            assert_eq!(sender.send(slices(&batch)), [SendStatus::Failed; 10]);
            let error = sender.take_error().unwrap();
            assert_eq!(error.kind(), std::io::ErrorKind::HostUnreachable);

            shell(&format!("ip route delete unreachable {}", to.ip()));
            assert_eq!(sender.send(slices(&batch)), [SendStatus::Sent; 10]);
            expect(&mut receiver(&listener, Io::Mmsg), &batch);
            assert!(sender.check_route().is_ok() && sender.gso());
        });
    }
}
