//! The parts of a message that a validator checks after the signatures.

use core::slice;

use crate::cursor::Cursor;
use crate::parse::looked_up_accounts;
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
    /// v1 states its compute budget. The other formats have instructions for that.
    pub(crate) config: Option<Config<'a>>,
}

/// The settings of a v1 message: a word for each bit of the mask, lowest bit first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Config<'a> {
    mask: u32,
    words: &'a [u8],
}

impl Config<'_> {
    /// The bytes of the setting that has these bits of the mask, or zeros if it is absent.
    #[inline]
    pub(crate) fn setting<const N: usize>(&self, bits: u32) -> [u8; N] {
        if self.mask & bits == 0 {
            return [0; N];
        }
        let earlier = self.mask & ((1 << bits.trailing_zeros()) - 1);
        let rest = self.words.get(earlier.count_ones() as usize * 4..);
        *rest.and_then(<[u8]>::first_chunk).unwrap_or(&[0; N])
    }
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
            config: None,
        })
    }

    fn read_v1(mut cursor: Cursor<'a>, header: [u8; 3]) -> Result<Self, Malformed> {
        let mask = u32::from_le_bytes(cursor.array()?);
        let blockhash = cursor.array_ref()?;
        let [instruction_count, key_count] = cursor.array()?.map(usize::from);
        let keys = cursor.take(key_count * KEY_SIZE)?.as_chunks().0;
        let words = cursor.take(mask.count_ones() as usize * 4)?;
        Ok(Self {
            header,
            keys,
            blockhash,
            instruction_count,
            instruction_headers: cursor.take(instruction_count * 4)?.as_chunks().0,
            instructions: cursor.0,
            config: Some(Config { mask, words }),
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
        let account = accounts().next().filter(|&index| {
            if index < signers {
                index < signers - readonly_signers
            } else {
                index < self.keys.len() - readonly_others
            }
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

    /// The accounts that the message asks to write, those from lookup tables included.
    pub(crate) fn write_lock_count(&self) -> usize {
        let mut instructions = self.instructions();
        instructions.by_ref().for_each(drop);
        // Only v0 has anything after its instructions, so reading fails for the other formats.
        let [looked_up, _] = looked_up_accounts(&mut instructions.cursor).unwrap_or_default();
        let [_, readonly_signers, readonly_others] = self.header.map(usize::from);
        self.keys.len() - readonly_signers - readonly_others + looked_up
    }

    #[inline]
    pub(crate) fn instructions(&self) -> Instructions<'a> {
        Instructions {
            keys: self.keys,
            remaining: self.instruction_count,
            headers: self.instruction_headers.iter(),
            cursor: Cursor(self.instructions),
        }
    }
}

pub(crate) struct Instructions<'a> {
    keys: &'a [Key],
    remaining: usize,
    headers: slice::Iter<'a, [u8; 4]>,
    cursor: Cursor<'a>,
}

impl<'a> Instructions<'a> {
    #[inline]
    fn read(&mut self) -> Result<Instruction<'a>, Malformed> {
        let cursor = &mut self.cursor;
        let (program, accounts, data) = match self.headers.next() {
            Some(&[program, accounts, low, high]) => (
                program,
                cursor.take(accounts.into())?,
                cursor.take(u16::from_le_bytes([low, high]).into())?,
            ),
            None => (cursor.byte()?, cursor.list()?, cursor.list()?),
        };
        Ok(Instruction {
            program: &self.keys[usize::from(program)],
            accounts,
            data,
        })
    }
}

impl<'a> Iterator for Instructions<'a> {
    type Item = Instruction<'a>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        self.read().ok()
    }
}
