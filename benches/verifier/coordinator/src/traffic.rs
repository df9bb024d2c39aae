//! An endless supply of fresh signatures.
//!
//! Ordinary signing would take ten times as long as the verifying that is timed. These keys
//! protect nothing, so each key and each nonce is the one before plus a fixed step: one addition.
//! The signatures are ordinary ones, and no verifier can tell.

use contender::{Request, Signed};
use fastrand::Rng;
use sha2::{Digest, Sha512};
use solana_ed25519::{EdwardsPoint, Scalar};

use crate::mainnet;
use crate::workload::{Signers, Workload};

/// Signatures that are shuffled together.
const BLOCK: usize = 768;

/// With the base point as both key and R, the verifier finds no half-size scalars for this
/// message's hash. Its tests check that this stays so.
const GROUND_MESSAGE: [u8; 8] = 292_325u64.to_le_bytes();

/// A scalar and the encoding of that multiple of the base point: a key or a nonce.
type Pair = (Scalar, [u8; 32]);

struct Pairs {
    last: (Scalar, EdwardsPoint),
    step: (Scalar, EdwardsPoint),
}

impl Pairs {
    fn new(rng: &mut Rng) -> Self {
        let [last, step] = [(); 2].map(|()| {
            let scalar = Scalar::from_bytes_mod_order_wide(&[(); 64].map(|()| rng.u8(..)));
            (scalar, EdwardsPoint::mul_base(&scalar))
        });
        Self { last, step }
    }

    fn take(&mut self, count: usize) -> Vec<Pair> {
        let next = |_| {
            self.last = (self.last.0 + self.step.0, self.last.1 + self.step.1);
            self.last
        };
        let (scalars, points): (Vec<_>, Vec<_>) = (0..count).map(next).unzip();
        let encoded = EdwardsPoint::compress_batch(&points).into_iter();
        scalars
            .into_iter()
            .zip(encoded.map(|point| point.0))
            .collect()
    }
}

/// Signs a workload. No signature occurs twice.
pub struct Traffic {
    workload: Workload,
    rng: Rng,
    keys: Pairs,
    nonces: Pairs,
    hot: Vec<Pair>,
    /// Who signs next, and with which nonce.
    queue: Vec<(Pair, Pair)>,
}

impl Traffic {
    pub fn new(workload: Workload) -> Self {
        let mut rng = Rng::with_seed(0);
        let mut keys = Pairs::new(&mut rng);
        Self {
            hot: keys.take(workload.hot_keys),
            nonces: Pairs::new(&mut rng),
            keys,
            workload,
            rng,
            queue: Vec::new(),
        }
    }

    /// The next `count` signatures, without a lead-in.
    pub fn request(&mut self, count: usize, batch: usize, valid: bool) -> Request {
        let mut request = Request {
            lead_in: 0,
            batch,
            repeat_seconds: 0,
            signatures: Vec::new(),
        };
        for i in 0..count {
            let ((secret, key), (nonce, r)) = self.next_signer();
            if !valid
                && self
                    .workload
                    .ground_every
                    .is_some_and(|every| i % every == 0)
            {
                // The hash does not depend on S, so one search serves any number of forgeries.
                let base = EdwardsPoint::mul_base(&Scalar::ONE).compress().0;
                push(&mut request, &base, base, nonce, &GROUND_MESSAGE);
                continue;
            }
            let len = self
                .workload
                .message_len
                .unwrap_or_else(|| mainnet::message_len(&mut self.rng));
            // The first byte stays zero, which commonware takes for an empty namespace.
            let mut message = vec![0; len];
            self.rng.fill(&mut message[1..]);
            let hash = Sha512::new().chain_update(r).chain_update(key);
            let s = Scalar::from_hash(hash.chain_update(&message)) * secret + nonce;
            // A real signature of other bytes passes every early check.
            message[1] ^= u8::from(!valid);
            push(&mut request, &key, r, s, &message);
        }
        request
    }

    /// The signers of the next block, in no order yet.
    fn block(&mut self) -> Vec<Pair> {
        match self.workload.signers {
            Signers::HotQuarters(quarters) => {
                let (hot, uses) = (BLOCK / 4 * quarters, self.workload.uses);
                let mut signers = self.keys.take((BLOCK - hot) / uses).repeat(uses);
                signers.extend((0..hot).map(|_| self.hot[self.rng.usize(..self.hot.len())]));
                signers
            }
            Signers::Mainnet => {
                let mut signers = self.keys.take(mainnet::ONE_TIME_SIGNERS);
                signers.extend(mainnet::recurring_signers().map(|signer| self.hot[signer]));
                assert_eq!(signers.len(), mainnet::SIGNATURES);
                signers
            }
        }
    }

    fn next_signer(&mut self) -> (Pair, Pair) {
        if self.queue.is_empty() {
            let mut signers = self.block();
            self.rng.shuffle(&mut signers);
            let nonces = self.nonces.take(signers.len());
            self.queue = signers.into_iter().zip(nonces).collect();
        }
        self.queue.pop().expect("the queue was just filled")
    }
}

fn push(request: &mut Request, public_key: &[u8; 32], r: [u8; 32], s: Scalar, message: &[u8]) {
    let signature = [r, s.to_bytes()];
    request.signatures.push(Signed {
        public_key: *public_key,
        signature: signature.as_flattened().try_into().expect("64 bytes"),
        message: message.to_vec(),
    });
}
