//! Writes a genesis with several staked nodes, which solana-test-validator cannot do.
//! `.ci/build-agave` compiles it among Agave's own programs, since it needs their libraries.
//!
//! Usage: `cluster-genesis FOLDER SOL...`, with one stake for each node. It writes `ledger/`,
//! `faucet.json`, and `identity-N.json` and `vote-N.json` for the nodes 0, 1 and so on.

use std::error::Error;
use std::path::PathBuf;

use agave_feature_set as features;
use solana_epoch_schedule::EpochSchedule;
use solana_keypair::{Keypair, write_keypair_file};
use solana_ledger::blockstore::create_new_ledger;
use solana_native_token::LAMPORTS_PER_SOL;
use solana_runtime::genesis_utils::{
    ValidatorVoteKeypairs, create_genesis_config_with_vote_accounts, deactivate_features,
};
use solana_signer::Signer;

/// Longer than any test, so that the stakes never change.
const SLOTS_PER_EPOCH: u64 = 32_768;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let folder = PathBuf::from(arguments.next().ok_or("name a folder")?);
    let (mut nodes, mut stakes) = (Vec::new(), Vec::new());
    for (node, sol) in (0..).zip(arguments) {
        // The leader schedule depends on the keys, so these make it the same in every run.
        let [identity, vote, stake] =
            [0xa0, 0xb0, 0xc0].map(|role: u8| Keypair::new_from_array([role + node; 32]));
        write_keypair_file(&identity, folder.join(format!("identity-{node}.json")))?;
        write_keypair_file(&vote, folder.join(format!("vote-{node}.json")))?;
        nodes.push(ValidatorVoteKeypairs::new(identity, vote, stake));
        stakes.push(sol.parse::<u64>()? * LAMPORTS_PER_SOL);
    }

    let made =
        create_genesis_config_with_vote_accounts(1_000_000 * LAMPORTS_PER_SOL, &nodes, stakes);
    write_keypair_file(&made.mint_keypair, folder.join("faucet.json"))?;
    let mut genesis = made.genesis_config;
    genesis.fee_rate_governor = Default::default();
    for node in &nodes {
        let payer_of_votes = genesis.accounts.get_mut(&node.node_keypair.pubkey());
        payer_of_votes.ok_or("a node has no account")?.lamports = 1000 * LAMPORTS_PER_SOL;
    }
    genesis.epoch_schedule = EpochSchedule::custom(SLOTS_PER_EPOCH, SLOTS_PER_EPOCH, false);

    // Unoptimised validators that share two CPUs keep up only if proof of history sleeps
    // between its ticks, and if a slot lasts 400 ms.
    genesis.poh_config.hashes_per_tick = None;
    let shorter_slots = vec![
        features::reduce_slot_time_to_350ms::id(),
        features::reduce_slot_time_to_300ms::id(),
        features::reduce_slot_time_to_250ms::id(),
        features::reduce_slot_time_to_200ms::id(),
    ];
    deactivate_features(&mut genesis, &shorter_slots);

    let ledger = folder.join("ledger");
    create_new_ledger(&ledger, &genesis, u64::MAX, Default::default())?;
    Ok(())
}
