//! The RPC client, against a server on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::{Value, json};
use sigverify_stakes::{Refusal, Rpc};
use sigverify_testkit::{DEADLINE, Node, wait_for};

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

fn slot(rpc: &Rpc) -> Result<u64, Option<Refusal>> {
    let result = rpc.call("getSlot", json!([]));
    result.map_err(|error| error.downcast().ok())
}

#[test]
fn no_client_of_an_endpoint_calls_inside_retry_after_and_a_patient_one_waits() {
    for (status, error) in [(Some(429), None), (None, Some(429)), (Some(503), None)] {
        let node = Node::start();
        let [first, second] = [(); 2].map(|()| Rpc::new(node.url(), DEADLINE).unwrap());
        let mut state = node.state();
        (state.status, state.error, state.retry_after) = (status, error, Some(2));
        drop(state);
        assert_eq!(slot(&first), Err(Some(Refusal::RateLimited)));
        node.state().status = None;
        node.state().error = None;
        thread::scope(|scope| {
            scope.spawn(|| wait_for("an answer", || slot(&second).ok()));
            assert_eq!(slot(&first.patient(DEADLINE)), Ok(1000));
        });
        let log = &node.state().log;
        assert!(log.len() == 3 && log[1].0 - log[0].0 >= Duration::from_secs(2));
    }
}

#[test]
fn a_patient_client_gives_up_at_once_if_the_wait_is_too_long() {
    let node = Node::start();
    node.state().status = Some(429);
    node.state().retry_after = Some(86_400);
    let rpc = Rpc::new(node.url(), DEADLINE).unwrap().patient(DEADLINE);
    assert_eq!(slot(&rpc), Err(Some(Refusal::RateLimited)));
    assert_eq!(node.state().calls, 1);
}

#[test]
fn a_limit_on_keys_is_learnt_from_refusals_and_not_from_outages() {
    let node = Node::start();
    let rpc = Rpc::new(node.url(), DEADLINE).unwrap();
    let look_up = |_| {
        rpc.accounts::<Value>(&vec![[1; 32]; rpc.max_keys()], json!({}))
            .is_ok()
    };
    node.state().status = Some(503);
    assert_eq!((look_up(0), rpc.max_keys()), (false, 100));
    node.state().status = None;
    node.state().max_keys = 5;
    let results: Vec<_> = (0..12).map(look_up).collect();
    assert_eq!((&results[8..], rpc.max_keys()), (&[true; 4][..], 5));
}
