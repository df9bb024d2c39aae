//! The connection slots of a listener: one table for staked peers, and one for the others.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use sigverify_base::SourceAddress;

use super::{Limits, Peer, Refusal};

/// What per-peer limits count by. Anyone can make keys, so an unstaked peer is known by its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ConnectionTableKey {
    Pubkey([u8; 32]),
    Ip(SourceAddress),
}

impl ConnectionTableKey {
    pub(crate) fn of(peer: &Peer) -> Self {
        match peer.weight {
            Some(_) => Self::Pubkey(peer.key),
            None => Self::Ip(SourceAddress::new(peer.address.ip())),
        }
    }

    fn max_connections(self, limits: &Limits) -> usize {
        match self {
            Self::Pubkey(_) => limits.connections_per_staked_peer,
            Self::Ip(_) => limits.connections_per_unstaked_peer,
        }
    }
}

/// A connection's slot. Another thread than the connection's own may evict it.
#[derive(Debug)]
pub(crate) struct ConnectionEntry {
    key: ConnectionTableKey,
    weight: u32,
    /// When it last brought a transaction, on the listener's clock.
    pub last_used: AtomicU64,
    pub evicted: AtomicBool,
}

#[derive(Default)]
pub(crate) struct ConnectionTable {
    pub staked: Vec<Arc<ConnectionEntry>>,
    pub unstaked: Vec<Arc<ConnectionEntry>>,
    /// Connections that have been evicted, and that their servers have not closed yet.
    pub evicted: usize,
    per_peer: HashMap<ConnectionTableKey, usize>,
}

impl ConnectionTable {
    pub(crate) fn add(
        &mut self,
        peer: &Peer,
        limits: &Limits,
        now: u64,
    ) -> Result<Arc<ConnectionEntry>, Refusal> {
        let (key, weight) = (ConnectionTableKey::of(peer), peer.weight.unwrap_or(0));
        if self
            .per_peer
            .get(&key)
            .is_some_and(|&count| count >= key.max_connections(limits))
        {
            return Err(Refusal::PeerConnections);
        }
        let entries = if weight > 0 && self.make_staked_room(weight, limits.staked_connections) {
            &mut self.staked
        } else if self.make_unstaked_room(limits.unstaked_connections) {
            &mut self.unstaked
        } else {
            return Err(Refusal::NoSlot);
        };
        let entry = Arc::new(ConnectionEntry {
            key,
            weight,
            last_used: now.into(),
            evicted: false.into(),
        });
        entries.push(Arc::clone(&entry));
        *self.per_peer.entry(key).or_default() += 1;
        Ok(entry)
    }

    pub(crate) fn remove(&mut self, entry: &Arc<ConnectionEntry>) {
        match entry.evicted.load(Relaxed) {
            true => self.evicted -= 1,
            false => self.unlink(entry),
        }
    }

    /// Evicts what exceeds new limits, by the same ranking as a newcomer would.
    pub(crate) fn shrink_to(&mut self, limits: &Limits) {
        let mut staked = self.staked.clone();
        staked.sort_by_cached_key(|entry| self.stake_per_connection(entry));
        let mut unstaked = self.unstaked.clone();
        unstaked.sort_by_cached_key(|entry| self.unstaked_rank(entry));
        for entry in unstaked.iter().chain(&staked) {
            if self.per_peer[&entry.key] > entry.key.max_connections(limits) {
                self.evict(Some(Arc::clone(entry)));
            }
        }
        for (mut ranked, slots) in [
            (staked, limits.staked_connections),
            (unstaked, limits.unstaked_connections),
        ] {
            ranked.retain(|entry| !entry.evicted.load(Relaxed));
            ranked.truncate(ranked.len().saturating_sub(slots));
            for entry in ranked {
                self.evict(Some(entry));
            }
        }
    }

    fn stake_per_connection(&self, entry: &ConnectionEntry) -> u32 {
        entry.weight / self.per_peer[&entry.key] as u32
    }

    /// The lowest is the idlest connection of the peer that has the most.
    fn unstaked_rank(&self, entry: &ConnectionEntry) -> (Reverse<usize>, u64) {
        (
            Reverse(self.per_peer[&entry.key]),
            entry.last_used.load(Relaxed),
        )
    }

    /// When the slots are full, evicts the lowest stake per connection, if the newcomer has more.
    fn make_staked_room(&mut self, weight: u32, slots: usize) -> bool {
        self.staked.len() < slots || {
            let stake = |entry: &&Arc<ConnectionEntry>| self.stake_per_connection(entry);
            let lowest = self.staked.iter().min_by_key(stake);
            self.evict(lowest.filter(|entry| stake(entry) < weight).cloned())
        }
    }

    /// When the slots are full, evicts the connection with the lowest rank.
    fn make_unstaked_room(&mut self, slots: usize) -> bool {
        self.unstaked.len() < slots || {
            let lowest = self
                .unstaked
                .iter()
                .min_by_key(|entry| self.unstaked_rank(entry));
            self.evict(lowest.cloned())
        }
    }

    fn evict(&mut self, entry: Option<Arc<ConnectionEntry>>) -> bool {
        let Some(entry) = entry else { return false };
        entry.evicted.store(true, Relaxed);
        self.evicted += 1;
        self.unlink(&entry);
        true
    }

    fn unlink(&mut self, entry: &Arc<ConnectionEntry>) {
        for entries in [&mut self.staked, &mut self.unstaked] {
            if let Some(index) = entries.iter().position(|other| Arc::ptr_eq(entry, other)) {
                entries.swap_remove(index);
            }
        }
        if let Some(count @ 2..) = self.per_peer.remove(&entry.key) {
            self.per_peer.insert(entry.key, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    struct Fixture(ConnectionTable, Limits, u64);

    impl Fixture {
        fn new(staked_connections: usize, unstaked_connections: usize) -> Self {
            let limits = Limits {
                staked_connections,
                unstaked_connections,
                connections_per_unstaked_peer: 2,
                ..Limits::default()
            };
            Self(ConnectionTable::default(), limits, 0)
        }

        /// The weight is also the key.
        fn enter(&mut self, address: &str, weight: u8) -> Result<Arc<ConnectionEntry>, Refusal> {
            let peer = Peer {
                address: (address.parse::<IpAddr>().unwrap(), 1).into(),
                key: [weight; 32],
                weight: (weight > 0).then_some(weight.into()),
            };
            self.2 += 1;
            self.0.add(&peer, &self.1, self.2)
        }
    }

    fn evicted<const N: usize>(entries: &[Result<Arc<ConnectionEntry>, Refusal>; N]) -> [bool; N] {
        (entries.each_ref()).map(|entry| entry.as_ref().unwrap().evicted.load(Relaxed))
    }

    #[test]
    fn more_stake_evicts_less_and_has_no_claim_on_unstaked_slots() {
        let mut fixture = Fixture::new(2, 1);
        let entries = [0, 20, 10, 30].map(|weight| fixture.enter("::1", weight));
        assert_eq!(evicted(&entries), [false, false, true, false]);
        // One that is too small for a staked slot competes like anyone else.
        let late = [5, 0].map(|weight| fixture.enter("::1", weight));
        assert_eq!(evicted(&late), [true, false]);
        assert_eq!(
            Fixture::new(1, 0).enter("::1", 0).err(),
            Some(Refusal::NoSlot)
        );
    }

    #[test]
    fn the_idlest_connection_of_the_peer_with_the_most_is_evicted() {
        let mut fixture = Fixture::new(0, 3);
        let entries =
            ["10.0.0.1", "10.0.0.2", "10.0.0.2", "10.0.0.3"].map(|at| fixture.enter(at, 0));
        assert_eq!(evicted(&entries), [false, true, false, false]);
        entries[0].as_ref().unwrap().last_used.store(100, Relaxed);
        fixture.enter("10.0.0.4", 0).unwrap();
        assert_eq!(evicted(&entries), [false, true, true, false]);
    }

    #[test]
    fn lower_limits_evict_the_lowest_ranked() {
        let mut fixture = Fixture::new(3, 3);
        let entries = [
            ("::1", 20),
            ("::1", 10),
            ("::1", 30),
            ("::1", 0),
            ("::1", 0),
            ("1::", 0),
        ];
        let entries = entries.map(|(address, weight)| fixture.enter(address, weight));
        (
            fixture.1.staked_connections,
            fixture.1.connections_per_unstaked_peer,
        ) = (2, 1);
        fixture.0.shrink_to(&fixture.1);
        assert_eq!(evicted(&entries), [false, true, false, true, false, false]);
        entries
            .iter()
            .flatten()
            .for_each(|entry| fixture.0.remove(entry));
        assert_eq!((fixture.0.evicted, fixture.0.per_peer.len()), (0, 0));
    }

    #[test]
    fn an_ipv6_network_is_one_peer() {
        let mut fixture = Fixture::new(0, 10);
        let first = fixture.enter("2001:db8::1", 0).unwrap();
        fixture.enter("2001:db8::2", 0).unwrap();
        let third = fixture.enter("2001:db8::3", 0);
        assert_eq!(third.err(), Some(Refusal::PeerConnections));
        fixture.enter("2001:db8:0:1::1", 0).unwrap();
        fixture.0.remove(&first);
        fixture.enter("2001:db8::3", 0).unwrap();
    }
}
