//! Any bytes as traffic in text, a table or JSON, as a hot-key file and as a small text
//! file; and the same bytes as packets, which must survive being written down.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use sigverify_files::{hot_keys, plain_spacing, read_text};
use sigverify_fuzz::{
    Outcome, as_file, assert_printable, in_pieces, is_capture, is_compressed, read,
};
use sigverify_traffic::{Encoding, Generator, Profile, ReadOptions};

static TRANSACTION: LazyLock<Vec<u8>> =
    LazyLock::new(|| Generator::new(&Profile::default()).unwrap().packet(0).bytes);

fuzz_target!(|input: &[u8]| {
    if !is_capture(input) && !is_compressed(input) {
        let choice = input.last().map_or(0, |&byte| usize::from(byte));
        check_traffic(input, Encoding::ALL.get(choice % 8).copied());
        check_hot_keys(input);
        check_small_file(input);
        if input.len() <= 256 {
            check_round_trip(input, Encoding::ALL[choice % 3], choice / 3);
        }
    }
});

fn options(encoding: Option<Encoding>) -> ReadOptions {
    ReadOptions {
        encoding,
        ..ReadOptions::default()
    }
}

/// Neither the sizes of the reads nor UTF-16 make a difference.
fn check_traffic(file: &[u8], encoding: Option<Encoding>) {
    let options = options(encoding);
    // Binary data is recognised by whatever the first read holds.
    let is_binary = |outcome: &Outcome| outcome.error.iter().any(|why| why.contains("nor text"));
    let whole = read(file, &options);
    let assert_same = |other: &[u8]| {
        let other = read(other, &options);
        if !is_binary(&whole) && !is_binary(&other) {
            assert_eq!(whole, other);
        }
    };
    assert_same(&in_pieces(file));
    if let Ok(text) = str::from_utf8(file)
        && !text.contains('\0')
    {
        assert_same(&utf16(text));
    }
}

fn utf16(text: &str) -> Vec<u8> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let units = "\u{feff}".encode_utf16().chain(text.encode_utf16());
    units.flat_map(u16::to_le_bytes).collect()
}

/// Every key stands in the file and is read back after writing.
fn check_hot_keys(file: &[u8]) {
    let keys = match hot_keys::read(&as_file(file)) {
        Ok(keys) => keys,
        Err(error) => return assert_printable(&error.to_string()),
    };
    let without_zeros = String::from_utf8_lossy(file).replace('\0', "");
    for key in &keys {
        assert!(without_zeros.contains(&bs58::encode(key).into_string()));
    }
    let written = hot_keys::text(keys.iter().copied());
    assert_eq!(hot_keys::read(&as_file(written.as_bytes())).unwrap(), keys);
}

/// UTF-8 is read as it is, and plain spacing moves no character.
fn check_small_file(file: &[u8]) {
    let result = read_text(&as_file(file));
    if let Ok(text) = &result {
        let plain = plain_spacing(text);
        assert!(!plain.contains(|c: char| c.is_whitespace() && !" \t\r\n".contains(c)));
        assert_eq!(plain.len(), text.len());
    }
    if let Ok(text) = str::from_utf8(file)
        && !text.contains(['\0', '\u{feff}'])
    {
        assert_eq!(result.unwrap(), text);
    }
}

/// Junk is decoded rightly, be its encoding given, stated, or shown by a later transaction,
/// in a list, a table or JSON.
fn check_round_trip(input: &[u8], encoding: Encoding, style: usize) {
    let mut packets: Vec<_> = input.splitn(4, |&byte| byte == b'\n').collect();
    // A list of bytes does not show the encoding of its neighbours.
    let given = (style >= 40 || style % 8 == 6).then_some(encoding);
    // It also takes a transaction to show the column of a table.
    if given.is_none() || matches!(style % 8, 4 | 5) {
        packets.push(&TRANSACTION);
    }
    let entry = |packet: &&[u8]| {
        let text = match packet {
            [] => "=".to_owned(),
            _ => encoding.encode(packet),
        };
        let name = encoding.name();
        match style % 8 {
            0 => format!("{text}\n"),
            1 => format!("\u{feff} \"{text}\", # {name}\r\n\r\n"),
            2 => format!("b'{text}'\r"),
            3 => format!(r#"{{"result": {{"slot": 1, "transaction": ["{text}", "{name}"]}}}}"#),
            4 => format!("1,\"a, b\",{text}\n"),
            5 => format!("\t{text}\t1\n"),
            6 if packet.len() >= 32 => format!("{packet:?}\n"),
            _ => format!("{{\"transactions\": [{{\"transaction\":\n\"{text}\"}}]}}\n"),
        }
    };
    let header = match style % 8 {
        4 => "slot,memo,raw\n",
        5 => "memo\traw\tslot\n",
        _ => "",
    };
    let file = header.to_owned() + &packets.iter().map(entry).collect::<String>();
    let outcome = read(file.as_bytes(), &options(given));
    // Short junk can spell a word, which is skipped as a header, but never in silence.
    let is_label = |packet: &&[u8]| {
        let text = encoding.encode(packet);
        let is_on_top = !header.is_empty() || *packet == packets[0];
        is_on_top && text.len() <= 40 && text.starts_with(|c: char| c.is_ascii_alphabetic())
            || ["base58", "base64", "hex"].contains(&&*text)
    };
    let reports_labels = outcome
        .summary
        .hints
        .iter()
        .any(|hint| hint.contains("a header"));
    if !(reports_labels && packets.iter().any(is_label)) {
        assert_eq!(outcome.payloads(), packets);
    }
}
