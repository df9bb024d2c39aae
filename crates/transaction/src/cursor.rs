//! Bounds-checked reading from the front of a slice.

use crate::Malformed;

pub(crate) struct Cursor<'a>(pub(crate) &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub(crate) fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        let (taken, rest) = self.0.split_at_checked(count).ok_or(Malformed::CutShort)?;
        self.0 = rest;
        Ok(taken)
    }

    #[inline]
    pub(crate) fn array_ref<const N: usize>(&mut self) -> Result<&'a [u8; N], Malformed> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(Malformed::CutShort)?;
        self.0 = rest;
        Ok(taken)
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.array_ref().copied()
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Result<u8, Malformed> {
        self.array().map(|[byte]| byte)
    }

    /// A minimal compact-u16. Its three-byte form starts at 16,384, more than
    /// anything in a transaction can count.
    #[inline]
    pub(crate) fn length(&mut self) -> Result<usize, Malformed> {
        let low = usize::from(self.byte()?);
        if low < 0x80 {
            return Ok(low);
        }
        match self.byte()? {
            high @ 1..0x80 => Ok(usize::from(high) << 7 | low & 0x7f),
            _ => Err(Malformed::BadLength),
        }
    }

    /// A compact-u16, then that many bytes.
    #[inline]
    pub(crate) fn list(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.length()?;
        self.take(length)
    }
}
