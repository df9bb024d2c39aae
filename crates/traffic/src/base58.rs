//! Base58 of any length.
//!
//! Base58 is a change of radix, which takes quadratic time. The usual crates work a byte at a
//! time, and would spend a hundred times longer on a transaction than the verifier does.

use num_bigint::BigUint;

pub(crate) const LETTERS: &[u8; 58] = b"123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";

/// The length of the longest UDP datagram in base58. Longer text is refused before any arithmetic.
const MAX_TEXT: usize = 89_500;

/// The value of each letter, and 255 for any other byte.
const DIGITS: [u8; 256] = {
    let (mut digits, mut digit) = ([u8::MAX; 256], 0);
    while digit < LETTERS.len() {
        digits[LETTERS[digit] as usize] = digit as u8;
        digit += 1;
    }
    digits
};

/// How many digits make one word. 58¹⁰ is the highest power of 58 below 2⁶⁴.
const WORD_DIGITS: usize = 10;
const WORD_RADIX: u128 = 58_u128.pow(WORD_DIGITS as u32);

/// Words that one pass over the number takes in. Each has its own chain of carries, so the
/// CPU can overlap their multiplications.
const PASS_WORDS: usize = 4;

pub(crate) fn encode(bytes: &[u8]) -> String {
    // Signatures are the commonest case, and five8 has tables for their size.
    if let Ok(signature) = bytes.try_into() {
        let mut letters = [0; five8::BASE58_ENCODED_64_MAX_LEN];
        let length = five8::encode_64(signature, &mut letters).into();
        return str::from_utf8(&letters[..length]).expect("ASCII").into();
    }
    let zeros = bytes.iter().take_while(|&&byte| byte == 0).count();
    let mut digits = vec![0; zeros];
    if zeros < bytes.len() {
        digits.extend(BigUint::from_bytes_be(bytes).to_radix_be(58));
    }
    let letter = |digit| char::from(LETTERS[usize::from(digit)]);
    digits.into_iter().map(letter).collect()
}

/// Horner's rule: for each word, multiply the number by [`WORD_RADIX`] and add the word.
pub(crate) fn decode(text: &[u8]) -> Option<Vec<u8>> {
    if text.len() > MAX_TEXT {
        return None;
    }
    // The least significant limb comes first.
    let mut limbs = Vec::with_capacity(text.len() / WORD_DIGITS + 2 * PASS_WORDS);
    let (head, passes) = text.as_rchunks::<{ WORD_DIGITS * PASS_WORDS }>();
    let mut padded_head = [LETTERS[0]; WORD_DIGITS * PASS_WORDS];
    padded_head[WORD_DIGITS * PASS_WORDS - head.len()..].copy_from_slice(head);
    for letters in [&padded_head].into_iter().chain(passes) {
        let mut carries = words(letters)?;
        limbs.extend([0; PASS_WORDS]);
        for limb in &mut limbs {
            for carry in &mut carries {
                let product = u128::from(*limb) * WORD_RADIX + u128::from(*carry);
                (*limb, *carry) = (product as u64, (product >> 64) as u64);
            }
        }
        while limbs.pop_if(|limb| *limb == 0).is_some() {}
    }

    // Each leading `1` stands for a zero byte, and the number has no others.
    let zeros = text.iter().take_while(|&&letter| letter == b'1').count();
    let mut bytes = Vec::with_capacity(zeros + 8 * limbs.len());
    bytes.resize(zeros, 0);
    if let Some(top) = limbs.pop() {
        bytes.extend(&top.to_be_bytes()[top.leading_zeros() as usize / 8..]);
    }
    bytes.extend(limbs.iter().rev().flat_map(|limb| limb.to_be_bytes()));
    Some(bytes)
}

fn words(letters: &[u8; WORD_DIGITS * PASS_WORDS]) -> Option<[u64; PASS_WORDS]> {
    let (mut words, mut all_bits) = ([0; PASS_WORDS], 0);
    for (word, letters) in words.iter_mut().zip(letters.as_chunks::<WORD_DIGITS>().0) {
        for &letter in letters {
            let digit = DIGITS[usize::from(letter)];
            all_bits |= digit;
            *word = *word * 58 + u64::from(digit);
        }
    }
    (all_bits != u8::MAX).then_some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_bs58() {
        let mut rng = fastrand::Rng::with_seed(1);
        for zeros in [0, 1, 3, 41, 64] {
            for length in (0..130).chain([1232]) {
                let mut bytes = vec![0; zeros + length];
                rng.fill(&mut bytes[zeros..]);
                let text = bs58::encode(&bytes).into_string();
                assert_eq!(encode(&bytes), text);
                assert_eq!(decode(text.as_bytes()), Some(bytes));
            }
        }
        // The highest digits give the largest carries, and other letters must be refused anywhere.
        for length in 0..130 {
            for other in ["", "0", "O", "I", "l", "é", &"+".repeat(20)] {
                let text = format!("{}{other}zzz", "z".repeat(length));
                assert_eq!(decode(text.as_bytes()), bs58::decode(&text).into_vec().ok());
            }
        }
    }

    #[test]
    fn the_limit_leaves_room_for_any_datagram() {
        assert!(f64::from(u16::MAX) * 8.0 / 58_f64.log2() <= MAX_TEXT as f64);
        assert!(decode(&[b'1'; MAX_TEXT]).is_some());
        assert_eq!(decode(&[b'1'; MAX_TEXT + 1]), None);
    }
}
