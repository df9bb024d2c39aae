//! Finding out whether a QUIC server can be reached, without a handshake.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use crate::socket::any_address;

/// No server speaks this version, which RFC 9000 reserves in section 15. So every server
/// answers it with the list of those that it does speak, and keeps no state.
pub(crate) const VERSION: u32 = 0x7a6a_5a4a;

/// A server ignores a shorter first datagram.
const LENGTH: usize = 1200;

/// Sends one datagram to `server`, and waits for the answer.
pub fn ping(server: SocketAddr, timeout: Duration) -> io::Result<()> {
    let socket = UdpSocket::bind((any_address(server), 0))?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(timeout))?;
    // A long header, whose connection IDs are both empty.
    let mut datagram = [0; LENGTH];
    datagram[0] = 0xc0;
    datagram[1..5].copy_from_slice(&VERSION.to_be_bytes());
    socket.send(&datagram)?;
    socket.recv(&mut datagram).map(drop)
}
