//! Well-formed messages of an exact size.

use fastrand::Rng;
use sigverify_transaction::{MAX_SIGNATURES, Version};

use super::signing::KeyPair;

/// The most account keys in a message, besides the signers'.
const MAX_OTHER_KEYS: usize = 25;

/// The fewest bytes that hold `signatures` signatures, their keys and an
/// instruction, in every version.
pub(super) const fn least_size(signatures: usize) -> usize {
    78 + 96 * signatures
}

/// The message of a transaction of `size` bytes in all, with one instruction.
/// `serial` goes into the blockhash, so that no two messages are equal.
pub(super) fn build(
    rng: &mut Rng,
    version: Version,
    signers: &[KeyPair],
    size: usize,
    serial: u64,
) -> Vec<u8> {
    // As in real transactions, keys take about half of the room.
    let room = size - least_size(signers.len());
    let other_keys = 1 + (room / 64).min(MAX_OTHER_KEYS - 1);
    let key_count = (signers.len() + other_keys) as u8;
    let header = [signers.len() as u8, 0, 1];
    let program = key_count - 1;
    let mut accounts = Vec::with_capacity(other_keys + 1);
    accounts.extend(0..other_keys as u8 - 1);

    let mut keys = [[0; 32]; MAX_SIGNATURES + MAX_OTHER_KEYS];
    for (key, signer) in keys.iter_mut().zip(signers) {
        *key = signer.point;
    }
    let keys = keys[..key_count.into()].as_flattened_mut();
    rng.fill(&mut keys[32 * signers.len()..]);
    let mut blockhash = [0; 32];
    blockhash[..8].copy_from_slice(&serial.to_le_bytes());
    rng.fill(&mut blockhash[8..]);

    // The capacity leaves room for `assemble` to add the signatures.
    let mut message = Vec::with_capacity(size);
    let size = size - 64 * signers.len();
    if version == Version::V1 {
        let no_config = [0; 4];
        let counts = [1, key_count];
        for part in [&[0x81], &header[..], &no_config, &blockhash, &counts, keys] {
            message.extend_from_slice(part);
        }
        let data_size = size - message.len() - 4 - accounts.len();
        message.extend([program, accounts.len() as u8]);
        message.extend((data_size as u16).to_le_bytes());
        message.extend(accounts);
        append_random(&mut message, rng, data_size);
        return message;
    }

    let mut lookups = Vec::with_capacity(36);
    if version == Version::V0 {
        message.push(0x80);
        let has_table = room >= 128;
        lookups.push(has_table.into());
        if has_table {
            append_random(&mut lookups, rng, 32);
            lookups.extend([1, rng.u8(..), 0]);
            accounts.push(key_count);
        }
    }
    for part in [&header[..], &[key_count], keys, &blockhash, &[1, program]] {
        message.extend_from_slice(part);
    }
    // The signature count, the account count and the data's length take a byte each.
    let mut data_size = size - 3 - message.len() - accounts.len() - lookups.len();
    if data_size == 128 {
        // 128 bytes of data would need a length of two bytes, and overshoot the size by one.
        // So take 127, and add an account index.
        accounts.push(0);
        data_size = 127;
    }
    message.push(accounts.len() as u8);
    message.extend(accounts);
    if data_size < 128 {
        message.push(data_size as u8);
    } else {
        data_size -= 1;
        message.extend([data_size as u8 | 0x80, (data_size >> 7) as u8]);
    }
    append_random(&mut message, rng, data_size);
    message.extend(lookups);
    message
}

/// Turns the `bytes` of a message into the transaction as it travels.
pub(super) fn assemble(version: Version, signatures: &[[u8; 64]], mut bytes: Vec<u8>) -> Vec<u8> {
    let message_size = bytes.len();
    if version == Version::V1 {
        bytes.extend_from_slice(signatures.as_flattened());
        return bytes;
    }
    let start = 1 + 64 * signatures.len();
    bytes.resize(start + message_size, 0);
    bytes.copy_within(..message_size, start);
    bytes[0] = signatures.len() as u8;
    bytes[1..start].copy_from_slice(signatures.as_flattened());
    bytes
}

pub(super) fn append_random(bytes: &mut Vec<u8>, rng: &mut Rng, count: usize) {
    let start = bytes.len();
    bytes.resize(start + count, 0);
    rng.fill(&mut bytes[start..]);
}
