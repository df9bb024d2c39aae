//! A mock of a Solana node's JSON-RPC on loopback, as far as the chain rules use it.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::transfer::RECENT_BLOCKHASHES;

const SYSTEM_PROGRAM: [u8; 32] = [0; 32];
const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;
const NODE_UNHEALTHY: i64 = -32005;

/// The lamports that an account without data must keep.
pub const RENT_MINIMUM: u64 = 890_880;

/// The hash of the block at `height` on a `fork`.
pub fn blockhash(fork: u8, height: usize) -> [u8; 32] {
    let mut hash = [fork; 32];
    hash[..8].copy_from_slice(&(height as u64).to_le_bytes());
    hash
}

/// What the mock answers from.
#[derive(Default)]
pub struct NodeState {
    /// The blockhashes of the fork that it is on, oldest first.
    pub blocks: Vec<[u8; 32]>,
    /// How many of the newest are not finalized.
    pub unfinalized: usize,
    /// The slot of the newest.
    pub slot: u64,
    /// Whether the slot advances whenever it is asked for, so that it never looks stale.
    pub advances: bool,
    /// How many more slots the node has received than it has replayed.
    pub slots_behind: u64,
    /// Whether `getHealth` says that it is behind.
    pub is_unhealthy: bool,
    /// Whether it lacks `--full-rpc-api`.
    pub is_minimal: bool,
    /// One more method that it does not serve.
    pub barred: Option<&'static str>,
    /// Its own key.
    pub identity: [u8; 32],
    /// Its cluster.
    pub genesis_hash: [u8; 32],
    /// The length of an epoch.
    pub slots_in_epoch: u64,
    /// The slots of any leader that it is asked about.
    pub leader_slots: Vec<u64>,
    /// It has no schedule for an epoch that starts here or later.
    pub schedule_end: u64,
    /// An HTTP status to answer everything with.
    pub status: Option<u16>,
    /// A JSON-RPC error code to answer everything with.
    pub error: Option<i64>,
    /// The `Retry-After` that goes with either of those.
    pub retry_after: Option<u64>,
    /// A method that gets HTTP status 403.
    pub forbidden: Option<&'static str>,
    /// The most keys that it takes in one call.
    pub max_keys: usize,
    /// How many slots old its replies are, as from a balancer's slow node.
    pub reply_age: usize,
    /// Whether it closes a kept connection when the next request arrives.
    pub closes_connections: bool,
    /// Whether it has discarded the finalized block's list of blockhashes.
    pub lacks_finalized: bool,
    /// How many calls it has had.
    pub calls: usize,
    /// The length of all its replies.
    pub bytes_sent: usize,
    /// When each call came, and its method.
    pub log: Vec<(Instant, String)>,
    /// The owner, the balance and the data of each account.
    pub accounts: HashMap<[u8; 32], ([u8; 32], u64, Vec<u8>)>,
}

impl NodeState {
    /// Adds `count` blocks of `fork`, one in each slot.
    pub fn add_blocks(&mut self, fork: u8, count: usize) {
        let heights = self.blocks.len()..self.blocks.len() + count;
        self.blocks
            .extend(heights.map(|height| blockhash(fork, height)));
        self.slot += count as u64;
    }

    /// The hash of the block that lies `age` blocks below the newest.
    pub fn hash_at_age(&self, age: usize) -> [u8; 32] {
        self.blocks[self.blocks.len() - 1 - age]
    }

    /// Makes `key` a system account with this balance.
    pub fn fund(&mut self, key: [u8; 32], lamports: u64) {
        self.accounts
            .insert(key, (SYSTEM_PROGRAM, lamports, Vec::new()));
    }

    /// Makes `key` a nonce account.
    pub fn set_nonce(&mut self, key: [u8; 32], authority: [u8; 32], value: [u8; 32]) {
        let data = [&[1, 0, 0, 0, 1, 0, 0, 0], &authority[..], &value, &[0; 8]].concat();
        self.accounts
            .insert(key, (SYSTEM_PROGRAM, 2 * RENT_MINIMUM, data));
    }

    fn account(&mut self, key: &Value, options: &Value) -> Value {
        let key = bs58::decode(key.as_str().unwrap()).into_vec().unwrap();
        let is_finalized = options["commitment"] != "processed";
        let account = if key != RECENT_BLOCKHASHES {
            self.accounts.get(&key[..]).cloned()
        } else if is_finalized && self.lacks_finalized {
            None
        } else {
            Some(([1; 32], 1, self.sysvar(is_finalized)))
        };
        json!(account.map(|(owner, lamports, mut data)| {
            let length = options["dataSlice"]["length"].as_u64();
            data.truncate(length.map_or(usize::MAX, |length| length as usize));
            let data = [BASE64_STANDARD.encode(data), "base64".into()];
            json!({"owner": base58(&owner), "lamports": lamports, "data": data})
        }))
    }

    fn sysvar(&mut self, is_finalized: bool) -> Vec<u8> {
        self.slot += u64::from(self.advances);
        let newer = if is_finalized { self.unfinalized } else { 0 };
        let hashes = self
            .blocks
            .iter()
            .rev()
            .skip(newer + self.reply_age)
            .take(150);
        let mut data = (hashes.len() as u64).to_le_bytes().to_vec();
        hashes.for_each(|hash| data.extend([&hash[..], &[0; 8]].concat()));
        data
    }

    fn answer(&mut self, method: &str, params: &Value) -> Result<Value, i64> {
        let age = self.reply_age as u64;
        let at = |slot: u64, value: Value| json!({"context": {"slot": slot - age}, "value": value});
        self.error.map_or(Ok(()), Err)?;
        Ok(match method {
            _ if self.barred == Some(method) => return Err(METHOD_NOT_FOUND),
            "getIdentity" => json!({"identity": base58(&self.identity)}),
            "getGenesisHash" => base58(&self.genesis_hash).into(),
            "getHealth" if self.is_unhealthy => return Err(NODE_UNHEALTHY),
            "getHealth" => "ok".into(),
            "getSlot" => {
                self.slot += u64::from(self.advances);
                (self.slot - age).into()
            }
            "getBalance" => {
                let lamports = self.account(&params[0], &params[1])["lamports"].as_u64();
                at(self.slot, lamports.unwrap_or(0).into())
            }
            "getEpochInfo" => json!({"absoluteSlot": self.slot,
                "slotIndex": self.slot % self.slots_in_epoch, "slotsInEpoch": self.slots_in_epoch}),
            "getLeaderSchedule" => {
                let start = params[0].as_u64().unwrap();
                let indexes = self
                    .leader_slots
                    .iter()
                    .filter_map(|slot| slot.checked_sub(start))
                    .filter(|&index| index < self.slots_in_epoch);
                let schedule =
                    json!({params[1]["identity"].as_str().unwrap(): indexes.collect::<Vec<_>>()});
                json!((start < self.schedule_end).then_some(schedule))
            }
            _ if self.is_minimal => return Err(METHOD_NOT_FOUND),
            "getMaxShredInsertSlot" => (self.slot + self.slots_behind - age).into(),
            "getMinimumBalanceForRentExemption" => RENT_MINIMUM.into(),
            "getMultipleAccounts" => {
                let keys = params[0].as_array().unwrap();
                if keys.len() > self.max_keys {
                    return Err(INVALID_PARAMS);
                }
                let accounts = keys
                    .iter()
                    .map(|key| self.account(key, &params[1]))
                    .collect();
                at(self.slot, accounts)
            }
            _ => return Err(METHOD_NOT_FOUND),
        })
    }
}

/// A running mock. Its threads end with the process.
pub struct Node {
    url: String,
    state: Arc<Mutex<NodeState>>,
}

impl Node {
    /// A healthy node with 1,000 blocks of fork 0, all but 32 of them finalized, and no accounts.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut state = NodeState {
            unfinalized: 32,
            max_keys: 100,
            slots_in_epoch: 432_000,
            schedule_end: u64::MAX,
            ..NodeState::default()
        };
        state.add_blocks(0, 1000);
        let node = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::new(Mutex::new(state)),
        };
        let state = Arc::clone(&node.state);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (mut stream, state) = (BufReader::new(stream), Arc::clone(&state));
                thread::spawn(move || (0..).try_for_each(|n| serve(&mut stream, &state, n > 0)));
            }
        });
        node
    }

    /// Where it listens.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Locks the mock's state. The mock answers nothing while the guard is held.
    pub fn state(&self) -> MutexGuard<'_, NodeState> {
        self.state.lock().unwrap()
    }
}

/// Answers one request, unless the client has gone.
fn serve(stream: &mut BufReader<TcpStream>, state: &Mutex<NodeState>, is_kept: bool) -> Option<()> {
    let head = stream.lines().map_while(Result::ok);
    let length = head.take_while(|line| !line.is_empty()).filter_map(|line| {
        line.to_lowercase()
            .strip_prefix("content-length: ")?
            .parse()
            .ok()
    });
    let mut body = vec![0; length.last()?];
    stream.read_exact(&mut body).ok()?;
    let request: Value = serde_json::from_slice(&body).ok()?;

    let mut state = state.lock().unwrap();
    if is_kept && state.closes_connections {
        return None;
    }
    let method = request["method"].as_str()?;
    state.calls += 1;
    state.log.push((Instant::now(), method.into()));
    let body = match state.answer(method, &request["params"]) {
        Ok(result) => json!({"result": result}).to_string(),
        Err(code) => json!({"error": {"code": code}}).to_string(),
    };
    let forbidden = (state.forbidden == Some(method)).then_some(403);
    let status = state.status.or(forbidden).unwrap_or(200);
    let mut reply = format!("HTTP/1.1 {status} -\r\n");
    if let Some(seconds) = state.retry_after
        && (state.status.is_some() || state.error.is_some())
    {
        reply += &format!("Retry-After: {seconds}\r\n");
    }
    reply += &format!("Content-Length: {}\r\n\r\n{body}", body.len());
    state.bytes_sent += reply.len();
    stream.get_mut().write_all(reply.as_bytes()).ok()
}

fn base58(key: &[u8; 32]) -> String {
    bs58::encode(key).into_string()
}
