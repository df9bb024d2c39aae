//! Bytes as text.

use std::io::{self, Write};

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use num_bigint::BigUint;

const ANY_PADDING: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
const BASE64: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::STANDARD, ANY_PADDING);
const BASE64_URL: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::URL_SAFE, ANY_PADDING);
const BASE58_DIGITS: &[u8; 58] = b"123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";

/// A way to write bytes as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// The standard alphabet. Reading also takes the URL-safe one, and needs no padding.
    Base64,
    /// Bitcoin's alphabet, as everywhere in Solana.
    Base58,
    /// Either case and an optional `0x` when reading.
    Hex,
}

impl Encoding {
    /// Every encoding.
    pub const ALL: [Self; 3] = [Self::Base64, Self::Base58, Self::Hex];

    /// The name that flags and RPC replies use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Base64 => "base64",
            Self::Base58 => "base58",
            Self::Hex => "hex",
        }
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|encoding| encoding.name() == name)
    }

    /// `bytes` as text.
    pub fn encode(self, bytes: &[u8]) -> String {
        match self {
            Self::Base64 => BASE64.encode(bytes),
            Self::Base58 => encode_base58(bytes),
            Self::Hex => hex::encode(bytes),
        }
    }

    /// Writes `bytes` as a line. `buffer` saves an allocation for each.
    pub(crate) fn write_line(
        self,
        out: &mut impl Write,
        bytes: &[u8],
        buffer: &mut Vec<u8>,
    ) -> io::Result<()> {
        if self != Self::Base64 {
            return writeln!(out, "{}", self.encode(bytes));
        }
        buffer.resize(bytes.len().div_ceil(3) * 4, 0);
        BASE64
            .encode_slice(bytes, buffer)
            .map_err(io::Error::other)?;
        buffer.push(b'\n');
        out.write_all(buffer)
    }

    pub(crate) fn decode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Base64 => BASE64
                .decode(text)
                .or_else(|_| BASE64_URL.decode(text))
                .ok(),
            Self::Base58 => decode_base58(text),
            Self::Hex => {
                let prefixes = ["0x", "0X", "\\x"];
                let digits = prefixes.iter().find_map(|prefix| text.strip_prefix(prefix));
                hex::decode(digits.unwrap_or(text)).ok()
            }
        }
    }

    /// Why [`Self::decode`] refused `text`.
    pub(crate) fn explain_failure(self, text: &str) -> String {
        let base64_signs = if text.contains(['+', '/']) {
            "+/="
        } else {
            "-_="
        };
        let belongs = |c: char| match self {
            Self::Base64 => c.is_ascii_alphanumeric() || base64_signs.contains(c),
            Self::Base58 => c.is_ascii() && BASE58_DIGITS.contains(&(c as u8)),
            Self::Hex => c.is_ascii_hexdigit() || c == 'x',
        };
        let name = self.name();
        match text.chars().find(|&c| !belongs(c)) {
            Some(invalid) => format!("not {name}, which has no {invalid:?}"),
            None => format!("not whole {name}; is it cut short?"),
        }
    }
}

// Base58 is a change of radix, which takes quadratic time. The usual crates do
// it a byte at a time, and that would cost more than verifying the signature.

fn encode_base58(bytes: &[u8]) -> String {
    let zeros = bytes.iter().take_while(|&&byte| byte == 0).count();
    let mut digits = vec![0; zeros];
    if zeros < bytes.len() {
        digits.extend(BigUint::from_bytes_be(bytes).to_radix_be(58));
    }
    let letter = |digit| char::from(BASE58_DIGITS[usize::from(digit)]);
    digits.into_iter().map(letter).collect()
}

fn decode_base58(text: &str) -> Option<Vec<u8>> {
    let digit = |letter| memchr::memchr(letter, BASE58_DIGITS).map(|digit| digit as u8);
    let digits: Vec<u8> = text.bytes().map(digit).collect::<Option<_>>()?;
    let zeros = digits.iter().take_while(|&&digit| digit == 0).count();
    let mut bytes = vec![0; zeros];
    if zeros < digits.len() {
        bytes.extend(BigUint::from_radix_be(&digits, 58)?.to_bytes_be());
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base58_agrees_with_bs58() {
        let mut rng = fastrand::Rng::with_seed(1);
        for zeros in 0..4 {
            for length in (0..70).chain([1232]) {
                let mut bytes = vec![0; zeros + length];
                rng.fill(&mut bytes[zeros..]);
                let text = bs58::encode(&bytes).into_string();
                assert_eq!(Encoding::Base58.encode(&bytes), text);
                assert_eq!(Encoding::Base58.decode(&text), Some(bytes));
            }
        }
        for text in ["0", "O", "I", "l", "é"] {
            assert_eq!(Encoding::Base58.decode(text), None);
        }
    }
}
