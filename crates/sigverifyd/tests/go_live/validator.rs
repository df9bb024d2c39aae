//! A mock of Agave on loopback: its RPC, its admin socket, and three real QUIC servers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use serde_json::{Value, json};
use sigverify_quic::{Driver, Identity, Limits, Peer, ServerState};
use sigverify_udp::Listener;
use tempfile::TempDir;

use crate::harness::DEADLINE;

pub const FIRST_SLOT: u64 = 1000;

pub fn identity() -> Identity {
    Identity::from_seed([9; 32])
}

#[derive(Default)]
pub struct State {
    /// Its entry in `getClusterNodes`.
    pub node: Value,
    /// The identity of the node that serves the RPC.
    pub rpc_identity: String,
    pub is_dead: bool,
    /// Whether the RPC lacks `--full-rpc-api`.
    pub is_minimal: bool,
    /// What the admin socket says of the RPC.
    pub rpc_address: Option<SocketAddr>,
    pub balance: u64,
    pub leader_slots: Vec<u64>,
    /// It advances whenever it is asked for.
    slot: u64,
    /// The signature of each transaction at the TPU port, and the slot that it came in.
    pub received: Vec<(String, u64)>,
}

impl State {
    fn rpc(&mut self, method: &str, params: &Value) -> Option<Value> {
        let own = identity().to_string();
        Some(match method {
            "getIdentity" => json!({"identity": self.rpc_identity}),
            "getVoteAccounts" => json!({"current": [{"nodePubkey": own, "activatedStake": 7}]}),
            "getBalance" => json!({"value": self.balance}),
            "getEpochInfo" => json!({"absoluteSlot": self.slot, "slotIndex": self.slot - 900}),
            "getLeaderSchedule" if params[1]["identity"] == own => {
                json!({own: Vec::from_iter(self.leader_slots.iter().map(|slot| slot - 900))})
            }
            "getSlot" => {
                self.slot += 4;
                self.slot.into()
            }
            _ if self.is_minimal => return None,
            "getClusterNodes" => json!([{"pubkey": "another"}, self.node]),
            "getLatestBlockhash" => json!({"value": {"blockhash": own}}),
            "getSignatureStatuses" => {
                let found = self.received.iter().find(|(one, _)| params[0][0] == *one);
                let status = |slot| json!({"slot": slot, "confirmationStatus": "confirmed"});
                json!({"value": [found.map(|(_, slot)| status(slot))]})
            }
            _ => return None,
        })
    }
}

pub struct Validator {
    pub tpu: SocketAddr,
    pub forwards: SocketAddr,
    pub quic_votes: SocketAddr,
    pub rpc: SocketAddr,
    pub ledger: TempDir,
    forwards_server: Arc<ServerState>,
    state: Arc<Mutex<State>>,
    _servers: Vec<Driver>,
}

fn limits(unstaked_connections: usize) -> Limits {
    Limits {
        unstaked_connections,
        connections_per_minute: 1000,
        handshake_timeout: DEADLINE,
        ..Limits::default()
    }
}

impl Validator {
    pub fn start() -> Self {
        let bind = |()| Listener::bind(([127, 0, 0, 1], 0).into(), &Default::default()).unwrap();
        let mut listeners = [(); 3].map(bind);
        // Agave's ports are in this order.
        listeners.sort_by_key(Listener::local_addr);
        let [tpu, forwards, quic_votes] = listeners.each_ref().map(Listener::local_addr);
        let http = TcpListener::bind("127.0.0.1:0").unwrap();
        let rpc = http.local_addr().unwrap();
        let state = Arc::new(Mutex::new(State {
            node: json!({
                "pubkey": identity().to_string(), "clientId": "Agave", "gossip": "127.0.0.1:1",
                "tpuQuic": tpu, "tpuForwardsQuic": forwards,
                "tpuVote": format!("127.0.0.1:{}", quic_votes.port() - 1),
            }),
            rpc_identity: identity().to_string(),
            rpc_address: Some(rpc),
            slot: FIRST_SLOT,
            ..State::default()
        }));

        let servers = [10, 0, 10].map(|slots| ServerState::new(&identity(), limits(slots)));
        let serve = |(listener, server): (Listener, &Arc<ServerState>)| {
            let (state, is_tpu) = (Arc::clone(&state), listener.local_addr() == tpu);
            let consumer = move |_: &Peer, bytes: &[u8]| {
                let state = &mut *state.lock().unwrap();
                let arrival = (bs58::encode(&bytes[1..65]).into_string(), state.slot);
                state.received.extend(is_tpu.then_some(arrival));
            };
            Driver::server(listener, Arc::clone(server), consumer).unwrap()
        };
        let _servers = listeners.into_iter().zip(&servers).map(serve).collect();

        let ledger = TempDir::new().unwrap();
        let admin = UnixListener::bind(ledger.path().join("admin.rpc")).unwrap();
        let [for_admin, for_rpc] = [(); 2].map(|()| Arc::clone(&state));
        thread::spawn(move || {
            for stream in admin.incoming().flatten() {
                serve_admin(stream, &for_admin);
            }
        });
        thread::spawn(move || {
            for stream in http.incoming().flatten() {
                serve_rpc(stream, &for_rpc);
            }
        });
        Self {
            tpu,
            forwards,
            quic_votes,
            rpc,
            ledger,
            forwards_server: Arc::clone(&servers[1]),
            state,
            _servers,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Its URL, with a token that must never be printed.
    pub fn url(&self) -> String {
        format!("http://{}/TOKEN", self.rpc)
    }

    pub fn advertise(&self, tpu: impl ToString, forwards: impl ToString) {
        let node = &mut self.state().node;
        node["tpuQuic"] = tpu.to_string().into();
        node["tpuForwardsQuic"] = forwards.to_string().into();
    }

    /// Lets the daemon in at the forwards port, as stake would.
    pub fn open_forwards(&self) {
        self.forwards_server.set_limits(limits(10));
    }
}

fn serve_admin(mut stream: UnixStream, state: &Mutex<State>) -> Option<()> {
    let line = BufReader::new(&stream).lines().next()?.ok()?;
    let request: Value = serde_json::from_str(&line).ok()?;
    let unused = "127.0.0.1:1";
    let result = match request["method"].as_str()? {
        "pid" => json!(std::process::id()),
        "rpcAddress" => json!(state.lock().unwrap().rpc_address),
        "contactInfo" => json!({
            "id": identity().to_string(),
            "gossip": unused, "tvu": unused, "tpu_vote": unused, "serve_repair": unused,
        }),
        method => panic!("setup should only read from the admin socket, but called {method}"),
    };
    writeln!(stream, "{}", json!({"result": result})).ok()
}

fn serve_rpc(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let length = |line: &String| {
        line.to_lowercase()
            .strip_prefix("content-length: ")?
            .parse()
            .ok()
    };
    let body = reader.take(head.iter().find_map(length)?);
    let request: Value = serde_json::from_reader(body).ok()?;
    let mut state = state.lock().ok().filter(|state| !state.is_dead)?;
    let reply = match state.rpc(request["method"].as_str()?, &request["params"]) {
        Some(result) => json!({"result": result}).to_string(),
        None => json!({"error": {"code": -32601, "message": "TOKEN"}}).to_string(),
    };
    let length = reply.len();
    write!(
        stream,
        "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{reply}"
    )
    .ok()
}
