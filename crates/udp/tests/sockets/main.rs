//! The crate against the real kernel.

mod hosts;
mod links;
mod listening;
mod receiving;
mod sending;

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use rustix::thread::CapabilitySet;
use sigverify_host::EventFd;
use sigverify_testkit::DEADLINE;
use sigverify_udp::{Io, ListenOptions, Listener, Receiver, probe_uring};

const V4: &str = "127.0.0.1:0";
const V6: &str = "[::1]:0";

fn have_uring() -> bool {
    sigverify_testkit::have(probe_uring().is_ok(), "io_uring")
}

fn have_ipv6() -> bool {
    sigverify_testkit::have(UdpSocket::bind(V6).is_ok(), "IPv6 on loopback")
}

/// Root in a container often lacks some.
fn have_capabilities(needed: CapabilitySet) -> bool {
    let held = rustix::thread::capabilities(None).unwrap().effective;
    sigverify_testkit::have(held.contains(needed), &format!("root, with {needed:?}"))
}

fn io_modes() -> Vec<Io> {
    let uring = have_uring().then_some(Io::Uring);
    uring.into_iter().chain([Io::Mmsg]).collect()
}

fn loopbacks() -> Vec<&'static str> {
    [V4].into_iter().chain(have_ipv6().then_some(V6)).collect()
}

/// With the buffer that any user gets on a stock kernel, so that a test that needs
/// more fails everywhere.
fn listen(address: &str) -> Listener {
    let receive_buffer = 212_992;
    Listener::bind(address.parse().unwrap(), &ListenOptions { receive_buffer }).unwrap()
}

fn receiver(listener: &Listener, io: Io) -> Receiver {
    Receiver::new(std::slice::from_ref(listener), io, EventFd::new().unwrap()).unwrap()
}

fn client(listener: &Listener) -> UdpSocket {
    let address = listener.local_addr();
    let socket = UdpSocket::bind((address.ip(), 0)).unwrap();
    socket.connect(address).unwrap();
    socket
}

#[derive(Debug)]
struct Received {
    bytes: Vec<u8>,
    oversized: bool,
    source: SocketAddr,
    listener: usize,
}

/// Takes up to `max` datagrams that are waiting now.
fn take(receiver: &mut Receiver, max: usize) -> Vec<Received> {
    let mut all = Vec::new();
    let count = receiver.receive(max, |datagram| {
        all.push(Received {
            bytes: datagram.bytes.to_vec(),
            oversized: datagram.oversized,
            source: datagram.source,
            listener: datagram.listener,
        });
    });
    assert_eq!(count.unwrap(), all.len());
    assert!(all.len() <= max);
    all
}

/// Waits for exactly `count` datagrams.
fn collect(receiver: &mut Receiver, count: usize) -> Vec<Received> {
    let start = Instant::now();
    let mut all = take(receiver, count);
    while all.len() < count {
        receiver.wait(DEADLINE).unwrap();
        assert!(start.elapsed() < DEADLINE, "got {} of {count}", all.len());
        all.extend(take(receiver, count - all.len()));
    }
    all
}

/// Asserts that exactly `expected` arrives, in any order.
fn expect(receiver: &mut Receiver, expected: &[Vec<u8>]) {
    let received = collect(receiver, expected.len()).into_iter();
    let mut received: Vec<_> = received.map(|datagram| datagram.bytes).collect();
    let mut expected = expected.to_vec();
    received.sort();
    expected.sort();
    assert!(received == expected, "other bytes arrived than were sent");
    assert!(take(receiver, 1).is_empty(), "more arrived than was sent");
}

/// Datagrams of these lengths, with contents that tell them apart.
fn datagrams(lengths: impl IntoIterator<Item = usize>) -> Vec<Vec<u8>> {
    let numbered = (0u32..).zip(lengths);
    numbered
        .map(|(n, length)| n.to_le_bytes().into_iter().cycle().take(length).collect())
        .collect()
}

fn slices(datagrams: &[Vec<u8>]) -> impl Iterator<Item = &[u8]> {
    datagrams.iter().map(Vec::as_slice)
}

fn set_option(socket: &impl std::os::fd::AsFd, level: i32, name: i32) {
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(&socket.as_fd());
    #[allow(unsafe_code)]
    // SAFETY: the pointer and size describe an `int` that outlives the call.
    let result = unsafe { libc::setsockopt(descriptor, level, name, [1i32].as_ptr().cast(), 4) };
    assert_eq!(result, 0);
}
