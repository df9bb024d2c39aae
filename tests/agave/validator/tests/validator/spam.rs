//! Honest senders lose nothing to the chain rules, on a cluster of two that signed spam floods.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use sigverify_agave_validator::Flood;
use sigverify_agave_validator::cluster::*;
use sigverify_agave_validator::payments::{block_height, create_nonce, nonce_value, payment};
use sigverify_testkit::shell;
use solana_keypair::{Keypair, Signature};

use super::*;

/// A tenth of the default, since a small machine can't make several times the default beside two
/// unoptimised validators.
const DOUBTFUL_RATE: u64 = 200;
const SPAMMERS: u16 = 500;
const RATE_OF_A_SPAMMER: u64 = 2;

/// Honest senders send for this many slots, and so many transactions of each kind in a slot.
const SLOTS: u64 = 48;
const PER_SLOT: usize = 2;
const PER_KIND: usize = SLOTS as usize * PER_SLOT;

/// The numbers of the honest senders' addresses, beside [`STAKED`].
const RELAYER: u8 = 20;
const NEWCOMER: u8 = 21;
const FUNDER: u8 = 22;

/// The numbers of the accounts that outlast a round.
const KNOWN_PAYER: u8 = 30;
const SPAM_PAYER: u8 = 31;
const STALE_NONCE: u8 = 32;
const CONTESTED_NONCE: u8 = 33;

/// The honest transactions of each sender and kind.
type Honest = BTreeMap<(&'static str, &'static str), Vec<Vec<u8>>>;

#[test]
#[ignore = "slow"]
fn what_lands_through_spam_without_the_daemon_lands_with_it() {
    let cluster = Cluster::start();
    let host = &cluster.ours;
    // The functions of `payments` ask our validator, at its private address.
    shell(&format!("ip route add {HOST} via {OURS}"));
    let (old_blockhash, old_height) = (recent_blockhash(), block_height("confirmed"));
    let [first_users, second_users] = [(); 2].map(|()| Users::create(&cluster));
    let spam = Spam::prepare(&cluster, old_blockhash);

    go_live_with_the_rules(host);
    while block_height("finalized") < old_height + 156 {
        let last = slot("confirmed");
        wait_for("a slot", || (slot("confirmed") > last).then_some(()));
    }
    let mut samples = Vec::new();
    let filtered = round(&cluster, &spam, first_users, || {
        samples.push(Counts::read(host))
    });
    let lost_filtered = lost(&filtered);
    let mut dropped = 0;
    for transaction in lost_filtered.values().flatten() {
        let record = record_of(host, transaction);
        println!("lost: {record}");
        dropped += usize::from(record["outcome"] != "forwarded");
    }
    print_counters(host);

    host.run("systemctl stop sigverifyd-guard sigverifyd.socket sigverifyd");
    let lost_directly = lost(&round(&cluster, &spam, second_users, || ()));
    let losses = lost_filtered.iter().zip(lost_directly.values());
    let losses: Vec<_> = losses
        .map(|((kind, with), without)| (kind, with.len(), without.len()))
        .collect();
    for ((sender, kind), with, without) in &losses {
        println!("{sender}, {kind}: of {PER_KIND}, {with} lost with the daemon, {without} without");
    }

    assert_most_spam_was_refused(&samples[0], &samples[1]);
    assert_eq!(dropped, 0, "the daemon dropped honest transactions");
    for (kind, with, without) in losses {
        assert!(with <= without, "{kind:?} loses more with the daemon");
        // If the cluster lands little either way, the comparison shows nothing.
        assert!(with < PER_KIND / 10, "{kind:?}: the cluster is not working");
    }
}

fn go_live_with_the_rules(host: &Host) {
    host.run(&format!(
        "sigverifyd setup --ledger /mnt/ledger
         sed -i '/^.chain.$/a doubtful_rate = {DOUBTFUL_RATE}' /etc/sigverifyd/sigverifyd.toml
         systemctl enable --now sigverifyd sigverifyd-guard"
    ));
    wait_until_diverted(host);
    for rule in ["blockhash", "payer", "nonce_value", "nonce_variant"] {
        let series = format!("chain_rule_active{{rule=\"{rule}\"}}");
        wait_for(&series, || (metric(host, &series)? == 1).then_some(()));
    }
}

/// Floods our validator's TPU port while the honest senders send to it, each transaction once.
/// `sample` runs just before they start and just after they end.
fn round(cluster: &Cluster, spam: &Spam, mut users: Users, mut sample: impl FnMut()) -> Honest {
    let known_payer = keypair(KNOWN_PAYER);
    let relayer = Sender::new(cluster.tpu, RELAYER);
    let staked = relayer.beside(cluster.tpu, STAKED, &cluster.identity(2));
    // The first batch makes the payer known, and the second then gives the relayer its own record.
    for _ in 0..2 {
        let blockhash = recent_blockhash();
        let pay = |_| payment(&known_payer, blockhash, |_| {});
        land(&relayer, (0..40).map(pay).collect());
    }

    let spammers = Sender::crowd(cluster.tpu, SPAMMERS);
    let floods = spam.start(&spammers);
    wait_for("every spammer to connect", || {
        spam.refresh();
        sleep(Duration::from_millis(200));
        floods.iter().all(|flood| flood.written() > 0).then_some(())
    });
    // The rules have this long to find the spammers out.
    sleep(seconds(2));
    let first_slot = wait_for("slots that both validators lead", || {
        spam.refresh();
        let next = slot("processed") + 1;
        let leaders = ask("getSlotLeaders", json!([next, SLOTS]))?;
        let leaders = leaders.as_array()?;
        (leaders.iter().any(|leader| *leader != leaders[0])).then_some(next)
    });

    let newcomer = relayer.beside(cluster.tpu, NEWCOMER, &Keypair::new());
    let mut honest = Honest::new();
    let mut send = |sender: &Sender, name, kind, transaction: Vec<u8>| {
        // A failure shows as a transaction that doesn't land.
        sender.try_send(std::slice::from_ref(&transaction));
        honest.entry((name, kind)).or_default().push(transaction);
    };
    sample();
    for due in first_slot..first_slot + SLOTS {
        wait_for("a slot", || (slot("processed") >= due).then_some(()));
        spam.refresh();
        for _ in 0..PER_SLOT {
            let blockhash = recent_blockhash();
            for (name, sender) in [("staked", &staked), ("relayer", &relayer)] {
                let first_payment = payment(&users.payers.pop().unwrap(), blockhash, |_| {});
                send(sender, name, "first-time payer", first_payment);
                send(sender, name, "durable nonce", users.durable.pop().unwrap());
            }
            let transaction = payment(&known_payer, blockhash, |_| {});
            send(&newcomer, "newcomer", "known payer", transaction);
        }
    }
    sample();
    // A sender that is dropped closes its connection, which could cut its last streams short.
    sleep(seconds(1));
    honest
}

/// Funded accounts that the daemon has never heard of, enough for two senders in one round.
struct Users {
    payers: Vec<Keypair>,
    /// Signed transactions, each with a payer and a nonce account of its own.
    durable: Vec<Vec<u8>>,
}

impl Users {
    fn create(cluster: &Cluster) -> Self {
        let keys = || -> Vec<_> { (0..2 * PER_KIND).map(|_| Keypair::new()).collect() };
        let (payers, authorities, nonces) = (keys(), keys(), keys());
        let funder = funder(cluster);
        land(&funder, funding(cluster, payers.iter().chain(&authorities)));
        let pairs = || authorities.iter().zip(&nonces);
        let creations = pairs().map(|(authority, nonce)| create_nonce(authority, nonce));
        land(&funder, creations.collect());
        let durable = pairs()
            .map(|(authority, nonce)| {
                durable_payment(authority, nonce.pubkey(), nonce_value(nonce.pubkey()))
            })
            .collect();
        Self { payers, durable }
    }
}

/// Validly signed transactions of five kinds. Of all those, only one variant for each value of
/// the contested nonce can land.
struct Spam {
    expired_blockhash: [u8; 32],
    used_nonce_value: [u8; 32],
    /// A recent blockhash, and the contested nonce's value.
    latest: Arc<Mutex<[[u8; 32]; 2]>>,
}

impl Spam {
    fn prepare(cluster: &Cluster, expired_blockhash: [u8; 32]) -> Self {
        let (funder, payer) = (funder(cluster), keypair(SPAM_PAYER));
        land(&funder, funding(cluster, [&payer, &keypair(KNOWN_PAYER)]));
        let nonces = [STALE_NONCE, CONTESTED_NONCE].map(keypair);
        let creations = nonces.iter().map(|nonce| create_nonce(&payer, nonce));
        land(&funder, creations.collect());
        let stale = nonces[0].pubkey();
        let used_nonce_value = nonce_value(stale);
        let advance = durable_payment(&payer, stale, used_nonce_value);
        land(&funder, vec![advance]);
        Self {
            expired_blockhash,
            used_nonce_value,
            latest: Arc::default(),
        }
    }

    fn refresh(&self) {
        let contested = keypair(CONTESTED_NONCE).pubkey();
        let latest = [recent_blockhash(), nonce_value(contested)];
        *self.latest.lock().unwrap() = latest;
    }

    /// Each spammer sends one kind, until the result is dropped.
    fn start(&self, spammers: &[Sender]) -> Vec<Flood> {
        self.refresh();
        let [stale, contested] = [STALE_NONCE, CONTESTED_NONCE].map(|key| keypair(key).pubkey());
        let (expired_blockhash, used_value) = (self.expired_blockhash, self.used_nonce_value);
        let flood = |(number, spammer): (usize, &Sender)| {
            let (payer, latest) = (keypair(SPAM_PAYER), Arc::clone(&self.latest));
            spammer.offer(RATE_OF_A_SPAMMER, move || {
                let [recent_blockhash, contested_value] = *latest.lock().unwrap();
                match number % 5 {
                    0 => payment(&Keypair::new(), recent_blockhash, |_| {}),
                    1 => payment(&payer, expired_blockhash, |_| {}),
                    2 => payment(&payer, Keypair::new().pubkey().to_bytes(), |_| {}),
                    3 => durable_payment(&payer, stale, used_value),
                    _ => durable_payment(&payer, contested, contested_value),
                }
            })
        };
        spammers.iter().enumerate().map(flood).collect()
    }
}

fn durable_payment(authority: &Keypair, nonce: Address, value: [u8; 32]) -> Vec<u8> {
    payment(authority, value, |transfer| {
        transfer.nonce = Some(nonce.to_bytes());
    })
}

/// It has the other validator's stake, so that ours takes its bursts whole.
fn funder(cluster: &Cluster) -> Sender {
    Sender::new(cluster.tpu, FUNDER).beside(cluster.tpu, FUNDER, &cluster.identity(1))
}

fn funding<'a>(cluster: &Cluster, payers: impl IntoIterator<Item = &'a Keypair>) -> Vec<Vec<u8>> {
    let (faucet, blockhash) = (cluster.faucet(), recent_blockhash());
    let fund = |payer: &Keypair| {
        payment(&faucet, blockhash, |transfer| {
            (transfer.to, transfer.lamports) = (payer.pubkey().to_bytes(), 10_000_000_000);
        })
    };
    payers.into_iter().map(fund).collect()
}

/// Sends until all have landed. This is for preparations, whose losses are not being counted.
fn land(sender: &Sender, transactions: Vec<Vec<u8>>) {
    wait_for("the preparations to land", || {
        sender.send(&transactions);
        (!landing_slots(&transactions).contains(&None)).then_some(())
    });
}

fn lost(honest: &Honest) -> Honest {
    let all: Vec<_> = honest.values().flatten().cloned().collect();
    let mut slots = landing_slots(&all).into_iter();
    let mut lost = honest.clone();
    for transactions in lost.values_mut() {
        transactions.retain(|_| slots.next().unwrap().is_none());
    }
    lost
}

/// What the daemon says became of a transaction.
fn record_of(host: &Host, transaction: &[u8]) -> Value {
    let signature = Signature::try_from(&transaction[1..65]).unwrap();
    let page = host.daemon_page(&format!("/signatures/{signature}"));
    serde_json::from_str(&page.unwrap()).unwrap()
}

fn print_counters(host: &Host) {
    let page = host.daemon_page("/metrics").unwrap();
    let families = ["packets_total", "refused_", "doubtful_", "chain_"];
    for line in page.lines().filter(|line| !line.ends_with(" 0")) {
        let series = line.strip_prefix("sigverify_").unwrap_or_default();
        if families.iter().any(|family| series.starts_with(family)) {
            println!("{series}");
        }
    }
}

struct Counts {
    time: Instant,
    received: usize,
    refused: usize,
}

impl Counts {
    fn read(host: &Host) -> Self {
        Self {
            time: Instant::now(),
            received: metric(host, "packets_received_total").unwrap(),
            refused: metric(host, "packets_total{outcome=\"refused\"}").unwrap(),
        }
    }
}

fn assert_most_spam_was_refused(before: &Counts, after: &Counts) {
    let time = (after.time - before.time).as_secs_f64();
    let spam = (after.received - before.received - 5 * PER_KIND) as f64 / time;
    let refused = (after.refused - before.refused) as f64 / time;
    println!("spam a second, over {time:.0} s: {spam:.0} came and {refused:.0} were refused");
    let rate = DOUBTFUL_RATE as f64;
    assert!(spam > 4.0 * rate, "the flood was too weak to test anything");
    assert!(spam - refused <= 2.0 * rate, "too much spam passed");
}
