//! The rules, applied to one sender: which source it is, and what its rate allows.

use std::net::IpAddr;
use std::sync::Arc;

use sigverify_base::{Rate, RateLimiter, Source, SourceAddress};

use crate::arrival::{Arrival, Identity};
use crate::credit::{Connection, StreamRate};
use crate::policy::PolicySnapshot;
use crate::rules::{RateRule, SourceRules, Treatment};
use crate::shared::Shared;

/// It keeps the hashes of identities apart from those of addresses.
const IDENTITY_TWEAK: u64 = 1 << 63;

/// An unstaked sender gets this many times its rate for transactions that will pay.
const PAYING_FACTOR: u32 = 10;

pub(crate) struct Senders {
    pub snapshot: Arc<PolicySnapshot>,
    shared: Arc<Shared>,
}

impl Senders {
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        Self {
            snapshot: shared.snapshot.load_full(),
            shared: Arc::clone(shared),
        }
    }

    /// Moves on to the latest policy.
    pub(crate) fn refresh(&mut self) {
        if let Some(newer) = self.shared.snapshot_after(&self.snapshot) {
            self.snapshot = newer;
        }
    }

    #[inline]
    fn rules(&self) -> &SourceRules {
        &self.snapshot.policy.rules
    }

    /// `None` if the address is refused. An unstaked source is new until
    /// it is looked up in the table of established ones.
    #[inline(always)]
    pub(crate) fn source(&self, address: IpAddr, identity: Option<&Identity>) -> Option<Source> {
        let Treatment::Weight(weight) = self.rules().treatment(address.to_canonical()) else {
            return None;
        };
        let source = Source::new(self.key(address, identity, weight)).with_weight(weight);
        Some(identity.map_or(source, |identity| source.with_stake(identity.weight)))
    }

    /// The keyed hash that stands for a sender.
    #[inline(always)]
    pub(crate) fn key(&self, address: IpAddr, identity: Option<&Identity>, weight: u32) -> u64 {
        match identity {
            Some(identity) => self.hash(&identity.key, IDENTITY_TWEAK),
            // The weight is part of the key, so that an address with a rule of
            // its own does not share a flow with the rest of its /64.
            None => self.hash_address(address, weight.into()),
        }
    }

    /// The sender's rate and its limiter, if it has one, and whether that is the listener's
    /// rate for the unstaked.
    #[inline]
    pub(crate) fn limit(
        &self,
        source: Source,
        address: IpAddr,
        key: Option<&[u8; 32]>,
        listener: usize,
    ) -> Option<(Rate, &RateLimiter, bool)> {
        let (address, is_staked) = (address.to_canonical(), source.is_staked());
        let (rate, rule) = self.rules().rate(address, key, is_staked, listener)?;
        let key = match rule {
            RateRule::Identity(key) => self.hash(key, rate_tweak(rate) | IDENTITY_TWEAK),
            RateRule::Range => self.hash_address(address, rate_tweak(rate)),
            RateRule::Listener => self.unstaked_key(source, listener, rate),
        };
        let limiter = self.shared.limiters.get(key);
        Some((rate, limiter, matches!(rule, RateRule::Listener)))
    }

    /// The rate of a connection's sender. With `discounts`, [paying](Self::discount) transactions
    /// get more than the listener's rate, so they need more credit. An operator's rule gets none.
    pub(crate) fn stream_rate(
        &self,
        source: Source,
        connection: &Connection,
        discounts: bool,
    ) -> Option<StreamRate<'_>> {
        let key = connection.key.as_ref();
        let (rate, limiter, is_listeners) =
            self.limit(source, connection.address, key, connection.listener)?;
        let factor = if is_listeners && discounts {
            PAYING_FACTOR
        } else {
            1
        };
        let burst = rate.burst().saturating_mul(factor);
        Some(StreamRate {
            rate,
            limiter,
            burst,
        })
    }

    /// Whether the listener's unstaked rate is what limits the sender.
    #[inline]
    pub(crate) fn has_unstaked_rate(&self, arrival: &Arrival) -> bool {
        let (address, is_staked) = (arrival.address.to_canonical(), arrival.identity.is_some());
        let rate = self
            .rules()
            .rate(address, None, is_staked, arrival.listener);
        matches!(rate, Some((_, RateRule::Listener)))
    }

    /// Gives most of a token back to such a sender.
    #[inline]
    pub(crate) fn discount(&self, source: Source, listener: usize) {
        if let Some(rate) = self.rules().unstaked_rate(listener) {
            let refund = Rate::new(rate.interval() / PAYING_FACTOR * (PAYING_FACTOR - 1), 1);
            let key = self.unstaked_key(source, listener, rate);
            self.shared.limiters.get(key).refund(refund, 1);
        }
    }

    #[inline]
    fn unstaked_key(&self, source: Source, listener: usize, rate: Rate) -> u64 {
        let tweak = rate_tweak(rate) + listener as u64;
        self.hash(&source.key.to_le_bytes(), tweak)
    }

    #[inline(always)]
    fn hash_address(&self, address: IpAddr, tweak: u64) -> u64 {
        match SourceAddress::new(address).network() {
            IpAddr::V4(address) => self.hash(&address.octets(), tweak),
            IpAddr::V6(network) => self.hash(&network.octets(), tweak),
        }
    }

    #[inline(always)]
    fn hash(&self, bytes: &[u8], tweak: u64) -> u64 {
        self.shared.hasher.hash_with_tweak(bytes, tweak)
    }
}

/// As with weights, a different rate within a /64 is a different limiter.
#[inline]
fn rate_tweak(rate: Rate) -> u64 {
    (rate.interval().as_nanos() as u64) << 8
}
