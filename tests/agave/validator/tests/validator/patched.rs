//! A validator with the patch of `deploy/agave`, and no daemon in front of it.

use sigverify_agave_validator::{Program, Sender, Validator};

use crate::{HONEST, SPAMMER, UNSTAKED_RATE};

/// The sample is small, so that most forgeries meet our verifier alone.
const PATCHED: Program = Program {
    name: "agave-validator-patched",
    variables: &[("SIGVERIFY_TPU_SAMPLE", "7")],
};

#[test]
fn it_confirms_every_transfer_and_no_forgery() {
    let validator = Validator::start_program(PATCHED, "", None);
    let [honest, forger, spammer] =
        [HONEST, SPAMMER, SPAMMER + 1].map(|number| Sender::new(validator.tpu, number));
    let flood = spammer.flood(UNSTAKED_RATE / 4);
    let (transfers, forgeries) = (
        honest.transfer(&validator, 30),
        forger.forge(&validator, 30),
    );
    transfers.wait_until_sent();
    forgeries.wait_until_sent();
    drop(flood);

    transfers.assert_all_confirmed();
    // They came, and it was the verify stage that stopped them.
    assert_eq!(
        validator.packets_received() - validator.packets_verified(),
        30
    );
    assert_eq!(forgeries.count_processed(), 0);

    let log = validator.log();
    assert!(log.contains("sigverifyd: verifying the TPU's transactions with "));
    assert!(log.contains("sigverifyd: sampled verdicts equal to Agave's: 10\n"));
    assert!(!log.contains("sigverifyd: off"));
}
