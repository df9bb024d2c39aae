//! Four kinds of real sender, which stay connected, and send each transfer once at a steady rate.
//!
//! A fifth is the control. It is on the validator's own host, so it never meets the daemon, and
//! shows what the cluster loses by itself, as when a busy machine makes it abandon a block.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sigverify_agave_quic::NextClient;
use sigverify_testkit::wait_for;
use solana_connection_cache::connection_cache::NewConnectionConfig;
use solana_keypair::Keypair;
use solana_quic_client::{QuicConfig, QuicConnectionManager, QuicPool};
use solana_rpc_client::nonblocking::rpc_client::RpcClient;
use solana_tpu_client::nonblocking::tpu_client::TpuClient;
use solana_tpu_client::tpu_client::{MAX_FANOUT_SLOTS, TpuClientConfig};
use tokio::runtime::{Handle, Runtime};
use tokio::task::spawn_blocking;
use tokio::time::{MissedTickBehavior, interval};

use super::{Cluster, GATEWAY, OTHER, ask, landing_slots, recent_blockhash, set_identity};
use crate::payments::payment;
use crate::{clients, rpc};

/// Each sender's name, and the address that it sends from.
const SENDERS: [(&str, Ipv4Addr); 5] = [
    ("TpuClient", GATEWAY),
    ("tpu-client-next", Ipv4Addr::new(10, 9, 1, 1)),
    ("sendTransaction", OTHER),
    ("forwarding peer", Ipv4Addr::new(10, 9, 1, 2)),
    ("control", Ipv4Addr::LOCALHOST),
];

/// The place of the control among them.
pub const CONTROL: usize = 4;

/// The time between two transfers of one sender.
pub const PERIOD: Duration = Duration::from_millis(100);

/// The batches that may wait for a connection, as in Agave's own RPC service.
const QUEUE: usize = 64;

/// For each sender, the time in which it sends as many transfers as it has lost.
pub type Losses = [(&'static str, Duration); SENDERS.len()];

/// They send until this is dropped.
pub struct Senders<'a> {
    cluster: &'a Cluster,
    shared: Arc<Mutex<Shared>>,
    runtime: Runtime,
}

#[derive(Default)]
struct Shared {
    clients: Option<Arc<Clients>>,
    blockhash: [u8; 32],
    /// One transfer for each sender in turn.
    sent: Vec<Vec<u8>>,
}

struct Clients {
    classic: TpuClient<QuicPool, QuicConnectionManager, QuicConfig>,
    next: NextClient,
    peer: NextClient,
    control: NextClient,
}

impl<'a> Senders<'a> {
    /// Returns once all of them land transfers.
    pub fn start(cluster: &'a Cluster) -> Self {
        let senders = Self {
            cluster,
            shared: Arc::default(),
            runtime: clients::runtime(),
        };
        senders.shared.lock().unwrap().blockhash = recent_blockhash();
        senders.connect();
        let shared = Arc::clone(&senders.shared);
        senders.runtime.spawn(send(shared, cluster.faucet()));
        senders.wait_until_landing();
        senders
    }

    fn connect(&self) {
        let clients = self.runtime.block_on(Clients::new(self.cluster));
        self.shared.lock().unwrap().clients = Some(Arc::new(clients));
    }

    /// Makes all of them give up their connections and make new ones.
    pub fn reconnect(&self) {
        self.connect();
        // A validator replaces its clients whenever it is given an identity, even its own.
        set_identity(&self.cluster.other, "identity-1.json");
    }

    /// Waits until a whole second's transfers land.
    pub fn wait_until_landing(&self) {
        wait_for("every sender to land transfers", || {
            let losses = self.losses(|| sleep(Duration::from_secs(1)));
            losses.iter().all(|(_, loss)| loss.is_zero()).then_some(())
        });
    }

    /// Whether all but the control send everything through the daemon, by its own count over two seconds.
    pub fn all_use_daemon(&self) -> bool {
        let before = self.received_by_daemon();
        let sent = self.sent_during(|| sleep(Duration::from_secs(2))).len() / SENDERS.len();
        let after = self.received_by_daemon();
        let is_through = |(_, address): &(_, Ipv4Addr)| {
            let count = |counts: &HashMap<_, _>| counts.get(address).copied().unwrap_or(0);
            // TpuClient has two connections, so half is not enough. A few may be on their way.
            4 * count(&after).saturating_sub(count(&before)) > 3 * sent as u64
        };
        SENDERS[..CONTROL].iter().all(is_through)
    }

    fn received_by_daemon(&self) -> HashMap<Ipv4Addr, u64> {
        let page = self.cluster.ours.daemon_page("/sources").unwrap();
        let page: Value = serde_json::from_str(&page).unwrap();
        let count = |source: &Value| {
            let address = source["address"].as_str().unwrap().split(':').next();
            let received = source["received"].as_u64().unwrap();
            (address.unwrap().parse().unwrap(), received)
        };
        let sources = page["sources"].as_array().unwrap();
        sources.iter().map(count).collect()
    }

    /// What each loses of the transfers that it sends while `event` runs.
    pub fn losses(&self, event: impl FnOnce()) -> Losses {
        let slots = landing_slots(&self.sent_during(event));
        assert!(!slots.is_empty(), "nothing was sent");
        std::array::from_fn(|sender| {
            let own = slots.iter().skip(sender).step_by(SENDERS.len());
            let lost = own.filter(|slot| slot.is_none()).count();
            (SENDERS[sender].0, PERIOD * lost as u32)
        })
    }

    fn sent_during(&self, event: impl FnOnce()) -> Vec<Vec<u8>> {
        let first = self.shared.lock().unwrap().sent.len();
        event();
        self.shared.lock().unwrap().sent[first..].to_vec()
    }
}

impl Clients {
    async fn new(cluster: &Cluster) -> Self {
        let rpc = Arc::new(RpcClient::new(format!("http://{OTHER}:{}", rpc::PORT)));
        let websocket = format!("ws://{OTHER}:{}", rpc::PORT + 1);
        // It sends to so many leaders that ours is always among them.
        let config = TpuClientConfig {
            fanout_slots: MAX_FANOUT_SLOTS,
        };
        let manager = QuicConnectionManager::new_with_connection_config(QuicConfig::new().unwrap());
        let classic = TpuClient::new("test", rpc, &websocket, config, manager).await;
        let (stranger, peer) = (Keypair::new(), cluster.identity(2));
        let runtime = Handle::current();
        let control = cluster.ours.in_network(|| {
            let _context = runtime.enter();
            NextClient::from_address(SENDERS[CONTROL].1, cluster.tpu, &Keypair::new(), QUEUE)
        });
        Self {
            control,
            classic: classic.unwrap(),
            next: NextClient::from_address(SENDERS[1].1, cluster.tpu, &stranger, QUEUE),
            peer: NextClient::from_address(SENDERS[3].1, cluster.forwards, &peer, QUEUE),
        }
    }

    /// A failure shows as a transfer that doesn't land.
    async fn send(self: Arc<Self>, sender: usize, bytes: Vec<u8>) {
        match sender {
            0 => drop(self.classic.try_send_wire_transaction(bytes).await),
            1 => drop(self.next.send(vec![bytes]).await),
            2 => {
                let once = json!({"encoding": "base64", "maxRetries": 0, "skipPreflight": true});
                let params = json!([BASE64_STANDARD.encode(bytes), once]);
                spawn_blocking(|| ask("sendTransaction", params));
            }
            3 => drop(self.peer.send(vec![bytes]).await),
            _ => drop(self.control.send(vec![bytes]).await),
        }
    }
}

/// No sender waits for another, or for its own last transfer.
async fn send(shared: Arc<Mutex<Shared>>, payer: Keypair) {
    let (mut ticks, mut refreshed_at) = (interval(PERIOD), Instant::now());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if refreshed_at.elapsed() > Duration::from_secs(2) {
            refreshed_at = Instant::now();
            let shared = Arc::clone(&shared);
            spawn_blocking(move || {
                let blockhash = recent_blockhash();
                shared.lock().unwrap().blockhash = blockhash;
            });
        }
        let mut shared = shared.lock().unwrap();
        for sender in 0..SENDERS.len() {
            let bytes = payment(&payer, shared.blockhash, |_| {});
            shared.sent.push(bytes.clone());
            tokio::spawn(shared.clients.clone().unwrap().send(sender, bytes));
        }
    }
}
