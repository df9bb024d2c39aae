//! A transaction's bytes, from the JSON that lists its fields.
//!
//! The RPC's default encoding, `json`, has keys and data in base58. A Geyser stream, printed
//! as protobuf's JSON, has the same fields in base64, and leaves out those that are zero or empty.
//! Every field has only one valid encoding, so the rebuilt message is the one that was signed.

use anyhow::{Context, anyhow};
use serde_json::Value;

use crate::Encoding;

const HEADER: [&str; 3] = [
    "numRequiredSignatures",
    "numReadonlySignedAccounts",
    "numReadonlyUnsignedAccounts",
];

/// The settings of a v1 transaction, with their bits in its mask and their sizes (SIMD-0385).
const CONFIG: [(&str, u32, usize); 4] = [
    ("priorityFee", 0b11, 8),
    ("computeUnitLimit", 1 << 2, 4),
    ("loadedAccountsDataSizeLimit", 1 << 3, 4),
    ("heapSize", 1 << 4, 4),
];

/// `json` is an object with `signatures` and a `message`.
pub(super) fn transaction(json: &[u8]) -> anyhow::Result<Vec<u8>> {
    let object: Value = serde_json::from_slice(json)
        .ok()
        .context("it is too long")?;
    let message = &object["message"];
    // 32 bytes in base64 end with padding, which base58 never has.
    let is_geyser = message["recentBlockhash"]
        .as_str()
        .is_some_and(|hash| hash.ends_with('='));
    let encoding = if is_geyser {
        Encoding::Base64
    } else {
        Encoding::Base58
    };
    let field = |object: &Value, name: &'static str| bytes(&object[name], encoding).context(name);
    let byte = |object: &Value, name: &'static str| number(&object[name], 1).context(name);

    let mut header = Vec::new();
    for name in HEADER {
        header.extend(byte(&message["header"], name)?);
    }
    let (signatures, keys) = (
        field(&object, "signatures")?,
        field(message, "accountKeys")?,
    );
    let key_count = items(&message["accountKeys"]).len();
    let blockhash = field(message, "recentBlockhash")?;
    let instructions = items(&message["instructions"]);

    // Only v1 has a configuration.
    if let Some(config) = ["transactionConfig", "config"]
        .map(|name| &message[name])
        .into_iter()
        .find(|config| config.is_object())
    {
        let length = |length: usize, size| number(&length.into(), size).context("a length in v1");
        let (mut mask, mut body, mut payloads) = (0, keys, Vec::new());
        for (name, bits, size) in CONFIG {
            if !config[name].is_null() {
                mask |= bits;
                body.extend(number(&config[name], size).context(name)?);
            }
        }
        for instruction in instructions {
            let (accounts, data) = (field(instruction, "accounts")?, field(instruction, "data")?);
            let program = byte(instruction, "programIdIndex")?;
            body.extend([program, length(accounts.len(), 1)?, length(data.len(), 2)?].concat());
            payloads.extend([accounts, data].concat());
        }
        let counts = [length(instructions.len(), 1)?, length(key_count, 1)?].concat();
        let start = [
            &[0x81][..],
            &header,
            &mask.to_le_bytes(),
            &blockhash,
            &counts,
        ]
        .concat();
        return Ok([start, body, payloads, signatures].concat());
    }

    // The RPC lists lookups only for v0, even if there are none. Geyser says `versioned` instead.
    let lookups = &message["addressTableLookups"];
    let is_v0 = message["versioned"] == true || !is_geyser && lookups.is_array();
    let list =
        |object, name| field(object, name).map(|bytes| [compact(bytes.len()), bytes].concat());
    let mut out = [compact(items(&object["signatures"]).len()), signatures].concat();
    out.extend(is_v0.then_some(0x80));
    out.extend([header, compact(key_count), keys, blockhash].concat());
    out.extend(compact(instructions.len()));
    for instruction in instructions {
        out.extend(byte(instruction, "programIdIndex")?);
        out.extend(list(instruction, "accounts")?);
        out.extend(list(instruction, "data")?);
    }
    if is_v0 {
        out.extend(compact(items(lookups).len()));
        for lookup in items(lookups) {
            out.extend(field(lookup, "accountKey")?);
            out.extend(list(lookup, "writableIndexes")?);
            out.extend(list(lookup, "readonlyIndexes")?);
        }
    }
    Ok(out)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The bytes of a string, or of all the strings or numbers in a list.
fn bytes(value: &Value, encoding: Encoding) -> anyhow::Result<Vec<u8>> {
    match value {
        Value::Null => Ok(Vec::new()),
        Value::String(text) => encoding
            .decode(text)
            .ok_or_else(|| anyhow!(encoding.explain_failure(text))),
        Value::Array(items) => {
            let parts = items.iter().map(|item| bytes(item, encoding));
            Ok(parts.collect::<anyhow::Result<Vec<_>>>()?.concat())
        }
        _ => number(value, 1),
    }
}

/// A number as `size` bytes, the lowest first. Protobuf's JSON has one of 64 bits as a string.
fn number(value: &Value, size: usize) -> anyhow::Result<Vec<u8>> {
    let number = match value {
        Value::Null => Some(0),
        Value::String(text) => text.parse().ok(),
        _ => value.as_u64(),
    };
    let most = u64::MAX >> (64 - 8 * size);
    let number = number.filter(|&number| number <= most);
    let number = number.with_context(|| format!("not a number from 0 to {most}"))?;
    Ok(number.to_le_bytes()[..size].to_vec())
}

/// A count as a compact-u16: seven bits a byte, with the top bit set in all but the last.
fn compact(count: usize) -> Vec<u8> {
    match count {
        ..0x80 => vec![count as u8],
        _ => [vec![count as u8 | 0x80], compact(count >> 7)].concat(),
    }
}
