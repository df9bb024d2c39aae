//! The daemon's stake and the guard's rules change nothing about how the validator treats others.

use std::collections::VecDeque;

use serde_json::json;
use sigverify_agave_validator::cluster::*;
use sigverify_agave_validator::payments::payment;

use super::*;

const START: &str = "systemctl enable --now sigverifyd sigverifyd-guard";

const CROWD: u16 = 300;

const NOTRACK: &str = "table ip untracked {
    chain prerouting { type filter hook prerouting priority raw; udp dport 8001-8040 notrack; }
    chain output { type filter hook output priority raw; udp sport 8001-8040 notrack; }
}";

fn payments(cluster: &Cluster, count: usize) -> Vec<Vec<u8>> {
    let (payer, blockhash) = (cluster.faucet(), recent_blockhash());
    (0..count)
        .map(|_| payment(&payer, blockhash, |_| {}))
        .collect()
}

#[track_caller]
fn assert_all_land(transfers: &[Vec<u8>]) {
    let landed = landing_slots(transfers).iter().flatten().count();
    assert_eq!(landed, transfers.len(), "transfers were lost");
}

fn forwarded(cluster: &Cluster) -> usize {
    metric(&cluster.ours, "packets_total{outcome=\"forwarded\"}").unwrap()
}

/// One cluster serves every part, since each needs only a daemon that has just gone live.
#[test]
#[ignore = "slow"]
fn a_validator_with_notrack_and_the_minimal_api_goes_live_and_refuses_nobody() {
    let cluster = Cluster::start_with("", |host| drop(host.run(&format!("nft '{NOTRACK}'"))));
    let host = &cluster.ours;
    host.run(&format!(
        "sigverifyd setup --ledger /mnt/ledger --rpc http://{OTHER}:8899; {START}"
    ));

    // The daemon has its stake before it has traffic. The peer connects again and again, so it
    // does so in that time too, and the validator must still count it as staked.
    let (thread, peer) = (Sender::new(cluster.forwards, HONEST), cluster.identity(2));
    let (mut connections, mut transfers) = (VecDeque::new(), Vec::new());
    wait_for("the guard to divert traffic", || {
        let is_diverted = is_diverted(host);
        let connection = thread.beside(cluster.forwards, SPAMMER + transfers.len() as u8, &peer);
        let transfer = payments(&cluster, 1);
        connection.try_send(&transfer);
        transfers.extend(transfer);
        // The validator allows one identity only a few connections.
        connections.push_front(connection);
        connections.truncate(4);
        sleep(Duration::from_millis(300));
        is_diverted.then_some(())
    });
    assert_burst_is_not_throttled(&cluster);
    println!("the peer connected {} times", transfers.len());
    assert_all_land(&transfers);

    let tracked = || -> usize {
        let count = host.run("cat /proc/sys/net/netfilter/nf_conntrack_count");
        count.text().trim().parse().unwrap()
    };
    let (tracked_before, forwarded_before) = (tracked(), forwarded(&cluster));
    let (crowd, transfers) = (
        Sender::crowd(cluster.tpu, CROWD),
        payments(&cluster, CROWD.into()),
    );
    for (sender, transfer) in crowd.iter().zip(transfers.chunks(1)) {
        sender.send(transfer);
    }
    assert_all_land(&transfers);
    assert_eq!(forwarded(&cluster) - forwarded_before, transfers.len());
    let entries = tracked().saturating_sub(tracked_before);
    println!("{CROWD} senders made {entries} entries in the table of connections");
    // Calls to the RPC and the metrics make a few.
    assert!(entries < usize::from(CROWD) / 4);
}

/// A big staker sends 900 at once through the daemon, and the validator holds none back.
pub fn assert_burst_is_not_throttled(cluster: &Cluster) {
    // Its QUIC server reports this every five seconds.
    let throttled = || reported(&cluster.log(), "quic_streamer_tpu", "throttled_streams");
    let (throttled_before, forwarded_before) = (throttled(), forwarded(cluster));
    let staker = Sender::new(cluster.tpu, STAKED).beside(cluster.tpu, STAKED, &cluster.identity(1));
    let (transfers, start) = (payments(cluster, 900), Instant::now());
    staker.send(&transfers);
    wait_for("the daemon to forward the burst", || {
        (forwarded(cluster) >= forwarded_before + transfers.len()).then_some(())
    });
    println!("a burst of 900 was forwarded in {:.2?}", start.elapsed());
    sleep(seconds(6));
    assert_all_land(&transfers);
    assert_eq!(throttled(), throttled_before);
}

#[test]
#[ignore = "slow"]
fn with_overrides_only_staked_peers_are_passed_on_to_the_next_leader() {
    let overrides = format!(
        "staked_map_id:\n  {}: 1000000000000000\n",
        keypair(STAKED).pubkey()
    );
    let flags = "--full-rpc-api --staked-nodes-overrides /opt/overrides.yml";
    let cluster = Cluster::start_with(flags, |host| {
        host.run("mkdir -p /opt");
        host.write("/opt/overrides.yml", &overrides);
    });
    let passed_on = || {
        let senders = Sender::group(cluster.tpu, [STAKED, HONEST]);
        landed_in_the_others_blocks(&cluster, &senders)
    };

    let direct = passed_on();
    cluster
        .ours
        .run(&format!("sigverifyd setup --ledger /mnt/ledger; {START}"));
    wait_until_diverted(&cluster.ours);
    let filtered = passed_on();
    println!(
        "staked and unstaked transfers passed on: {direct:?} directly, {filtered:?} through the daemon"
    );
    assert!(forwarded(&cluster) > 0);
    for counts in [direct, filtered] {
        assert!(counts[0] > 0 && counts[1] == 0);
    }
}

/// Each sends ten transfers a second until the other validator has led for 16 slots. All must
/// land, and only those that ours has passed on can do so in the other's blocks.
fn landed_in_the_others_blocks(cluster: &Cluster, senders: &[Sender]) -> Vec<usize> {
    let (first, other) = (slot("processed"), cluster.identity(1).pubkey().to_string());
    let leaders = ask("getSlotLeaders", json!([first, 1000])).unwrap();
    let is_others = |slot: &u64| leaders[(slot - first) as usize] == other;
    let last = (first..first + 1000).filter(is_others).nth(16).unwrap();
    let mut sent = vec![Vec::new(); senders.len()];
    while slot("processed") < last {
        for (sender, sent) in senders.iter().zip(&mut sent) {
            let transfer = payments(cluster, 1);
            sender.send(&transfer);
            sent.extend(transfer);
        }
    }
    let count = |sent: &Vec<_>| {
        let slots = landing_slots(sent).into_iter();
        slots
            .map(|slot| slot.expect("a transfer was lost"))
            .filter(is_others)
            .count()
    };
    sent.iter().map(count).collect()
}
