//! The programs that decide a transaction's fee and lifetime.

pub(crate) type Key = [u8; 32];

pub(crate) const SYSTEM: Key = key("11111111111111111111111111111111");
pub(crate) const COMPUTE_BUDGET: Key = key("ComputeBudget111111111111111111111111111111");

const ED25519: Key = key("Ed25519SigVerify111111111111111111111111111");
const SECP256K1: Key = key("KeccakSecp256k11111111111111111111111111111");
const SECP256R1: Key = key("Secp256r1SigVerify1111111111111111111111111");

/// The signatures that these check are paid for like a transaction's own.
pub(crate) const PRECOMPILES: [Key; 3] = [ED25519, SECP256K1, SECP256R1];
/// The compute units that Agave's cost model counts for a signature in each of [`PRECOMPILES`].
pub(crate) const PRECOMPILE_SIGNATURE_COSTS: [u64; 3] = [2400, 6690, 4800];

/// The programs whose instructions get the small default compute limit. SIMD-0387
/// takes the Vote program off this list, and keeping it can only underestimate a fee.
pub(crate) const BUILTINS: [Key; 9] = [
    SYSTEM,
    COMPUTE_BUDGET,
    ED25519,
    SECP256K1,
    key("Vote111111111111111111111111111111111111111"),
    key("BPFLoader1111111111111111111111111111111111"),
    key("BPFLoader2111111111111111111111111111111111"),
    key("BPFLoaderUpgradeab1e11111111111111111111111"),
    key("LoaderV411111111111111111111111111111111111"),
];

const fn key(base58: &str) -> Key {
    bs58::decode(base58.as_bytes()).into_array_const_unwrap()
}
