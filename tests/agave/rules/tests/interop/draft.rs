//! Random transactions, made mostly of what decides a fee, a priority or a nonce.

use fastrand::Rng;
use solana_sdk_ids as ids;

/// Builtins, precompiles, and programs that once were builtins. The two that the rules read
/// come more often.
const PROGRAMS: [[u8; 32]; 20] = [
    ids::compute_budget::ID.to_bytes(),
    ids::compute_budget::ID.to_bytes(),
    ids::compute_budget::ID.to_bytes(),
    ids::compute_budget::ID.to_bytes(),
    ids::system_program::ID.to_bytes(),
    ids::system_program::ID.to_bytes(),
    ids::system_program::ID.to_bytes(),
    ids::address_lookup_table::ID.to_bytes(),
    ids::bpf_loader::ID.to_bytes(),
    ids::bpf_loader_deprecated::ID.to_bytes(),
    ids::bpf_loader_upgradeable::ID.to_bytes(),
    ids::config::ID.to_bytes(),
    ids::ed25519_program::ID.to_bytes(),
    ids::loader_v4::ID.to_bytes(),
    ids::secp256k1_program::ID.to_bytes(),
    ids::secp256r1_program::ID.to_bytes(),
    ids::stake::ID.to_bytes(),
    ids::vote::ID.to_bytes(),
    ids::zk_elgamal_proof_program::ID.to_bytes(),
    ids::zk_token_proof_program::ID.to_bytes(),
];

struct Instruction {
    program: u8,
    accounts: Vec<u8>,
    data: Vec<u8>,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A kind and a value near a limit, or `AdvanceNonceAccount`; sometimes short, sometimes long.
fn data(rng: &mut Rng, program: &[u8; 32]) -> Vec<u8> {
    let any = rng.u64(..) >> rng.u32(..64);
    let mut data = if *program == ids::system_program::ID.to_bytes() {
        pick(rng, &[4_u32, 4, 4, 2, 0x104]).to_le_bytes().to_vec()
    } else {
        let kind = pick(rng, &[0, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 5, 255]);
        let limit = match kind {
            1 => 1024 * pick(rng, &[31, 32, 33, 256, 257]),
            _ => pick(rng, &[0, 1, 1_000_000, 1_400_000, u64::MAX, any, any]),
        };
        let value = limit.wrapping_add_signed(pick(rng, &[0, 0, 0, 0, 1, -1]));
        [
            &[kind],
            &value.to_le_bytes()[..if kind == 3 { 8 } else { 4 }],
        ]
        .concat()
    };
    match rng.u8(..12) {
        0 => data.truncate(rng.usize(..data.len())),
        1 => data.extend(vec![9; rng.usize(..6)]),
        _ => {}
    }
    data
}

/// A mask, and any of the priority fee, the unit limit, the loaded-data limit and the heap size.
fn v1_config(rng: &mut Rng) -> (u8, Vec<u8>) {
    let (mut mask, mut config) = (0, Vec::new());
    for (bits, value) in [
        (0b0_0011, rng.u64(..) >> rng.u32(..64)),
        (0b0_0100, rng.u64(..) >> rng.u32(32..64)),
        (0b0_1000, rng.u64(..) >> rng.u32(32..64)),
        (0b1_0000, 1024 * rng.u64(32..=256)),
    ] {
        if rng.bool() {
            mask |= bits;
            config.extend(&value.to_le_bytes()[..4 * u8::count_ones(bits) as usize]);
        }
    }
    (mask, config)
}

pub fn transaction(rng: &mut Rng) -> Vec<u8> {
    let (version, signers) = (pick(rng, &[None, Some(0x80), Some(0x81)]), rng.u8(1..=3));
    let random_key = |rng: &mut Rng| std::array::from_fn(|_| rng.u8(..));
    let mut keys: Vec<_> = (0..signers + rng.u8(..3))
        .map(|_| random_key(rng))
        .collect();
    let mut programs = Vec::new();
    for _ in 0..pick(rng, &[0, 1, 2, 2, 3, 3, 4, 10]) {
        let other = random_key(rng);
        let program = *PROGRAMS.get(rng.usize(..22)).unwrap_or(&other);
        let known = keys.iter().position(|key| *key == program);
        programs.push(known.unwrap_or_else(|| {
            keys.push(program);
            keys.len() - 1
        }));
    }
    if rng.u8(..10) == 0 {
        let mut again = pick(rng, &keys);
        again[rng.usize(..32)] ^= rng.u8(..2);
        keys.push(again);
    }
    let (count, looked_up) = (keys.len() as u8, u8::from(version == Some(0x80)));
    let instructions: Vec<_> = programs
        .into_iter()
        .map(|program| Instruction {
            program: program as u8,
            accounts: Vec::from_iter((0..rng.u8(..4)).map(|_| rng.u8(..count + looked_up))),
            data: data(rng, &keys[program]),
        })
        .collect();
    let header = [signers, rng.u8(..signers), rng.u8(..=count - signers)];
    let (signatures, blockhash) = (vec![1; 64 * usize::from(signers)], random_key(rng));

    let mut bytes = Vec::new();
    if version == Some(0x81) {
        let (mask, config) = v1_config(rng);
        bytes.extend([&[0x81], &header[..], &[mask, 0, 0, 0]].concat());
        bytes.extend([&blockhash[..], &[instructions.len() as u8, count]].concat());
        bytes.extend(keys.as_flattened());
        bytes.extend(config);
        for own in &instructions {
            bytes.extend([
                own.program,
                own.accounts.len() as u8,
                own.data.len() as u8,
                0,
            ]);
        }
        for own in instructions {
            bytes.extend([own.accounts, own.data].concat());
        }
        bytes.extend(signatures);
        return bytes;
    }
    bytes.extend([&[signers], &signatures[..], version.as_slice(), &header].concat());
    bytes.extend([&[count], keys.as_flattened(), &blockhash].concat());
    bytes.push(instructions.len() as u8);
    for own in instructions {
        bytes.push(own.program);
        for list in [own.accounts, own.data] {
            bytes.extend([&[list.len() as u8], &list[..]].concat());
        }
    }
    if looked_up > 0 {
        let tables = rng.u8(1..=3);
        bytes.push(tables);
        for _ in 0..tables {
            bytes.extend(random_key(rng));
            let writable = rng.u8(..3);
            for count in [writable, rng.u8(u8::from(writable == 0)..3)] {
                bytes.push(count);
                bytes.extend(0..count);
            }
        }
    }
    bytes
}
