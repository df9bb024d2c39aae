//! Binding, inheriting, and the kernel's counters.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::thread;

use sigverify_udp::Sender;

use super::*;

#[test]
fn a_port_in_use_is_named_even_if_its_holder_shares_it_among_its_own_sockets() {
    let group = Listener::bind_group(V4.parse().unwrap(), &Default::default(), 2).unwrap();
    let address = group[0].local_addr();
    for count in [1, 2] {
        let error = Listener::bind_group(address, &Default::default(), count).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::AddrInUse);
        assert!(error.to_string().contains(&address.to_string()), "{error}");
    }
}

#[test]
fn a_group_shares_out_the_senders() {
    let group = Listener::bind_group(V4.parse().unwrap(), &Default::default(), 3).unwrap();
    let clients: Vec<_> = (0..100).map(|_| client(&group[0])).collect();
    for client in &clients {
        client.send(b"x").unwrap();
    }
    let mut receiver = Receiver::new(&group, Io::Mmsg, EventFd::new().unwrap()).unwrap();
    let received = collect(&mut receiver, clients.len());
    for member in 0..group.len() {
        assert!(received.iter().any(|datagram| datagram.listener == member));
    }
}

#[test]
fn every_datagram_is_received_or_counted_as_dropped() {
    let options = ListenOptions { receive_buffer: 0 };
    for io in io_modes() {
        let listener = Listener::bind(V4.parse().unwrap(), &options).unwrap();
        let (mut receiver, client) = (receiver(&listener, io), client(&listener));
        let sent = listener.receive_buffer() as u64 / 500;
        for _ in 0..sent {
            client.send(&[0; 2000]).unwrap();
        }
        assert!(listener.queued_bytes() > 0);

        let (start, mut received) = (Instant::now(), 0);
        let drops = || thread::scope(|scope| scope.spawn(|| listener.drops()).join().unwrap());
        while received + drops() != sent {
            received += take(&mut receiver, 64).len() as u64;
            assert!(start.elapsed() < DEADLINE);
        }
        assert!(received > 0 && drops() > 0);
    }
}

#[test]
fn an_inherited_socket_keeps_its_backlog_and_stops_merging() {
    for io in io_modes() {
        for nonblocking in [false, true] {
            let socket = UdpSocket::bind(V4).unwrap();
            let address = socket.local_addr().unwrap();
            socket.set_nonblocking(nonblocking).unwrap();
            set_option(&socket, libc::SOL_UDP, libc::UDP_GRO);
            socket.send_to(b"early", address).unwrap();

            let listener = Listener::adopt(socket.into(), &Default::default()).unwrap();
            assert_eq!(listener.local_addr(), address);
            let mut receiver = receiver(&listener, io);
            expect(&mut receiver, &[b"early".to_vec()]);

            let segments = datagrams([1000; 10]);
            let mut sender = Sender::connect(address, &Default::default()).unwrap();
            sender.send(slices(&segments));
            expect(&mut receiver, &segments);
        }
    }
}

#[test]
fn only_a_udp_socket_can_be_inherited() {
    let tcp = TcpListener::bind(V4).unwrap().into();
    let file = std::fs::File::open("/dev/null").unwrap().into();
    for descriptor in [tcp, file] {
        let error = Listener::adopt(descriptor, &Default::default()).unwrap_err();
        assert!(error.to_string().contains("not a bound UDP socket"));
    }
}
