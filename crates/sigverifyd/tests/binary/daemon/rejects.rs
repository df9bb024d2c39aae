//! The capture of rejected packets.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use sigverify_testkit::{have_program, have_root};
use sigverify_traffic::{Fate, Generated, Packet, Reader};
use tempfile::TempDir;

use super::lifecycle::Halted;
use sigverify_harness::*;

fn place() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rejects.pcap");
    (folder, file)
}

fn recording(file: &Path, validator: &Peer) -> Launch {
    (Launch::to(&[validator]).set(&format!("rejects.file = {file:?}"))).set("rejects.rate = 10000")
}

fn read(file: &Path) -> Vec<Packet> {
    let reader = Reader::open(&[file.into()], &Default::default()).unwrap();
    reader.collect::<Result<_, _>>().unwrap()
}

/// For packets that reach no validator. `before` have been sent already.
fn send(daemon: &Daemon, client: &Peer, packets: &[Generated], mut before: usize) {
    for burst in packets.chunks(BURST) {
        client.send(daemon.listener(0), burst);
        before += burst.len();
        daemon.settle(before);
    }
}

/// Waits for the fate of `count` chosen packets, and returns how many were written.
fn written(daemon: &Daemon, count: usize) -> usize {
    wait_for("the capture", || {
        let metrics = daemon.metrics();
        (metrics.count("rejects_recorded_total") == count)
            .then(|| metrics.labelled("rejects_recorded_total", &["written"]))
    })
}

#[test]
fn verify_explains_every_recorded_packet_and_the_sources_are_real() {
    let ((_folder, file), validator) = (place(), Peer::new());
    let mut daemon = recording(&file, &validator).args("--workers 2").start();
    let mut packets = mixed(200);
    // Its first 4,096 bytes are all that the daemon receives.
    packets.push(Generated {
        bytes: vec![1; 5000],
        fate: Fate::Malformed,
    });
    let clients = [Peer::at("127.0.0.5:0"), Peer::at("127.0.0.6:0")];
    let (mut expected, start) = (BTreeSet::new(), SystemTime::UNIX_EPOCH.elapsed().unwrap());
    for (burst, client) in packets.chunks(BURST).zip(clients.iter().cycle()) {
        client.relay(daemon.listener(0), burst, &[&validator]);
        for packet in burst {
            let verdict = match packet.fate {
                Fate::Forged => "bad_signature",
                Fate::Malformed => "malformed",
                _ => continue,
            };
            let mut bytes = packet.bytes.clone();
            if bytes.len() > 4096 {
                bytes.truncate(4096);
                bytes.push(0);
            }
            expected.insert((client.address(), bytes, verdict));
        }
    }
    daemon.assert_outcomes(&packets);
    assert_eq!(written(&daemon, expected.len()), expected.len());
    daemon.stop();

    let verified = Ran::new(sigverifyd("verify").arg(&file)).exits(1);
    let report = verified.text();
    assert!(report.contains("\toversized: "), "{report}");
    let (captured, end) = (read(&file), SystemTime::UNIX_EPOCH.elapsed().unwrap());
    assert_eq!(captured.len(), expected.len());
    for (packet, line) in captured.into_iter().zip(report.lines()) {
        assert!((start.as_secs()..=end.as_secs()).contains(&packet.time.unwrap().as_secs()));
        let verdict = line.split('\t').nth(1).unwrap();
        assert!(
            expected.remove(&(packet.source.unwrap(), packet.bytes, verdict)),
            "{line}"
        );
    }
}

#[test]
fn a_reload_turns_it_on_narrows_it_and_turns_it_off() {
    let ((_folder, file), validator, packets) = (place(), Peer::new(), valid(20));
    let refusing = "source = [{ range = '127.0.0.8/31', refuse = true }]";
    let mut service = Service::start(&Launch::to(&[&validator]));
    let daemon = &service.daemon;
    let [client, refused, other] = [5, 8, 9].map(|host| Peer::at(&format!("127.0.0.{host}:0")));
    service.reload(
        &(recording(&file, &validator).set(refusing))
            .set("rejects.outcomes = ['refused', 'duplicate']")
            .set("rejects.from = ['127.0.0.5', '127.0.0.8/32']"),
    );
    client.relay(daemon.listener(0), &packets[..10], &[&validator]);
    send(daemon, &client, &packets[..10], 10);
    send(daemon, &refused, &packets[10..], 20);
    send(daemon, &other, &packets[10..], 30);
    send(daemon, &client, &forged(10), 40);
    assert_eq!(written(daemon, 20), 20);

    service.reload(&Launch::to(&[&validator]).set(refusing));
    send(daemon, &refused, &packets, 50);
    service.daemon.stop();
    let captured = read(&file)
        .into_iter()
        .map(|packet| (packet.source.unwrap(), packet.bytes));
    let sources = [[client.address(); 10], [refused.address(); 10]].concat();
    let expected = sources
        .into_iter()
        .zip(packets.into_iter().map(|packet| packet.bytes));
    assert!(captured.eq(expected));
}

#[test]
fn shed_packets_can_be_recorded() {
    let ((_folder, file), validator, packets) = (place(), Peer::new(), valid(BURST as u64));
    let launch = recording(&file, &validator).args("--ingest-threads 2");
    let launch = launch
        .set("queue.max_wait = '1ms'")
        .set("rejects.outcomes = ['shed']");
    let (mut daemon, client) = (launch.start(), Peer::new());
    let Some(worker) = Halted::new(&daemon, "worker0") else {
        return;
    };
    // A batch each, until the worker has no room for more and the rest grow old.
    for (sent, packet) in (1..).zip(packets.chunks(1)) {
        client.send(daemon.listener(0), packet);
        wait_for("its arrival", || {
            (daemon.metrics().count("packets_received_total") == sent).then_some(())
        });
    }
    drop(worker);
    let shed = daemon.settle(packets.len()).outcome("shed");
    assert_eq!(written(&daemon, shed), shed);
    daemon.stop();
    let captured = read(&file);
    assert!(shed > 0 && captured.len() == shed);
    for packet in captured {
        assert_eq!(packet.source, Some(client.address()));
        assert!(packets.iter().any(|sent| sent.bytes == packet.bytes));
    }
}

#[test]
fn the_rate_is_limited() {
    let ((_folder, file), validator, start) = (place(), Peer::new(), Instant::now());
    let mut daemon = recording(&file, &validator).set("rejects.rate = 2").start();
    send(&daemon, &Peer::new(), &forged(200), 0);
    wait_for("the first burst", || {
        (daemon.metrics().count("rejects_recorded_total") >= 2).then_some(())
    });
    daemon.stop();
    let most = 2 * (start.elapsed().as_secs() as usize + 2);
    assert!((2..=most).contains(&read(&file).len()));
}

#[test]
fn the_size_is_limited_and_the_newest_packets_are_kept() {
    let ((folder, file), validator, packets) = (place(), Peer::new(), forged(200));
    let older = folder.path().join("rejects.pcap.1");
    let launch = recording(&file, &validator).set("rejects.max_size = '16 KiB'");
    let (mut daemon, client) = (launch.start(), Peer::new());
    send(&daemon, &client, &packets[..199], 0);
    assert_eq!(written(&daemon, 199), 199);
    let sizes = [&older, &file].map(|path| fs::metadata(path).unwrap().len());
    assert!(
        sizes[0] > 4096 && sizes[0] + sizes[1] <= 16 << 10,
        "{sizes:?}"
    );
    let kept = Vec::from_iter([&older, &file].into_iter().flat_map(|path| read(path)));
    let newest = packets[199 - kept.len()..199]
        .iter()
        .map(|packet| &packet.bytes);
    assert!(kept.iter().map(|packet| &packet.bytes).eq(newest));

    fs::remove_file(&file).unwrap();
    send(&daemon, &client, &packets[199..], 199);
    assert_eq!(written(&daemon, 200), 200);
    daemon.stop();
    // A restart keeps the last run's packets.
    let daemon = launch.start();
    daemon.logged("recording rejected packets");
    assert_eq!([read(&older).len(), read(&file).len()], [1, 0]);
}

#[test]
fn a_full_disk_costs_only_the_capture() {
    if !(have_root() && have_program("unshare") && have_program("prlimit")) {
        return;
    }
    let ((folder, file), validator, packets) = (place(), Peer::new(), mixed(400));
    let script = folder.path().join("small-disk");
    let mount = format!("mount -t tmpfs -o size=8k tmpfs {:?}", folder.path());
    fs::write(&script, format!("{mount} && exec \"$@\"")).unwrap();
    let small_disk = format!("unshare --mount sh {}", script.display());
    for wrapper in [&small_disk, "prlimit --fsize=8192"] {
        let mut daemon = recording(&file, &validator).under(wrapper).start();
        Peer::new().relay(daemon.listener(0), &packets, &[&validator]);
        let metrics = daemon.assert_outcomes(&packets);
        let rejected = metrics.outcome("malformed") + metrics.outcome("bad_signature");
        let written = written(&daemon, rejected);
        assert!((1..rejected).contains(&written));
        daemon.logged("cannot record");
        let seen_by_daemon = format!("/proc/{}/root{}", daemon.pid(), file.display());
        let mut reader = Reader::open(&[seen_by_daemon.into()], &Default::default()).unwrap();
        assert_eq!(reader.by_ref().map(Result::unwrap).count(), written);
        assert!(reader.summary().warnings.is_empty());
        daemon.stop();
    }
}

#[test]
fn a_file_that_is_not_its_own_is_left_alone() {
    let ((folder, file), validator) = (place(), Peer::new());
    for name in ["rejects.pcap.1", "rejects.pcap"] {
        let precious = folder.path().join(name);
        fs::write(&precious, "precious").unwrap();
        recording(&file, &validator).assert_refused(&[&format!("{name}\""), "not a capture"]);
        assert_eq!(fs::read_to_string(precious).unwrap(), "precious");
    }
}
