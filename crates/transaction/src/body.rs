//! The parts of a message that a validator checks after the signatures.

use core::iter::from_fn;

use crate::cursor::Cursor;
use crate::parse::CONFIG_PRIORITY_FEE;
use crate::programs::{Key, SYSTEM};
use crate::{KEY_SIZE, Malformed, Version};

/// How the data of the System program's `AdvanceNonceAccount` starts.
const ADVANCE_NONCE: [u8; 4] = 4_u32.to_le_bytes();

/// A well-formed message, from [`Transaction::body`](crate::Transaction::body).
#[derive(Clone, Copy, Debug)]
pub struct Body<'a> {
    /// The numbers of signers, of read-only signers, and of other read-only keys.
    header: [u8; 3],
    keys: &'a [Key],
    blockhash: &'a [u8; 32],
    instruction_count: usize,
    /// Only v1 has these: each instruction's program and lengths, ahead of all their bytes.
    instruction_headers: &'a [[u8; 4]],
    instructions: &'a [u8],
    /// v1 states its priority fee. The other formats have instructions for that.
    pub(crate) stated_priority_fee: Option<u64>,
}

/// The durable nonce that a transaction advances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Nonce<'a> {
    /// The account that must hold [`Body::blockhash`].
    pub account: &'a [u8; 32],
    /// The last signer that the instruction names, which is where clients put the authority.
    pub authority: Option<&'a [u8; 32]>,
}

pub(crate) struct Instruction<'a> {
    pub program: &'a Key,
    accounts: &'a [u8],
    pub data: &'a [u8],
}

impl<'a> Body<'a> {
    #[inline]
    pub(crate) fn read(message: &'a [u8], version: Version) -> Result<Self, Malformed> {
        let mut cursor = Cursor(message);
        cursor.take(usize::from(version != Version::Legacy))?;
        let header = cursor.array()?;
        if version == Version::V1 {
            return Self::read_v1(cursor, header);
        }
        let key_count = cursor.length()?;
        Ok(Self {
            header,
            keys: cursor.take(key_count * KEY_SIZE)?.as_chunks().0,
            blockhash: cursor.array_ref()?,
            instruction_count: cursor.length()?,
            instruction_headers: &[],
            instructions: cursor.0,
            stated_priority_fee: None,
        })
    }

    fn read_v1(mut cursor: Cursor<'a>, header: [u8; 3]) -> Result<Self, Malformed> {
        let config_mask = u32::from_le_bytes(cursor.array()?);
        let blockhash = cursor.array_ref()?;
        let [instruction_count, key_count] = cursor.array()?.map(usize::from);
        let keys = cursor.take(key_count * KEY_SIZE)?.as_chunks().0;
        let mut config = Cursor(cursor.take(config_mask.count_ones() as usize * 4)?);
        Ok(Self {
            header,
            keys,
            blockhash,
            instruction_count,
            instruction_headers: cursor.take(instruction_count * 4)?.as_chunks().0,
            instructions: cursor.0,
            stated_priority_fee: Some(match config_mask & CONFIG_PRIORITY_FEE {
                0 => 0,
                _ => u64::from_le_bytes(config.array()?),
            }),
        })
    }

    /// The account that pays the fee.
    #[inline]
    pub fn payer(&self) -> &'a [u8; 32] {
        &self.keys[0]
    }

    /// The accounts that the message itself lists, without those from lookup tables.
    #[inline]
    pub fn static_keys(&self) -> &'a [[u8; 32]] {
        self.keys
    }

    /// A recent blockhash, or the value of the [nonce](Self::nonce).
    #[inline]
    pub fn blockhash(&self) -> &'a [u8; 32] {
        self.blockhash
    }

    /// Whether the message lists a key twice. Keys from lookup tables are not seen.
    #[inline]
    pub fn has_duplicate_account(&self) -> bool {
        // A key is compared with the earlier ones only if one of them has the same bit here.
        let mut seen = [0_u64; 16];
        self.keys.iter().enumerate().any(|(index, key)| {
            let (word, bit) = (&mut seen[usize::from(key[30] % 16)], 1 << (key[29] % 64));
            let may_repeat = *word & bit != 0;
            *word |= bit;
            may_repeat && self.keys[..index].contains(key)
        })
    }

    /// The nonce, if the first instruction advances a static, writable account.
    ///
    /// Agave also denies a nonce whose account is reserved or called as a program.
    /// No such account can hold one, so that is not checked.
    #[inline]
    pub fn nonce(&self) -> Option<Nonce<'a>> {
        let first = self.instructions().next()?;
        if *first.program != SYSTEM || !first.data.starts_with(&ADVANCE_NONCE) {
            return None;
        }
        let [signers, readonly_signers, readonly_others] = self.header.map(usize::from);
        let accounts = || first.accounts.iter().map(|&index| usize::from(index));
        let account = accounts().next().filter(|&index| match index < signers {
            true => index < signers - readonly_signers,
            false => index < self.keys.len() - readonly_others,
        })?;
        let authority = accounts().rfind(|&index| index < signers);
        Some(Nonce {
            account: &self.keys[account],
            authority: authority.map(|index| &self.keys[index]),
        })
    }

    pub(crate) fn signer_count(&self) -> u8 {
        self.header[0]
    }

    #[inline]
    pub(crate) fn instructions(&self) -> impl Iterator<Item = Instruction<'a>> {
        let (keys, mut cursor) = (self.keys, Cursor(self.instructions));
        let mut headers = self.instruction_headers.iter();
        let mut next = move || -> Result<_, Malformed> {
            let (program, accounts, data) = match headers.next() {
                Some(&[program, accounts, low, high]) => (
                    program,
                    cursor.take(accounts.into())?,
                    cursor.take(u16::from_le_bytes([low, high]).into())?,
                ),
                None => (cursor.byte()?, cursor.list()?, cursor.list()?),
            };
            Ok(Instruction {
                program: &keys[usize::from(program)],
                accounts,
                data,
            })
        };
        from_fn(move || next().ok()).take(self.instruction_count)
    }
}
