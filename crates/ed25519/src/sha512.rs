//! The challenge k: SHA-512 of R, A and the message, modulo L, in lanes.

use crate::Item;
use crate::scalar::{Scalar, WideScalar};
use crate::vector::{CacheLine, MAX_LANES, Vector};

const BLOCK: usize = 128;
/// R and A, which come before the message.
const PREFIX: usize = 64;
/// The byte 0x80 and the length in bits, which come after it.
const MIN_PADDING: usize = 17;

type Block = [u8; BLOCK];

/// The SHA-512 blocks of an item. A group takes as long as its longest item.
#[inline]
pub(crate) fn block_count(item: &Item) -> usize {
    (PREFIX + item.message.len() + MIN_PADDING).div_ceil(BLOCK)
}

#[inline(always)]
pub(crate) fn challenge<'a, V: Vector>(item: impl Fn(usize) -> &'a Item<'a>) -> Scalar<V> {
    let counts = V::from_fn(|lane| block_count(item(lane)) as u64);
    let mut state = unrolled!(i in 0..8 => V::splat(INITIAL_STATE[i]));
    let mut buffers = [[0; BLOCK]; MAX_LANES];
    for index in 0.. {
        let unfinished = V::splat(index as u64).less_than(counts);
        if unfinished & V::ALL == 0 {
            break;
        }
        let mut blocks = [&[0; BLOCK]; MAX_LANES];
        for (lane, buffer) in buffers[..V::LANES].iter_mut().enumerate() {
            blocks[lane] = padded_block(item(lane), index, buffer);
        }
        let mixed = compress(&state, &blocks);
        state = unrolled!(i in 0..8 => V::select(unfinished, state[i] + mixed[i], state[i]));
    }
    WideScalar::from_words(&unrolled!(i in 0..8 => state[i].swap_bytes())).reduced()
}

/// Block `index` of what is hashed: in place if it lies wholly in the message,
/// else put together in `buffer`.
#[inline(always)]
fn padded_block<'a>(item: &Item<'a>, index: usize, buffer: &'a mut Block) -> &'a Block {
    if index == 0 {
        let (prefix, room) = buffer.split_at_mut(PREFIX);
        prefix[..32].copy_from_slice(item.r());
        prefix[32..].copy_from_slice(item.public_key);
        fill(room, Some(item.message));
    } else {
        let rest = item.message.get(index * BLOCK - PREFIX..);
        if let Some(whole) = rest.and_then(<[u8]>::first_chunk) {
            return whole;
        }
        fill(buffer, rest);
    }
    if index + 1 == block_count(item) {
        let length = (PREFIX + item.message.len()) as u128 * 8;
        buffer[BLOCK - 16..].copy_from_slice(&length.to_be_bytes());
    }
    buffer
}

/// Fills `room` with the rest of the message, its end marker, and zeros. With
/// `None`, the marker was in an earlier block.
#[inline(always)]
fn fill(room: &mut [u8], rest: Option<&[u8]>) {
    match rest {
        Some(rest) if rest.len() >= room.len() => room.copy_from_slice(&rest[..room.len()]),
        Some(rest) => {
            room.fill(0);
            room[..rest.len()].copy_from_slice(rest);
            room[rest.len()] = 0x80;
        }
        None => room.fill(0),
    }
}

/// The 80 rounds of FIPS 180-4, without the final addition.
#[inline(always)]
fn compress<V: Vector>(state: &[V; 8], blocks: &[&Block; MAX_LANES]) -> [V; 8] {
    outlined!(V, {
        let line = |lane: usize, half: usize| -> &CacheLine { &blocks[lane].as_chunks().0[half] };
        let halves = unrolled!(half in [0 1] => V::gather(|lane| line(lane, half)));
        let mut words = unrolled!(i in 0..16 => halves[i / 8][i % 8].swap_bytes());
        let mut state = *state;
        let (early, last) = ROUND_CONSTANTS.split_at(64);
        for constants in early.as_chunks::<16>().0 {
            unrolled!(i in 0..16 => {
                state = round(state, words[i] + V::splat(constants[i]));
                words[i] = scheduled(&words, i);
            });
        }
        unrolled!(i in 0..16 => state = round(state, words[i] + V::splat(last[i])));
        state
    })
}

#[inline(always)]
fn round<V: Vector>([a, b, c, d, e, f, g, h]: [V; 8], input: V) -> [V; 8] {
    let choice = g ^ (e & (f ^ g));
    let majority = b ^ ((a ^ b) & (b ^ c));
    let e_sigma = e.rotate_right(14) ^ e.rotate_right(18) ^ e.rotate_right(41);
    let a_sigma = a.rotate_right(28) ^ a.rotate_right(34) ^ a.rotate_right(39);
    // In this order, the terms that are ready last are added last.
    let first = (((h + input).barrier() + choice).barrier() + e_sigma).barrier();
    [
        first + (majority + a_sigma).barrier(),
        a,
        b,
        c,
        d + first,
        e,
        f,
        g,
    ]
}

/// The word that takes the place of `words[i]`, 16 rounds later.
#[inline(always)]
fn scheduled<V: Vector>(words: &[V; 16], i: usize) -> V {
    let (old, new) = (words[(i + 1) % 16], words[(i + 14) % 16]);
    words[i]
        + words[(i + 9) % 16]
        + (old.rotate_right(1) ^ old.rotate_right(8) ^ old >> 7)
        + (new.rotate_right(19) ^ new.rotate_right(61) ^ new >> 6)
}

#[rustfmt::skip]
const INITIAL_STATE: [u64; 8] = [
    0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
    0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179,
];

#[rustfmt::skip]
const ROUND_CONSTANTS: [u64; 80] = [
    0x428a2f98d728ae22, 0x7137449123ef65cd, 0xb5c0fbcfec4d3b2f, 0xe9b5dba58189dbbc,
    0x3956c25bf348b538, 0x59f111f1b605d019, 0x923f82a4af194f9b, 0xab1c5ed5da6d8118,
    0xd807aa98a3030242, 0x12835b0145706fbe, 0x243185be4ee4b28c, 0x550c7dc3d5ffb4e2,
    0x72be5d74f27b896f, 0x80deb1fe3b1696b1, 0x9bdc06a725c71235, 0xc19bf174cf692694,
    0xe49b69c19ef14ad2, 0xefbe4786384f25e3, 0x0fc19dc68b8cd5b5, 0x240ca1cc77ac9c65,
    0x2de92c6f592b0275, 0x4a7484aa6ea6e483, 0x5cb0a9dcbd41fbd4, 0x76f988da831153b5,
    0x983e5152ee66dfab, 0xa831c66d2db43210, 0xb00327c898fb213f, 0xbf597fc7beef0ee4,
    0xc6e00bf33da88fc2, 0xd5a79147930aa725, 0x06ca6351e003826f, 0x142929670a0e6e70,
    0x27b70a8546d22ffc, 0x2e1b21385c26c926, 0x4d2c6dfc5ac42aed, 0x53380d139d95b3df,
    0x650a73548baf63de, 0x766a0abb3c77b2a8, 0x81c2c92e47edaee6, 0x92722c851482353b,
    0xa2bfe8a14cf10364, 0xa81a664bbc423001, 0xc24b8b70d0f89791, 0xc76c51a30654be30,
    0xd192e819d6ef5218, 0xd69906245565a910, 0xf40e35855771202a, 0x106aa07032bbd1b8,
    0x19a4c116b8d2d0c8, 0x1e376c085141ab53, 0x2748774cdf8eeb99, 0x34b0bcb5e19b48a8,
    0x391c0cb3c5c95a63, 0x4ed8aa4ae3418acb, 0x5b9cca4f7763e373, 0x682e6ff3d6b2b8a3,
    0x748f82ee5defb2fc, 0x78a5636f43172f60, 0x84c87814a1f0ab72, 0x8cc702081a6439ec,
    0x90befffa23631e28, 0xa4506cebde82bde9, 0xbef9a3f7b2c67915, 0xc67178f2e372532b,
    0xca273eceea26619c, 0xd186b8c721c0c207, 0xeada7dd6cde0eb1e, 0xf57d4f7fee6ed178,
    0x06f067aa72176fba, 0x0a637dc5a2c898a6, 0x113f9804bef90dae, 0x1b710b35131c471b,
    0x28db77f523047d84, 0x32caab7b40c72493, 0x3c9ebe0a15c9bebc, 0x431d67c49c100d4c,
    0x4cc5d4becb3e42b6, 0x597f299cfc657e2a, 0x5fcb6fab3ad6faec, 0x6c44198c4a475817,
];
