//! The RPC client, against a server on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use sigverify_stakes::Rpc;

const ACCOUNT: &str = r#"{"nodePubkey":"11111111111111111111111111111111","activatedStake":1}"#;

/// Answers one request with `copies` of `entry` before a good account. The thread gives
/// the request's header lines.
fn serve(entry: String, copies: usize) -> (SocketAddr, JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let mut request = BufReader::new(stream.try_clone().unwrap());
        let lines = request.by_ref().lines().map(Result::unwrap);
        let head = lines.take_while(|line| !line.is_empty()).collect();
        request.read_until(b'}', &mut Vec::new()).unwrap();
        // The client may hang up on a reply that is too long.
        let _ = write!(
            stream,
            "HTTP/1.0 200 OK\r\n\r\n{{\"result\":{{\"current\":["
        );
        let _ = (0..copies).try_for_each(|_| stream.write_all(entry.as_bytes()));
        let _ = write!(stream, "{ACCOUNT}]}}}}");
        head
    });
    (address, server)
}

fn fetch(url: &str) -> Result<usize, String> {
    let stakes = Rpc::new(url, Duration::from_secs(120)).unwrap().fetch();
    stakes
        .map(|stakes| stakes.len())
        .map_err(|error| error.to_string())
}

fn peak_kibibytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let (_, rest) = status.split_once("VmHWM:").unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_user_and_a_password_are_percent_decoded() {
    for (user_info, credentials) in [("a%2Bb:p%40ss", "YStiOnBAc3M="), ("token", "dG9rZW46")] {
        let (address, server) = serve(String::new(), 0);
        assert_eq!(fetch(&format!("http://{user_info}@{address}/")), Ok(1));
        let mut head = server.join().unwrap();
        head.retain(|line| line.starts_with("authorization"));
        assert_eq!(head, [format!("authorization: Basic {credentials}")]);
    }
}

#[test]
fn a_reply_of_tiny_entries_is_not_held_in_memory() {
    let before = peak_kibibytes();
    // Half a million entries, which would take over 30 MiB as a list.
    let (address, _) = serve(r#"["a",1],"#.repeat(1000), 500);
    let error = fetch(&format!("http://{address}")).unwrap_err();
    assert_eq!(error, "the reply has a malformed key");
    assert!(peak_kibibytes() - before < 12 << 10);
}

#[test]
fn an_endless_reply_is_cut_off() {
    let (address, _) = serve(" ".repeat(1 << 16), 1 << 10);
    let error = fetch(&format!("http://{address}")).unwrap_err();
    assert_eq!(error, "the reply is over 16 MiB");
}
