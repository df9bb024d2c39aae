//! Bytes as text.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurposeConfig, Simd};

use crate::base58;

const ANY_PADDING: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
static BASE64: LazyLock<Simd> = LazyLock::new(|| Simd::standard(ANY_PADDING));
static BASE64_URL: LazyLock<Simd> = LazyLock::new(|| Simd::url_safe(ANY_PADDING));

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
            Self::Base58 => base58::encode(bytes),
            Self::Hex => const_hex::encode(bytes),
        }
    }

    pub(crate) fn decode(self, text: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        let text = text.as_ref();
        match self {
            Self::Base64 => BASE64
                .decode(text)
                .or_else(|_| BASE64_URL.decode(text))
                .ok(),
            Self::Base58 => base58::decode(text),
            Self::Hex => {
                // The crate itself takes `0x`. PostgreSQL writes `\x`.
                let prefixes = [b"0X", b"\\x"];
                let digits = prefixes
                    .iter()
                    .find_map(|&prefix| text.strip_prefix(prefix));
                const_hex::decode(digits.unwrap_or(text)).ok()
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
            Self::Base58 => c.is_ascii() && base58::LETTERS.contains(&(c as u8)),
            Self::Hex => c.is_ascii_hexdigit() || c == 'x',
        };
        let name = self.name();
        match text.chars().find(|&c| !belongs(c)) {
            Some(invalid) => format!("not {name}, which has no {invalid:?}"),
            None if self == Self::Base58 => "too long for a packet in base58".into(),
            None => format!("not whole {name}; is it cut short?"),
        }
    }
}
