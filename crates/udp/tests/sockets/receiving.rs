//! Both ways of receiving must behave alike.

use std::thread;

use sigverify_udp::MAX_DATAGRAM;

use super::*;

#[test]
fn datagrams_of_every_size_arrive_in_order_with_their_source() {
    let sent = datagrams([1, 0, 0, 215, 1232, 4095, 4096, 4097, 60_000, 7]);
    for io in io_modes() {
        for address in loopbacks() {
            let listener = listen(address);
            let (mut receiver, client) = (receiver(&listener, io), client(&listener));
            for bytes in &sent {
                client.send(bytes).unwrap();
            }
            for (got, bytes) in collect(&mut receiver, sent.len()).iter().zip(&sent) {
                assert_eq!(got.bytes, bytes[..bytes.len().min(MAX_DATAGRAM)]);
                assert_eq!(got.oversized, bytes.len() > MAX_DATAGRAM);
                assert_eq!(got.source, client.local_addr().unwrap());
            }
        }
    }
}

#[test]
fn a_dual_stack_socket_reports_ipv4_senders_as_such() {
    if !have_ipv6() {
        return;
    }
    for io in io_modes() {
        let listener = listen("[::ffff:127.0.0.1]:0");
        let client = UdpSocket::bind(V4).unwrap();
        let port = listener.local_addr().port();
        client.send_to(b"x", ("127.0.0.1", port)).unwrap();
        let received = collect(&mut receiver(&listener, io), 1);
        assert_eq!(received[0].source, client.local_addr().unwrap());
    }
}

/// Each wait lets io_uring fill more buffers, and none is handed back until the
/// burst is collected, so its receive ends with ENOBUFS.
#[test]
fn running_out_of_buffers_leaves_no_socket_deaf() {
    for io in io_modes() {
        let listener = listen(V4);
        let (mut receiver, client) = (receiver(&listener, io), client(&listener));
        let burst = datagrams([8; 400]);
        for _ in 0..3 {
            for bytes in &burst {
                client.send(bytes).unwrap();
                receiver.wait(DEADLINE).unwrap();
            }
            assert!(listener.queued_bytes() > 0);
            expect(&mut receiver, &burst);
        }
    }
}

#[test]
fn a_backlog_on_one_socket_does_not_starve_another() {
    for io in io_modes() {
        let listeners = [listen(V4), listen(V4)];
        let mut receiver = Receiver::new(&listeners, io, EventFd::new().unwrap()).unwrap();
        let flooder = client(&listeners[0]);
        for _ in 0..400 {
            flooder.send(b"flood").unwrap();
        }
        client(&listeners[1]).send(b"quiet").unwrap();
        let received: Vec<_> = (0..25).flat_map(|_| collect(&mut receiver, 16)).collect();
        let position = received.iter().position(|got| got.listener == 1).unwrap();
        assert!(position <= 256, "{io:?} took it as number {position}");
        assert_eq!(received[position].bytes, b"quiet");
    }
}

#[test]
fn a_wait_ends_on_a_datagram_or_a_wake_up_and_otherwise_sleeps() {
    for io in io_modes() {
        let (listener, event_fd) = (listen(V4), EventFd::new().unwrap());
        let client = client(&listener);
        let mut receiver = Receiver::new(&[listener], io, event_fd.clone()).unwrap();
        let wake = || event_fd.wake();
        let send = || assert_eq!(client.send(b"x").unwrap(), 1);
        let wakers: [&(dyn Fn() + Sync); 4] = [&wake, &send, &wake, &wake];
        for wake in wakers {
            let start = Instant::now();
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(Duration::from_millis(10));
                    wake();
                });
                receiver.wait(DEADLINE).unwrap();
            });
            assert!(start.elapsed() < DEADLINE);

            let (start, mut waits) = (Instant::now(), 0);
            while start.elapsed() < Duration::from_millis(20) {
                take(&mut receiver, 8);
                receiver.wait(Duration::from_millis(20)).unwrap();
                waits += 1;
            }
            assert!(waits < 5, "{io:?} woke {waits} times for nothing");
        }
    }
}

#[test]
fn stopping_loses_nothing_and_leaves_the_rest_in_the_socket() {
    for io in io_modes() {
        let listener = listen(V4);
        let (mut first, client) = (receiver(&listener, io), client(&listener));
        let sent = datagrams([8; 300]);
        for bytes in &sent[..200] {
            client.send(bytes).unwrap();
        }
        let mut taken = collect(&mut first, 5).len();
        first.stop_intake().unwrap();
        for bytes in &sent[200..] {
            client.send(bytes).unwrap();
        }
        taken += take(&mut first, 1000).len();
        assert!(take(&mut first, 1000).is_empty());
        assert!(taken <= 200);
        expect(&mut receiver(&listener, io), &sent[taken..]);
    }
}

#[test]
fn dropping_the_receiver_lets_go_of_the_socket_at_once() {
    for io in io_modes() {
        let listener = listen(V4);
        let (mut first, client) = (receiver(&listener, io), client(&listener));
        assert!(take(&mut first, 1).is_empty());
        drop(first);
        client.send(b"next").unwrap();
        expect(&mut receiver(&listener, io), &[b"next".to_vec()]);
    }
}
