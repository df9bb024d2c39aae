//! Exponentiation by (p - 5) / 8, for square roots.

use super::FieldElement;
use crate::vector::Vector;

/// An addition chain for 2^252 - 3, through the exponents 2^n - 1 for n = 2, 4,
/// 5, 10, 20, 25, 50, 100, 125 and 250. A step `(count, index)` squares `count`
/// times, then multiplies by the earlier result `index`. Result 0 is the input.
const CHAIN: [(u8, usize); 11] = [
    (1, 0),
    (2, 1),
    (1, 0),
    (5, 3),
    (10, 4),
    (5, 3),
    (25, 6),
    (50, 7),
    (25, 6),
    (125, 9),
    (2, 0),
];

/// Raises each value to (p - 5) / 8. One chain of squarings leaves the
/// multipliers half idle, so callers with two values pass both.
#[inline(always)]
pub(super) fn pow_p58<V: Vector, const N: usize>(
    values: &[FieldElement<V>; N],
) -> [FieldElement<V>; N] {
    outlined!(V, {
        let mut results = [*values; CHAIN.len() + 1];
        for (step, &(squarings, earlier)) in CHAIN.iter().enumerate() {
            let mut powers = results[step];
            FieldElement::square_each(&mut powers, squarings);
            for i in 0..N {
                results[step + 1][i] = powers[i].times(&results[earlier][i]);
            }
        }
        results[CHAIN.len()]
    })
}
