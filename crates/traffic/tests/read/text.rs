//! Lines of base64, base58 or hex, and JSON.

use sigverify_traffic::Encoding::{self, Base58, Base64, Hex};
use sigverify_traffic::{Generator, Profile, ReadOptions, Skip};
use sigverify_transaction::{Transaction, Version};

use crate::{gzip, read, read_with, saved_forms, transactions};

pub fn lines(encoding: Encoding, packets: &[Vec<u8>]) -> String {
    packets
        .iter()
        .map(|packet| encoding.encode(packet) + "\n")
        .collect()
}

#[test]
fn decoration_and_the_way_of_saving_change_nothing() {
    let mut packets = transactions(5);
    packets[0].truncate(50);
    packets[3].push(0);
    for encoding in Encoding::ALL {
        let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|index| encoding.encode(&packets[index]));
        let text = format!(
            "# from my node, é\n\n  {a}\t\n\"{b}\",\n \t\n'{c}' # note\n\u{feff}\u{a0}“{d}”\n\"\"\nb'{} {}'",
            &e[..10],
            &e[10..]
        );
        for form in saved_forms(&text) {
            assert_eq!(read(form).payloads(), packets, "{encoding:?}");
        }
    }
}

#[test]
fn other_spellings_and_mixed_encodings_are_read() {
    let packet = transactions(9)
        .into_iter()
        .find(|p| p.len() % 3 != 0)
        .unwrap();
    let octets: Vec<_> = packet.iter().map(|byte| format!("{byte:02x}")).collect();
    let text = [
        Base64.encode(&packet).trim_end_matches('=').to_owned(),
        bs58::encode(&packet).into_string(),
        format!("0x{}", octets.concat().to_uppercase()),
        octets.join(" "),
        octets.join(":"),
    ];
    assert_eq!(read(text.join("\n")).payloads(), vec![packet; 5]);
}

#[test]
fn what_cannot_be_read_is_named_by_line() {
    let good = lines(Base64, &transactions(2));
    for form in saved_forms(&format!("# two good\n{good}\nAQID!AQID\n{good}")) {
        let outcome = read(form);
        assert_eq!(outcome.packets.len(), 2);
        outcome.fails_with("line 5: not base64, which has no '!'");
    }
    read(format!("{good}AQIDB\n")).fails_with("line 3: not whole base64");
    read(format!("Saved: 2 transactions\n{good}"))
        .fails_with("line 1: not base64, base58, hex or JSON");
    read("\n\x1b[31mred").fails_with(r#"line 2: not base64, base58, hex or JSON: "\u{1b}[31mred""#);
    read(format!("{good}{}", "A".repeat(300_000))).fails_with("line 3: too long");
    read([0xde, 0xad, 0, 0, 1]).fails_with("not a pcap or pcapng capture, nor text");
    read(b"A\0Q\0I\0D\0").fails_with("UTF-16 without a byte-order mark");
    read(b"\xfd7zXZ\0\0\0").fails_with("xz -dc");

    let first = good.lines().next().unwrap().as_bytes();
    read(first.chunks(76).collect::<Vec<_>>().join(&b'\n')).fails_with("base64 -w 0");
}

#[test]
fn what_is_mistaken_for_a_transaction_is_malformed_and_named() {
    let versions = [Version::Legacy, Version::V0, Version::V1];
    let packets = versions.map(|version| {
        let profile = Profile {
            versions: vec![version],
            ..Profile::default()
        };
        Generator::new(&profile).unwrap().packet(0).bytes
    });
    let parsed = packets
        .each_ref()
        .map(|bytes| Transaction::parse(bytes).unwrap());
    let signatures = parsed.map(|transaction| transaction.signatures()[0].to_vec());
    let messages = parsed.map(|transaction| transaction.message().to_vec());
    let listed = signatures
        .each_ref()
        .map(|signature| Base58.encode(signature));
    for (text, expected, hint) in [
        (
            lines(Base58, &signatures),
            &signatures,
            "line 1 and 2 more: this looks like a signature",
        ),
        (
            format!(r#"{{"transactions": {listed:?}}}"#),
            &signatures,
            "getTransaction",
        ),
        (
            lines(Base64, &messages),
            &messages,
            "2 more: this is a bare message",
        ),
        (
            lines(Base58, &messages),
            &messages,
            "2 more: this is a bare message",
        ),
    ] {
        let outcome = read(text);
        assert_eq!(outcome.payloads(), expected);
        outcome.hints(hint);
    }
    read("null\nnull\n").hints("line 1 and 1 more: this is `null`");
    read(lines(Hex, &packets) + "null").fails_with("line 4: not hex; this is `null`");

    let good = lines(Base64, &packets[..1]);
    let wrapped = good.as_bytes().chunks(76).collect::<Vec<_>>().join(&b'\n');
    let outcome = read([good.as_bytes(), &wrapped, &wrapped].concat());
    outcome.hints("line 2 and 1 more: a transaction is wrapped");
    assert!(read(good + "AAAA\nAAAA").summary.hints.is_empty());
}

#[test]
fn ambiguity_names_the_flag_that_settles_it() {
    read("deadbeef\n").fails_with("base64 or base58 or hex");
    read("deadbeef\n00ff\n")
        .fails_with("base64 or hex, and no transaction shows which; settle it with --encoding");
    assert_eq!(read("deadbeef\n+/8=\n").payloads()[1], [0xfb, 0xff]);
    let options = ReadOptions {
        encoding: Some(Hex),
        ..ReadOptions::default()
    };
    assert_eq!(
        read_with("deadbeef\n", &options).payloads(),
        [[0xde, 0xad, 0xbe, 0xef]]
    );
    read_with(lines(Base58, &transactions(1)), &options).fails_with("line 1: not hex");
}

#[test]
fn truncated_compressed_text_loses_only_its_last_line() {
    let packets = transactions(200);
    let file = gzip(lines(Base64, &packets).as_bytes());
    let outcome = read(&file[..file.len() / 2]);
    assert!(outcome.packets.len() > 50 && packets.starts_with(&outcome.payloads()));
    assert!(outcome.summary.warnings[0].contains("truncated"));
}

#[test]
fn a_file_without_packets_gets_a_warning() {
    for content in [
        "",
        "\u{feff}",
        "# nothing\n\n",
        r#"{"result":{"transactions":[]}}"#,
    ] {
        let outcome = read(content);
        assert!(outcome.payloads().is_empty());
        assert!(outcome.summary.warnings[0].contains("no packets"));
    }
}

const META: &str = r#""meta": {"err": null, "logMessages": ["say \"transaction\": [\"AQID\"]"],
    "returnData": {"data": ["AQID", "base64"]}, "innerInstructions": [{"instructions": [{"data": "3Bxs"}]}]}"#;
const SKIPPED_SLOT: &str =
    r#"{"jsonrpc":"2.0","error":{"code":-32007,"message":"Slot 5 was skipped\u001b"},"id":1}"#;

fn reply(result: &str) -> String {
    format!("{{\"jsonrpc\": \"2.0\",\n\"result\": {result},\n\"id\": \"AQID\"}}\n")
}

#[test]
fn rpc_replies_are_read_in_every_binary_encoding() {
    // More than one read's worth, so that tokens straddle the buffer's end.
    let mut packets = transactions(150);
    packets[1].truncate(99);
    let pair = |encoding: Encoding| {
        move |p: &Vec<u8>| format!(r#"["{}", "{}"]"#, encoding.encode(p), encoding.name())
    };
    let spellings: [Vec<_>; 4] = [
        packets.iter().map(pair(Base64)).collect(),
        packets
            .iter()
            .map(pair(Base64))
            .map(|p| p.replace('/', "\\/"))
            .collect(),
        packets.iter().map(pair(Base58)).collect(),
        packets
            .iter()
            .map(|p| format!("{:?}", Base58.encode(p)))
            .collect(),
    ];
    for spelled in spellings {
        let with_meta = |t| format!(r#"{{{META}, "transaction": {t}, "version": "legacy"}}"#);
        let entries: Vec<_> = spelled.iter().map(with_meta).collect();
        let block = format!(
            r#"{{"blockhash": "3Bxs", "transactions": [{}]}}"#,
            entries.join(",\n")
        );
        let replies: Vec<_> = entries.iter().map(|entry| reply(entry)).collect();
        for text in [
            reply(&block),
            format!("# from a chat, with a \"\n```json\n{block}\n```"),
            replies.concat(),
            format!("[{}]", replies.join(",")),
            format!("[{}]", spelled.join(",")),
            spelled.join("\n"),
        ] {
            let outcome = read(text);
            assert_eq!(outcome.payloads(), packets);
            assert!(outcome.summary.skipped.is_empty());
        }
    }
    for form in saved_forms(&reply(&format!(
        r#"{{"transaction": {}}}"#,
        pair(Base64)(&packets[0])
    ))) {
        assert_eq!(read(form).payloads(), packets[..1]);
    }
}

#[test]
fn json_without_signed_bytes_is_told_what_to_ask_for() {
    let ask = r#""encoding": "base64""#;
    for transaction in [
        r#"{"signatures": ["3Bxs"], "message": {"accountKeys": [{"pubkey": "3Bxs"}]}}"#,
        r#"{"signatures": ["3Bxs"], "accountKeys": []}"#,
    ] {
        let outcome = read(reply(&format!(r#"{{"transaction": {transaction}}}"#)));
        outcome.fails_with("line 2: this JSON is in a parsed encoding");
        outcome.fails_with(ask);
    }
    read(reply(r#"{"blockhash": "3Bxs", "signatures": ["3Bxs"]}"#)).fails_with(ask);
    read(reply("null")).fails_with("its result is null");
    read(SKIPPED_SLOT).fails_with(r"Slot 5 was skipped\u{1b}");
}

#[test]
fn a_skipped_slot_among_blocks_is_counted() {
    let good = reply(r#"{"transaction": ["AQID", "base64"]}"#);
    let outcome = read(format!("{good}{SKIPPED_SLOT}\n{}{good}", reply("null")));
    assert_eq!(outcome.payloads(), [[1, 2, 3]; 2]);
    assert_eq!(outcome.summary.skipped, [(Skip::EmptyReply, 2)].into());
    assert!(outcome.summary.warnings[0].contains("line 4: the RPC node answered with an error"));
}

#[test]
fn broken_json_is_named_by_line() {
    let good = reply(r#"{"transaction": ["AQID", "base64"]}"#);
    read(&good[..good.len() - 5]).fails_with("line 3: the JSON ends before it is complete");
    read(good.replace("\"id\"", "id")).fails_with("line 3: not valid JSON");
    read(good.replace("AQID\", ", "A!\", ")).fails_with("line 2: not base64");
    read("[".repeat(1000)).fails_with("not valid JSON");
    read(format!("[\"{}", "A".repeat(2 << 20))).fails_with("too long");
}

#[test]
fn the_length_of_a_string_is_checked_before_it_is_decoded() {
    let letters = |count| "z".repeat(count);
    read(format!("[{:?}]", letters(1_000_000))).fails_with("line 1: too long: over");
    read(format!(r#"[["{}", "base58"]]"#, letters(100_000))).fails_with("too long for a packet");
}
