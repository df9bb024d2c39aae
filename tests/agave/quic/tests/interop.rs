//! Agave's clients → the built daemon → Agave's server. `tests/agave/interop` builds and runs it.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::process::Command;

use sigverify_agave_quic::{
    NextClient, QuicClient, Streamer, keypair, keypair_file, overrides_file,
};
use sigverify_harness::{self as harness, Daemon, Launch, binary, wait_for};
use sigverify_quic::Identity;
use sigverify_traffic::{Fate, Generated, Profile, ReadOptions, Reader, Signers, Sizes};
use solana_keypair::Signer;
use tokio::runtime::Runtime;

/// The numbers of the keys.
const DAEMON: u8 = 1;
const STAKED: u8 = 2;
const UNSTAKED: u8 = 3;

fn validator() -> Streamer {
    Streamer::new(&[(keypair(DAEMON).pubkey(), 1)])
}

fn daemon(validator: SocketAddr) -> Daemon {
    daemon_with(validator, |launch| launch)
}

fn daemon_with(validator: SocketAddr, adjust: impl FnOnce(Launch) -> Launch) -> Daemon {
    let (identity, overrides) = (
        keypair_file(&keypair(DAEMON)),
        overrides_file([keypair(STAKED)]),
    );
    let launch = Launch::to(&[])
        .args(&format!(
            "--listen quic://127.0.0.1:0 --forward quic://{validator}"
        ))
        .set(&format!("identity = {:?}", identity.path()))
        .set(&format!("stakes.overrides = {:?}", overrides.path()))
        .set("destinations.memory = '32 MiB'");
    adjust(launch).start()
}

fn bytes(packets: &[Generated]) -> Vec<Vec<u8>> {
    packets.iter().map(|packet| packet.bytes.clone()).collect()
}

/// Waits for each valid one of `packets`, and for nothing else.
fn expect(validator: &Streamer, packets: &[Generated]) {
    let valid = packets.iter().filter(|packet| packet.fate == Fate::Valid);
    let mut awaited: HashSet<_> = valid.map(|packet| &packet.bytes).collect();
    wait_for("the valid transactions", || {
        for arrival in validator.arrivals() {
            assert!(awaited.remove(&arrival), "a forgery or a repeat arrived");
        }
        awaited.is_empty().then_some(())
    });
}

/// Sends half of the packets through each client, one staked and one not.
fn filter(packets: &[Generated]) {
    let (validator, runtime) = (validator(), Runtime::new().unwrap());
    let mut daemon = daemon(validator.address);
    let (first, second) = packets.split_at(packets.len() / 2);
    let _clients = runtime.block_on(async {
        let next = NextClient::new(daemon.listener(0), &keypair(STAKED));
        let old = QuicClient::new(daemon.listener(0), &keypair(UNSTAKED), 1);
        next.send(bytes(first)).await.unwrap();
        old.send(&bytes(second)).await.unwrap();
        (next, old)
    });
    expect(&validator, packets);
    let metrics = daemon.assert_outcomes(packets);
    let streams =
        ["staked", "unstaked"].map(|class| metrics.labelled("quic_streams_total", &[class]));
    assert_eq!(streams, [first.len(), second.len()]);
    daemon.stop();
    assert!(validator.arrivals().is_empty());
}

#[test]
fn mainnet_transactions_arrive_exactly_once_and_forgeries_never() {
    let Some(folder) = sigverify_testkit::public_data("mainnet") else {
        return;
    };
    let files = ["block-361774429", "block-133447493", "v1-slot-449509982"];
    let files = files.map(|name| folder.join(format!("{name}.b64")));
    let mut packets = Vec::new();
    for (index, real) in Reader::open(&files, &ReadOptions::default())
        .unwrap()
        .enumerate()
    {
        let real = real.unwrap().bytes;
        let mut forged = real.clone();
        // In the first signature, or for v1 in the last.
        forged[if real[0] == 0x81 { real.len() - 40 } else { 9 }] ^= 1;
        let mut add = |bytes, fate| packets.push(Generated { bytes, fate });
        add(forged, Fate::Forged);
        add(real.clone(), Fate::Valid);
        if index % 5 == 0 {
            add(real, Fate::Repeat);
        }
    }
    assert!(packets.len() > 2 * 4633);
    filter(&packets);
}

#[test]
fn the_largest_v1_transactions_pass_both_ways() {
    let profile = Profile {
        sizes: Sizes::Uniform(4096..=4096),
        forged: 0.2,
        ..Profile::default()
    };
    filter(&harness::generate(profile, 2000));
}

#[test]
fn traffic_resumes_after_the_validator_restarts() {
    let stakes = [(keypair(DAEMON).pubkey(), 1)];
    // On a host of its own, so that no other test takes the port meanwhile.
    let start = |port| Streamer::at(([127, 0, 1, 1], port).into(), &stakes, Default::default());
    let (mut validator, runtime) = (start(0), Runtime::new().unwrap());
    let (daemon, port) = (daemon(validator.address), validator.address.port());
    let packets = harness::valid(3000);
    for (round, packets) in packets.chunks(1000).enumerate() {
        if round > 0 {
            drop(validator);
            wait_for("the loss", || {
                (daemon.metrics().count("destination_connections") == 0).then_some(())
            });
            validator = start(port);
        }
        // Senders are turned away while the only destination is down.
        wait_for("the destination", || {
            (daemon.get("/forwardingz").status == 200).then_some(())
        });
        // An idle worker learns of it at its next heartbeat, within 100 ms.
        std::thread::sleep(std::time::Duration::from_millis(500));
        let client =
            runtime.block_on(async { QuicClient::new(daemon.listener(0), &keypair(STAKED), 1) });
        runtime.block_on(client.send(&bytes(packets))).unwrap();
        expect(&validator, packets);
    }
    daemon.assert_outcomes(&packets);
}

#[test]
fn a_throttled_daemon_prints_the_line_that_ends_the_throttling() {
    let (packets, runtime) = (harness::valid(5000), Runtime::new().unwrap());
    let feed = |validator: &Streamer| {
        let daemon = daemon(validator.address);
        let client =
            runtime.block_on(async { NextClient::new(daemon.listener(0), &keypair(STAKED)) });
        runtime.block_on(client.send(bytes(&packets))).unwrap();
        (daemon, client)
    };
    let cluster = (keypair(9).pubkey(), 400_000_000_000_000_000);
    let strict = Streamer::new(&[cluster]);
    let (daemon, _client) = feed(&strict);
    let warning = daemon.logged("throttles us");
    wait_for("more throttling", || {
        (daemon
            .metrics()
            .sum("destination_throttled_seconds_total", &[])
            > 2.5)
            .then_some(())
    });
    assert_eq!(daemon.entries("throttles us").len(), 1);

    let line = warning["message"]
        .as_str()
        .unwrap()
        .split('`')
        .nth(1)
        .unwrap();
    let (key, lamports) = line.trim().split_once(": ").unwrap();
    let welcoming = Streamer::new(&[cluster, (key.parse().unwrap(), lamports.parse().unwrap())]);
    let _running = feed(&welcoming);
    for _ in &packets {
        let batch = welcoming.batches.recv_timeout(harness::DEADLINE).unwrap();
        assert!(
            batch
                .iter()
                .all(|packet| packet.meta().is_from_staked_node())
        );
    }
}

/// The share of the verifier that a sender gets while eight unstaked addresses flood it with forgeries.
fn share_under_flood(sender: u8) -> f64 {
    let count = 40_000;
    let profile = Profile {
        signers: Signers::AlwaysNew,
        sizes: Sizes::Uniform(215..=215),
        signatures: Some(1..=1),
        ..Profile::default()
    };
    let (validator, runtime) = (validator(), Runtime::new().unwrap());
    // These few clients can saturate the slower backend on any CPU, once no rate holds them back.
    let daemon = daemon_with(validator.address, |launch| {
        launch
            .args("--backend portable")
            .set("quic.unstaked_rate = 'unlimited'")
    });
    let packets = harness::generate(profile, count);
    for host in 10..18 {
        let (to, mut forgeries) = (daemon.listener(0), bytes(&packets[..256]));
        runtime.spawn(async move {
            let client = QuicClient::new(to, &keypair(host), host);
            for round in 0u32.. {
                // Each time a new R, so that none is a repeat.
                for forgery in &mut forgeries {
                    forgery[1..9]
                        .copy_from_slice(&(u64::from(round) << 8 | u64::from(host)).to_le_bytes());
                }
                if client.send(&forgeries).await.is_err() {
                    return;
                }
            }
        });
    }
    wait_for("saturation", || {
        (daemon.metrics().count("queue_sources") == 8).then_some(())
    });

    let (to, transactions) = (daemon.listener(0), bytes(&packets));
    let client = runtime.block_on(async { NextClient::new(to, &keypair(sender)) });
    runtime.block_on(client.send(transactions)).unwrap();
    let after = |forwarded: u64| {
        wait_for("progress", || {
            let metrics = daemon.metrics();
            let counts =
                ["forwarded", "bad_signature"].map(|outcome| metrics.outcome(outcome) as f64);
            (counts[0] >= forwarded as f64).then_some(counts)
        })
    };
    let ([good_before, bad_before], [good, bad]) = (after(1), after(count * 3 / 4));
    expect(&validator, &packets);
    assert!(bad > bad_before, "the unstaked were shut out");
    (good - good_before) / (good - good_before + bad - bad_before)
}

#[test]
fn an_honest_sender_keeps_its_share_against_forgers_and_stake_buys_more() {
    let (staked, unstaked) = (share_under_flood(STAKED), share_under_flood(UNSTAKED));
    println!("share with stake {staked:.3}, without {unstaked:.3}");
    // The forgers stay in the class of new sources, whose part is 4 against the 80 of the staked and
    // the 16 of the established. The margins allow for the moments when a sender is off the CPU.
    assert!(staked > 0.7 && unstaked > 0.4, "{staked}, {unstaked}");
    assert!(staked > unstaked, "{staked}, {unstaked}");
}

#[test]
fn identities_and_certificates_are_the_same_as_agaves() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("identity.json");
    let created = Command::new(binary())
        .args(["identity", "new"])
        .arg(&file)
        .output();
    let keypair = solana_keypair::read_keypair_file(&file).unwrap();
    assert_eq!(
        created.unwrap().stdout,
        format!("{}\n", keypair.pubkey()).as_bytes()
    );
    let (certificate, _) = solana_tls_utils::new_dummy_x509_certificate(&keypair);
    assert_eq!(Identity::read(&file).unwrap().certificate(), *certificate);
}
