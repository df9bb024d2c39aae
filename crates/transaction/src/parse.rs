//! The rules of each format, checked in one pass from front to back.

use core::ops::RangeInclusive;

use crate::cursor::Cursor;
use crate::{
    KEY_SIZE, Layout, MAX_LEGACY_SIZE, MAX_SIGNATURES, MAX_SIZE, Malformed, SIGNATURE_SIZE, Version,
};

const V0_PREFIX: u8 = 0x80;
const V1_PREFIX: u8 = 0x81;
const BLOCKHASH_SIZE: usize = 32;

const MAX_LEGACY_KEYS: u8 = 38;
const MAX_V1_KEYS: u8 = 64;
const MAX_LOOKUP_TABLES: u8 = 31;
const MAX_ACCOUNTS: usize = 256;
const MAX_INSTRUCTIONS: usize = 64;
const MAX_INSTRUCTION_ACCOUNTS: usize = 255;

const CONFIG_KNOWN: u32 = 0b1_1111;
pub(crate) const CONFIG_PRIORITY_FEE: u32 = 0b0_0011;
pub(crate) const CONFIG_UNIT_LIMIT: u32 = 0b0_0100;
pub(crate) const CONFIG_LOADED_DATA_LIMIT: u32 = 0b0_1000;
const CONFIG_HEAP_SIZE: u32 = 0b1_0000;
const HEAP_SIZES: RangeInclusive<u32> = 32 * 1024..=256 * 1024;

pub(crate) fn layout(bytes: &[u8]) -> Result<Layout, Malformed> {
    require(bytes.len() <= MAX_SIZE, Malformed::Oversized)?;
    let (&first, rest) = bytes.split_first().ok_or(Malformed::Empty)?;
    let mut cursor = Cursor(rest);
    let layout = match first {
        signature_count @ ..=0x7f => {
            require(bytes.len() <= MAX_LEGACY_SIZE, Malformed::Oversized)?;
            legacy_or_v0(&mut cursor, signature_count)?
        }
        V1_PREFIX => v1(&mut cursor)?,
        _ => return Err(Malformed::UnknownVersion),
    };
    require(cursor.0.is_empty(), Malformed::TrailingBytes)?;
    Ok(layout)
}

fn legacy_or_v0(cursor: &mut Cursor, signature_count: u8) -> Result<Layout, Malformed> {
    check_signature_count(signature_count)?;
    cursor.take(usize::from(signature_count) * SIGNATURE_SIZE)?;

    let (version, required) = match cursor.byte()? {
        required @ ..=0x7f => (Version::Legacy, required),
        V0_PREFIX => (Version::V0, cursor.byte()?),
        _ => return Err(Malformed::UnknownVersion),
    };
    require(required == signature_count, Malformed::SignatureCount)?;
    let [readonly_signed, readonly_unsigned, key_count] = cursor.array()?;
    require(key_count <= MAX_LEGACY_KEYS, Malformed::TooManyAccounts)?;
    check_header([required, readonly_signed, readonly_unsigned], key_count)?;
    cursor.take(usize::from(key_count) * KEY_SIZE + BLOCKHASH_SIZE)?;

    let instruction_count = cursor.length()?;
    check_instruction_count(instruction_count)?;
    // The number of accounts is known only after the lookup tables.
    let mut highest_account = 0;
    for _ in 0..instruction_count {
        check_program(cursor.byte()?, key_count)?;
        let accounts = cursor.list()?;
        require(
            accounts.len() <= MAX_INSTRUCTION_ACCOUNTS,
            Malformed::InstructionAccounts,
        )?;
        highest_account = highest_account.max(highest(accounts));
        cursor.list()?;
    }

    let mut account_count = usize::from(key_count);
    if version == Version::V0 {
        let [writable, readonly] = looked_up_accounts(cursor)?;
        account_count += writable + readonly;
    }
    require(account_count <= MAX_ACCOUNTS, Malformed::TooManyAccounts)?;
    require(
        usize::from(highest_account) < account_count,
        Malformed::AccountIndex,
    )?;
    Ok(Layout {
        version,
        signature_count,
    })
}

/// Reads the lookup tables of a v0 message and counts the writable and the read-only accounts
/// that they add.
#[inline]
pub(crate) fn looked_up_accounts(cursor: &mut Cursor) -> Result<[usize; 2], Malformed> {
    let table_count = cursor.byte()?;
    require(table_count <= MAX_LOOKUP_TABLES, Malformed::LookupTable)?;
    let mut totals = [0; 2];
    for _ in 0..table_count {
        cursor.take(KEY_SIZE)?;
        let (writable, readonly) = (cursor.list()?.len(), cursor.list()?.len());
        require(writable + readonly > 0, Malformed::LookupTable)?;
        totals = [totals[0] + writable, totals[1] + readonly];
    }
    Ok(totals)
}

fn v1(cursor: &mut Cursor) -> Result<Layout, Malformed> {
    let header: [u8; 3] = cursor.array()?;
    let signature_count = header[0];
    check_signature_count(signature_count)?;
    let config_mask = u32::from_le_bytes(cursor.array()?);
    cursor.take(BLOCKHASH_SIZE)?;
    let [instruction_count, key_count] = cursor.array()?;
    check_instruction_count(instruction_count.into())?;
    require(key_count <= MAX_V1_KEYS, Malformed::TooManyAccounts)?;
    check_header(header, key_count)?;
    cursor.take(usize::from(key_count) * KEY_SIZE)?;
    check_config(cursor, config_mask)?;

    let (instructions, _) = cursor.take(usize::from(instruction_count) * 4)?.as_chunks();
    for &[program, account_count, data_low, data_high] in instructions {
        check_program(program, key_count)?;
        let accounts = cursor.take(account_count.into())?;
        require(highest(accounts) < key_count, Malformed::AccountIndex)?;
        cursor.take(u16::from_le_bytes([data_low, data_high]).into())?;
    }

    cursor.take(usize::from(signature_count) * SIGNATURE_SIZE)?;
    Ok(Layout {
        version: Version::V1,
        signature_count,
    })
}

/// Reads a word for each bit of a v1 config mask.
fn check_config(cursor: &mut Cursor, mask: u32) -> Result<(), Malformed> {
    let whole_fee = matches!(mask & CONFIG_PRIORITY_FEE, 0 | CONFIG_PRIORITY_FEE);
    require(whole_fee && mask <= CONFIG_KNOWN, Malformed::ConfigMask)?;
    cursor.take((mask & !CONFIG_HEAP_SIZE).count_ones() as usize * 4)?;
    if mask & CONFIG_HEAP_SIZE != 0 {
        let size = u32::from_le_bytes(cursor.array()?);
        require(is_heap_size(size), Malformed::HeapSize)?;
    }
    Ok(())
}

pub(crate) fn is_heap_size(size: u32) -> bool {
    HEAP_SIZES.contains(&size) && size.is_multiple_of(1024)
}

fn check_signature_count(count: u8) -> Result<(), Malformed> {
    let allowed = (1..=MAX_SIGNATURES).contains(&count.into());
    require(allowed, Malformed::SignatureCount)
}

fn check_instruction_count(count: usize) -> Result<(), Malformed> {
    require(count <= MAX_INSTRUCTIONS, Malformed::TooManyInstructions)
}

/// The fee payer must be writable, and every account named must have a key.
fn check_header(header: [u8; 3], key_count: u8) -> Result<(), Malformed> {
    let [required, readonly_signed, readonly_unsigned] = header.map(usize::from);
    let fits = required + readonly_unsigned <= key_count.into();
    require(readonly_signed < required && fits, Malformed::Header)
}

/// The first key pays the fee, so it cannot be a program.
fn check_program(index: u8, key_count: u8) -> Result<(), Malformed> {
    require((1..key_count).contains(&index), Malformed::ProgramIndex)
}

/// An empty list gives 0, which is the index of the fee payer and always valid.
fn highest(indexes: &[u8]) -> u8 {
    indexes.iter().copied().fold(0, u8::max)
}

fn require(condition: bool, otherwise: Malformed) -> Result<(), Malformed> {
    if condition { Ok(()) } else { Err(otherwise) }
}
