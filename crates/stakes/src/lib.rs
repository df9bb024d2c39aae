//! Solana stakes, from a JSON-RPC endpoint or Agave's overrides file, and the client for all
//! calls to such an endpoint.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod limits;
mod overrides;
mod rpc;
mod vote_accounts;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use overrides::Overrides;
pub use rpc::{Refusal, Rpc};

/// Lamports by node identity.
pub type Lamports = std::collections::HashMap<[u8; 32], u64>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn parse_key(text: &str) -> Option<[u8; 32]> {
    let mut key = [0; 32];
    (bs58::decode(text).onto(&mut key) == Ok(32)).then_some(key)
}
