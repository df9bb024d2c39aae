//! The kinds of traffic, and the targets for each.

use crate::mainnet;

/// Signatures for each hot key before timing starts.
const WARM_UP: usize = 16;
/// Few hot keys get this many signatures in all, to earn large tables.
const LEAST_WARM_UP: usize = 64_000;

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub hot_keys: usize,
    pub signers: Signers,
    /// How often each of the other keys signs.
    pub uses: usize,
    /// `None` draws each length from those of mainnet.
    pub message_len: Option<usize>,
    pub forged: bool,
    /// Every so many forgeries have a hash that was searched for to have no half-size scalars.
    pub ground_every: Option<usize>,
    /// Whether it exercises one path alone, and so serves to compare builds and rules.
    pub is_one_path: bool,
    /// The ratio to ed25519-simd that must be reached, and the one aimed for.
    pub simd_goals: Option<(f64, f64)>,
    /// The ratio to ed25519-dalek that the AVX-512 backend must reach.
    pub avx512_target: Option<f64>,
    /// The same and the aim for the AVX2 backend, on a CPU that has no AVX-512.
    pub avx2_goals: Option<(f64, f64)>,
    /// The ratio to ed25519-dalek that the portable backend must reach.
    pub portable_target: Option<f64>,
}

/// Who makes the signatures.
#[derive(Clone, Copy)]
pub enum Signers {
    /// So many of every four come from the hot keys, which sign equally often.
    HotQuarters(usize),
    /// See [`mainnet`].
    Mainnet,
}

pub const HOT: Workload = Workload {
    name: "hot-256",
    hot_keys: 256,
    signers: Signers::HotQuarters(4),
    uses: 1,
    message_len: Some(110),
    forged: false,
    ground_every: None,
    is_one_path: false,
    simd_goals: None,
    avx512_target: None,
    avx2_goals: None,
    portable_target: None,
};

pub const NEW: Workload = Workload {
    name: "new",
    hot_keys: 0,
    signers: Signers::HotQuarters(0),
    ..HOT
};

pub const WORKLOADS: [Workload; 11] = [
    Workload {
        is_one_path: true,
        simd_goals: Some((6.2, 8.0)),
        avx2_goals: Some((10.0, 13.0)),
        portable_target: Some(2.5),
        ..HOT
    },
    Workload {
        name: "hot-4096",
        hot_keys: 4096,
        simd_goals: Some((5.0, 6.0)),
        avx2_goals: Some((10.0, 13.0)),
        portable_target: Some(2.5),
        ..HOT
    },
    Workload {
        name: "hot-256-long",
        message_len: Some(1024),
        simd_goals: Some((3.2, 4.0)),
        ..HOT
    },
    Workload {
        name: "mixed",
        signers: Signers::HotQuarters(3),
        simd_goals: Some((2.2, 3.0)),
        ..HOT
    },
    Workload {
        is_one_path: true,
        simd_goals: Some((1.8, 2.3)),
        avx512_target: Some(5.0),
        avx2_goals: Some((3.0, 4.0)),
        portable_target: Some(0.7),
        ..NEW
    },
    Workload {
        name: "forged",
        forged: true,
        simd_goals: Some((1.4, 1.7)),
        avx2_goals: Some((3.0, 4.0)),
        ..NEW
    },
    Workload {
        name: "thrice",
        uses: 3,
        simd_goals: Some((1.15, 1.4)),
        ..NEW
    },
    Workload {
        name: "admitted",
        // Every key signs just often enough to get tables, and never again.
        uses: 6,
        ..NEW
    },
    Workload {
        name: "ground",
        forged: true,
        ground_every: Some(1),
        ..NEW
    },
    Workload {
        name: "ground-eighth",
        forged: true,
        ground_every: Some(8),
        ..NEW
    },
    Workload {
        name: "mainnet",
        hot_keys: mainnet::RECURRING_SIGNERS,
        signers: Signers::Mainnet,
        message_len: None,
        ..HOT
    },
];

impl Workload {
    /// How many signatures a cache gets to learn from.
    pub fn warm_up(&self) -> usize {
        match self.signers {
            Signers::HotQuarters(_) if self.hot_keys == 0 => 0,
            Signers::HotQuarters(_) => (self.hot_keys * WARM_UP).max(LEAST_WARM_UP),
            Signers::Mainnet => mainnet::SIGNATURES * WARM_UP,
        }
    }
}
