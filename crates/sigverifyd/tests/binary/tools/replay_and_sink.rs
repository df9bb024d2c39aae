//! `replay` and `sink`, as built, over real sockets.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::net::{SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};
use sigverify_traffic::{Format, Writer};
use tempfile::TempDir;

use super::read;
use sigverify_harness::{Peer, Ran, Sink, signal, sigverifyd};

fn replay(file: &Path, to: SocketAddr, flags: &str) -> Command {
    let mut replay = sigverifyd("replay");
    replay.args(flags.split_whitespace()).arg(file);
    replay.args(["--to", &to.to_string()]);
    replay
}

/// Asserts that `command` succeeds, and returns standard error.
#[track_caller]
fn succeed(mut command: Command) -> String {
    Ran::new(&mut command).exits(0).stderr
}

/// Asserts the sink's exit status, and returns its totals and standard error.
#[track_caller]
fn finish(sink: Sink, status: i32) -> (Value, String) {
    let ran = sink.finish().exits(status);
    let totals = serde_json::from_slice(&ran.stdout).unwrap_or_default();
    (totals, ran.stderr)
}

fn socket() -> (Peer, SocketAddr) {
    let peer = Peer::new();
    let address = peer.address();
    (peer, address)
}

/// Writes packets given as (milliseconds, sender's port, bytes).
fn capture(folder: &TempDir, packets: impl IntoIterator<Item = (u64, u16, Vec<u8>)>) -> PathBuf {
    let path = folder.path().join("input.pcap");
    let mut writer = Writer::new(File::create(&path).unwrap(), Format::Pcap).unwrap();
    let address = |port| SocketAddr::from(([127, 0, 0, 1], port));
    for (millis, port, bytes) in packets {
        let time = Duration::from_millis(1_700_000_000_000 + millis);
        let written = writer.write(time, address(port), address(9001), &bytes);
        written.unwrap();
    }
    path
}

#[test]
fn a_replayed_capture_is_recorded_byte_for_byte_and_in_order() {
    let folder = TempDir::new().unwrap();
    let lengths = [215, 215, 215, 90, 0, 4096, 1232, 1].repeat(5);
    let packets: Vec<_> = (0..).zip(lengths).map(|(n, len)| vec![n; len]).collect();
    let input = capture(&folder, packets.iter().map(|bytes| (0, 1, bytes.clone())));
    for (name, flags) in [("a.pcapng", "--rate max"), ("b.b64", "--no-gso")] {
        let path = folder.path().join(name);
        let sink = Sink::start(
            "udp",
            &["--count", "40", "--output", path.to_str().unwrap()],
        );
        let summary = succeed(replay(&input, sink.address, flags));
        assert!(summary.contains("sent 40 packets"), "{summary}");

        let (totals, _) = finish(sink, 0);
        assert_eq!(totals["packets"], 40);
        assert_eq!(totals["bytes"], packets.concat().len());
        assert!(read(&path).iter().map(|p| &p.bytes).eq(&packets));
    }
}

#[test]
fn packets_never_leave_before_their_time() {
    let folder = TempDir::new().unwrap();
    let times = [0, 100, 300, 86_400_000];
    let input = capture(&folder, times.map(|millis| (millis, 1, vec![1])));
    for (flags, due, message) in [
        ("--max-pause 250ms", [0, 100, 300, 550], "shortened to"),
        ("--rate 10", [0, 100, 200, 300], "packets/s"),
    ] {
        let (socket, address) = socket();
        let start = Instant::now();
        let child = replay(&input, address, flags).spawn().unwrap();
        for millis in due {
            socket.receive();
            assert!(start.elapsed() >= Duration::from_millis(millis));
        }
        let summary = Ran::wait(child).exits(0).stderr;
        assert!(summary.contains(message), "{summary}");
    }
}

#[test]
fn a_loop_warns_about_repeats_and_keeps_to_its_limits() {
    let folder = TempDir::new().unwrap();
    let input = capture(&folder, (0..3).map(|n| (0, 1, vec![n])));
    for (flags, expected) in [("--loop=2", 6), ("--count 7 --loop", 7)] {
        let (socket, address) = socket();
        let summary = succeed(replay(&input, address, flags));
        assert!(summary.contains("duplicate filter"), "{summary}");
        assert!(summary.contains(&format!("sent {expected} packets")));
        (0..expected).for_each(|n| assert_eq!(socket.receive().0, [n % 3]));
    }
    let (_socket, address) = socket();
    succeed(replay(&input, address, "--loop --duration 50ms"));
    let summary = succeed(replay(&capture(&folder, []), address, "--loop"));
    assert!(summary.contains("sent 0 packets"), "{summary}");
}

#[test]
fn each_recorded_sender_keeps_to_a_socket_of_its_own() {
    let folder = TempDir::new().unwrap();
    let senders = [1, 1, 2, 3, 1, 4, 4, 2, 3, 3];
    let input = capture(&folder, senders.map(|n| (0, n.into(), vec![n])));
    let (socket, address) = socket();
    let flags = "--sockets 4 --from 127.0.0.2 --from 127.0.0.3";
    succeed(replay(&input, address, flags));

    let pairs: HashSet<_> = senders.iter().map(|_| socket.receive()).collect();
    let by_socket: HashMap<_, _> = pairs.iter().map(|(bytes, from)| (from, bytes)).collect();
    assert_eq!((pairs.len(), by_socket.len()), (4, 4));
    let hosts: HashSet<_> = by_socket.keys().map(|from| from.ip().to_string()).collect();
    assert_eq!(hosts, ["127.0.0.2".into(), "127.0.0.3".into()].into());
}

#[test]
fn a_pipe_that_falls_silent_holds_back_neither_packets_nor_a_signal() {
    let folder = TempDir::new().unwrap();
    let input = fs::read(capture(&folder, (0..3).map(|n| (0, 1, vec![n])))).unwrap();
    let (socket, address) = socket();
    let mut replay = replay(Path::new("-"), address, "--rate max");
    let mut child = replay.stdin(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(&input).unwrap();
    (0..3).for_each(|n| assert_eq!(socket.receive().0, [n]));

    signal(&child, Signal::INT);
    let summary = Ran::wait(child).exits(0).stderr;
    assert!(summary.contains("sent 3 packets"), "{summary}");
}

#[test]
fn what_precedes_a_bad_line_is_sent_and_the_line_is_named() {
    let folder = TempDir::new().unwrap();
    let input = folder.path().join("input.txt");
    let line = BASE64_STANDARD.encode([0xfb; 200]);
    fs::write(&input, format!("{line}\n{line}\n!?\n")).unwrap();
    let (socket, address) = socket();
    let output = replay(&input, address, "--encoding base64").output();
    let stderr = Ran::from(output.unwrap()).exits(2).stderr;
    for part in ["sent 2 packets", "text has no timing", "line 3"] {
        assert!(stderr.contains(part), "{stderr}");
    }
    assert_eq!(socket.receive().0, [0xfb; 200]);
}

#[test]
fn a_destination_that_is_down_is_pointed_out() {
    let folder = TempDir::new().unwrap();
    let input = capture(&folder, (0..20).map(|n| (n, 1, vec![1])));
    // Connected to itself, the socket holds the port but takes nothing from others.
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    socket.connect(address).unwrap();
    let summary = succeed(replay(&input, address, ""));
    assert!(summary.contains("is anything listening"), "{summary}");
}

#[test]
fn bad_usage_is_explained_and_costs_no_recording() {
    let folder = TempDir::new().unwrap();
    let input = capture(&folder, [(0, 1, vec![1])]);
    let (_socket, address) = socket();
    let mut port_in_use = sigverifyd("sink");
    port_in_use.arg(format!("--listen={address}"));
    port_in_use.arg("--output").arg(&input);
    for (mut command, message) in [
        (replay(&input, address, "--identity x"), "needs a quic://"),
        (port_in_use, "cannot listen on"),
        (replay(&input, address, "--rate 0"), "packets a second"),
        (replay(&input, address, "--from ::1"), "both be IPv4"),
        (replay(&input, address, "--loop 2"), "type --loop=2"),
        (replay(Path::new("-"), address, "--loop"), "save it to a"),
        (replay(Path::new("missing"), address, ""), "missing"),
    ] {
        Ran::new(&mut command).exits(2).says(message);
    }
    assert_eq!(read(&input).len(), 1);
}

#[test]
fn an_idle_sink_stops_and_fails_if_packets_are_missing() {
    let sink = Sink::start("udp", &["--idle", "100ms", "--count", "2"]);
    Peer::new().send_bytes(sink.address, &[b"only"]);
    let (totals, stderr) = finish(sink, 1);
    assert_eq!(totals["packets"], 1);
    assert!(stderr.contains("expected 2 packets"), "{stderr}");
}

#[test]
fn a_signal_ends_the_sink_with_everything_counted_and_recorded() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("out.pcap");
    let sink = Sink::start("udp", &["-o", path.to_str().unwrap()]);
    Peer::new().send_bytes(sink.address, &[b"first", &[0; 4097], b"last"]);
    signal(&sink.child, Signal::TERM);

    let (mut totals, stderr) = finish(sink, 0);
    totals["seconds"].take();
    let expected = json!({
        "packets": 3, "bytes": 9, "seconds": null, "oversized": 1, "socket_drops": 0
    });
    assert_eq!(totals, expected);
    assert!(stderr.contains("longer than any transaction"), "{stderr}");
    assert_eq!(read(&path).len(), 2);
}

#[test]
fn a_closed_pipe_ends_the_sink_quietly_and_a_full_disk_does_not() {
    let mut sink = Sink::start("udp", &["-o", "-"]);
    drop(sink.child.stdout.take());
    Peer::new().send_bytes(sink.address, &[b"packet"]);
    finish(sink, 0);

    let sink = Sink::start("udp", &["-o", "/dev/full"]);
    Peer::new().send_bytes(sink.address, &[b"packet"]);
    let (_, stderr) = finish(sink, 2);
    assert!(stderr.contains("cannot write to \"/dev/full\""), "{stderr}");
}
