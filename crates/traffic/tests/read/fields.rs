//! JSON that lists a transaction's fields, as the RPC and Geyser print it.

use serde_json::{Value, json};
use sigverify_traffic::Encoding::{self, Base58, Base64};
use sigverify_transaction::{Transaction, Version};

use crate::read;

/// One transaction of each version, with every field that the version has.
fn wire_forms() -> [Vec<u8>; 4] {
    let (signature, header, keys) = ([7; 64], [1, 0, 1], [[8; 32], [9; 32]].concat());
    let instructions = [&[2, 1, 2, 0, 1, 0x82, 1][..], &[6; 130], &[1, 0, 0]].concat();
    let message = [&header[..], &[2], &keys, &[5; 32], &instructions].concat();
    let v0 = [&[1][..], &signature, &[0x80], &message].concat();
    let config = [&u64::MAX.to_le_bytes()[..], &[3, 0, 0, 0], &[0, 0, 1, 0]].concat();
    let v1_start = [
        &[0x81][..],
        &header,
        &[0b10111, 0, 0, 0],
        &[5; 32],
        &[2, 2],
        &keys,
    ]
    .concat();
    let v1_instructions = [&[1, 2, 130, 0, 1, 0, 0, 0, 0, 1][..], &[6; 130]].concat();
    [
        [&[1][..], &signature, &message].concat(),
        [&v0[..], &[0]].concat(),
        [&v0[..], &[1], &[4; 32], &[2, 0, 200, 0]].concat(),
        [&v1_start[..], &config, &v1_instructions, &signature].concat(),
    ]
}

/// The same transactions, with their bytes in `encoding`, and each with one of the `extras`.
fn listed(encoding: Encoding, instructions: [Value; 2], extras: [Value; 4]) -> [Value; 4] {
    let text = |bytes: &[u8]| encoding.encode(bytes);
    extras.map(|mut message| {
        message["header"] = json!({"numRequiredSignatures": 1, "numReadonlyUnsignedAccounts": 1});
        message["accountKeys"] = json!([text(&[8; 32]), text(&[9; 32])]);
        message["recentBlockhash"] = json!(text(&[5; 32]));
        message["instructions"] = json!(instructions);
        json!({"signatures": [text(&[7; 64])], "message": message})
    })
}

fn from_rpc() -> [Value; 4] {
    let instructions = [
        json!({"programIdIndex": 1, "accounts": [0, 1], "data": Base58.encode(&[6; 130]), "stackHeight": 1}),
        json!({"programIdIndex": 1, "accounts": [], "data": ""}),
    ];
    let lookup = json!({"accountKey": Base58.encode(&[4; 32]), "writableIndexes": [0, 200], "readonlyIndexes": []});
    let config = json!({"priorityFee": u64::MAX, "computeUnitLimit": 3, "loadedAccountsDataSizeLimit": null, "heapSize": 65536});
    let extras = [
        json!({}),
        json!({"addressTableLookups": []}),
        json!({"addressTableLookups": [lookup]}),
        json!({"transactionConfig": config}),
    ];
    listed(Base58, instructions, extras)
}

#[test]
fn every_version_is_rebuilt_from_the_rpcs_default_encoding() {
    let versions = wire_forms().map(|bytes| Transaction::parse(&bytes).unwrap().version());
    assert_eq!(
        versions,
        [Version::Legacy, Version::V0, Version::V0, Version::V1]
    );
    let items = from_rpc().map(|fields| json!({"meta": {"err": null}, "transaction": fields}));
    for text in [
        format!("{:#}", json!({"result": {"transactions": items}})),
        json!(from_rpc()).to_string(),
        from_rpc().map(|fields| fields.to_string()).join("\n"),
    ] {
        let outcome = read(text);
        assert_eq!(outcome.payloads(), wire_forms());
        assert!(outcome.summary.skipped.is_empty());
    }
}

#[test]
fn every_version_is_rebuilt_from_a_geyser_stream() {
    let instructions = [
        json!({"programIdIndex": 1, "accounts": "AAE=", "data": Base64.encode(&[6; 130])}),
        json!({"programIdIndex": 1}),
    ];
    let lookup = json!({"accountKey": Base64.encode(&[4; 32]), "writableIndexes": "AMg="});
    let config =
        json!({"priorityFee": u64::MAX.to_string(), "computeUnitLimit": 3, "heapSize": 65536});
    let extras = [
        json!({"versioned": false, "addressTableLookups": []}),
        json!({"versioned": true}),
        json!({"versioned": true, "addressTableLookups": [lookup]}),
        json!({"versioned": true, "config": config}),
    ];
    let updates = listed(Base64, instructions, extras).map(|fields| {
        json!({"transaction": {"transaction": {"transaction": fields}, "slot": "2"}}).to_string()
    });
    assert_eq!(read(updates.concat()).payloads(), wire_forms());
}

#[test]
fn a_damaged_field_is_named_and_another_message_is_looked_into() {
    let [mut fields, ..] = from_rpc();
    fields["message"]["recentBlockhash"] = json!("0");
    read(fields.to_string())
        .fails_with("cannot rebuild the transaction that ends here: recentBlockhash: not base58");

    let [bytes, ..] = wire_forms();
    let envelope = json!({"message": {"header": 1, "transaction": Base64.encode(&bytes)}});
    assert_eq!(read(envelope.to_string()).payloads(), [bytes]);
}
