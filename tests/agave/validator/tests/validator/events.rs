//! What connected senders lose when the daemon comes, goes or fails, on a cluster of two.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use sigverify_agave_validator::cluster::*;
use sigverify_harness::wait_for;
use solana_keypair::Signer;

use crate::manual::{follow, steps};
use crate::stake::assert_burst_is_not_throttled;
use crate::{seconds, wait_until_diverted};

const NOTHING: Duration = Duration::ZERO;
const PLANNED: Duration = Duration::from_millis(500);
const UNPLANNED: Duration = Duration::from_secs(5);

/// Runs events one after another, and prints a row of losses for each.
struct Table<'a> {
    cluster: &'a Cluster,
    senders: Senders<'a>,
    /// These are reported at the end, so that one run shows the whole table.
    failures: Vec<String>,
}

impl<'a> Table<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let mut table = Self {
            cluster,
            senders: Senders::start(cluster),
            failures: Vec::new(),
        };
        table.measure("no daemon", NOTHING, || sleep(seconds(10)));
        table
    }

    fn measure(&mut self, name: &str, limit: Duration, event: impl FnOnce()) {
        let losses = self.senders.losses(|| {
            // The event may also hit what is on its way.
            sleep(seconds(1));
            event();
        });
        // What the control lost too is not the daemon's doing. The others' transfers arrive a
        // little earlier or later, so one more of them may be in a block that was abandoned.
        let (_, control) = losses[CONTROL];
        assert!(control < UNPLANNED, "the cluster is failing: {losses:?}");
        let excused = control + control.min(PERIOD);
        self.judge(name, losses, |_| limit + excused);
    }

    /// `limit` is given each sender's number.
    fn judge(&mut self, name: &str, losses: Losses, limit: impl Fn(usize) -> Duration) {
        println!("{name}: {losses:?}");
        for (number, (sender, loss)) in losses[..CONTROL].iter().enumerate() {
            if *loss > limit(number) {
                self.failures
                    .push(format!("{name}: {sender} lost {loss:?}"));
            }
        }
    }

    /// A sender that is connected to the validator stays there, so this makes them connect anew.
    fn send_through_daemon(&self) {
        wait_until_diverted(&self.cluster.ours);
        if !self.senders.all_use_daemon() {
            self.senders.reconnect();
            wait_for("every sender to use the daemon", || {
                self.senders.all_use_daemon().then_some(())
            });
        }
    }

    /// Runs commands while every sender uses the daemon, and watches until traffic is diverted again.
    fn disturb(&mut self, name: &str, limit: Duration, commands: &str) {
        let host = &self.cluster.ours;
        self.send_through_daemon();
        self.measure(name, limit, || {
            host.run(commands);
            sleep(2 * limit + seconds(5));
            wait_until_diverted(host);
            sleep(seconds(2));
        });
    }

    fn finish(self) {
        assert!(self.failures.is_empty(), "{:#?}", self.failures);
    }
}

/// The manual's steps, short of its check.
fn go_live(host: &Host) {
    for (_, line) in &steps("One host")[..2] {
        host.run(line);
    }
    wait_until_diverted(host);
}

#[test]
fn planned_changes_cost_half_a_second_at_most() {
    let cluster = Cluster::start();
    let (host, mut table) = (&cluster.ours, Table::new(&cluster));
    let socket = fs::metadata(host.path("/mnt/ledger/admin.rpc")).unwrap();
    let mode = socket.permissions().mode();
    assert_eq!(mode & 0o077, 0, "other users can open the admin socket");

    table.measure("going live", NOTHING, || {
        go_live(host);
        sleep(seconds(5));
    });
    table.send_through_daemon();
    host.run(&steps("One host")[2].1)
        .has("ok", "probe", &["confirmed"]);

    table.disturb("a reload", NOTHING, "systemctl reload sigverifyd");
    let kill = "systemctl kill --kill-whom main --signal KILL sigverifyd-guard";
    table.disturb("kill -9 of the guard", NOTHING, kill);
    let restart = "systemctl restart sigverifyd-guard";
    table.disturb("a restart of the guard", PLANNED, restart);
    let restart = "systemctl restart sigverifyd";
    table.disturb("a restart of the daemon", PLANNED, restart);
    table.disturb("an upgrade", PLANNED, INSTALL);

    table.send_through_daemon();
    table.measure("a bypass", PLANNED, || {
        follow("Bypassing the daemon", host, host);
        sleep(seconds(6));
    });
    table.finish();
}

#[test]
#[ignore = "slow"]
fn failures_cost_five_seconds_at_most() {
    let cluster = Cluster::start();
    let (host, mut table) = (&cluster.ours, Table::new(&cluster));
    go_live(host);
    let kill = |signal| format!("systemctl kill --kill-whom main --signal {signal} sigverifyd");
    table.disturb("kill -9 of the daemon", UNPLANNED, &kill("KILL"));
    table.disturb("SIGSTOP of the daemon", UNPLANNED, &kill("STOP"));

    table.send_through_daemon();
    host.run(
        "mkdir /etc/systemd/system/sigverifyd.service.d; cd /etc/systemd/system/sigverifyd.service.d
         printf '[Service]\nRestart=no\n' >never.conf; systemctl daemon-reload",
    );
    table.measure("a daemon that never comes back", UNPLANNED, || {
        host.run(&kill("KILL"));
        sleep(seconds(40));
    });
    assert_eq!(host.daemon_page("/metrics"), None);
    table.finish();
}

#[test]
#[ignore = "slow"]
fn an_upgrade_from_the_last_release_costs_half_a_second_at_most() {
    let cluster = Cluster::start();
    let (host, mut table) = (&cluster.ours, Table::new(&cluster));
    host.run("dpkg --purge sigverifyd");
    install_package(host, "SIGVERIFYD_RELEASED_PACKAGE");
    // That release needs its own ports to be open.
    host.run("nft add rule inet firewall input udp dport 9009-9010 accept");
    for (_, line) in &steps("One host")[..2] {
        host.run(line);
    }
    let diverted = "journalctl --unit sigverifyd-guard | grep 'traffic goes through the daemon'";
    wait_for("the released guard", || {
        sleep(seconds(1));
        (host.try_run(diverted).status == 0).then_some(())
    });
    table.senders.reconnect();
    wait_for("every sender to use the released daemon", || {
        table.senders.all_use_daemon().then_some(())
    });

    table.measure("an upgrade from the last release", PLANNED, || {
        install_package(host, PACKAGE);
        wait_until_diverted(host);
        sleep(seconds(5));
    });
    table.send_through_daemon();
    table.measure("after it", NOTHING, || sleep(seconds(5)));
    table.finish();
}

#[test]
#[ignore = "slow"]
fn the_validators_own_changes_cost_what_they_do_without_a_daemon() {
    let cluster = Cluster::start();
    let (host, mut table) = (&cluster.ours, Table::new(&cluster));
    let restart = || drop(host.run("systemctl restart --no-block sol"));
    let away_and_back = || {
        set_identity(host, "faucet.json");
        sleep(seconds(2));
        set_identity(host, "identity-0.json");
    };
    let events: [(&str, &dyn Fn()); 2] = [
        ("a restart of the validator", &restart),
        ("set-identity away and back", &away_and_back),
    ];

    let without = events.map(|(name, event)| {
        let (losses, stall) = stall_the_cluster(&table, event);
        println!("{name}, with no daemon: {losses:?} in a stall of {stall:.1?}");
        (losses, stall)
    });
    go_live(host);
    for ((name, event), (usual, usual_stall)) in events.into_iter().zip(without) {
        table.send_through_daemon();
        let (losses, stall) = stall_the_cluster(&table, event);
        // How long the validator itself stays away differs by seconds from one time to the next.
        let name = format!("{name}, in a stall of {stall:.1?}");
        let margin = stall.saturating_sub(usual_stall) + PLANNED;
        table.judge(&name, losses, |sender| usual[sender].1 + margin);
        wait_until_diverted(host);
        assert_burst_is_not_throttled(&cluster);
    }
    table.finish();
}

/// Runs an event that takes our validator away for a while, and with it the votes that confirm
/// slots. Returns the losses until every sender is back, and how long no slot was confirmed.
fn stall_the_cluster(table: &Table, event: &dyn Fn()) -> (Losses, Duration) {
    let (cluster, senders) = (table.cluster, &table.senders);
    let mut stall = Duration::ZERO;
    let losses = senders.losses(|| {
        sleep(seconds(1));
        wait_for_a_long_turn(cluster);
        let start = Instant::now();
        event();
        sleep(seconds(2));
        let stalled_at = slot("processed");
        wait_for("confirmed slots", || {
            (slot("confirmed") > stalled_at).then_some(())
        });
        stall = start.elapsed();
        senders.wait_until_landing();
        sleep(seconds(10));
    });
    (losses, stall)
}

/// Waits until the other validator begins two turns in a row, which last 3.2 seconds.
///
/// Agave takes up a new identity only when it replays a block. And the other validator, with a
/// fifth of the stake, gets no later turn until ours has voted on its last block. So ours must be
/// back before those turns end, or each would wait for the other for ever.
fn wait_for_a_long_turn(cluster: &Cluster) {
    let first = slot("processed") + 2;
    let leaders = ask("getSlotLeaders", json!([first, 1000])).unwrap();
    let other = cluster.identity(1).pubkey().to_string();
    let mut turns = leaders.as_array().unwrap().windows(8);
    let turn = turns.position(|slots| slots.iter().all(|leader| *leader == other));
    let start = first + turn.unwrap() as u64 - 1;
    while let now = slot("processed")
        && now < start
    {
        wait_for("a slot", || (slot("processed") > now).then_some(()));
    }
}
