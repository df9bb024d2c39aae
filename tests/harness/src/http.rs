//! The least HTTP client, which shares no code with the daemon's server.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::DEADLINE;

pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

/// `None` if no server answers. `version` is `1.0` for a server that would send chunks.
pub fn http_get(address: &str, path: &str, version: &str) -> Option<Response> {
    let (mut stream, mut text) = (TcpStream::connect(address).ok()?, String::new());
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let request = format!("GET {path} HTTP/{version}\r\nHost: test\r\n\r\n");
    stream.write_all(request.as_bytes()).ok()?;
    stream.read_to_string(&mut text).ok()?;
    let (head, body) = text.split_once("\r\n\r\n")?;
    Some(Response {
        status: head[9..12].parse().unwrap(),
        head: head.into(),
        body: body.into(),
    })
}
