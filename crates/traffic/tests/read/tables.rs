//! Header lines, CSV and TSV.

use sigverify_traffic::Encoding::{self, Base58, Base64, Hex};
use sigverify_traffic::ReadOptions;

use crate::text::lines;
use crate::{Outcome, read, read_with, saved_forms, transactions};

/// A row for each packet, in which `@` stands for it.
fn rows(pattern: &str, packets: &[Vec<u8>]) -> String {
    let row = |packet: &Vec<u8>| pattern.replace('@', &Base64.encode(packet)) + "\n";
    packets.iter().map(row).collect()
}

fn read_column(content: &str, column: &str) -> Outcome {
    let options = ReadOptions {
        column: Some(column.into()),
        ..ReadOptions::default()
    };
    read_with(content, &options)
}

#[test]
fn a_header_is_skipped_and_reported_but_a_short_packet_is_not() {
    let mut packets = transactions(3);
    packets[0].truncate(50);
    for encoding in Encoding::ALL {
        for header in [
            "data",
            "DATA",
            "Raw",
            "\"transaction\"",
            "raw_tx",
            "Saved ones",
        ] {
            let text = format!("{header}\n{}", lines(encoding, &packets));
            for encoding in [None, Some(encoding)] {
                let options = ReadOptions {
                    encoding,
                    ..ReadOptions::default()
                };
                let outcome = read_with(text.repeat(2), &options);
                assert_eq!(
                    outcome.payloads(),
                    [&packets[..], &packets].concat(),
                    "{header}"
                );
                outcome.hints("line 1 and 1 more: skipped as a header");
            }
        }
    }
    for (junk, encoding) in [
        ("AQID", Base64),
        ("null", Base64),
        ("face", Hex),
        ("xYZ", Base58),
    ] {
        let outcome = read(format!("{junk}\n{}", lines(encoding, &packets)));
        assert_eq!(outcome.payloads()[1..], packets, "{junk}");
    }
}

#[test]
fn the_only_column_of_transactions_is_found() {
    let mut packets = transactions(3);
    packets[0].truncate(50);
    for (header, pattern) in [
        ("slot,memo,raw\n", "1,\"a, \"\"b\"\" #1\",@"),
        (",raw,note\n", ",@,"),
        ("\tslot\traw\n", "0\t1\t@"),
        ("memo\traw\tfee\n", "\t@\t"),
        (",raw\n", "0,@"),
        ("\traw\n", "0\t@"),
        ("slot;raw\n", "1;@"),
        ("", "\"@\",\"base64\""),
        ("", "@\nbase64"),
    ] {
        for form in saved_forms(&format!("{header}{}", rows(pattern, &packets))) {
            assert_eq!(read(form).payloads(), packets, "{pattern}");
        }
    }
    let with_a_gap = rows("1,@", &packets) + "2,\n";
    assert_eq!(read(with_a_gap).payloads()[3], b"");
}

#[test]
fn a_doubt_names_the_flag_that_chooses() {
    let packets = transactions(2);
    let [a, b] = [0, 1].map(|index| Base64.encode(&packets[index]));
    let table = format!("slot,front,back\n1,{a},{b}\n");
    read(&table).fails_with("columns 2 and 3 both hold transactions; choose one with --column");
    assert_eq!(read_column(&table, "2").payloads(), packets[..1]);
    assert_eq!(read_column(&table, "BACK").payloads(), packets[1..]);
    read_column(&table, "4").fails_with("a number from 1 to 3");
    read_column(&(table + "1,2\n"), "2").fails_with("line 3: expected 3 columns and found 2");

    let junk = "slot,raw\n1,+/8=\n";
    read(junk).fails_with("no column of its first rows");
    assert_eq!(read_column(junk, "raw").payloads(), [[0xfb, 0xff]]);
    let json = read_column(&format!("[{a:?}]"), "raw");
    assert!(json.summary.warnings[0].contains("not a table"));
}

#[test]
fn titles_above_the_header_are_skipped_and_counted() {
    let mut packets = transactions(3);
    packets[0].truncate(150);
    for (headings, pattern, skipped) in [
        ("Daily report,,\n,,\nslot,raw,fee\n", "1,@,5", 4),
        ("Report: 1 May\n\nrawTx;slot\n", "@;1", 4),
        ("sep=;\nIds;\nslot;raw\n", "1;@", 6),
        ("Ids\tValues\nslot\traw\n", "1\t@", 4),
    ] {
        let text = format!("{headings}{}", rows(pattern, &packets));
        // Two files, joined with `cat`.
        for form in saved_forms(&format!("{text}\u{feff}{text}")) {
            let outcome = read(form);
            assert_eq!(outcome.payloads(), [&packets[..], &packets].concat());
            outcome.hints(&format!("line 1 and {} more: skipped", skipped - 1));
        }
    }
}

#[test]
fn a_quoted_cell_may_have_several_lines() {
    let packets = transactions(40);
    let logs = rows("1,@,\"say \"\"a,b\"\"\n\n# done\n{ok}\"", &packets);
    for form in saved_forms(&format!("slot,raw,logs\n{logs}2,AQ!D,\n")) {
        let outcome = read(form);
        assert_eq!(outcome.packets.len(), 40);
        outcome.fails_with("line 162: not base64");
    }
    // PostgreSQL wraps base64 after 76 letters.
    let wrapped = |packet: &Vec<u8>| {
        let lines: Vec<_> = packet.chunks(57).map(|part| Base64.encode(part)).collect();
        lines.join("\n")
    };
    for (header, start) in [("slot,raw\n", "1,"), ("raw\n", "")] {
        let rows = packets
            .iter()
            .map(|packet| format!("{start}\"{}\"\n", wrapped(packet)));
        assert_eq!(
            read(header.to_owned() + &rows.collect::<String>()).payloads(),
            packets
        );
    }
}

#[test]
fn no_row_is_lost_to_a_hash_sign_or_an_open_quote() {
    let packets = transactions(2);
    for pattern in ["#N/A,@", "\"#1\",@", "# a comment, \"\n1,@"] {
        let text = format!("slot,raw\n{}", rows(pattern, &packets));
        assert_eq!(read(text).payloads(), packets, "{pattern}");
    }
    let (good, open) = (rows("@,ok", &packets), rows("@,\"oops", &packets[..1]));
    for rest in [1, 2000] {
        let outcome = read(format!("{good}{open}{}", good.repeat(rest)));
        outcome.fails_with("line 3: a quote is never closed");
    }
}
