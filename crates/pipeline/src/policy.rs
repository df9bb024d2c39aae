//! The rules, applied to one sender: which source it is, and what its rate allows.

use std::net::IpAddr;
use std::sync::Arc;

use crate::address::SourceAddress;
use crate::arrival::{Arrival, Identity};
use crate::rate::{Rate, RateLimiter};
use crate::rules::{RateRule, SourceRules, Treatment};
use crate::scheduler::Source;
use crate::shared::Shared;

/// It keeps the hashes of identities apart from those of addresses.
const IDENTITY_TWEAK: u64 = 1 << 63;

/// An unstaked sender gets this many times its rate for transactions that will pay.
pub(crate) const PAYING_FACTOR: u32 = 10;

pub(crate) struct Policy {
    pub rules: Arc<SourceRules>,
    shared: Arc<Shared>,
}

impl Policy {
    pub fn new(shared: &Arc<Shared>) -> Self {
        Self {
            rules: Arc::default(),
            shared: Arc::clone(shared),
        }
    }

    /// `None` if the address is refused. An unstaked source is new until
    /// it is looked up in the table of established ones.
    #[inline(always)]
    pub fn source(&self, address: IpAddr, identity: Option<&Identity>) -> Option<Source> {
        let Treatment::Weight(weight) = self.rules.treatment(address.to_canonical()) else {
            return None;
        };
        let source = Source::new(self.key(address, identity, weight)).with_weight(weight);
        Some(identity.map_or(source, |identity| source.with_stake(identity.weight)))
    }

    /// The keyed hash that stands for a sender.
    #[inline(always)]
    pub fn key(&self, address: IpAddr, identity: Option<&Identity>, weight: u32) -> u64 {
        match identity {
            Some(identity) => self.hash(&identity.key, IDENTITY_TWEAK),
            // The weight is part of the key, so that an address with a rule of
            // its own does not share a flow with the rest of its /64.
            None => self.hash_address(address, weight.into()),
        }
    }

    /// The sender's rate and its limiter, if it has one.
    #[inline]
    pub fn limit(
        &self,
        source: Source,
        address: IpAddr,
        key: Option<&[u8; 32]>,
        listener: usize,
    ) -> Option<(Rate, &RateLimiter)> {
        let (rate, rule) =
            (self.rules).rate(address.to_canonical(), key, source.is_staked(), listener)?;
        let key = match rule {
            RateRule::Identity(key) => self.hash(key, rate_tweak(rate) | IDENTITY_TWEAK),
            RateRule::Range => self.hash_address(address, rate_tweak(rate)),
            RateRule::Listener => self.unstaked_key(source, listener, rate),
        };
        Some((rate, self.shared.limiters.get(key)))
    }

    /// Whether the listener's unstaked rate is what limits the sender.
    #[inline]
    pub fn has_unstaked_rate(&self, arrival: &Arrival) -> bool {
        let (address, is_staked) = (arrival.address.to_canonical(), arrival.identity.is_some());
        let rate = self.rules.rate(address, None, is_staked, arrival.listener);
        matches!(rate, Some((_, RateRule::Listener)))
    }

    /// Gives most of a token back to such a sender.
    #[inline]
    pub fn discount(&self, source: Source, listener: usize) {
        if let Some(rate) = self.rules.unstaked_rate(listener) {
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
