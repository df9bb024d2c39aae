//! SIGHUP.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use rustix::process::Signal;
use sigverify_files::hot_keys;
use sigverify_traffic::{Generator, Profile};

use super::hot_keys::{hits, signers, traffic};
use super::lifecycle::{Halted, SilentPipe};
use sigverify_harness::*;

fn to(destinations: &[&Peer]) -> Launch {
    let addresses: Vec<_> = destinations.iter().map(|peer| peer.address()).collect();
    let urls: Vec<_> = addresses.iter().map(|url| url as &dyn ToString).collect();
    Launch::to(&[]).set(&forward(&urls))
}

/// Sends burst after burst until `done`, and asserts that each packet reaches exactly one of `ends`.
fn flow(daemon: &Daemon, ends: &[UdpSocket; 2], done: &AtomicBool) -> [usize; 2] {
    let (generator, client) = (Generator::new(&Profile::default()).unwrap(), Peer::new());
    let (listener, mut counts, mut buffer) = (daemon.listener(0), [0; 2], [0; 8192]);
    for first in (0..).step_by(BURST).take_while(|_| !done.load(Relaxed)) {
        let burst = generator.batch(first..first + BURST as u64);
        client.send(listener, &burst);
        let mut awaited = HashSet::<_>::from_iter(burst.iter().map(|packet| &packet.bytes[..]));
        let start = Instant::now();
        while !awaited.is_empty() {
            assert!(start.elapsed() < DEADLINE, "a packet was lost");
            for (end, count) in ends.iter().zip(&mut counts) {
                while let Ok(len) = end.recv(&mut buffer) {
                    assert!(awaited.remove(&buffer[..len]), "a packet came twice");
                    *count += 1;
                }
            }
            thread::yield_now();
        }
    }
    counts
}

/// Ends the flow even if the test fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn destinations_change_under_steady_traffic_and_every_packet_arrives_once() {
    for layout in ["--workers 1", "--workers 2 --ingest-threads 2"] {
        let ends = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        ends.iter()
            .for_each(|end| end.set_nonblocking(true).unwrap());
        let [first, second] = ends.each_ref().map(|end| end.local_addr().unwrap());
        // It stays through every reload, and never reads.
        let constant = Peer::new();
        let launch = |end| Launch::to(&[]).set(&forward(&[&end, &constant.address()]));
        let service = Service::start(&launch(first).args(layout));
        let (daemon, done) = (&service.daemon, AtomicBool::new(false));

        let counts = thread::scope(|scope| {
            let flow = scope.spawn(|| flow(daemon, &ends, &done));
            let finish = SetOnDrop(&done);
            let mut trains = 0;
            for end in [second, first, second, first, first, second] {
                service.reload(&launch(end));
                let metrics = wait_for("traffic for the new destination", || {
                    let metrics = daemon.metrics();
                    (metrics.destination(end, "sent") > 0).then_some(metrics)
                });
                let url = format!("udp://{}", constant.address());
                let now = metrics.labelled("destination_gso_trains_total", &[&url]);
                assert!(now >= std::mem::replace(&mut trains, now));
            }
            drop(finish);
            flow.join().unwrap()
        });

        let sent = counts.iter().sum();
        let metrics = daemon.settle(sent);
        assert!(counts.iter().all(|&count| count > 0), "{counts:?}");
        assert_eq!(metrics.outcome("forwarded"), sent);
        wait_for("one count across all the reloads", || {
            (daemon.metrics().destination(constant.address(), "sent") == sent).then_some(())
        });
        assert_eq!(metrics.labelled("config_reloads_total", &["ok"]), 6);
        assert!(!daemon.get("/metrics").body.contains(&format!("{first}\"")));
    }
}

#[test]
fn routes_and_source_rules_change() {
    let (packets, [first, second]) = (valid(30), [Peer::new(), Peer::new()]);
    let launch = || to(&[&first, &second]).args("--ingest-threads 2");
    let service = Service::start(&launch());
    let (listener, client) = (service.daemon.listener(0), Peer::at("127.0.0.7:0"));

    let route = format!(
        "route = [{{ listen = '127.0.0.1:0', {} }}]",
        forward(&[&second.address()])
    );
    service.reload(&launch().set(&route));
    client.relay(listener, &packets[..10], &[&second]);

    service.reload(&launch().set("source = [{ range = '127.0.0.7', refuse = true }]"));
    client.send(listener, &packets[10..20]);
    assert_eq!(service.daemon.settle(20).outcome("refused"), 10);
    first.expect_nothing();

    service.reload(&launch());
    client.relay(listener, &packets[20..], &[&first, &second]);
}

#[test]
fn hot_keys_and_the_log_level_change() {
    let (file, validator) = (tempfile::NamedTempFile::new().unwrap(), Peer::new());
    let launch = || to(&[&validator]).args("--workers 2");
    let mut service = Service::start(&launch().set("log.level = 'error'"));
    fs::write(&file, hot_keys::text(signers(&traffic(20)))).unwrap();
    service.reload(&launch().set(&format!("hot_keys.preload = {:?}", file.path())));
    assert_eq!(hits(&service.daemon, &validator), 20);
    service.daemon.stop();
    assert_eq!(service.daemon.entries("stopping").len(), 1);

    let mut service = Service::start(&launch());
    service.reload(&launch().set("log.level = 'error'"));
    service.daemon.stop();
    assert!(service.daemon.entries("stopping").is_empty());
}

#[test]
fn a_bad_file_changes_nothing_and_says_why() {
    let (packets, [old, new]) = (valid(10), [Peer::new(), Peer::new()]);
    let service = Service::start(&to(&[&old]));
    let (daemon, keys) = (&service.daemon, tempfile::NamedTempFile::new().unwrap());
    fs::write(&keys, "not a key").unwrap();
    let is_well = || daemon.metrics().count("config_last_reload_successful") == 1;
    assert!(is_well());

    let faults = [
        ("this is not TOML".into(), "line"),
        (
            "source = [{ range = '10.0.0.1/8', weight = 2 }]".into(),
            "10.0.0.0/8",
        ),
        ("queue.memory = '1 KiB'".into(), "queue.memory"),
        (format!("hot_keys.preload = {:?}", keys.path()), "line 1"),
        ("stakes.overrides = 'absent.yml'".into(), "absent.yml"),
        (
            "rejects.file = 'absent/rejects.pcap'".into(),
            "rejects.file",
        ),
        (
            forward(&[&new.address(), &daemon.listener(0)]),
            "own listener",
        ),
    ];
    for (line, word) in &faults {
        let cause = service.fail_to_reload(&to(&[&new]).set(line));
        assert!(cause.contains(word), "{word} in {cause}");
    }
    assert!(!is_well());
    Peer::new().relay(daemon.listener(0), &packets, &[&old]);
    let metrics = daemon.assert_outcomes(&packets);
    assert_eq!(
        metrics.labelled("config_reloads_total", &["failed"]),
        faults.len()
    );
    new.expect_nothing();

    service.reload(&to(&[&new]));
    assert!(is_well());
}

#[test]
fn an_emptied_file_does_not_turn_packets_to_the_default_destination() {
    let (packets, validator) = (valid(10), Peer::new());
    let service = Service::start(&to(&[&validator]));
    let cause = service.fail_to_reload(&Launch::with_defaults());
    assert!(cause.contains("empty"), "{cause}");
    Peer::new().relay(service.daemon.listener(0), &packets, &[&validator]);
}

#[test]
fn a_configuration_that_came_through_a_pipe_is_not_read_again() {
    let (packets, validator) = (valid(10), Peer::new());
    let (reader, mut writer) = std::io::pipe().unwrap();
    let (_, file) = to(&[&validator]).command();
    writer.write_all(&fs::read(file).unwrap()).unwrap();
    drop(writer);
    let flags = "run --config /dev/stdin --listen 127.0.0.1:0 --metrics 127.0.0.1:0";
    let mut command = sigverifyd(flags);
    command
        .args(["--workers=1", "--log-format=json"])
        .stdin(reader);
    let daemon = Daemon::spawn(command);

    daemon.signal(Signal::HUP);
    let entry = daemon.logged("reload");
    assert!(entry["cause"].to_string().contains("pipe"), "{entry}");
    Peer::new().relay(daemon.listener(0), &packets, &[&validator]);
}

#[test]
fn keys_that_need_a_restart_are_named_and_the_rest_takes_effect() {
    let (packets, [old, new]) = (valid(10), [Peer::new(), Peer::new()]);
    let service = Service::start(&to(&[&old]));
    let changed = to(&[&new])
        .set("udp.gso = false")
        .set("queue.memory = '2 MiB'");
    for _ in 0..2 {
        service.reload(&changed);
    }
    let warnings = service.daemon.entries("need a restart");
    let keys: Vec<_> = warnings.iter().map(|entry| &entry["keys"]).collect();
    assert_eq!(keys, ["udp.gso,queue.memory"; 2]);
    Peer::new().relay(service.daemon.listener(0), &packets, &[&new]);
    assert_eq!(service.daemon.metrics().count("pool_bytes"), 16 << 20);
}

#[test]
fn a_file_that_is_cut_short_moves_no_traffic_and_the_reload_command_says_so() {
    let (packets, validator) = (valid(10), Peer::new());
    let service = Service::start(&to(&[&validator]));
    let reload = || Ran::new(&mut sigverifyd(&format!("reload {}", service.daemon.pid())));
    reload().exits(0);
    for (text, cause) in [("\n", "empty"), ("listen = ['127.0.0.1:0']\n", "`forward`")] {
        fs::write(service.file(), text).unwrap();
        reload().exits(1).says(cause);
    }
    Peer::new().relay(service.daemon.listener(0), &packets, &[&validator]);

    let not_a_daemon = format!("reload {}", std::process::id());
    Ran::new(&mut sigverifyd(&not_a_daemon))
        .exits(2)
        .says("not a running sigverifyd");
}

#[test]
fn a_reload_that_is_stuck_on_a_file_fails_and_later_ones_work() {
    let (packets, [old, new], pipe) = (valid(10), [Peer::new(), Peer::new()], SilentPipe::new());
    let launch = |peer| to(&[peer]).set("threads.stall_timeout = '3s'");
    let service = Service::start(&launch(&old));
    let stuck = launch(&old).set(&format!("hot_keys.preload = {:?}", pipe.path()));
    let cause = service.fail_to_reload(&stuck);
    assert!(cause.contains("took over 3s"), "{cause}");
    service.reload(&launch(&new));
    Peer::new().relay(service.daemon.listener(0), &packets, &[&new]);
}

#[test]
fn a_reload_that_a_thread_does_not_follow_is_not_called_a_success() {
    let validator = Peer::new();
    let launch = to(&[&validator]).set("threads.stall_timeout = '3s'");
    let service = Service::start(&launch);
    let Some(_halted) = Halted::new(&service.daemon, "worker") else {
        return;
    };
    let cause = service.fail_to_reload(&launch);
    assert!(cause.contains("stalled"), "{cause}");
}
