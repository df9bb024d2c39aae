//! Each kind of input, from end to end. The reader's own tests go into detail.

use std::io::{BufRead, BufReader, Write};
use std::net::UdpSocket;
use std::process::{Command, Stdio};

use base64::prelude::*;
use serde_json::json;
use sigverify_testkit::{have_program, have_root};
use sigverify_udp::{SendOptions, Sender};

use super::{base64_lines, file, mixed_traffic, name, run};

#[test]
fn text_and_json_give_the_same_verdicts_from_a_path_and_from_a_pipe() {
    let (packets, expected) = mixed_traffic(20);
    let plain = base64_lines(&packets);
    let base58 = packets
        .iter()
        .map(|p| format!(" \"{}\"\n", bs58::encode(p).into_string()));
    let hex = packets.iter().map(|p| {
        p.iter()
            .map(|byte| format!("{byte:02X}"))
            .collect::<String>()
            + "\n\n"
    });
    let powershell = format!("\u{feff}# saved\r\n{}", plain.replace('\n', "\r\n"));
    let entries = packets
        .iter()
        .map(|p| json!({"transaction": [BASE64_STANDARD.encode(p), "base64"]}));
    let block = json!({"result": {"transactions": entries.collect::<Vec<_>>()}});
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(plain.as_bytes()).unwrap();

    for form in [
        base58.collect::<String>().into_bytes(),
        hex.collect::<String>().into_bytes(),
        powershell
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        format!("{block:#}").into_bytes(),
        gzip.finish().unwrap(),
    ] {
        assert_eq!(
            run(&["verify", name(&file(&form))], "").exits(1).verdicts(),
            expected
        );
        assert_eq!(run(&["verify", "-"], &form).exits(1).verdicts(), expected);
    }
}

#[test]
fn the_flag_settles_an_ambiguous_encoding() {
    run(&["verify"], "deadbeef\n").exits(2).says("--encoding");
    let ran = run(&["verify", "--encoding", "hex"], "deadbeef\n").exits(1);
    assert_eq!(ran.verdicts(), ["malformed"]);
}

#[test]
fn the_summary_tells_what_a_capture_lacks() {
    let to_port = |port| {
        run(
            &["gen", "-n", "5", "--format", "pcapng", "--port", port],
            "",
        )
        .stdout
    };
    let both = [to_port("8001"), to_port("9001")].concat();
    let ran = run(&["verify", "--port", "9001"], &both[..both.len() - 9]).exits(0);
    let ran = ran
        .says("skipped: 5 to other ports")
        .says("warning: standard input: the capture is truncated");
    assert_eq!(ran.verdicts(), ["ok"; 4]);
}

#[test]
fn endless_records_and_lines_are_refused_without_waiting_for_their_end() {
    let header = run(&["gen", "-n", "0", "--format", "pcap"], "").stdout;
    for (start, words) in [
        ([header, vec![0x7f; 16]].concat(), "absurd"),
        (vec![b'A'; 300_000], "line 1: too long"),
    ] {
        let mut child = super::command(&["verify"]).spawn().unwrap();
        let mut left_open = child.stdin.take().unwrap();
        let _ = left_open.write_all(&start);
        super::Ran::from(child.wait_with_output().unwrap())
            .exits(2)
            .says(words);
    }
}

/// What tcpdump sees of the first `frames` that `send` addresses to a socket at `host`.
fn tcpdump(options: &[&str], host: &str, frames: usize, send: impl FnOnce(&UdpSocket)) -> Vec<u8> {
    let socket = UdpSocket::bind((host, 0)).unwrap();
    let filter = format!(
        "udp and dst host {host} and dst port {}",
        socket.local_addr().unwrap().port()
    );
    let mut tcpdump = Command::new("timeout")
        .args(["60", "tcpdump", "-w", "-", "-c", &frames.to_string()])
        .args(options)
        .arg(filter)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut messages = BufReader::new(tcpdump.stderr.take().unwrap()).lines();
    assert!(messages.any(|line| line.unwrap().contains("listening on")));
    send(&socket);
    let output = tcpdump.wait_with_output().unwrap();
    assert!(output.status.success());
    output.stdout
}

fn can_capture() -> bool {
    let permitted = || {
        Command::new("tcpdump")
            .args(["-i", "lo", "-L"])
            .output()
            .unwrap()
            .status
            .success()
    };
    have_root() && have_program("tcpdump") && sigverify_testkit::have(permitted(), "CAP_NET_RAW")
}

#[test]
fn tcpdumps_captures_are_read() {
    if !can_capture() {
        return;
    }
    let (packets, expected) = mixed_traffic(20);
    let send = |socket: &UdpSocket| {
        for packet in &packets {
            socket
                .send_to(packet, socket.local_addr().unwrap())
                .unwrap();
        }
    };
    for options in [
        &["-i", "lo"][..],
        &["-i", "any", "--time-stamp-precision=nano"],
    ] {
        let ran = run(&["verify"], tcpdump(options, "127.0.0.1", 20, send));
        assert_eq!(ran.verdicts(), expected);
        assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
    }
    let clipped = tcpdump(&["-i", "lo", "-s", "64"], "127.0.0.1", 20, send);
    run(&["verify"], clipped)
        .says("skipped: 20 cut short")
        .says("tcpdump -s 0");
}

#[test]
fn a_gso_message_is_explained() {
    if !can_capture() {
        return;
    }
    let lines = run(&["gen", "-n", "3", "--size", "215"], "");
    let packets: Vec<_> = lines
        .lines()
        .iter()
        .map(|line| BASE64_STANDARD.decode(line).unwrap())
        .collect();
    let capture = tcpdump(&["-i", "lo"], "127.0.0.1", 1, |socket| {
        let mut sender =
            Sender::connect(socket.local_addr().unwrap(), &SendOptions::default()).unwrap();
        sender.send(packets.iter().map(Vec::as_slice));
    });
    let ran = run(&["verify"], capture)
        .exits(1)
        .says("GSO")
        .says("ethtool");
    assert_eq!(ran.verdicts(), ["malformed"]);
}

#[test]
fn tcpdump_reads_our_captures() {
    if !have_program("tcpdump") {
        return;
    }
    for format in ["pcap", "pcapng"] {
        let capture =
            file(run(&["gen", "-n", "3", "--size", "215", "--format", format], "").stdout);
        let output = Command::new("tcpdump")
            .args(["-n", "-tt", "-vv", "-r", "-"])
            .stdin(std::fs::File::open(&capture).unwrap())
            .output()
            .unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert_eq!(
            text.matches("> 127.0.0.1.9001: [udp sum ok] UDP, length 215")
                .count(),
            3,
            "{text}"
        );
        assert!(text.contains("1767225600.000020"), "{text}");
    }
}
