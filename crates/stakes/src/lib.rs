//! Solana stakes, from a JSON-RPC endpoint or Agave's overrides file.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod overrides;
mod rpc;

pub use overrides::Overrides;
pub use rpc::{Refusal, Rpc};

/// Lamports by node identity.
pub type Lamports = std::collections::HashMap<[u8; 32], u64>;

fn parse_key(text: &str) -> Option<[u8; 32]> {
    let mut key = [0; 32];
    (bs58::decode(text).onto(&mut key) == Ok(32)).then_some(key)
}
