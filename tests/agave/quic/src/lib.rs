//! Agave's own QUIC clients and server on loopback, for the interop tests and the benchmark.

#![forbid(unsafe_code)]

mod clients;
mod streamer;

use std::io::Write;

use solana_keypair::{Keypair, Signer};
use tempfile::NamedTempFile;

pub use clients::{NextClient, QuicClient};
pub use streamer::Streamer;

/// A key that is the same in every run.
pub fn keypair(number: u8) -> Keypair {
    Keypair::new_from_array([number; 32])
}

/// A keypair file, as Agave writes them.
pub fn keypair_file(keypair: &Keypair) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    solana_keypair::write_keypair(keypair, &mut file).unwrap();
    file
}

/// An overrides file that shares all the stake among `keypairs`.
pub fn overrides_file(keypairs: impl IntoIterator<Item = Keypair>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    writeln!(file, "staked_map_id:").unwrap();
    for keypair in keypairs {
        writeln!(file, "  {}: 1000000", keypair.pubkey()).unwrap();
    }
    file
}
