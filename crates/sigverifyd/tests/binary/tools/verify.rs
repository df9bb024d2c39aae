//! `verify`: its verdicts, its output and its exit status.

use std::io::{BufRead, BufReader, Write};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use sigverify_traffic::{Generator, Profile};
use sigverify_transaction::{Transaction, Version};

use super::{Ran, base64_lines, command, file, mixed_traffic, name, run, run_into_closed_pipe};

#[test]
fn verdicts_keep_the_order_of_the_input() {
    let (packets, expected) = mixed_traffic(1500);
    let count = |verdict| expected.iter().filter(|&&v| v == verdict).count();
    let summary = format!(
        "{} ok, {} malformed, {} bad_signature",
        count("ok"),
        count("malformed"),
        count("bad_signature")
    );
    for options in [
        &[][..],
        &["--workers", "5", "--backend", "portable"],
        &["--rule", "simd0376"],
    ] {
        let ran = run(
            &[&["verify", "-"], options].concat(),
            base64_lines(&packets),
        );
        assert_eq!(ran.exits(1).says(&summary).verdicts(), expected);
    }
}

#[test]
fn numbers_run_on_across_files() {
    let (packets, expected) = mixed_traffic(30);
    let (first, last) = (
        file(base64_lines(&packets[..10])),
        file(base64_lines(&packets[20..])),
    );
    let ran = run(
        &["verify", name(&first), "-", name(&last)],
        base64_lines(&packets[10..20]),
    );
    assert_eq!(ran.verdicts(), expected);
}

#[test]
fn a_rejection_names_the_rule_and_the_signature() {
    let profile = Profile {
        signatures: Some(3..=3),
        versions: vec![Version::V0],
        ..Profile::default()
    };
    let good = Generator::new(&profile).unwrap().packet(0).bytes;
    let transaction = Transaction::parse(&good).unwrap();
    let signature = bs58::encode(transaction.signatures()[0]).into_string();
    let signer = bs58::encode(transaction.signers()[1]).into_string();
    let (mut wrong, mut large_s) = (good.clone(), good.clone());
    wrong[1 + 64 + 32] ^= 1;
    large_s[3 * 64] = 0xff;
    let input = base64_lines(&[good.clone(), wrong, large_s, good[..100].to_vec()]);

    let ran = run(&["verify"], &input).exits(1);
    let lines = ran.lines();
    assert_eq!(lines[0], format!("1\tok\t-\t{signature}"));
    assert!(
        lines[1].contains("signature 2 of 3 fails the strict rule: ")
            && lines[1].ends_with(&signature)
    );
    assert!(lines[2].contains("signature 3 of 3"));
    assert_eq!(
        lines[3],
        "4\tmalformed\tcut_short: the packet ends before the transaction does\t-"
    );

    let ran = run(&["verify", "--json", "--rule", "simd0376"], &input).exits(1);
    let objects: Vec<Value> = ran
        .lines()
        .into_iter()
        .map(|line| line.parse().unwrap())
        .collect();
    let ok = json!({"packet": 1, "verdict": "ok", "reason": null, "detail": null,
        "signature": signature, "failed_signature": null, "failed_signer": null});
    assert_eq!(objects[0], ok);
    assert_eq!(objects[1]["failed_signature"], 2);
    assert_eq!(objects[1]["failed_signer"], signer);
    assert!(objects[1]["detail"].as_str().unwrap().contains("simd0376"));
    let reasons: Vec<_> = objects[1..]
        .iter()
        .map(|object| &object["reason"])
        .collect();
    assert_eq!(reasons, ["mismatch", "s_not_reduced", "cut_short"]);
}

#[test]
fn bad_input_is_status_2_after_the_verdicts_before_it() {
    let (packets, expected) = mixed_traffic(5);
    let ran = run(&["verify"], base64_lines(&packets) + "oh no!\n");
    assert_eq!(
        ran.exits(2).says("standard input: line 6: ").verdicts(),
        expected
    );

    let good = file(base64_lines(&packets));
    let ran = run(&["verify", name(&good), "no-such\nfile"], "");
    assert!(
        ran.exits(2)
            .says(r"no-such\nfile: No such file")
            .stdout
            .is_empty()
    );
    run(&["verify", "/"], "").exits(2).says("is a directory");
    run(&["verify"], "").exits(0).says("no packets");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let traffic = file(run(&["gen", "--count", "4000", "--size", "174"], "").stdout);
    assert_eq!(
        run_into_closed_pipe(&["verify", name(&traffic)])
            .exits(0)
            .stderr,
        ""
    );
}

#[test]
fn a_live_stream_gets_its_verdicts_before_it_ends() {
    let valid = Generator::new(&Profile::default()).unwrap().packet(0).bytes;
    let mut child = command(&["verify"]).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let stdout = BufReader::new(child.stdout.take().unwrap());
    let (sender, lines) = std::sync::mpsc::channel();
    thread::spawn(move || {
        stdout
            .lines()
            .try_for_each(|line| sender.send(line.unwrap()))
    });
    for number in 1..=3 {
        stdin
            .write_all(base64_lines(std::slice::from_ref(&valid)).as_bytes())
            .unwrap();
        let line = lines.recv_timeout(Duration::from_secs(60)).unwrap();
        assert!(line.starts_with(&format!("{number}\tok")));
    }
    drop(stdin);
    assert!(child.wait().unwrap().success());
}

#[test]
fn mainnet_is_valid() {
    let Some(folder) = sigverify_testkit::public_data("mainnet") else {
        return;
    };
    let files = [
        "block-361774429.b64",
        "block-133447493.b64",
        "v1-slot-449509982.b64",
    ]
    .map(|file| folder.join(file));
    let ran = run(
        &["verify", name(&files[0]), name(&files[1]), name(&files[2])],
        "",
    );
    assert_eq!(ran.exits(0).verdicts(), ["ok"; 1790 + 2842 + 1]);
}

#[test]
fn the_senders_of_a_capture_are_shown_on_request() {
    let (packets, _) = mixed_traffic(2);
    let mut capture = Vec::new();
    let mut writer =
        sigverify_traffic::Writer::new(&mut capture, sigverify_traffic::Format::Pcap).unwrap();
    let ends = [
        ("192.0.2.7:41", "192.0.2.1:9"),
        ("[2001:db8::7]:42", "[2001:db8::1]:9"),
    ];
    for (packet, (from, to)) in packets.iter().zip(ends) {
        let (from, to) = (from.parse().unwrap(), to.parse().unwrap());
        writer.write(Duration::ZERO, from, to, packet).unwrap();
    }
    drop(writer);
    let (capture, text) = (file(capture), file(base64_lines(&packets[..1])));
    let verify = |flags: &[&str]| {
        run(
            &[&["verify", name(&capture), name(&text)], flags].concat(),
            "",
        )
    };
    let extra = |ran: Ran| {
        let lines = ran.text().lines();
        lines
            .map(|line| line.split('\t').skip(4).collect::<Vec<_>>().join(" "))
            .collect::<Vec<_>>()
    };
    assert_eq!(extra(verify(&[])), [""; 3]);
    assert_eq!(
        extra(verify(&["--senders"])),
        ["192.0.2.7 41", "2001:db8::7 42", "- -"]
    );
    let ran = verify(&["--senders", "--json"]);
    let first: Value = serde_json::from_str(ran.text().lines().next().unwrap()).unwrap();
    assert_eq!(
        [&first["address"], &first["port"]],
        [&json!("192.0.2.7"), &json!(41)]
    );
}
