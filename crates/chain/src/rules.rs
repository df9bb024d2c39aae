//! The rules: from a transaction and the chain's state to good, doubtful or unable to land.

use std::num::NonZeroU32;
use std::sync::Arc;

use arc_swap::Guard;
use sigverify_base::Backing;
use sigverify_transaction::Body;

use crate::accounts::Entry;
use crate::lookups::Purpose;
use crate::snapshot::Age;
use crate::{Chain, Doubt, Nanos, Reason, Rule, SECOND, Snapshot};

/// A payer that is in use is looked up again after this long, and stays good meanwhile.
const PAYER_REFRESH: Nanos = 10 * SECOND;

/// A nonce account changes as soon as one of its transactions lands.
const NONCE_REFRESH: Nanos = SECOND;

/// An account that made a transaction doubtful may be different in the next block.
const DOUBT_REFRESH: Nanos = SECOND / 5;

/// A validator keeps a transaction for the 20 slots before it leads. A nonce's highest priority is
/// forgotten after this many slots, so that a sender who tries again need not outbid a variant that
/// never landed.
const VARIANT_SLOTS: u64 = 25;

/// What a transaction needs of the chain.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    fingerprint: u64,
    blockhash: [u8; 32],
    /// Keyed hashes stand for the accounts.
    pub(crate) payer: u64,
    fee: u64,
    has_retired_instruction: bool,
    nonce: Option<NonceNeed>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct NonceNeed {
    pub account: u64,
    /// The hash of the account, the value and the authority.
    hash: u64,
    priority: u64,
}

/// All that is left to do for a good transaction without a nonce, once it is verified. It is
/// small enough to travel with the packet, which spares a second reading of the transaction.
#[derive(Clone, Copy, Debug)]
// Without padding, the metadata of a packet is small enough to be copied inline.
#[repr(Rust, packed(4))]
pub struct Fee {
    pub(crate) payer: u64,
    lamports: NonZeroU32,
}

impl Fee {
    /// What the payer is charged.
    #[inline]
    pub fn lamports(self) -> u64 {
        self.lamports.get().into()
    }
}

/// The rules at one moment.
pub struct View<'a> {
    pub(crate) chain: &'a Chain,
    pub(crate) snapshot: Guard<Arc<Snapshot>>,
    pub(crate) now: Nanos,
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

    /// Whether the node is known to serve no blockhashes, so that expired transactions look good.
    #[inline]
    pub fn is_minimal(&self) -> bool {
        self.snapshot.is_minimal
    }

    /// Whether the validator would drop any transaction, since it does not lead soon.
    #[inline]
    pub fn lacks_leader_slot(&self) -> bool {
        self.snapshot.is_leader_slot_near == Some(false) && self.is_on(Rule::Leader)
    }

    /// Applies the rules that need no feed. `fingerprint` is a keyed hash of the whole transaction.
    #[inline]
    pub fn needs(&self, body: &Body, fingerprint: u64) -> Result<Needs, Reason> {
        if body.has_duplicate_account() {
            return Err(Reason::DuplicateAccount);
        }
        let nonce = body.nonce().map(|nonce| {
            let account = self.chain.hash(nonce.account);
            // Nobody can sign for the zero key, so that key stands in for a missing authority.
            let authority = nonce.authority.unwrap_or(&[0; 32]);
            let hash = self.chain.hash_nonce(account, body.blockhash(), authority);
            let priority = body.priority().unwrap_or(0);
            NonceNeed {
                account,
                hash,
                priority,
            }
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

    /// Applies the rules that are on. This changes no state, so it is safe to call before the
    /// signatures are verified.
    #[inline]
    pub fn check(&self, needs: &Needs) -> Result<(), Reason> {
        if self.is_outranked(needs) {
            return Err(Reason::NonceVariant);
        }
        self.check_lifetime(needs)?;
        if needs.has_retired_instruction {
            return Err(Reason::RetiredInstruction);
        }
        self.check_payer(needs)?;
        if self.lacks_leader_slot() {
            return Err(Reason::NoLeaderSlot);
        }
        Ok(())
    }

    /// What is unknown about a transaction that failed [`Self::check`] for `reason`.
    /// `None` means that it is known to be bad just now.
    #[inline]
    pub fn doubt(&self, needs: &Needs, reason: Reason) -> Option<Doubt> {
        match reason {
            Reason::UnknownBlockhash => Some(Doubt::Blockhash),
            Reason::UnknownNonce => Some(Doubt::NonceAccount),
            Reason::UnknownPayer => Some(Doubt::Payer),
            Reason::StaleNonce => match self.chain.accounts.get(needs.nonce?.account) {
                Some(entry) if entry.is_nonce_account() => Some(Doubt::NonceValue),
                Some(entry) if self.is_confirmed(entry) => None,
                _ => Some(Doubt::NonceAccount),
            },
            Reason::UnfundedPayer | Reason::OverdrawnPayer => {
                let payer = self.chain.accounts.get(needs.payer);
                let is_confirmed = payer.is_some_and(|payer| self.is_confirmed(payer));
                (!is_confirmed).then_some(Doubt::Payer)
            }
            _ => None,
        }
    }

    /// Whether `entry` proves that its account lacks funds or a nonce.
    ///
    /// A node that hides its lag may have jumped ahead since the look-up, so that it has a
    /// transaction's blockhash while the entry is from long before. The sender's record then
    /// decides. The minimal API gives no blockhashes, so there a jump changes no verdict.
    #[inline]
    fn is_confirmed(&self, entry: &Entry) -> bool {
        let is_dated = self.snapshot.caught_up.is_some() || self.is_minimal();
        entry.is_unusable(self.now) || (is_dated && entry.is_confirmed(self.now))
    }

    /// The keyed hash of a transaction's payer, or `None` if the payer may lack the fee.
    #[inline]
    pub fn funded_payer(&self, needs: &Needs) -> Option<u64> {
        self.check_payer(needs).is_ok().then_some(needs.payer)
    }

    /// Counts a transaction against its payer and its nonce. Its signatures must
    /// have been verified, or a forger could use up a victim's balance.
    ///
    /// Someone who replays the victim's transactions must not use up that balance either. So a fee
    /// counts only once, and only with a blockhash or a nonce that is known to be current.
    #[inline]
    pub fn charge(&self, needs: &Needs) -> Backing {
        let (backing, is_new) = self.charge_payer(needs);
        let nonce = self.nonce_in_use(needs);
        // Only one of a nonce's variants can land, so only the first may bid its fee.
        let is_first_variant = nonce.is_none_or(|nonce| self.best_variant(nonce).is_none());
        if let Some(nonce) = nonce.filter(|&nonce| self.is_highest(nonce)) {
            let variants = &self.chain.variants;
            variants.record(nonce.hash, nonce.priority, self.now);
            self.chain.charged.insert(as_variant(needs.fingerprint));
        }
        if is_new && is_first_variant {
            backing
        } else {
            Backing::Unchecked
        }
    }

    /// Tries again for a transaction whose backing [`Self::charge`] left awaited.
    pub fn charge_late(&self, needs: &Needs) -> Backing {
        self.charge_payer(needs).0
    }

    /// Charges the fee, if the payer is known and the blockhash or nonce is current. Returns the
    /// fee's backing, and false if the fee had been counted before.
    #[inline]
    fn charge_payer(&self, needs: &Needs) -> (Backing, bool) {
        if !self.is_on(Rule::Blockhash) {
            return (Backing::Unchecked, true);
        }
        let payer = self.chain.accounts.get(needs.payer);
        let Some(payer) = payer.filter(|_| self.check_lifetime(needs).is_ok()) else {
            return (Backing::Awaited, true);
        };
        let mut funds = self.check_funds(payer, needs.fee);
        let is_new = self.count_fee(payer, needs.fee, needs.fingerprint);
        if !is_new && funds == Err(Reason::OverdrawnPayer) {
            // The fee is among the pending ones already, as when a second destination asks.
            funds = self.check_funds(payer, 0);
        }
        (funds.map_or(Backing::Lacking, |()| Backing::Held), is_new)
    }

    /// What [`Self::try_charge`] needs to charge a transaction that has passed [`Self::check`], or
    /// `None` if only [`Self::charge`] can do that.
    #[inline]
    pub fn fee(&self, needs: &Needs) -> Option<Fee> {
        let lamports = NonZeroU32::new(needs.fee.try_into().ok()?)?;
        let is_plain = needs.nonce.is_none() && self.is_on(Rule::Blockhash);
        is_plain.then_some(Fee {
            payer: needs.payer,
            lamports,
        })
    }

    /// The short way to [`Self::charge`]. It does nothing, and returns `None`, if the payer can no
    /// longer afford the fee, or should be looked up again.
    #[inline]
    pub fn try_charge(&self, fee: Fee, fingerprint: u64) -> Option<Backing> {
        let lamports = fee.lamports();
        let payer = self.chain.accounts.get(fee.payer).filter(|payer| {
            self.check_funds(payer, lamports).is_ok()
                && !payer.is_older_than(PAYER_REFRESH, self.now)
        })?;
        Some(if self.count_fee(payer, lamports, fingerprint) {
            Backing::Held
        } else {
            Backing::Unchecked
        })
    }

    /// Adds a fee to the payer's pending ones. Returns false, and adds nothing, if this transaction
    /// has been counted before.
    #[inline]
    fn count_fee(&self, payer: &Entry, lamports: u64, fingerprint: u64) -> bool {
        let is_new = self.chain.charged.insert(fingerprint);
        if is_new {
            payer.add_fee(lamports);
        }
        is_new
    }

    /// The accounts that should be looked up for a transaction, given what [`Self::check`] said.
    #[inline]
    pub fn lookups<'b>(
        &self,
        body: &Body<'b>,
        needs: &Needs,
        reason: Option<Reason>,
    ) -> [Option<&'b [u8; 32]>; 2] {
        let (payer_refresh, nonce_refresh) = match reason {
            Some(Reason::UnfundedPayer | Reason::OverdrawnPayer) => (DOUBT_REFRESH, NONCE_REFRESH),
            Some(Reason::StaleNonce) => (PAYER_REFRESH, DOUBT_REFRESH),
            _ => (PAYER_REFRESH, NONCE_REFRESH),
        };
        let is_due = |rule, account, refresh| {
            let is_old = |entry: &Entry| {
                entry.is_older_than(refresh, self.now) && !entry.is_unusable(self.now)
            };
            self.is_on(rule) && self.chain.accounts.get(account).is_none_or(is_old)
        };
        let nonce = self.nonce_in_use(needs);
        let nonce = nonce.filter(|nonce| is_due(Rule::NonceValue, nonce.account, nonce_refresh));
        [
            is_due(Rule::Payer, needs.payer, payer_refresh).then(|| body.payer()),
            nonce.and_then(|_| Some(body.nonce()?.account)),
        ]
    }

    /// Asks the feed for those [accounts](Self::lookups). The signatures must have been
    /// verified, or a forger could have the node load any account as a payer.
    #[inline]
    pub fn request_lookups(&self, body: &Body, needs: &Needs, reason: Option<Reason>) {
        for key in self.lookups(body, needs, reason).into_iter().flatten() {
            let hash = self.chain.hash(key);
            let known = self.chain.accounts.get(hash);
            let purpose = known.map_or(Purpose::First, |_| Purpose::Refresh);
            self.chain
                .lookups
                .request_once(purpose, key, hash, self.now);
        }
    }

    #[inline]
    pub(crate) fn check_lifetime(&self, needs: &Needs) -> Result<(), Reason> {
        match self.nonce_in_use(needs) {
            Some(nonce) => self.check_nonce(nonce),
            None => self.check_blockhash(&needs.blockhash),
        }
    }

    /// As in Agave, a transaction with a recent blockhash does not use a nonce, even if its first
    /// instruction advances one.
    #[inline]
    pub(crate) fn nonce_in_use(&self, needs: &Needs) -> Option<NonceNeed> {
        let nonce = needs.nonce?;
        (self.age(&needs.blockhash) != Some(Age::Recent)).then_some(nonce)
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

    fn check_nonce(&self, nonce: NonceNeed) -> Result<(), Reason> {
        if self.is_on(Rule::NonceValue) {
            let account = self.chain.accounts.get(nonce.account);
            if !account.ok_or(Reason::UnknownNonce)?.holds(nonce.hash) {
                return Err(Reason::StaleNonce);
            }
        }
        Ok(())
    }

    /// Whether an earlier transaction with the same nonce has at least this one's priority. Only
    /// one of them can land, so this holds even if the node has not seen the nonce's value yet.
    #[inline]
    fn is_outranked(&self, needs: &Needs) -> bool {
        self.nonce_in_use(needs).is_some_and(|nonce| {
            self.is_on(Rule::NonceVariant)
                && !self.is_highest(nonce)
                // A retry must not be outranked by its own first copy, which may have been lost.
                && !self.chain.charged.contains(as_variant(needs.fingerprint))
        })
    }

    fn is_highest(&self, nonce: NonceNeed) -> bool {
        Some(nonce.priority) > self.best_variant(nonce)
    }

    fn best_variant(&self, nonce: NonceNeed) -> Option<u64> {
        let lifetime = VARIANT_SLOTS * self.snapshot.slot_time;
        self.chain.variants.highest(nonce.hash, lifetime, self.now)
    }

    #[inline]
    pub(crate) fn check_payer(&self, needs: &Needs) -> Result<(), Reason> {
        if !self.is_on(Rule::Payer) {
            return Ok(());
        }
        let payer = self.chain.accounts.get(needs.payer);
        self.check_funds(payer.ok_or(Reason::UnknownPayer)?, needs.fee)
    }

    #[inline]
    fn check_funds(&self, payer: &Entry, fee: u64) -> Result<(), Reason> {
        let lamports = payer.lamports();
        let can_pay = |fees| {
            let left = lamports.checked_sub(fees);
            left.is_some_and(|left| left == 0 || left >= self.snapshot.rent_minimum)
        };
        if !can_pay(fee) {
            Err(Reason::UnfundedPayer)
        } else if !can_pay(fee.saturating_add(payer.pending_fees())) {
            Err(Reason::OverdrawnPayer)
        } else {
            Ok(())
        }
    }
}

/// What the charged table holds for a transaction that was the highest of its nonce. This differs
/// from the transaction's own fingerprint, which would say that its fee has been counted.
fn as_variant(fingerprint: u64) -> u64 {
    !fingerprint
}
