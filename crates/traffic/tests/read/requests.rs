//! Transactions as their sender has them: in requests, as lists of bytes, or raw.

use sigverify_traffic::Encoding::{Base58, Base64};
use sigverify_traffic::{Generator, Profile, Sizes, Skip};
use sigverify_transaction::Version;

use crate::text::lines;
use crate::{gzip, read, transactions};

type Spelling<'a> = &'a dyn Fn(&Vec<u8>) -> String;

#[test]
fn requests_and_lists_of_bytes_are_read_even_if_malformed() {
    let mut packets = transactions(3);
    packets[1].truncate(150);
    let send = |text: String, options: &str| {
        format!(r#"{{"params": ["{text}"{options}], "method": "sendTransaction", "id": 1}}"#)
    };
    let spellings: [Spelling; 8] = [
        &|p| {
            send(
                Base64.encode(p),
                r#", {"encoding": "base64", "maxRetries": 0}"#,
            )
        },
        &|p| send(Base58.encode(p), ""),
        &|p| format!("{p:?}"),
        &|p| format!("{p:?}").replace(['[', ']', ' '], ""),
        &|p| format!(r#"{{"type": "Buffer", "data": {p:?}}}"#).replace(' ', "\n"),
        &|p| format!(r#"{{"transaction": {{"type": "Buffer", "data": {p:?}}}}}"#),
        &|p| {
            let fields = p
                .iter()
                .enumerate()
                .map(|(index, byte)| format!(r#""{index}": {byte}"#));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
        },
        &|p| Base64.encode(p).replace('+', "-").replace('/', "_"),
    ];
    let texts = spellings.map(|spell| packets.iter().map(spell).collect::<Vec<_>>().join("\n"));
    let encoded = packets.iter().map(|p| Base64.encode(p)).collect::<Vec<_>>();
    let bundle =
        format!(r#"{{"method": "sendBundle", "params": [{encoded:?}, {{"encoding": "base64"}}]}}"#);
    for text in texts.into_iter().chain([bundle, format!("{packets:?}")]) {
        let outcome = read(&text);
        assert_eq!(outcome.payloads(), packets, "{text}");
        assert!(outcome.summary.skipped.is_empty());
    }
}

#[test]
fn a_transaction_is_found_under_any_key_but_meta() {
    let packets = transactions(2);
    let (text, bytes) = (Base64.encode(&packets[0]), &packets[1]);
    let memo = "A".repeat(400);
    let outcome = read(format!(
        r#"{{"swapTransaction": "{text}", "memo": "{memo}", "a": {{"b": {bytes:?}}},
            "meta": {{"returnData": {{"data": ["{text}", "base64"]}}}}}}"#
    ));
    assert_eq!(outcome.payloads(), packets);
    read(r#"{"method": "getBlock", "params": [5]}"#).fails_with("found no well-formed transaction");
}

#[test]
fn a_damaged_transaction_is_a_packet_if_its_key_says_what_it_is() {
    let packets = transactions(2);
    let expected = [&packets[0][..], &packets[1][..120]];
    let [good, cut] = expected.map(|bytes| Base64.encode(bytes));
    for text in [
        format!(r#"{{"signedTransactions": ["{good}", "{cut}"]}}"#),
        format!(r#"{{"setup_transaction": "{good}", "swapTransaction": "{cut}"}}"#),
    ] {
        assert_eq!(read(&text).payloads(), expected, "{text}");
    }
}

#[test]
fn each_item_of_a_list_is_a_packet_or_is_counted() {
    let good = format!(
        r#"{{"transaction": "{}"}}"#,
        Base64.encode(&transactions(1)[0])
    );
    for (text, skipped) in [
        (format!("[{good},\n{{\"tx\": \"AQID\"}}, null, {good}]"), 2),
        (format!("{{\"transactions\": [{good},\n{{}}, {good}]}}"), 1),
    ] {
        let outcome = read(text);
        assert_eq!(outcome.payloads().len(), 2);
        assert_eq!(
            outcome.summary.skipped,
            [(Skip::EmptyReply, skipped)].into()
        );
        assert!(outcome.summary.warnings[0].contains("line 2: found no"));
    }
}

#[test]
fn a_file_may_be_one_raw_transaction() {
    // Ten signatures make the first byte a line end.
    for (version, count, size) in [
        (Version::Legacy, 1, 215),
        (Version::V0, 10, 1232),
        (Version::V1, 2, 4096),
    ] {
        let profile = Profile {
            versions: vec![version],
            signatures: Some(count..=count),
            sizes: Sizes::Uniform(size..=size),
            ..Profile::default()
        };
        let packets = [Generator::new(&profile).unwrap().packet(0).bytes];
        assert_eq!(read(&packets[0]).payloads(), packets);
        assert_eq!(read(gzip(&packets[0])).payloads(), packets);
        assert!(read(packets[0].repeat(2)).error.is_some());
        assert_eq!(
            read(format!("\n{}", lines(Base64, &packets))).payloads(),
            packets
        );
    }
}
