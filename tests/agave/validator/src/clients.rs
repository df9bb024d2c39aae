//! Senders of honest transfers and of spam, on Agave's own QUIC client.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use sigverify_agave_quic::{QuicClient, keypair};
use sigverify_testkit::wait_for;
use sigverify_traffic::{Generator, Profile, Signers, Sizes};
use solana_keypair::{Address, Keypair, Signer};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio::time::{MissedTickBehavior, interval};

use crate::{HOST, Network, Validator, rpc};

/// A transfer that has not landed this long after the last one was sent is lost.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);

/// Numbers every transaction, so that no two are alike.
pub(crate) static SERIAL: AtomicU64 = AtomicU64::new(0);

/// One client with one connection, which it makes again when it is lost.
pub struct Sender {
    client: Arc<QuicClient>,
    runtime: Arc<Runtime>,
}

impl Sender {
    /// It sends from the address, and under the identity, that have this `number`.
    pub fn new(to: SocketAddr, number: u8) -> Self {
        Self::group(to, [number]).remove(0)
    }

    /// Several that share one thread, so that together they take at most one CPU.
    pub fn group(to: SocketAddr, numbers: impl IntoIterator<Item = u8>) -> Vec<Self> {
        let client = |number| (Network::client_address(number), keypair(number));
        Self::on_one_thread(to, numbers.into_iter().map(client))
    }

    /// A group of strangers, each with an address of its own.
    pub fn crowd(to: SocketAddr, count: u16) -> Vec<Self> {
        let client = |number| (Network::crowd_address(number), Keypair::new());
        Self::on_one_thread(to, (0..count).map(client))
    }

    /// Another client on the same thread, from the address that has this `number`.
    /// It closes its connection when it is dropped.
    pub fn beside(&self, to: SocketAddr, number: u8, identity: &Keypair) -> Self {
        let _context = self.runtime.enter();
        let client = QuicClient::from_address(Network::client_address(number), to, identity);
        Self {
            client: Arc::new(client),
            runtime: Arc::clone(&self.runtime),
        }
    }

    fn on_one_thread(
        to: SocketAddr,
        clients: impl Iterator<Item = (Ipv4Addr, Keypair)>,
    ) -> Vec<Self> {
        let runtime = Arc::new(runtime());
        let _context = runtime.enter();
        let sender = |(address, identity)| Self {
            client: Arc::new(QuicClient::from_address(address, to, &identity)),
            runtime: Arc::clone(&runtime),
        };
        clients.map(sender).collect()
    }

    /// Sends each once, and returns when all are written to streams.
    pub fn send(&self, transactions: &[Vec<u8>]) {
        assert!(self.try_send(transactions), "the client could not send");
    }

    /// Likewise, and returns whether it could.
    pub fn try_send(&self, transactions: &[Vec<u8>]) -> bool {
        self.runtime
            .block_on(self.client.send(transactions))
            .is_ok()
    }

    /// Offers transactions that are validly signed but have long expired.
    pub fn flood(&self, per_second: u64) -> Flood {
        let generator = Generator::new(&spam_profile()).unwrap();
        self.offer(per_second, move || {
            generator.packet(SERIAL.fetch_add(1, Relaxed)).bytes
        })
    }

    /// Offers `per_second` transactions from `make`, for as long as the result is kept.
    /// It sends fewer if flow control holds it back.
    pub fn offer(
        &self,
        per_second: u64,
        mut make: impl FnMut() -> Vec<u8> + Send + 'static,
    ) -> Flood {
        let (client, written) = (Arc::clone(&self.client), Arc::new(AtomicU64::new(0)));
        let (counter, count) = (Arc::clone(&written), per_second.div_ceil(50));
        let task = self.runtime.spawn(async move {
            let mut ticks = interval(Duration::from_millis(1000 * count / per_second));
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                for _ in 0..count {
                    if client.send(&[make()]).await.is_ok() {
                        counter.fetch_add(1, Relaxed);
                    }
                }
            }
        });
        Flood { task, written }
    }

    /// Sends `count` transfers from the faucet, ten a second and each only once.
    pub fn transfer(&self, validator: &Validator, count: usize) -> Transfers {
        self.send_transfers(validator, count, transfer)
    }

    /// Likewise, but each bears the faucet's signature of another message.
    pub fn forge(&self, validator: &Validator, count: usize) -> Transfers {
        self.send_transfers(validator, count, |payer, blockhash| {
            let (signature, mut bytes) = transfer(payer, blockhash);
            // The amount is at the end, and this changes it by 2^24 lamports.
            *bytes.iter_mut().nth_back(4).unwrap() ^= 1;
            (signature, bytes)
        })
    }

    fn send_transfers(
        &self,
        validator: &Validator,
        count: usize,
        make: fn(&Keypair, Address) -> (String, Vec<u8>),
    ) -> Transfers {
        let (client, payer, sent) = (
            Arc::clone(&self.client),
            validator.faucet(),
            Arc::<Sent>::default(),
        );
        let record = Arc::clone(&sent);
        let task = self.runtime.spawn(async move {
            let mut ticks = interval(Duration::from_millis(100));
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            for _ in 0..count {
                ticks.tick().await;
                let blockhash = tokio::task::spawn_blocking(|| rpc::latest_blockhash(HOST))
                    .await
                    .unwrap();
                // While the validator restarts, there is nothing to send.
                let Some(blockhash) = blockhash else { continue };
                let (signature, bytes) = make(&payer, blockhash);
                record.lock().unwrap().push((Instant::now(), signature));
                // A failure shows as a transfer that doesn't land.
                let _ = client.send(&[bytes]).await;
            }
        });
        Transfers { task, sent, count }
    }
}

pub struct Flood {
    task: JoinHandle<()>,
    written: Arc<AtomicU64>,
}

impl Flood {
    /// How many transactions it has written to streams.
    pub fn written(&self) -> u64 {
        self.written.load(Relaxed)
    }
}

impl Drop for Flood {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// When each transfer was made, and its signature.
type Sent = Mutex<Vec<(Instant, String)>>;

pub struct Transfers {
    task: JoinHandle<()>,
    sent: Arc<Sent>,
    count: usize,
}

impl Transfers {
    /// Waits until all have been handed to the client.
    pub fn wait_until_sent(&self) {
        wait_for("the transfers to be sent", || {
            self.task.is_finished().then_some(())
        });
        assert_eq!(self.sent.lock().unwrap().len(), self.count);
    }

    /// Stops sending, and asserts that the validator confirms every one that was sent.
    #[track_caller]
    pub fn assert_all_confirmed(&self) {
        self.task.abort();
        let (signatures, start) = (self.made_since(None), Instant::now());
        let confirmed = wait_for("confirmations", || {
            sleep(Duration::from_millis(200));
            let is_late = start.elapsed() > PATIENCE;
            let confirmed = count_confirmed(&signatures);
            (confirmed == signatures.len() || is_late).then_some(confirmed)
        });
        assert!(
            confirmed > 0 && confirmed == signatures.len(),
            "{confirmed} of {} transfers landed",
            signatures.len()
        );
    }

    /// How many of those sent the validator has processed.
    pub fn count_processed(&self) -> usize {
        rpc::commitments(&self.made_since(None))
            .iter()
            .flatten()
            .count()
    }

    /// How long after `start` the validator has processed one that was made since then.
    pub fn processed_after(&self, start: Instant) -> Option<Duration> {
        let commitments = rpc::commitments(&self.made_since(Some(start)));
        commitments
            .iter()
            .any(Option::is_some)
            .then(|| start.elapsed())
    }

    /// Waits for that time, and then until such a transfer is confirmed.
    #[track_caller]
    pub fn time_to_land(&self, start: Instant) -> Duration {
        let time = wait_for("a transfer to land", || {
            sleep(Duration::from_millis(100));
            self.processed_after(start)
        });
        wait_for("its confirmation", || {
            sleep(Duration::from_millis(100));
            (count_confirmed(&self.made_since(Some(start))) > 0).then_some(())
        });
        time
    }

    fn made_since(&self, start: Option<Instant>) -> Vec<String> {
        let sent = self.sent.lock().unwrap();
        let recent = sent.iter().filter(|(time, _)| Some(*time) >= start);
        recent.map(|(_, signature)| signature.clone()).collect()
    }
}

impl Drop for Transfers {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// It has one thread, so that its clients together take at most one CPU.
pub(crate) fn runtime() -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).enable_all().build().unwrap()
}

/// Short transactions by one signer, which are the cheapest to make.
fn spam_profile() -> Profile {
    Profile {
        signers: Signers::Pool {
            count: 1,
            skew: 0.0,
        },
        sizes: Sizes::Uniform(215..=215),
        ..Profile::default()
    }
}

fn count_confirmed(signatures: &[String]) -> usize {
    let commitments = rpc::commitments(signatures).into_iter().flatten();
    commitments.filter(|level| level != "processed").count()
}

/// A legacy transaction with one transfer of the System program, and its signature.
fn transfer(payer: &Keypair, blockhash: Address) -> (String, Vec<u8>) {
    // The amount covers the recipient's rent.
    let lamports = 1_000_000_000 + SERIAL.fetch_add(1, Relaxed);
    let (recipient, system_program) = ([7; 32], [0; 32]);
    let message = [
        // One signer, one read-only account, and three keys.
        &[1, 0, 1, 3][..],
        payer.pubkey().as_ref(),
        &recipient,
        &system_program,
        blockhash.as_ref(),
        // One instruction of program 2, with accounts 0 and 1, and 12 bytes of data.
        &[1, 2, 2, 0, 1, 12],
        &2u32.to_le_bytes(),
        &lamports.to_le_bytes(),
    ]
    .concat();
    let signature = payer.sign_message(&message);
    (
        signature.to_string(),
        [&[1], signature.as_ref(), &message].concat(),
    )
}
