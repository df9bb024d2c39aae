//! Following one doubtful transaction until it is clear how its doubt turned out.
//!
//! A sample counts as bad only on evidence: the node has caught up with the time at which the
//! transaction arrived, and still lacks the blockhash, nonce or funds that the transaction needs.

use sigverify_transaction::Body;

use crate::accounts::Entry;
use crate::lookups::Purpose;
use crate::{Doubt, Nanos, Needs, Reason, Rule, SECOND, View};

/// A node that does not show how far behind it is may be this many slots behind: a
/// blockhash's lifetime, and then a stall that is too short to turn the rules off.
const UNSEEN_LAG_SLOTS: u64 = 180;

/// A transaction can land within this time, and so change its own accounts. So an account that
/// changes, or is first read, later than this is no evidence against the transaction.
const LANDING_TIME: Nanos = SECOND / 2;

/// A look-up that has no answer after this long has failed.
const LOOKUP_TIMEOUT: Nanos = SECOND;

/// A node that is current shows a new block within this time.
const SEEN_WITHIN: Nanos = SECOND;

/// What a [`Sample`] has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The transaction could not land.
    Bad,
    /// It could.
    Good,
    /// There is a sign that it could, such as a change in its account.
    NotBad,
    /// The node answered too late or not at all, which happens to good and bad ones alike.
    Unclear,
    /// It could, though the node lacked its blockhash while it claimed to be current.
    NodeWasBehind,
}

impl Finding {
    fn bad_if(is_bad: bool) -> Self {
        if is_bad { Self::Bad } else { Self::NotBad }
    }
}

/// A verified transaction whose doubt is not settled yet.
pub struct Sample {
    needs: Needs,
    payer: [u8; 32],
    nonce_account: Option<[u8; 32]>,
    doubt: Doubt,
    arrived: Nanos,
    /// Whether a missing blockhash or nonce value is waited for as if the node could be far behind.
    is_patient: bool,
    /// Whether the node lacked the transaction's blockhash while it claimed to have caught up with
    /// the transaction's arrival.
    was_missed: bool,
    /// When the transaction's blockhash or nonce was first seen to be valid. This stays set, since
    /// even a good transaction later expires, or lands and uses up its nonce.
    valid_at: Option<Nanos>,
    finding: Option<Finding>,
    /// When the look-up that will settle the sample was requested.
    asked: Option<Nanos>,
}

impl Sample {
    /// Asks for the transaction's accounts. Returns `None` if the feed has no room for that.
    ///
    /// With `is_patient`, the sample does not rely on the node's claim to be current.
    pub fn begin(
        view: &View,
        (body, needs): (&Body, Needs),
        doubt: Doubt,
        arrived: Nanos,
        is_patient: bool,
    ) -> Option<Self> {
        let wanted = view.lookups(body, &needs, view.check(&needs).err());
        let request = |key| view.chain.lookups.request(Purpose::Sample, key);
        let is_asked = wanted.iter().any(Option::is_some);
        let shows_lag = view.snapshot.caught_up.is_some();
        wanted.into_iter().flatten().all(request).then(|| Self {
            needs,
            payer: *body.payer(),
            nonce_account: body.nonce().map(|nonce| *nonce.account),
            doubt,
            arrived,
            is_patient: is_patient || !shows_lag,
            was_missed: false,
            valid_at: None,
            finding: None,
            // Without a sign of the node's lag, a later answer would show no more than this one.
            asked: (is_asked && !shows_lag && !is_about_a_value(doubt)).then_some(view.now),
        })
    }

    /// The doubt that the sample follows.
    pub fn doubt(&self) -> Doubt {
        self.doubt
    }

    /// Returns the finding, or `None` while the sample is unsettled. Call this several times in
    /// each slot.
    ///
    /// A good sample is settled no sooner than a bad one would be. Otherwise each run of mixed
    /// traffic would end in a run of findings that are all bad.
    pub fn settle(&mut self, view: &View) -> Option<Finding> {
        let longest_lag = UNSEEN_LAG_SLOTS * view.snapshot.slot_time;
        if !view.is_on(Rule::Payer) || view.now > self.arrived + 3 * longest_lag {
            return Some(Finding::NotBad);
        }
        let lifetime = view.check_lifetime(&self.needs);
        if lifetime.is_ok() {
            if self.was_missed {
                return Some(Finding::NodeWasBehind);
            }
            self.valid_at.get_or_insert(view.now);
        }
        self.was_missed |= self.valid_at.is_none()
            && lifetime == Err(Reason::UnknownBlockhash)
            && view.snapshot.caught_up >= Some(self.arrived)
            && view.now >= self.arrived + SEEN_WITHIN;

        let waits_long = self.is_patient && is_about_a_value(self.doubt);
        let due = self.arrived + if waits_long { longest_lag } else { 0 };
        let is_due = has_caught_up(view, due);
        self.finding = self.finding.or_else(|| match self.valid_at {
            Some(valid_at) => self.weigh_payer(view, valid_at),
            None if is_due => self.weigh_lifetime(view, due),
            None => None,
        });
        self.finding.filter(|_| is_due)
    }

    fn weigh_lifetime(&mut self, view: &View, due: Nanos) -> Option<Finding> {
        let Some((nonce, key)) = view.nonce_in_use(&self.needs).zip(self.nonce_account) else {
            // A transaction with any other doubt had a recent blockhash when it arrived, and has
            // merely expired since.
            return Some(Finding::bad_if(self.doubt == Doubt::Blockhash));
        };
        let entry = view.chain.accounts.get(nonce.account);
        let is_found = entry.is_some_and(Entry::is_nonce_account);
        if is_found && self.is_patient && self.doubt == Doubt::NonceAccount {
            // The doubt was about the nonce account, so the sample has not waited long enough for a
            // slow node to show the nonce's value.
            return Some(Finding::NotBad);
        }
        self.weigh_account(view, entry, key, due)
    }

    fn weigh_payer(&mut self, view: &View, valid_at: Nanos) -> Option<Finding> {
        if view.check_payer(&self.needs).is_ok() {
            return Some(Finding::Good);
        }
        // A node that shows the blockhash or nonce this late was behind, and may since have jumped
        // past the time in which the payer was funded.
        if valid_at > self.arrived + SEEN_WITHIN {
            return Some(Finding::NotBad);
        }
        // If the node hides its lag, the time at which it showed the blockhash or nonce is our best
        // guess at when it caught up with the transaction.
        let is_dated = view.snapshot.caught_up.is_none() && is_about_a_value(self.doubt);
        let time = if is_dated { valid_at } else { self.arrived };
        self.weigh_account(
            view,
            view.chain.accounts.get(self.needs.payer),
            self.payer,
            time,
        )
    }

    /// The account with this `key` keeps the transaction from being good. That is evidence only if
    /// `entry` shows the chain at about `time`, and the account has not changed since the
    /// transaction arrived.
    fn weigh_account(
        &mut self,
        view: &View,
        entry: Option<&Entry>,
        key: [u8; 32],
        time: Nanos,
    ) -> Option<Finding> {
        match entry {
            Some(entry) if entry.is_unusable(view.now) => return Some(Finding::Bad),
            Some(entry) if entry.is_as_new_as(time) => {
                let is_late =
                    entry.is_as_new_as(time + SEEN_WITHIN) || view.now > time + 2 * SEEN_WITHIN;
                let has_changed = entry.has_changed_after(self.arrived + LANDING_TIME);
                return Some(if is_late {
                    Finding::Unclear
                } else {
                    Finding::bad_if(!has_changed)
                });
            }
            _ if !has_caught_up(view, time) => return None,
            _ => {}
        }
        if self.asked.is_none() && view.chain.lookups.request(Purpose::Settle, &key) {
            self.asked = Some(view.now);
        }
        let has_failed = self
            .asked
            .is_some_and(|asked| view.now > asked + LOOKUP_TIMEOUT);
        has_failed.then_some(Finding::Unclear)
    }
}

fn has_caught_up(view: &View, time: Nanos) -> bool {
    view.snapshot.caught_up.unwrap_or(view.now) >= time
}

/// Whether the doubt is about a blockhash or a nonce's value. Every block brings new ones, so a
/// node that is behind lacks those of nearly all honest transactions. Accounts are rarely that new.
fn is_about_a_value(doubt: Doubt) -> bool {
    matches!(doubt, Doubt::Blockhash | Doubt::NonceValue)
}
