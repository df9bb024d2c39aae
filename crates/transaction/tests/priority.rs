//! Priorities worked out from Agave's formula. `tests/agave/rules` compares with its crates.

use sigverify_transaction::{BadComputeBudget, Transaction};

const SYSTEM: &str = "11111111111111111111111111111111";
const BUDGET: &str = "ComputeBudget111111111111111111111111111111";
const TOKEN: &str = "TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA";

/// One signature, and the write lock on the payer.
const PAYER_COST: u64 = 720 + 300;
/// The default loaded-data limit is 2,048 pages.
const LOADING_COST: u64 = 2048 * 8;

fn key(base58: &str) -> [u8; 32] {
    bs58::decode(base58.as_bytes()).into_array_const_unwrap()
}

/// A message whose keys are the payer and a read-only program for each instruction.
fn message(instructions: &[(&str, &[u8])]) -> Vec<u8> {
    let count = instructions.len() as u8;
    let mut bytes = [&[1, 0, count, count + 1][..], &[8; 32]].concat();
    bytes.extend(instructions.iter().flat_map(|(program, _)| key(program)));
    bytes.extend([9; 32]);
    bytes.push(count);
    for (program, (_, data)) in (1..).zip(instructions) {
        bytes.extend([program, 0, data.len() as u8]);
        bytes.extend(*data);
    }
    bytes
}

fn legacy(instructions: &[(&str, &[u8])]) -> Vec<u8> {
    [&[1; 65][..], &message(instructions)].concat()
}

/// A v1 transaction whose one instruction would be a bad compute budget in the other formats.
fn v1(mask: u8, config: &[u32]) -> Vec<u8> {
    let mut bytes = [&[0x81, 1, 0, 1, mask, 0, 0, 0][..], &[9; 32], &[1, 2]].concat();
    bytes.extend([[8; 32], key(BUDGET)].as_flattened());
    bytes.extend(config.iter().flat_map(|word| word.to_le_bytes()));
    [&bytes[..], &[1, 0, 0, 0], &[1; 64]].concat()
}

fn setting(kind: u8, value: &[u8]) -> Vec<u8> {
    [&[kind], value].concat()
}

fn bid(unit_limit: u32, unit_price: u64) -> Vec<u8> {
    legacy(&[
        (BUDGET, &setting(2, &unit_limit.to_le_bytes())),
        (BUDGET, &setting(3, &unit_price.to_le_bytes())),
    ])
}

fn fee(bytes: &[u8]) -> Result<u64, BadComputeBudget> {
    Transaction::parse(bytes).unwrap().body().fee()
}

fn priority(bytes: &[u8]) -> Result<u64, BadComputeBudget> {
    Transaction::parse(bytes).unwrap().body().priority()
}

#[track_caller]
fn assert_priority(bytes: &[u8], reward: u64, cost: u64) {
    assert_eq!(priority(bytes), Ok(reward * 1_000_000 / (cost + 1)));
}

#[test]
fn the_default_limit_depends_on_the_programs() {
    let bytes = legacy(&[(SYSTEM, &[0; 6]), (TOKEN, &[0; 7])]);
    assert_priority(&bytes, 2500, PAYER_COST + 3 + 203_000 + LOADING_COST);
}

#[test]
fn a_higher_fee_can_have_a_lower_priority() {
    let (small, large) = (bid(10_000, 1_000_000), bid(2_000_000, 100_000));
    assert_eq!([fee(&small), fee(&large)], [Ok(15_000), Ok(145_000)]);
    assert_priority(&small, 12_500, PAYER_COST + 3 + 10_000 + LOADING_COST);
    assert_priority(&large, 142_500, PAYER_COST + 3 + 1_400_000 + LOADING_COST);
    assert!(priority(&small).unwrap() > priority(&large).unwrap());
}

#[test]
fn loaded_data_costs_whole_pages_up_to_the_most_allowed() {
    for (limit, pages) in [(1, 1), (32_768, 1), (32_769, 2), (u32::MAX, 2048)] {
        let bytes = legacy(&[(BUDGET, &setting(4, &limit.to_le_bytes()))]);
        assert_priority(&bytes, 2500, PAYER_COST + 1 + 3000 + pages * 8);
    }
}

#[test]
fn each_precompile_has_its_own_cost() {
    for (program, cost) in [
        ("Ed25519SigVerify111111111111111111111111111", 3000 + 4800),
        ("KeccakSecp256k11111111111111111111111111111", 3000 + 13_380),
        ("Secp256r1SigVerify1111111111111111111111111", 209_600),
    ] {
        let two_signatures = legacy(&[(program, &[2])]);
        assert_priority(&two_signatures, 7500, PAYER_COST + cost + LOADING_COST);
    }
}

#[test]
fn only_the_writable_accounts_of_lookup_tables_cost_anything() {
    let tables = [&[2][..], &[5; 32], &[2, 0, 1, 1, 2], &[6; 32], &[1, 0, 0]].concat();
    let bytes = [&[1; 65][..], &[0x80], &message(&[(SYSTEM, &[])]), &tables].concat();
    assert_priority(&bytes, 2500, PAYER_COST + 900 + 3000 + LOADING_COST);
}

#[test]
fn v1_states_its_budget_and_what_it_leaves_out_is_zero() {
    assert_priority(&v1(0, &[]), 2500, PAYER_COST);
    assert_priority(&v1(0b0_0100, &[u32::MAX]), 2500, PAYER_COST + 1_400_000);
    assert_priority(&v1(0b1_1000, &[65_536, 32_768]), 2500, PAYER_COST + 16);
    let everything = v1(0b1_1111, &[7, 1, 5000, u32::MAX, 32_768]);
    let priority_fee = 7 + (1 << 32);
    assert_eq!(fee(&everything), Ok(priority_fee + 5000));
    let cost = PAYER_COST + 5000 + LOADING_COST;
    assert_priority(&everything, priority_fee + 2500, cost);
}

#[test]
fn the_highest_price_does_not_overflow() {
    let cost = PAYER_COST + 3 + 1_400_000 + LOADING_COST;
    assert_eq!(
        priority(&bid(u32::MAX, u64::MAX)),
        Ok(u64::MAX / (cost + 1))
    );
}

#[test]
fn a_bad_budget_fails_as_it_does_for_the_fee() {
    for (data, is_retired) in [(&[2, 0][..], false), (&[0; 5], true)] {
        let bytes = legacy(&[(BUDGET, data)]);
        assert_eq!(priority(&bytes).unwrap_err().is_retired, is_retired);
        assert_eq!(priority(&bytes), fee(&bytes));
    }
}
