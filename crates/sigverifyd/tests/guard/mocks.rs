//! Agave's admin socket and RPC, and the daemon's metrics port, as far as the guard uses them.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use serde_json::{Value, json};
use sigverify_stakes::{Lamports, parse_overrides};
use tempfile::TempDir;

use crate::{OWN, base58};

pub const DAEMON_KEY: [u8; 32] = [1; 32];

#[derive(Default)]
pub struct State {
    pub start_time: u64,
    pub is_starting: bool,
    pub pid: u32,
    pub advertised: [String; 2],
    pub overrides: Lamports,
    /// Every call that changed a setting.
    pub changes: Vec<String>,
    /// If set, the admin socket's answer to everything.
    pub garbage: Option<Vec<u8>>,

    pub daemon_key: [u8; 32],
    pub daemon_is_cut_off: bool,
    pub daemon_feeds_vote_port: bool,
    /// How often the daemon has been asked whether it forwards.
    pub rounds: usize,
}

impl State {
    pub fn restart_validator(&mut self) {
        self.start_time += 1;
        self.advertised = OWN.map(String::from);
        self.overrides.clear();
    }

    fn admin(&mut self, request: &Value, http: SocketAddr) -> Option<Value> {
        let (method, argument) = (request["method"].as_str()?, request["params"][0].as_str());
        let started = (!self.is_starting).then_some(());
        match method {
            "startTime" => return Some(json!({"secs_since_epoch": self.start_time})),
            "startProgress" => return Some(started.map_or("LoadingLedger", |()| "Running").into()),
            "pid" => return Some(self.pid.into()),
            "rpcAddress" => return Some(json!(http)),
            "contactInfo" => {
                return started.map(|()| {
                    json!({"id": "self", "gossip": "192.0.2.1:8001", "tvu": "192.0.2.1:8008",
                        "tpu_vote": "192.0.2.1:8011", "serve_repair": "192.0.2.1:8012"})
                });
            }
            "setStakedNodesOverrides" => {
                self.overrides = parse_overrides(&fs::read_to_string(argument?).ok()?).ok()?;
            }
            "setPublicTpuAddress" => self.advertised[0] = started.and(argument)?.into(),
            "setPublicTpuForwardsAddress" => self.advertised[1] = started.and(argument)?.into(),
            _ => return None,
        }
        self.changes.push(method.into());
        Some(Value::Null)
    }

    fn http(&mut self, path: &str) -> (u16, String) {
        self.rounds += usize::from(path == "/forwardingz");
        let [tpu, forwards] = &self.advertised;
        match path {
            "/forwardingz" if self.daemon_is_cut_off => (503, "no connection\x1b[2J".into()),
            "/metrics" => (
                200,
                format!(
                    "sigverify_uptime_seconds 1\n\
                     sigverify_identity_info{{public_key=\"{0}\"}} 1\n\
                     sigverify_quic_handshakes{{listener=\"quic://0.0.0.0:9009\"}} 0\n\
                     sigverify_quic_handshakes{{listener=\"quic://[::]:9010\"}} 0\n\
                     sigverify_destination_connections{{destination=\"quic://192.0.2.1:8009\"}} {1}\n\
                     sigverify_destination_connections{{destination=\"quic://192.0.2.1:{2}\"}} {1}\n",
                    base58(self.daemon_key),
                    u8::from(!self.daemon_is_cut_off),
                    if self.daemon_feeds_vote_port {
                        8011
                    } else {
                        8010
                    }
                ),
            ),
            "/" => {
                let node = json!({"pubkey": "self", "tpuQuic": tpu, "tpuForwardsQuic": forwards});
                (
                    200,
                    json!({"result": [{"pubkey": "another"}, node]}).to_string(),
                )
            }
            _ => (200, "ok".into()),
        }
    }
}

/// They start as a running validator and a daemon that forwards.
pub struct Mocks {
    /// The validator's ledger.
    pub folder: TempDir,
    /// The daemon's metrics and the validator's RPC.
    pub http: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Mocks {
    pub fn start() -> Self {
        let mut state = State {
            daemon_key: DAEMON_KEY,
            pid: std::process::id(),
            ..State::default()
        };
        state.restart_validator();
        let (folder, state) = (TempDir::new().unwrap(), Arc::new(Mutex::new(state)));
        let socket = folder.path().join("admin.rpc");
        let admin = UnixListener::bind(&socket).unwrap();
        fs::set_permissions(socket, Permissions::from_mode(0o600)).unwrap();
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let http = server.local_addr().unwrap();
        let shared = [(); 2].map(|()| Arc::clone(&state));
        let [for_admin, for_http] = shared;
        thread::spawn(move || {
            for stream in admin.incoming().flatten() {
                serve_admin(stream, &for_admin, http);
            }
        });
        thread::spawn(move || {
            for stream in server.incoming().flatten() {
                serve_http(stream, &for_http);
            }
        });
        Self {
            folder,
            http,
            state,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn serve_admin(mut stream: UnixStream, state: &Mutex<State>, http: SocketAddr) -> Option<()> {
    let request = serde_json::from_str(&BufReader::new(&stream).lines().next()?.ok()?).ok()?;
    let mut state = state.lock().unwrap();
    let reply = state.garbage.clone().unwrap_or_else(|| {
        let reply = match state.admin(&request, http) {
            Some(result) => json!({"result": result}),
            None => json!({"error": {"message": "Retry once validator start up is complete"}}),
        };
        format!("{reply}\n").into_bytes()
    });
    drop(state);
    stream.write_all(&reply).ok()
}

fn serve_http(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(stream.try_clone().ok()?);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let (status, body) = state.lock().unwrap().http(head.first()?.split(' ').nth(1)?);
    let length = body.len();
    write!(
        stream,
        "HTTP/1.1 {status} X\r\nContent-Length: {length}\r\n\r\n{body}"
    )
    .ok()?;
    // Closing with an unread request body would reset the connection.
    reader.read_to_end(&mut Vec::new()).ok().map(drop)
}
