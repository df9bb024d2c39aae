//! Finding out whether io_uring works here, and why not.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};
use std::{fmt, io};

use sigverify_host::EventFd;

use crate::sys::uring::UringReceiver;
use crate::{ListenOptions, Listener};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Why io_uring can't be used. Its text names the likely causes and their fixes.
#[derive(Debug)]
pub struct UringUnavailable(pub(crate) io::Error);

impl fmt::Display for UringUnavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = match self.0.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => {
                "; it is barred either by a seccomp filter, such as Docker's default profile \
                 (allow io_uring_setup, io_uring_enter and io_uring_register), or by the sysctl \
                 kernel.io_uring_disabled (set it to 0)"
            }
            Some(libc::ENOSYS) => "; the kernel was built without it, or a seccomp filter hides it",
            Some(libc::ENOMEM) => {
                "; the locked-memory limit is probably too low (raise `ulimit -l`, or \
                 LimitMEMLOCK= in a systemd unit, to 8M)"
            }
            Some(libc::EINVAL | libc::EOPNOTSUPP) => {
                "; multishot receiving with deferred task work needs Linux 6.1 or later"
            }
            _ => "",
        };
        write!(f, "io_uring is not available: {}{advice}", self.0)
    }
}

impl std::error::Error for UringUnavailable {}

/// Receives a datagram over loopback exactly as a [`Receiver`](crate::Receiver)
/// would. Version numbers and opcode lists don't tell whether that works.
pub fn probe_uring() -> Result<(), UringUnavailable> {
    receive_one().map_err(UringUnavailable)
}

fn receive_one() -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.send_to(b"probe", socket.local_addr()?)?;
    let listener = Listener::adopt(socket.into(), &ListenOptions { receive_buffer: 0 })?;
    let mut receiver = UringReceiver::new(&[listener.shared()], &EventFd::new()?)?;
    let start = Instant::now();
    while receiver.receive(1, |_| ())? == 0 {
        if start.elapsed() > TIMEOUT {
            let message = "a test datagram sent over loopback did not arrive";
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        receiver.wait(TIMEOUT)?;
    }
    Ok(())
}
