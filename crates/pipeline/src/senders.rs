//! The rules, applied to one sender: which source it is, and what its rate allows.

use std::net::IpAddr;
use std::sync::Arc;

use sigverify_base::{Nanos, Rate, RateLimiter, Source, SourceAddress};

use crate::arrival::Identity;
use crate::policy::PolicySnapshot;
use crate::rules::{SourceRules, Treatment};
use crate::shared::Shared;

/// This tweak keeps the hashes of identities apart from those of addresses.
const IDENTITY_TWEAK: u64 = 1 << 63;

/// An unstaked sender gets this many times its listener's rate for transactions that will pay.
const PAYING_FACTOR: u32 = 10;

/// A sender's rate. Datagrams are charged to it as they arrive, and streams as they are granted.
#[derive(Clone, Copy)]
pub(crate) struct Limit<'a> {
    rate: Rate,
    limiter: &'a RateLimiter,
    /// Whether paying transactions get a [discount](Self::discount). A rate from an operator's rule
    /// must mean what it says, so only the listener's rate gives one.
    has_discount: bool,
}

impl<'a> Limit<'a> {
    fn new(rate: Rate, limiter: &'a RateLimiter, has_discount: bool) -> Self {
        Self {
            rate,
            limiter,
            has_discount,
        }
    }

    pub(crate) fn acquire_up_to(self, wanted: u32, now: Nanos) -> u32 {
        self.limiter.acquire_up_to(self.rate, wanted, now)
    }

    /// The most credit that one connection may hold. Without this cap, an idle connection could
    /// save up a burst of any size. A sender that gets discounts sends faster, so its cap is
    /// higher.
    pub(crate) fn burst(self, gets_discounts: impl FnOnce() -> bool) -> u32 {
        let is_wider = self.has_discount && gets_discounts();
        let factor = if is_wider { PAYING_FACTOR } else { 1 };
        self.rate.burst().saturating_mul(factor)
    }

    /// Gives most of a token back, for a transaction that will pay.
    pub(crate) fn discount(self) {
        let refund = Rate::new(
            self.rate.interval() / PAYING_FACTOR * (PAYING_FACTOR - 1),
            1,
        );
        self.limiter.refund(refund, self.has_discount.into());
    }
}

pub(crate) struct Senders {
    pub snapshot: Arc<PolicySnapshot>,
    pub shared: Arc<Shared>,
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
        if let Some(newer) = self.shared.snapshot_after(self.snapshot.version) {
            self.snapshot = newer;
        }
    }

    #[inline]
    fn rules(&self) -> &SourceRules {
        &self.snapshot.policy.rules
    }

    /// The sender as the scheduler sees it, or `None` if the address is refused. An unstaked source
    /// is new until it is looked up in the table of established ones.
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

    /// The sender's rate, if it has one. A rule for its identity overrides a rule for its address,
    /// which overrides the listener's rate for unstaked senders.
    #[inline(always)]
    pub(crate) fn limit(
        &self,
        source: Source,
        address: IpAddr,
        key: Option<&[u8; 32]>,
        listener: usize,
    ) -> Option<Limit<'_>> {
        let address = address.to_canonical();
        let (rate, key) = if let Some(key) = key
            && let Some(rate) = self.rules().identity_rate(key)
        {
            (rate?, self.hash(key, rate_tweak(rate?) | IDENTITY_TWEAK))
        } else if let Some(rate) = self.rules().range_rate(address) {
            (rate?, self.hash_address(address, rate_tweak(rate?)))
        } else {
            let rate = self.snapshot.unstaked_rates[listener].filter(|_| !source.is_staked())?;
            let key = self.hash(
                &source.key.to_le_bytes(),
                rate_tweak(rate) + listener as u64,
            );
            return Some(Limit::new(rate, self.shared.limiters.get(key), true));
        };
        Some(Limit::new(rate, self.shared.limiters.get(key), false))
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

/// Makes the rate a part of a limiter's key, so that an address with a rule of its own does not
/// share a limiter with the rest of its /64.
#[inline]
fn rate_tweak(rate: Rate) -> u64 {
    (rate.interval().as_nanos() as u64) << 8
}
