//! A mock of Agave on loopback: its RPC, its admin socket, and three real QUIC servers.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use serde_json::{Value, json};
use sigverify_quic::{Account, Consumer, Driver, Identity, Limits, Peer, ServerState, Stakes};
use sigverify_stakes::{Lamports, Overrides};
use sigverify_udp::Listener;
use tempfile::TempDir;

use sigverify_harness::DEADLINE;

pub const FIRST_SLOT: u64 = 1000;

/// All the stake of the cluster.
pub const STAKE: u64 = 400_000_000_000_000_000;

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
    /// How many more calls the RPC answers with a rate limit.
    pub rate_limited_calls: usize,
    /// What the admin socket says of the RPC.
    pub rpc_address: Option<SocketAddr>,
    pub balance: u64,
    pub leader_slots: Vec<u64>,
    /// It advances whenever it is asked for.
    slot: u64,
    /// The transactions at the TPU and forwards ports.
    pub received: Vec<Arrival>,

    pub start_time: u64,
    pub is_starting: bool,
    /// The process whose flags and sockets pass for its own.
    pub pid: u32,
    pub contact: Value,
    pub overrides: Lamports,
    /// Every call that changed a setting.
    pub changes: Vec<String>,
    /// If set, the admin socket's answer to everything.
    pub garbage: Option<Vec<u8>>,
    /// How often a guard has asked for the start time, which it does in each round.
    pub rounds: usize,
    servers: Vec<Arc<ServerState>>,
    is_forwards_open: bool,
}

/// What serves one of the validator's ports.
struct Port(Arc<Mutex<State>>, u16);

impl Consumer for Port {
    fn take(&mut self, peer: &Peer, _: &Account, bytes: &[u8]) {
        let state = &mut *self.0.lock().unwrap();
        state.received.push(Arrival {
            signature: bs58::encode(&bytes[1..65]).into_string(),
            slot: state.slot,
            peer: peer.key,
            port: self.1,
        });
    }

    fn limits(&self) -> Option<Limits> {
        // A test may hold the lock while it waits for this port.
        self.0.try_lock().ok()?.is_forwards_open.then(|| limits(10))
    }
}

#[derive(Clone, Debug)]
pub struct Arrival {
    pub signature: String,
    pub slot: u64,
    pub peer: [u8; 32],
    pub port: u16,
}

impl State {
    pub fn set_overrides(&mut self, overrides: Lamports) {
        let stakes = Arc::new(Stakes::from_iter(overrides.clone()));
        for server in &self.servers {
            server.set_stakes(Arc::clone(&stakes));
        }
        self.overrides = overrides;
    }

    fn admin(&mut self, method: &str, argument: Option<&str>) -> Option<Value> {
        let started = (!self.is_starting).then_some(());
        match method {
            "startTime" => return Some(json!({"secs_since_epoch": self.start_time})),
            "startProgress" => return Some(started.map_or("LoadingLedger", |()| "Running").into()),
            "pid" => return Some(self.pid.into()),
            "rpcAddress" => return Some(json!(self.rpc_address)),
            "contactInfo" => return started.map(|()| self.contact.clone()),
            "setStakedNodesOverrides" => {
                let text = fs::read_to_string(argument?).ok()?;
                self.set_overrides(Overrides::parse(&text).ok()?.lamports);
            }
            "setPublicTpuAddress" => self.node["tpuQuic"] = started.and(argument)?.into(),
            "setPublicTpuForwardsAddress" => {
                self.node["tpuForwardsQuic"] = started.and(argument)?.into();
            }
            _ => return None,
        }
        self.changes.push(method.into());
        Some(Value::Null)
    }

    fn rpc(&mut self, method: &str, params: &Value) -> Option<Value> {
        let own = identity().to_string();
        Some(match method {
            "getIdentity" => json!({"identity": self.rpc_identity}),
            "getVoteAccounts" => json!({"current": [{"nodePubkey": own, "activatedStake": STAKE}]}),
            "getVersion" => json!({"solana-core": self.node["version"]}),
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
            "getRecentPerformanceSamples" => json!([{"numSlots": 300, "samplePeriodSecs": 60}]),
            "getLatestBlockhash" => json!({"value": {"blockhash": own}}),
            "getSignatureStatuses" => {
                let found = self
                    .received
                    .iter()
                    .find(|one| params[0][0] == one.signature);
                let status = |slot| json!({"slot": slot, "confirmationStatus": "confirmed"});
                json!({"value": [found.map(|one| status(one.slot))]})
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
    state: Arc<Mutex<State>>,
    pub servers: Vec<Driver>,
    /// The process that stands in for its command line.
    process: Option<Child>,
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
        Self::at(Ipv4Addr::LOCALHOST, [0; 3])
    }

    /// `ports` are those for the TPU, forwards and QUIC votes.
    pub fn at(ip: Ipv4Addr, ports: [u16; 3]) -> Self {
        let bind = |port| Listener::bind((ip, port).into(), &Default::default()).unwrap();
        let mut listeners = ports.map(bind);
        // Agave's ports are in this order.
        listeners.sort_by_key(Listener::local_addr);
        let [tpu, forwards, quic_votes] = listeners.each_ref().map(Listener::local_addr);
        let http = TcpListener::bind("127.0.0.1:0").unwrap();
        let rpc = http.local_addr().unwrap();
        let servers = [10, 0, 10].map(|slots| ServerState::new(&identity(), limits(slots)));
        let (unused, votes) = (format!("{ip}:1"), format!("{ip}:{}", quic_votes.port() - 1));
        let state = Arc::new(Mutex::new(State {
            node: json!({
                "pubkey": identity().to_string(), "clientId": "Agave", "version": "4.2.2",
                "gossip": unused, "tpuQuic": tpu, "tpuForwardsQuic": forwards, "tpuVote": votes,
            }),
            contact: json!({
                "id": identity().to_string(),
                "gossip": unused, "tvu": unused, "tpu_vote": votes, "serve_repair": unused,
            }),
            rpc_identity: identity().to_string(),
            rpc_address: Some(rpc),
            slot: FIRST_SLOT,
            pid: std::process::id(),
            servers: servers.to_vec(),
            ..State::default()
        }));

        let serve = |(listener, server): (Listener, &Arc<ServerState>)| {
            let consumer = Port(Arc::clone(&state), listener.local_addr().port());
            Driver::server(listener, Arc::clone(server), consumer).unwrap()
        };
        let drivers = listeners.into_iter().zip(&servers).map(serve).collect();

        let ledger = TempDir::new().unwrap();
        let socket = ledger.path().join("admin.rpc");
        let admin = UnixListener::bind(&socket).unwrap();
        fs::set_permissions(socket, Permissions::from_mode(0o600)).unwrap();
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
            state,
            servers: drivers,
            process: None,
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

    /// The TPU address, and the forwards address.
    pub fn advertised(&self) -> [SocketAddr; 2] {
        let node = &self.state().node;
        ["tpuQuic", "tpuForwardsQuic"].map(|key| node[key].as_str().unwrap().parse().unwrap())
    }

    /// Makes it seem to have been started in its ledger folder, with these flags.
    pub fn set_flags(&mut self, flags: &str) {
        let mut process = Command::new("sh");
        // The shell ends when its input is closed.
        process
            .args(["-c", "echo; read -r _"])
            .args(flags.split(' '));
        process.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = process.current_dir(&self.ledger).spawn().unwrap();
        process
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .unwrap();
        self.state().pid = process.id();
        self.process = Some(process);
    }

    /// Forgets what the admin socket has set, and says that it is starting.
    pub fn restart(&self) {
        self.advertise(self.tpu, self.forwards);
        let mut state = self.state();
        state.start_time += 1;
        state.is_starting = true;
        state.set_overrides(Lamports::new());
    }

    /// Lets the daemon in at the forwards port, as stake would.
    pub fn open_forwards(&self) {
        self.state.lock().unwrap().is_forwards_open = true;
    }
}

fn serve_admin(mut stream: UnixStream, state: &Mutex<State>) -> Option<()> {
    let line = BufReader::new(&stream).lines().next()?.ok()?;
    let request: Value = serde_json::from_str(&line).ok()?;
    let mut state = state.lock().unwrap();
    let method = request["method"].as_str()?;
    state.rounds += usize::from(method == "startTime");
    let reply = state.garbage.clone().unwrap_or_else(|| {
        let reply = match state.admin(method, request["params"][0].as_str()) {
            Some(result) => json!({"result": result}),
            None => json!({"error": {"message": "Retry once validator start up is complete"}}),
        };
        format!("{reply}\n").into_bytes()
    });
    drop(state);
    stream.write_all(&reply).ok()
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
        _ if state.rate_limited_calls > 0 => {
            state.rate_limited_calls -= 1;
            json!({"error": {"code": 429}}).to_string()
        }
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
