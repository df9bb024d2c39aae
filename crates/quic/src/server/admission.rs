//! Which handshakes may begin, and how many connections each peer has. All the servers of a
//! listener share this, without a lock. A race can let in one more for each server.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use sigverify_base::{Limits, Nanos, Rate, RateLimiter, SECOND, SourceAddress, Table};

use super::consumer::Peer;
use super::counts::Counts;
use super::refusal::Refusal;
use super::stats::Counters;
use super::stats::ServerCount::{Handshakes, ReservedHandshakes};

/// Handshakes that begin before the address is validated. Spoofed ones can waste no more.
const UNVALIDATED_RATE: Rate = Rate::per_second(100, 100);

/// All handshakes but the reserved ones. The rate is Agave's.
const OVERALL_RATE: Rate = Rate::per_second(2500, 2000);

/// An address may make this many minutes' worth of connections at once.
const BURST_MINUTES: u32 = 10;

/// How fast a staked identity may add addresses to those that are remembered. One that has
/// countless addresses must not wash out the others'.
const NEW_ADDRESS_RATE: Rate = Rate::new(Duration::from_secs(600), 4);

/// The reserved handshakes that one staked identity's addresses may have under way.
const RESERVED_PER_IDENTITY: u64 = 8;

/// The answer to an Initial packet.
#[derive(Debug, PartialEq)]
pub(crate) enum Answer {
    Accept(Permit),
    Retry,
    Refuse(Refusal),
}

/// The right to one handshake. It must be given to [`Admission::end_handshake`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Permit {
    /// The address is not validated, so it has not been charged for the connection yet.
    Unvalidated,
    Validated,
    /// From the reserve, for an address that the staked identity with this key has used.
    Reserved(u64),
}

#[derive(Default)]
pub(crate) struct Admission {
    hasher: RandomState,
    unvalidated_rate: RateLimiter,
    overall_rate: RateLimiter,
    /// New connections by address, and new addresses by staked identity.
    rates: Table<RateLimiter>,
    /// Connections by peer, and reserved handshakes by staked identity.
    pub(super) counts: Counts,
    /// For each address that a staked peer has used: the second in which it last did, so that
    /// the oldest is replaced first, and below that a part of the peer's key.
    staked_addresses: Table<AtomicU64>,
}

impl Admission {
    pub(super) const MEMORY: usize = 2 * Table::<AtomicU64>::MEMORY + Counts::MEMORY;

    fn address_key(&self, address: IpAddr) -> u64 {
        self.hasher.hash_one(SourceAddress::new(address))
    }

    /// What per-peer limits count by. Anyone can make keys, so an unstaked peer is known by its address.
    pub(super) fn peer_key(&self, peer: &Peer) -> u64 {
        match peer.weight {
            Some(_) => self.hasher.hash_one(peer.key),
            None => self.address_key(peer.address.ip()),
        }
    }

    /// An address is charged only once it `is_validated`, or a spoofer could lock its owner out.
    pub(super) fn begin_handshake(
        &self,
        (address, is_validated): (IpAddr, bool),
        limits: &Limits,
        counters: &Counters,
        now: Nanos,
    ) -> Answer {
        let key = self.address_key(address);
        let is_spent = |limiter: &RateLimiter| limiter.available(address_rate(limits), now) == 0;
        if self.rates.find(key).is_some_and(is_spent) {
            return Answer::Refuse(Refusal::ConnectionRate);
        }
        let reserved = counters.get(ReservedHandshakes);
        let ordinary = counters.get(Handshakes).saturating_sub(reserved);
        let has_room =
            ordinary < limits.handshakes && self.overall_rate.available(OVERALL_RATE, now) > 0;
        let permit = if !is_validated {
            let is_calm = has_room && ordinary < limits.handshakes / 8;
            if !(is_calm && self.unvalidated_rate.try_acquire(UNVALIDATED_RATE, now)) {
                return Answer::Retry;
            }
            Permit::Unvalidated
        } else if has_room {
            Permit::Validated
        } else if let Some(entry) = self.staked_addresses.find(key)
            && let identity = u64::from(entry.load(Relaxed) as u32)
            && reserved < limits.reserved_handshakes()
            && self.counts.try_add(identity, RESERVED_PER_IDENTITY)
        {
            Permit::Reserved(identity)
        } else {
            return Answer::Refuse(Refusal::TooManyHandshakes);
        };
        counters.raise(Handshakes);
        match permit {
            Permit::Reserved(_) => counters.raise(ReservedHandshakes),
            _ => _ = self.overall_rate.try_acquire(OVERALL_RATE, now),
        }
        if is_validated {
            self.charge(address, limits, now);
        }
        Answer::Accept(permit)
    }

    pub(super) fn end_handshake(&self, permit: Permit, counters: &Counters) {
        counters.lower(Handshakes);
        if let Permit::Reserved(identity) = permit {
            counters.lower(ReservedHandshakes);
            self.counts.remove(identity);
        }
    }

    /// Counts a new connection against its address. Returns false if that is over its limit.
    pub(super) fn charge(&self, address: IpAddr, limits: &Limits, now: Nanos) -> bool {
        let limiter = self.rates.get(self.address_key(address));
        limiter.try_acquire(address_rate(limits), now)
    }

    /// Lets a staked peer's address use the reserve from now on.
    pub(super) fn remember(&self, peer: &Peer, now: Nanos) {
        let (address, key) = (self.address_key(peer.address.ip()), self.peer_key(peer));
        if self.staked_addresses.find(address).is_some()
            || self.rates.get(key).try_acquire(NEW_ADDRESS_RATE, now)
        {
            let entry = (now / SECOND + 1) << u32::BITS | u64::from(key as u32);
            self.staked_addresses.get(address).store(entry, Relaxed);
        }
    }
}

fn address_rate(limits: &Limits) -> Rate {
    let per_minute = limits.connections_per_minute.max(1);
    let burst = per_minute.saturating_mul(BURST_MINUTES);
    Rate::new(Duration::from_secs(60) / per_minute, burst)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    struct Listener(Admission, Counters);

    impl Listener {
        fn new() -> Self {
            Self(Admission::default(), Counters::new())
        }

        fn answer(&self, host: u32, is_validated: bool, now: Nanos) -> Answer {
            let from = (Ipv4Addr::from_bits(host).into(), is_validated);
            self.0
                .begin_handshake(from, &Limits::default(), &self.1, now)
        }

        /// The permits for one handshake from each of these validated hosts.
        fn accepted(&self, hosts: impl IntoIterator<Item = u32>) -> Vec<Permit> {
            let permit = |host| match self.answer(host, true, 0) {
                Answer::Accept(permit) => Some(permit),
                _ => None,
            };
            hosts.into_iter().filter_map(permit).collect()
        }
    }

    #[test]
    fn spoofed_initials_take_few_slots_and_lock_nobody_out() {
        let listener = Listener::new();
        let answers = (0..1000).map(|n| listener.answer(1, false, n * 10_000_000));
        assert_eq!(answers.filter(|to| *to == Answer::Retry).count(), 872);
        assert_eq!(listener.1.get(Handshakes), 128);
        let owner = listener.answer(1, true, 10 * SECOND);
        assert_eq!(owner, Answer::Accept(Permit::Validated));
    }

    #[test]
    fn validated_addresses_are_limited_each_and_in_all() {
        let listener = Listener::new();
        assert_eq!(listener.accepted([0; 100]).len(), 80);
        assert_eq!(listener.accepted(1..2000).len(), 1024 - 80);
        let answers = [0, 1].map(|host| listener.answer(host, true, 0));
        let reasons = [Refusal::ConnectionRate, Refusal::TooManyHandshakes];
        assert_eq!(answers, reasons.map(Answer::Refuse));
    }

    #[test]
    fn an_ipv6_network_is_one_peer() {
        let admission = Admission::default();
        let key = |address: &str| admission.address_key(address.parse().unwrap());
        assert_eq!(key("2001:db8::1"), key("2001:db8::2"));
        assert_ne!(key("2001:db8::1"), key("2001:db8:0:1::1"));
    }

    #[test]
    fn one_identity_cannot_take_the_reserve_or_displace_another() {
        let listener = Listener::new();
        for host in 0..200_000 {
            let address = (Ipv4Addr::from_bits(host), 1).into();
            let (key, weight) = ([u8::from(host > 0); 32], Some(1));
            listener.0.remember(
                &Peer {
                    address,
                    key,
                    weight,
                },
                0,
            );
        }
        assert_eq!(listener.accepted(1000..3000).len(), 1024);
        let reserved = listener.accepted((1..100).cycle().take(1000));
        assert_eq!((reserved.len(), listener.accepted([0]).len()), (8, 1));
        listener.0.end_handshake(reserved[0], &listener.1);
        assert_eq!(listener.accepted([1; 2]).len(), 1);
    }
}
