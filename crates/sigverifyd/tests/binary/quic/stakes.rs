//! Stakes from a mock RPC endpoint and from a file.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::peers::{Sender, identity, listening};
use sigverify_harness::{Daemon, Launch, Peer, valid, wait_for};

/// An HTTP status and a body, or no answer at all.
type Answer = Option<(u16, String)>;

struct Endpoint {
    url: String,
    answer: Arc<Mutex<Answer>>,
}

impl Endpoint {
    fn new(tls: Option<Arc<ServerConfig>>, answer: Answer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!(
            "{scheme}://{}/TOKEN?key=TOKEN",
            listener.local_addr().unwrap()
        );
        let answer = Arc::new(Mutex::new(answer));
        let current = Arc::clone(&answer);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let answer = current.lock().unwrap().clone();
                // The daemon may hang up, or distrust us.
                let _ = match tls.clone().map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(tls) => serve(StreamOwned::new(tls, stream), answer),
                    None => serve(stream, answer),
                };
            }
        });
        Self { url, answer }
    }

    fn launch(&self) -> Launch {
        listening(Launch::to(&[&Peer::new()]))
            .args("--log-level trace")
            .set(&format!("stakes.rpc = '{}'", self.url))
            .set("stakes.interval = '100ms'")
    }
}

fn serve(stream: impl Read + Write, answer: Answer) -> io::Result<()> {
    let (mut stream, mut request) = (BufReader::new(stream), Vec::new());
    stream.read_until(b'}', &mut request)?;
    let request = String::from_utf8_lossy(&request);
    let is_right =
        request.starts_with("POST /TOKEN?key=TOKEN ") && request.contains("getVoteAccounts");
    let Some((status, body)) = answer.filter(|_| is_right) else {
        return io::copy(&mut stream, &mut io::sink()).map(drop);
    };
    let head = format!("HTTP/1.1 {status} TOKEN\r\nContent-Length: {}", body.len());
    write!(stream.get_mut(), "{head}\r\n\r\n{body}")?;
    stream.get_mut().flush()
}

fn vote_accounts(keys: &[u8]) -> Answer {
    let account =
        |&key: &u8| json!({"nodePubkey": identity(key).to_string(), "activatedStake": 1000});
    let current = Value::from_iter(keys.iter().map(account));
    let reply =
        json!({"jsonrpc": "2.0", "id": 1, "result": {"current": current, "delinquent": []}});
    Some((200, reply.to_string()))
}

fn wait_for_count(daemon: &Daemon, name: &str, labels: &[&str], expected: usize) {
    wait_for(name, || {
        (daemon.metrics().labelled(name, labels) == expected).then_some(())
    });
}

fn wait_for_cause(daemon: &Daemon, cause: &str) {
    wait_for(cause, || {
        let entries = daemon.entries("cannot read the stakes");
        entries
            .into_iter()
            .find(|entry| entry["cause"].as_str().unwrap().contains(cause))
    });
}

#[test]
fn the_last_good_answer_outlasts_every_failure_and_the_token_stays_secret() {
    let endpoint = Endpoint::new(None, vote_accounts(&[1, 2]));
    let mut daemon = endpoint.launch().set("stakes.timeout = '1s'").start();
    let sender = Sender::new(daemon.listener(0), 1);
    wait_for_count(&daemon, "quic_connections", &["staked"], 1);

    let error = json!({"error": {"code": -32005, "message": "TOKEN"}}).to_string();
    for (answer, cause) in [
        (Some((503, "TOKEN".into())), "503"),
        (Some((200, error)), "-32005"),
        (Some((200, String::new())), "not a result"),
        (vote_accounts(&[]), "no stake"),
        (None, "no answer in time"),
    ] {
        *endpoint.answer.lock().unwrap() = answer;
        wait_for_cause(&daemon, cause);
        assert_eq!(daemon.metrics().count("staked_peers"), 2);
    }
    sender.send(&valid(1));
    wait_for_count(&daemon, "quic_streams_total", &["staked"], 1);

    *endpoint.answer.lock().unwrap() = vote_accounts(&[2]);
    wait_for_count(&daemon, "quic_connections", &["unstaked"], 1);
    assert!(!daemon.get("/metrics").body.contains("TOKEN"));
    daemon.stop();
    assert!(!daemon.log().concat().contains("TOKEN"));
}

#[test]
fn overrides_win_and_are_read_again_and_the_daemons_own_entry_is_left_out() {
    let folder = TempDir::new().unwrap();
    let (file, own) = (
        folder.path().join("overrides.yml"),
        folder.path().join("own.json"),
    );
    identity(9).create(&own).unwrap();
    let write = |stakes: &[(u8, u64)]| {
        let line = |&(key, stake): &(u8, u64)| format!("  {}: {stake}\n", identity(key));
        let lines = String::from_iter(stakes.iter().map(line));
        fs::write(
            folder.path().join("new"),
            format!("staked_map_id:\n{lines}"),
        )
        .unwrap();
        fs::rename(folder.path().join("new"), &file).unwrap();
    };
    write(&[(1, 0), (9, u64::MAX)]);
    let endpoint = Endpoint::new(None, vote_accounts(&[1, 2, 9]));
    let flags = format!(
        "--stake-overrides {} --identity {}",
        file.display(),
        own.display()
    );
    let daemon = endpoint.launch().args(&flags).start();
    daemon.logged("is a validator's key");
    wait_for_count(&daemon, "staked_peers", &[], 1);
    write(&[(3, 500)]);
    wait_for_count(&daemon, "staked_peers", &[], 3);
    fs::remove_file(&file).unwrap();
    wait_for_cause(&daemon, "overrides.yml");
    assert_eq!(daemon.metrics().count("staked_peers"), 3);
}

#[test]
fn https_needs_a_trusted_certificate() {
    let make = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (real, other, folder) = (make(), make(), TempDir::new().unwrap());
    #[allow(deprecated, reason = "ring is the only provider here")]
    let tls = ServerConfig::builder().with_no_client_auth();
    let key = real.signing_key.serialize_der().try_into().unwrap();
    let tls = tls.with_single_cert(vec![real.cert.der().clone()], key);
    let endpoint = Endpoint::new(Some(tls.unwrap().into()), vote_accounts(&[1]));
    let trusting = |certificate: &rcgen::Certificate| {
        let file = folder.path().join("authority.pem");
        fs::write(&file, certificate.pem()).unwrap();
        let (mut command, _settings) = endpoint.launch().command();
        command
            .env("SSL_CERT_FILE", file)
            .env_remove("SSL_CERT_DIR");
        Daemon::spawn(command)
    };
    wait_for_count(&trusting(&real.cert), "staked_peers", &[], 1);
    let daemon = trusting(&other.cert);
    wait_for_cause(&daemon, "certificate");
    assert_eq!(daemon.metrics().count("staked_peers"), 0);
}

#[test]
fn a_route_can_send_unstaked_senders_elsewhere() {
    let (folder, tpu, forwards) = (TempDir::new().unwrap(), Peer::new(), Peer::new());
    let file = folder.path().join("overrides.yml");
    fs::write(&file, format!("staked_map_id:\n  {}: 1\n", identity(1))).unwrap();
    let route = format!(
        "route = [{{ listen = 'quic://127.0.0.1:0', forward = ['{}'], forward_unstaked = ['{}'] }}]",
        tpu.address(),
        forwards.address()
    );
    let daemon = listening(Launch::to(&[&tpu, &forwards]))
        .args(&format!("--stake-overrides {}", file.display()))
        .set(&route)
        .start();
    let packets = valid(10);
    let (staked, unstaked) = packets.split_at(4);
    let senders = [1, 2].map(|key| Sender::new(daemon.listener(0), key));
    senders[1].send(unstaked);
    forwards.expect(unstaked);
    senders[0].send(staked);
    tpu.expect(staked);
    // The validator passes on what a staked peer brings, even if a stranger brought it first.
    senders[0].send(unstaked);
    tpu.expect(unstaked);
    let metrics = daemon.settle(16);
    assert_eq!(metrics.labelled("destination_packets_total", &["sent"]), 16);
}
