//! The validator's JSON-RPC, over HTTP and over its admin socket.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::{Value, json};
use sigverify_testkit::DEADLINE;
use solana_keypair::{Address, Signature};

use crate::HOST;

pub const PORT: u16 = 8899;

/// The result of a call, or `None` if the validator is not ready for it.
pub fn call(method: &str, params: Value) -> Option<Value> {
    call_at(HOST, method, params)
}

pub fn call_at(host: Ipv4Addr, method: &str, params: Value) -> Option<Value> {
    let body = request(method, params);
    let mut stream = TcpStream::connect((host, PORT)).ok()?;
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

/// A blockhash is written in base58 like an address.
pub fn latest_blockhash(host: Ipv4Addr) -> Option<Address> {
    let latest = call_at(
        host,
        "getLatestBlockhash",
        json!([{"commitment": "confirmed"}]),
    )?;
    latest["value"]["blockhash"].as_str()?.parse().ok()
}

/// The name that the RPC knows a transaction by.
pub fn signature(transaction: &[u8]) -> String {
    Signature::try_from(&transaction[1..65])
        .unwrap()
        .to_string()
}

/// Looks each signature up. None of those that are in a block may have failed.
pub fn statuses(host: Ipv4Addr, signatures: &[String]) -> Vec<Value> {
    let mut statuses = Vec::new();
    for chunk in signatures.chunks(256) {
        let reply = call_at(host, "getSignatureStatuses", json!([chunk]));
        statuses.extend_from_slice(
            reply.expect("the RPC should answer")["value"]
                .as_array()
                .unwrap(),
        );
    }
    for status in &statuses {
        assert!(status["err"].is_null(), "a transfer failed: {status}");
    }
    statuses
}

/// The commitment of each that is in a block.
pub fn commitments(signatures: &[String]) -> Vec<Option<String>> {
    let commitment = |status: &Value| status["confirmationStatus"].as_str().map(String::from);
    statuses(HOST, signatures).iter().map(commitment).collect()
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
