//! Sending over loopback.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sigverify_udp::{SendOptions, SendStatus, Sender};

use super::*;

fn sender(listener: &Listener) -> Sender {
    Sender::connect(listener.local_addr(), &Default::default()).unwrap()
}

#[test]
fn any_mix_of_lengths_arrives_byte_for_byte() {
    let mut rng = StdRng::seed_from_u64(1);
    for address in loopbacks() {
        let listener = listen(address);
        let (mut sender, mut receiver) = (sender(&listener), receiver(&listener, Io::Mmsg));
        for _ in 0..100 {
            let longest = [3, 215, 1232, 4096][rng.random_range(0..4)];
            let shortest = [0, longest - 2][rng.random_range(0..2)];
            let count = rng.random_range(0..=(40_000 / longest).min(150));
            let batch = datagrams((0..count).map(|_| rng.random_range(shortest..=longest)));
            assert_eq!(sender.send(slices(&batch)), vec![SendStatus::Sent; count]);
            expect(&mut receiver, &batch);
        }
        assert!(sender.stats().trains > 0);
        assert_eq!(sender.stats().gso_fallbacks, 0);
    }
}

#[test]
fn order_is_kept_on_request_and_without_gso() {
    let listener = listen(V4);
    let plain = SendOptions {
        gso: false,
        ..Default::default()
    };
    let plain = Sender::connect(listener.local_addr(), &plain).unwrap();
    let batch = datagrams([10, 300, 300, 20, 400, 0, 500]);
    for (mut sender, trains) in [(sender(&listener).keeping_order(), 1), (plain, 0)] {
        sender.send(slices(&batch));
        let received = collect(&mut receiver(&listener, Io::Mmsg), batch.len());
        assert!(received.iter().map(|got| &got.bytes).eq(&batch));
        assert_eq!(received[0].source, sender.local_addr());
        assert_eq!(sender.stats().trains, trains);
    }
}

#[test]
fn a_datagram_that_cannot_be_sent_fails_alone() {
    let listener = listen(V4);
    let mut sender = sender(&listener);
    let mut batch = datagrams([100, 70_000, 100]);
    let statuses = sender.send(slices(&batch));
    assert_eq!(
        statuses,
        [SendStatus::Sent, SendStatus::Failed, SendStatus::Sent]
    );
    let error = sender.take_error().unwrap();
    assert_eq!(error.raw_os_error(), Some(libc::EMSGSIZE));
    assert_eq!(sender.stats().icmp_errors, 0);
    batch.remove(1);
    expect(&mut receiver(&listener, Io::Mmsg), &batch);
}

/// Without checksums a socket passes the GSO probe, but the kernel refuses its GSO messages.
#[test]
fn a_refused_message_is_sent_again_without_gso() {
    let listener = listen(V4);
    let (mut sender, mut receiver) = (sender(&listener), receiver(&listener, Io::Mmsg));
    set_option(&sender, libc::SOL_SOCKET, libc::SO_NO_CHECK);
    assert!(sender.gso());
    let batch = datagrams([215; 60]);
    for _ in 0..2 {
        assert_eq!(sender.send(slices(&batch)), [SendStatus::Sent; 60]);
        expect(&mut receiver, &batch);
        assert!(!sender.gso());
        assert_eq!(sender.stats().gso_fallbacks, 1);
    }
}

#[test]
fn a_stale_icmp_error_costs_no_datagram() {
    for address in loopbacks() {
        // A socket that is connected elsewhere holds the port, yet is down for us.
        let socket = UdpSocket::bind(address).unwrap();
        let address = socket.local_addr().unwrap();
        socket.connect(address).unwrap();
        let mut sender = Sender::connect(address, &Default::default()).unwrap();
        let batch = datagrams([900, 800, 700, 600, 500]);
        let start = Instant::now();
        while sender.stats().icmp_errors == 0 {
            assert_eq!(sender.send(slices(&batch)), [SendStatus::Sent; 5]);
            assert!(start.elapsed() < DEADLINE);
        }
        let error = sender.take_error().unwrap();
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionRefused);

        socket.connect(sender.local_addr()).unwrap();
        let listener = Listener::adopt(socket.into(), &Default::default()).unwrap();
        assert_eq!(sender.send(slices(&batch)), [SendStatus::Sent; 5]);
        expect(&mut receiver(&listener, Io::Mmsg), &batch);
    }
}
