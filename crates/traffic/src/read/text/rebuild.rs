//! A transaction's bytes, from the JSON that lists its fields.
//!
//! The RPC's default encoding, `json`, has keys and data in base58. A Geyser stream, printed
//! as protobuf's JSON, has the same fields in base64, and leaves out those that are zero or empty.
//! Every field has only one valid encoding, so the rebuilt message is the one that was signed.

use serde::Deserialize;

use crate::Encoding;

#[derive(Deserialize)]
struct Fields {
    signatures: Vec<Bytes>,
    message: Message,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Message {
    header: Header,
    account_keys: Vec<Bytes>,
    recent_blockhash: String,
    instructions: Vec<Instruction>,
    /// The RPC has this field only for v0. Geyser says `versioned` instead.
    address_table_lookups: Option<Vec<Lookup>>,
    versioned: bool,
    /// Only v1 has one.
    #[serde(alias = "transactionConfig")]
    config: Option<Config>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Header {
    num_required_signatures: u8,
    num_readonly_signed_accounts: u8,
    num_readonly_unsigned_accounts: u8,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Instruction {
    #[serde(default)]
    program_id_index: u8,
    accounts: Option<Bytes>,
    data: Option<Bytes>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lookup {
    account_key: Bytes,
    writable_indexes: Option<Bytes>,
    readonly_indexes: Option<Bytes>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    /// Protobuf's JSON has a 64-bit number as a string.
    priority_fee: Option<serde_json::Value>,
    compute_unit_limit: Option<u32>,
    loaded_accounts_data_size_limit: Option<u32>,
    heap_size: Option<u32>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of bytes")]
enum Bytes {
    Text(String),
    List(Vec<u8>),
}

/// `json` is an object with `signatures` and a `message`. The error says what is wrong with it.
pub(super) fn transaction(json: &[u8]) -> Result<Vec<u8>, String> {
    let Fields {
        signatures,
        message,
    } = serde_json::from_slice(json).map_err(|error| {
        // serde's position is within the object, not within the file.
        let error = error.to_string();
        format!("{:.200}", error.split(" at line ").next().unwrap_or(&error))
    })?;
    // 32 bytes in base64 end with padding, which base58 never has.
    let is_geyser = message.recent_blockhash.ends_with('=');
    let encoding = if is_geyser {
        Encoding::Base64
    } else {
        Encoding::Base58
    };
    let decode = |bytes: Option<&Bytes>| match bytes {
        None => Ok(Vec::new()),
        Some(Bytes::List(bytes)) => Ok(bytes.clone()),
        Some(Bytes::Text(text)) => encoding
            .decode(text)
            .ok_or_else(|| encoding.explain_failure(text)),
    };
    let join = |list: &[Bytes]| {
        let parts: Result<Vec<_>, _> = list.iter().map(Some).map(decode).collect();
        parts.map(|parts| parts.concat())
    };
    let header = [
        message.header.num_required_signatures,
        message.header.num_readonly_signed_accounts,
        message.header.num_readonly_unsigned_accounts,
    ];
    let (keys, instructions) = (&message.account_keys, &message.instructions);
    let blockhash = decode(Some(&Bytes::Text(message.recent_blockhash)))?;

    let mut out = Vec::new();
    if let Some(config) = &message.config {
        let (mask, values) = config.encode()?;
        let counts = [narrow(instructions.len())?, narrow(keys.len())?];
        out = [
            &[0x81][..],
            &header,
            &mask.to_le_bytes(),
            &blockhash,
            &counts,
            &join(keys)?,
            &values,
        ]
        .concat();
        let mut payloads = Vec::new();
        for instruction in instructions {
            let accounts = decode(instruction.accounts.as_ref())?;
            let data = decode(instruction.data.as_ref())?;
            out.extend([instruction.program_id_index, narrow(accounts.len())?]);
            out.extend(narrow::<u16>(data.len())?.to_le_bytes());
            payloads.extend([accounts, data].concat());
        }
        return Ok([out, payloads, join(&signatures)?].concat());
    }

    let is_v0 = message.versioned || !is_geyser && message.address_table_lookups.is_some();
    push_counted(&mut out, signatures.len(), &join(&signatures)?);
    out.extend(is_v0.then_some(0x80));
    out.extend(header);
    push_counted(&mut out, keys.len(), &join(keys)?);
    out.extend(blockhash);
    let push_lists = |out: &mut Vec<u8>, lists: [&Option<Bytes>; 2]| {
        let push = |list: &Option<Bytes>| {
            decode(list.as_ref()).map(|bytes| push_counted(out, bytes.len(), &bytes))
        };
        lists.into_iter().try_for_each(push)
    };
    push_counted(&mut out, instructions.len(), &[]);
    for instruction in instructions {
        out.push(instruction.program_id_index);
        push_lists(&mut out, [&instruction.accounts, &instruction.data])?;
    }
    if is_v0 {
        let lookups = message.address_table_lookups.unwrap_or_default();
        push_counted(&mut out, lookups.len(), &[]);
        for lookup in &lookups {
            out.extend(decode(Some(&lookup.account_key))?);
            push_lists(
                &mut out,
                [&lookup.writable_indexes, &lookup.readonly_indexes],
            )?;
        }
    }
    Ok(out)
}

impl Config {
    /// The mask of SIMD-0385, and the values that it announces.
    fn encode(&self) -> Result<(u32, Vec<u8>), String> {
        let (mut mask, mut values) = (0, Vec::new());
        if let Some(fee) = &self.priority_fee {
            let fee = fee.as_u64().or_else(|| fee.as_str()?.parse().ok());
            mask = 0b11;
            values.extend(fee.ok_or("the priority fee is not a number")?.to_le_bytes());
        }
        let limits = [
            self.compute_unit_limit,
            self.loaded_accounts_data_size_limit,
            self.heap_size,
        ];
        for (bit, limit) in (2..).zip(limits) {
            mask |= u32::from(limit.is_some()) << bit;
            values.extend(limit.into_iter().flat_map(u32::to_le_bytes));
        }
        Ok((mask, values))
    }
}

fn narrow<T: TryFrom<usize>>(length: usize) -> Result<T, String> {
    T::try_from(length).map_err(|_| format!("a list of {length} is too long for v1"))
}

/// Appends `count` as a compact-u16, and then `items`.
fn push_counted(out: &mut Vec<u8>, mut count: usize, items: &[u8]) {
    while count >= 0x80 {
        out.push(count as u8 | 0x80);
        count >>= 7;
    }
    out.push(count as u8);
    out.extend(items);
}
