//! The validator's JSON-RPC, over HTTP and over its admin socket.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::{Value, json};
use sigverify_testkit::DEADLINE;

use crate::HOST;

pub const PORT: u16 = 8899;

/// The result of a call, or `None` if the validator is not ready for it.
pub fn call(method: &str, params: Value) -> Option<Value> {
    let body = request(method, params);
    let mut stream = TcpStream::connect((HOST, PORT)).ok()?;
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let head = format!(
        "POST / HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}",
        body.len()
    );
    stream
        .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
        .ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    result(reply.split_once("\r\n\r\n")?.1)
}

/// The same, on the admin socket in `ledger`.
pub fn admin(ledger: &Path, method: &str, params: Value) -> Option<Value> {
    let mut stream = UnixStream::connect(ledger.join("admin.rpc")).ok()?;
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(request(method, params).as_bytes()).ok()?;
    result(&BufReader::new(stream).lines().next()?.ok()?)
}

/// Looks each signature up, and returns the commitment of those that succeeded.
pub fn commitments(signatures: &[String]) -> Vec<Option<String>> {
    let mut commitments = Vec::new();
    for chunk in signatures.chunks(256) {
        let statuses = call("getSignatureStatuses", json!([chunk])).expect("the RPC should answer");
        commitments.extend(statuses["value"].as_array().unwrap().iter().map(|status| {
            assert!(status["err"].is_null(), "a transfer failed: {status}");
            status["confirmationStatus"].as_str().map(String::from)
        }));
    }
    commitments
}

fn request(method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string()
}

fn result(reply: &str) -> Option<Value> {
    Some(
        serde_json::from_str::<Value>(reply)
            .ok()?
            .get_mut("result")?
            .take(),
    )
}
