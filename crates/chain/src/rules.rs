//! The rules: from a transaction and the chain's state to good, doubtful or unable to land.

use std::sync::Arc;

use arc_swap::Guard;
use sigverify_transaction::Body;

use crate::snapshot::Age;
use crate::{Chain, Nanos, Reason, Rule, SECOND, Snapshot};

/// A payer that is in use is looked up again after this long, and stays good meanwhile.
const PAYER_REFRESH: Nanos = 10 * SECOND;

/// A nonce account changes as soon as one of its transactions lands.
const NONCE_REFRESH: Nanos = SECOND;

/// An account that made a transaction doubtful may be different in the next block.
const DOUBT_REFRESH: Nanos = SECOND / 5;

/// What a transaction needs of the chain, small enough to keep while it waits.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    fingerprint: u64,
    blockhash: [u8; 32],
    /// Keyed hashes stand for the accounts.
    payer: u64,
    fee: u64,
    has_retired_instruction: bool,
    nonce: Option<NonceNeed>,
}

#[derive(Clone, Copy, Debug)]
struct NonceNeed {
    account: u64,
    /// The hash of the account, the value and the authority.
    hash: u64,
}

/// The rules at one moment.
pub struct View<'a> {
    chain: &'a Chain,
    snapshot: Guard<Arc<Snapshot>>,
    now: Nanos,
}

impl<'a> View<'a> {
    #[inline]
    pub(crate) fn new(chain: &'a Chain, now: Nanos) -> Self {
        let snapshot = chain.snapshot.load();
        Self {
            chain,
            snapshot,
            now,
        }
    }

    /// Whether the feed supports `rule`, and is up to date.
    #[inline]
    pub fn is_on(&self, rule: Rule) -> bool {
        self.snapshot.is_on(rule, self.now)
    }

    /// Applies the rules that need no feed. `fingerprint` is a keyed hash of the whole transaction.
    #[inline]
    pub fn needs(&self, body: &Body, fingerprint: u64) -> Result<Needs, Reason> {
        if body.has_duplicate_account() {
            return Err(Reason::DuplicateAccount);
        }
        let nonce = body.nonce().map(|nonce| {
            let account = self.chain.hash(nonce.account);
            // Nobody can sign for the zero key, so it stands for no authority.
            let authority = nonce.authority.unwrap_or(&[0; 32]);
            let hash = self.chain.hash_nonce(account, body.blockhash(), authority);
            NonceNeed { account, hash }
        });
        let fee = body.fee();
        if fee.is_err_and(|bad| !bad.is_retired) {
            return Err(Reason::BadComputeBudget);
        }
        Ok(Needs {
            fingerprint,
            blockhash: *body.blockhash(),
            payer: self.chain.hash(body.payer()),
            fee: fee.unwrap_or(0),
            has_retired_instruction: fee.is_err(),
            nonce,
        })
    }

    /// Applies the rules that are on. It changes nothing, so the signatures may be unverified.
    #[inline]
    pub fn check(&self, needs: &Needs) -> Result<(), Reason> {
        self.check_lifetime(needs)?;
        if needs.has_retired_instruction {
            return Err(Reason::RetiredInstruction);
        }
        self.check_payer(needs)?;
        match self.snapshot.is_leader_slot_near {
            Some(false) if self.is_on(Rule::Leader) => Err(Reason::NoLeaderSlot),
            _ => Ok(()),
        }
    }

    /// Counts a transaction against its payer and its nonce. Its signatures must
    /// have been verified, or a forger could use up a victim's balance.
    ///
    /// Nor may someone who replays the victim's transactions. So a fee counts only once, and
    /// only with a blockhash or a nonce that is current.
    #[inline]
    pub fn charge(&self, needs: &Needs) {
        if self.check_lifetime(needs).is_ok()
            && self.chain.charged.insert(needs.fingerprint)
            && let Some(payer) = self.chain.accounts.get(needs.payer)
        {
            payer.add_fee(needs.fee);
        }
        if let Some(nonce) = self.nonce_in_use(needs) {
            self.chain.variants.record(nonce.hash, needs.fee, self.now);
        }
    }

    /// The accounts that should be looked up for a transaction, given what [`Self::check`] doubted.
    #[inline]
    pub fn lookups<'b>(
        &self,
        body: &Body<'b>,
        needs: &Needs,
        doubt: Option<Reason>,
    ) -> [Option<&'b [u8; 32]>; 2] {
        let (payer_refresh, nonce_refresh) = match doubt {
            Some(Reason::UnfundedPayer | Reason::OverdrawnPayer) => (DOUBT_REFRESH, NONCE_REFRESH),
            Some(Reason::StaleNonce) => (PAYER_REFRESH, DOUBT_REFRESH),
            _ => (PAYER_REFRESH, NONCE_REFRESH),
        };
        let is_due = |rule, account, refresh| {
            self.is_on(rule)
                && (self.chain.accounts.get(account))
                    .is_none_or(|entry| entry.is_older_than(refresh, self.now))
        };
        let nonce = (self.nonce_in_use(needs))
            .filter(|nonce| is_due(Rule::NonceValue, nonce.account, nonce_refresh));
        [
            is_due(Rule::Payer, needs.payer, payer_refresh).then(|| body.payer()),
            nonce.and_then(|_| Some(body.nonce()?.account)),
        ]
    }

    #[inline]
    fn check_lifetime(&self, needs: &Needs) -> Result<(), Reason> {
        match self.nonce_in_use(needs) {
            Some(nonce) => self.check_nonce(nonce, needs),
            None => self.check_blockhash(&needs.blockhash),
        }
    }

    /// As in Agave, a recent blockhash makes a transaction ordinary, whatever it starts with.
    #[inline]
    fn nonce_in_use(&self, needs: &Needs) -> Option<NonceNeed> {
        (needs.nonce).filter(|_| self.age(&needs.blockhash) != Some(Age::Recent))
    }

    #[inline]
    fn age(&self, blockhash: &[u8; 32]) -> Option<Age> {
        self.snapshot.blockhashes.as_ref()?.age(blockhash)
    }

    #[inline]
    fn check_blockhash(&self, blockhash: &[u8; 32]) -> Result<(), Reason> {
        if !self.is_on(Rule::Blockhash) {
            return Ok(());
        }
        match self.age(blockhash) {
            Some(Age::Recent) => Ok(()),
            Some(Age::Expired) => Err(Reason::ExpiredBlockhash),
            None => Err(Reason::UnknownBlockhash),
        }
    }

    fn check_nonce(&self, nonce: NonceNeed, needs: &Needs) -> Result<(), Reason> {
        if self.is_on(Rule::NonceValue) {
            let account = self.chain.accounts.get(nonce.account);
            if !account.ok_or(Reason::UnknownNonce)?.holds(nonce.hash) {
                return Err(Reason::StaleNonce);
            }
        }
        let is_variant = self.is_on(Rule::NonceVariant)
            && !(self.chain.variants).is_highest(nonce.hash, needs.fee, self.now)
            // A retry is no variant of itself, and its first copy may have been lost.
            && !self.chain.charged.contains(needs.fingerprint);
        match is_variant {
            true => Err(Reason::NonceVariant),
            false => Ok(()),
        }
    }

    #[inline]
    fn check_payer(&self, needs: &Needs) -> Result<(), Reason> {
        if !self.is_on(Rule::Payer) {
            return Ok(());
        }
        let payer = self.chain.accounts.get(needs.payer);
        let payer = payer.ok_or(Reason::UnknownPayer)?;
        let lamports = payer.lamports();
        let can_pay = |fees| {
            let left = lamports.checked_sub(fees);
            left.is_some_and(|left| left == 0 || left >= self.snapshot.rent_minimum)
        };
        if !can_pay(needs.fee) {
            Err(Reason::UnfundedPayer)
        } else if !can_pay(needs.fee.saturating_add(payer.pending_fees())) {
            Err(Reason::OverdrawnPayer)
        } else {
            Ok(())
        }
    }
}
