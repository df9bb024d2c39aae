//! The least that any program between two sockets can do. Its latency is the machine's own.

use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use sigverify_udp::Listener;

/// Runs `load`, given the address of a thread on `cpu` that passes datagrams on to `sink`.
pub fn with_relay<T>(
    cpu: usize,
    sink: SocketAddr,
    load: impl FnOnce(SocketAddr) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    // A listener, for the same receive buffer as the daemon has.
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), &Default::default())?;
    let socket = UdpSocket::from(listener.as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(Duration::from_millis(100)))?;

    let running = Arc::new(());
    let needed = Arc::downgrade(&running);
    let relay = thread::spawn(move || {
        sigverify_host::pin(cpu)?;
        let mut buffer = [0; 4096];
        while needed.strong_count() > 0 {
            match socket.recv(&mut buffer) {
                Ok(length) => _ = socket.send_to(&buffer[..length], sink)?,
                Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {}
                Err(error) => return Err(error.into()),
            }
        }
        anyhow::Ok(())
    });
    let result = load(listener.local_addr());
    drop(running);
    relay.join().expect("the relay panicked")?;
    result
}
