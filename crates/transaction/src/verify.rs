//! Verdicts for whole packets, whose signatures share the verifier's lanes.

use alloc::vec::Vec;
use core::iter::zip;

use sigverify_ed25519::{Backend, Item, Verifier};

use crate::{MAX_SIGNATURES, Malformed, Transaction};

/// What a validator's signature verification makes of a packet. There will be no fourth outcome:
/// a new reason to refuse a packet's bytes is a new [`Malformed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict<'a> {
    /// The packet is a transaction, and all its signatures are valid.
    Valid(Transaction<'a>),
    /// The packet is no transaction.
    Malformed(Malformed),
    /// The packet is a transaction, and the signature with this index is its first invalid one.
    BadSignature(Transaction<'a>, usize),
}

impl Verdict<'_> {
    /// Whether a validator would accept the packet's format and signatures.
    #[must_use]
    pub fn is_valid(&self) -> bool {
        matches!(self, Self::Valid(_))
    }
}

impl<'a> Transaction<'a> {
    /// One of the transaction's signatures, as the verifier takes it.
    ///
    /// # Panics
    /// If there is no signature with that `index`.
    #[inline]
    pub fn item(&self, index: usize) -> Item<'a> {
        Item {
            public_key: &self.signers()[index],
            signature: &self.signatures()[index],
            message: self.message(),
        }
    }
}

/// Returns a verdict for each packet, in order, under the strict rule that validators apply.
///
/// Any thread may call this, and there is nothing to set up or keep. The packets are verified side
/// by side, so pass as many as you have.
#[must_use]
pub fn verify<'a, P>(packets: impl IntoIterator<Item = &'a P>) -> Vec<Verdict<'a>>
where
    P: AsRef<[u8]> + ?Sized + 'a,
{
    let backend = Backend::best();
    check_signatures(parse(packets), backend, |items, passed| {
        backend.verify(items, passed)
    })
}

/// Like [`verify`], but under the rule of `verifier`, and faster for the keys that it has learnt.
#[must_use]
pub fn verify_with<'a, P>(
    verifier: &mut Verifier,
    packets: impl IntoIterator<Item = &'a P>,
) -> Vec<Verdict<'a>>
where
    P: AsRef<[u8]> + ?Sized + 'a,
{
    check_signatures(parse(packets), verifier.backend(), |items, passed| {
        verifier.verify(items, passed)
    })
}

/// Like [`verify_with`], for a caller that has parsed the packets already.
#[must_use]
pub fn verify_parsed<'a>(
    verifier: &mut Verifier,
    transactions: impl IntoIterator<Item = Transaction<'a>>,
) -> Vec<Verdict<'a>> {
    let verdicts = transactions.into_iter().map(Verdict::Valid).collect();
    check_signatures(verdicts, verifier.backend(), |items, passed| {
        verifier.verify(items, passed)
    })
}

/// Calls each well-formed packet valid, until its signatures are checked.
fn parse<'a, P>(packets: impl IntoIterator<Item = &'a P>) -> Vec<Verdict<'a>>
where
    P: AsRef<[u8]> + ?Sized + 'a,
{
    packets
        .into_iter()
        .map(|packet| {
            Transaction::parse(packet.as_ref()).map_or_else(Verdict::Malformed, Verdict::Valid)
        })
        .collect()
}

/// Takes back each `Valid` verdict whose transaction has an invalid signature.
///
/// Agave stops at a packet's first bad signature, so a forgery with twelve costs it only one. To
/// stay cheaper than that, each round takes half a group of lanes from each packet that is left.
fn check_signatures<'a>(
    mut verdicts: Vec<Verdict<'a>>,
    backend: Backend,
    mut verify: impl FnMut(&[Item], &mut [bool]),
) -> Vec<Verdict<'a>> {
    let per_round = backend.lanes().div_ceil(2);
    let mut items = Vec::with_capacity(verdicts.len());
    // For each item, the number of its packet and its index among that packet's signatures.
    let mut origins = Vec::with_capacity(verdicts.len());
    let mut passed = Vec::new();
    for first in (0..MAX_SIGNATURES).step_by(per_round) {
        for (number, verdict) in verdicts.iter().enumerate() {
            if let Verdict::Valid(transaction) = verdict {
                for index in first..transaction.signatures().len().min(first + per_round) {
                    items.push(transaction.item(index));
                    origins.push((number, index));
                }
            }
        }
        if items.is_empty() {
            break;
        }
        passed.resize(items.len(), false);
        verify(&items, &mut passed);
        items.clear();
        for ((number, index), &passed) in zip(origins.drain(..), &passed) {
            if !passed && let Verdict::Valid(transaction) = verdicts[number] {
                verdicts[number] = Verdict::BadSignature(transaction, index);
            }
        }
    }
    verdicts
}
