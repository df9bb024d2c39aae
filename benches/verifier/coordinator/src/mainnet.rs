//! A model of mainnet's signers and sizes, from the 755 transactions of block 361,774,429 (August
//! 2025) that are not votes. The block is in the test data of sava-software/sava (Apache-2.0).
//!
//! Each simulated block has these counts. A signer that came once in the real block never comes
//! again, and the others come in every block.

use fastrand::Rng;

/// The signatures of each signer that made several.
#[rustfmt::skip]
const RECURRING: [usize; 67] = [
    165, 28, 27, 27, 26, 24, 22, 21, 18, 17, 17, 17, 15, 15, 14, 12, 9, 9, 8, 8, 8, 7, 7, 7, 6,
    5, 5, 5, 5, 4, 4, 4, 3, 3, 3, 3, 3, 3, 3, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2,
    2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2,
];
pub const RECURRING_SIGNERS: usize = RECURRING.len();
pub const ONE_TIME_SIGNERS: usize = 131;
pub const SIGNATURES: usize = 775;

/// The shortest message, the deciles, and the longest.
const LENGTHS: [usize; 11] = [150, 298, 300, 367, 503, 629, 712, 794, 884, 995, 1164];

/// The number of the recurring signer of each of their signatures in a block.
pub fn recurring_signers() -> impl Iterator<Item = usize> {
    (RECURRING.into_iter().enumerate()).flat_map(|(signer, count)| [signer].repeat(count))
}

pub fn message_len(rng: &mut Rng) -> usize {
    let decile = rng.usize(..LENGTHS.len() - 1);
    rng.usize(LENGTHS[decile]..=LENGTHS[decile + 1])
}
