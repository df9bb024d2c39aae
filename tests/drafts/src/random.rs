//! Random transactions on either side of the formats' limits, and damage to them.

use fastrand::Rng;
use sigverify_transaction::Version::{self, Legacy, V0, V1};

use crate::draft::{Draft, Instruction};

pub const VERSIONS: [Version; 3] = [Legacy, V0, V1];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// One of `limits`, or a neighbour.
fn near(rng: &mut Rng, limits: &[usize]) -> usize {
    (pick(rng, limits) + rng.usize(..3)).saturating_sub(1)
}

/// A transaction with a few of its fields moved to their limits.
pub fn near_the_limits(rng: &mut Rng) -> Draft {
    let mut d = Draft::new(pick(rng, &VERSIONS));
    for _ in 0..rng.usize(1..=4) {
        let (required, keys, accounts) = (usize::from(d.required), d.keys, d.accounts());
        match rng.u8(..14) {
            0 => d.sign(near(rng, &[1, 2, 6, 12]) as u8),
            1 => d.required = near(rng, &[required, required, 128]) as u8,
            2 => d.readonly_signed = near(rng, &[required, required, 255]) as u8,
            3 => d.readonly_unsigned = near(rng, &[keys.saturating_sub(required), 255]) as u8,
            4 => d.keys = near(rng, &[1, required, 35, 38, 64]),
            5 => d.instructions = vec![Instruction::PLAIN; near(rng, &[1, 64, 64, 128])],
            6 => d.last_instruction().program = near(rng, &[1, keys, accounts]) as u8,
            7 => d.last_instruction().accounts = vec![0; near(rng, &[1, 128, 255])],
            8 => d
                .last_instruction()
                .accounts
                .push(near(rng, &[keys, accounts, 255]) as u8),
            9 => d.last_instruction().data = near(rng, &[1, 128, 256]),
            10 => d.tables = vec![(rng.usize(..2), rng.usize(..2)); near(rng, &[1, 30])],
            11 => {
                let total = near(rng, &[1, 128, 256_usize.saturating_sub(accounts)]);
                let writable = pick(rng, &[0, total / 2, total]);
                d.tables.push((writable, total - writable));
            }
            12 => {
                d.config_mask = rng.u32(..32) | u32::from(rng.u8(..8) == 0) << rng.u32(..32);
                d.heap_size = (near(rng, &[0, 32, 256]) * 1024 + pick(rng, &[0, 0, 1, 512])) as u32;
            }
            _ => d.padded_length = Some(rng.usize(..12)),
        }
    }
    if rng.u8(..5) == 0 {
        d.grow_to(near(rng, &[1232, 4096]));
    }
    d
}

pub fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    // Most of the structure is near the start, after the first signature, and near the end.
    let anywhere = rng.usize(..=bytes.len());
    let places = [
        rng.usize(..8),
        40,
        41,
        rng.usize(65..70),
        bytes.len().saturating_sub(rng.usize(..80)),
        anywhere,
    ];
    let at = pick(rng, &places).min(bytes.len());
    let any = rng.u8(..);
    let value = pick(rng, &[0, 1, 2, 31, 32, 38, 39, 0x7f, 0x80, 0x81, 0xff, any]);
    match (rng.u8(..8), bytes.get_mut(at)) {
        (0..3, Some(byte)) => *byte = value,
        (3, Some(byte)) => *byte ^= 1 << (any % 8),
        (4, Some(byte)) => *byte = byte.wrapping_add(pick(rng, &[1, 255])),
        (5, Some(_)) => drop(bytes.remove(at)),
        (6, Some(_)) => bytes.truncate(at),
        _ => bytes.insert(at, value),
    }
}
