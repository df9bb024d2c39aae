//! Which handshakes may begin.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use sigverify_base::{Nanos, Rate, RateLimiter, SourceAddress};

use super::{Limits, Refusal};
use crate::Stakes;

/// Handshakes that begin before the address is validated. Spoofed ones can waste no more.
const UNVALIDATED_RATE: Rate = Rate::per_second(100, 100);

/// All handshakes but the reserved ones. The rate is Agave's.
const OVERALL_RATE: Rate = Rate::per_second(2500, 2000);

/// An address may make this many minutes' worth of connections at once.
const BURST_MINUTES: u32 = 10;

const MAX_LIMITED_ADDRESSES: usize = 1 << 16;

/// For each staked identity: the latest addresses that are remembered, and the
/// reserved handshakes that they may have under way.
const ADDRESSES_PER_IDENTITY: usize = 4;
const RESERVED_PER_IDENTITY: usize = 8;

/// The answer to an Initial packet.
#[derive(Debug, PartialEq)]
pub(crate) enum Admission {
    Accept(Permit),
    Retry,
    Refuse(Refusal),
}

/// The right to one handshake. It must be given to [`HandshakeLimiter::end`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Permit {
    /// The address is not validated, so it has not been charged for the connection yet.
    Unvalidated,
    Validated,
    /// From the reserve, for an address that this staked identity has used.
    Reserved([u8; 32]),
}

#[derive(Default)]
pub(crate) struct HandshakeLimiter {
    /// Handshakes under way, outside the reserve and in it.
    pub ordinary: usize,
    pub reserved: usize,
    reserved_by_identity: HashMap<[u8; 32], usize>,
    unvalidated_rate: RateLimiter,
    overall_rate: RateLimiter,
    pub by_address: ConnectionRateLimiter,
    pub staked_addresses: StakedAddresses,
}

impl HandshakeLimiter {
    /// `evicted` connections have lost their slots but not yet their memory, so
    /// each takes the room of two handshakes.
    ///
    /// An address is charged only once it is `validated`, or a spoofer could lock its owner out.
    pub(crate) fn admit(
        &mut self,
        address: SourceAddress,
        validated: bool,
        evicted: usize,
        limits: &Limits,
        now: Nanos,
    ) -> Admission {
        if !self.by_address.allows(address, limits, now) {
            return Admission::Refuse(Refusal::ConnectionRate);
        }
        let has_room = self.ordinary + 2 * evicted < limits.handshakes
            && self.overall_rate.available(OVERALL_RATE, now) > 0;
        let permit = if !validated {
            let calm = has_room && self.ordinary < limits.handshakes / 8;
            if !(calm && self.unvalidated_rate.try_acquire(UNVALIDATED_RATE, now)) {
                return Admission::Retry;
            }
            Permit::Unvalidated
        } else if has_room {
            Permit::Validated
        } else if let Some(identity) = self.reserve(address, limits) {
            Permit::Reserved(identity)
        } else {
            return Admission::Refuse(Refusal::TooManyHandshakes);
        };
        if !matches!(permit, Permit::Reserved(_)) {
            self.overall_rate.try_acquire(OVERALL_RATE, now);
            self.ordinary += 1;
        }
        if validated {
            self.by_address.charge(address, limits, now);
        }
        Admission::Accept(permit)
    }

    fn reserve(&mut self, address: SourceAddress, limits: &Limits) -> Option<[u8; 32]> {
        let identity = *self.staked_addresses.identities.get(&address)?;
        let under_way = self
            .reserved_by_identity
            .get(&identity)
            .copied()
            .unwrap_or(0);
        (self.reserved < limits.reserved_handshakes() && under_way < RESERVED_PER_IDENTITY).then(
            || {
                self.reserved += 1;
                self.reserved_by_identity.insert(identity, under_way + 1);
                identity
            },
        )
    }

    pub(crate) fn end(&mut self, permit: Permit) {
        let Permit::Reserved(identity) = permit else {
            self.ordinary -= 1;
            return;
        };
        self.reserved -= 1;
        if let Some(under_way @ 2..) = self.reserved_by_identity.remove(&identity) {
            self.reserved_by_identity.insert(identity, under_way - 1);
        }
    }
}

/// Limits the new connections of each address.
#[derive(Default)]
pub(crate) struct ConnectionRateLimiter(HashMap<SourceAddress, RateLimiter>);

impl ConnectionRateLimiter {
    fn rate(limits: &Limits) -> Rate {
        let per_minute = limits.connections_per_minute.max(1);
        let burst = per_minute.saturating_mul(BURST_MINUTES);
        Rate::new(Duration::from_secs(60) / per_minute, burst)
    }

    fn allows(&self, address: SourceAddress, limits: &Limits, now: Nanos) -> bool {
        (self.0.get(&address)).is_none_or(|limiter| limiter.available(Self::rate(limits), now) > 0)
    }

    /// Counts a new connection against its address. Returns false if that is over its limit.
    pub(crate) fn charge(&mut self, address: SourceAddress, limits: &Limits, now: Nanos) -> bool {
        if self.0.len() >= MAX_LIMITED_ADDRESSES {
            self.0.retain(|_, limiter| !limiter.is_full(now));
            // A full table forgets, because refusing new addresses would let a flood shut them out.
            if self.0.len() > MAX_LIMITED_ADDRESSES / 2 {
                self.0.clear();
            }
        }
        (self.0.entry(address).or_default()).try_acquire(Self::rate(limits), now)
    }
}

/// The addresses from which staked peers have completed handshakes. An
/// identity displaces only its own, so a flood cannot wash them out.
#[derive(Default)]
pub(crate) struct StakedAddresses {
    identities: HashMap<SourceAddress, [u8; 32]>,
    /// Each identity's addresses, the latest last.
    addresses: HashMap<[u8; 32], VecDeque<SourceAddress>>,
}

impl StakedAddresses {
    pub(crate) fn insert(&mut self, address: SourceAddress, identity: [u8; 32]) {
        let addresses = self.addresses.entry(identity).or_default();
        addresses.retain(|&known| known != address);
        if addresses.len() == ADDRESSES_PER_IDENTITY
            && let Some(oldest) = addresses.pop_front()
            && self.identities.get(&oldest) == Some(&identity)
        {
            self.identities.remove(&oldest);
        }
        addresses.push_back(address);
        self.identities.insert(address, identity);
    }

    /// Forgets the identities that have lost their stake.
    pub(crate) fn retain(&mut self, stakes: &Stakes) {
        (self.identities).retain(|_, identity| stakes.weight(identity).is_some());
        (self.addresses).retain(|identity, _| stakes.weight(identity).is_some());
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn host(number: u32) -> SourceAddress {
        SourceAddress::new(Ipv4Addr::from_bits(number).into())
    }

    /// How many handshakes are accepted, of one from each of these validated hosts.
    fn accepted(limiter: &mut HandshakeLimiter, hosts: impl IntoIterator<Item = u32>) -> usize {
        let admit = |number| limiter.admit(host(number), true, 0, &Limits::default(), 0);
        let answers = hosts.into_iter().map(admit);
        (answers.filter(|answer| matches!(answer, Admission::Accept(_)))).count()
    }

    #[test]
    fn spoofed_initials_take_few_slots_and_lock_nobody_out() {
        let (mut limiter, limits) = (HandshakeLimiter::default(), Limits::default());
        let answers = (0..1000).map(|n| limiter.admit(host(1), false, 0, &limits, n * 10_000_000));
        assert_eq!(answers.filter(|to| *to == Admission::Retry).count(), 872);
        assert_eq!(limiter.ordinary, 128);
        let owner = limiter.admit(host(1), true, 0, &limits, 10_000_000_000);
        assert_eq!(owner, Admission::Accept(Permit::Validated));
    }

    #[test]
    fn validated_addresses_are_limited_each_and_in_all() {
        let (mut limiter, limits) = (HandshakeLimiter::default(), Limits::default());
        assert_eq!(accepted(&mut limiter, [0; 100]), 80);
        assert_eq!(accepted(&mut limiter, 1..2000), 1024 - 80);
        for (number, why) in [
            (0, Refusal::ConnectionRate),
            (1, Refusal::TooManyHandshakes),
        ] {
            let answer = limiter.admit(host(number), true, 0, &limits, 0);
            assert_eq!(answer, Admission::Refuse(why));
        }
    }

    #[test]
    fn one_identity_cannot_take_the_reserve_or_displace_another() {
        let mut limiter = HandshakeLimiter::default();
        limiter.staked_addresses.insert(host(0), [1; 32]);
        (1..100).for_each(|number| limiter.staked_addresses.insert(host(number), [2; 32]));
        assert_eq!(limiter.staked_addresses.identities.len(), 5);
        assert_eq!(accepted(&mut limiter, 1000..3000), 1024);
        assert_eq!(accepted(&mut limiter, (1..100).cycle().take(1000)), 8);
        assert_eq!(accepted(&mut limiter, [0]), 1);
        limiter.end(Permit::Reserved([2; 32]));
        assert_eq!(accepted(&mut limiter, [99; 2]), 1);
        limiter.staked_addresses.retain(&Stakes::default());
        assert_eq!(accepted(&mut limiter, [0]), 0);
    }

    #[test]
    fn the_addresses_remembered_are_bounded() {
        let mut limiter = ConnectionRateLimiter::default();
        for number in 0..=MAX_LIMITED_ADDRESSES as u32 {
            assert!(limiter.charge(host(number), &Limits::default(), 0));
        }
        assert!(limiter.0.len() <= MAX_LIMITED_ADDRESSES);
    }
}
