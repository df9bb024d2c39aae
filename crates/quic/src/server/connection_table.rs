//! The connection slots: some for the staked, and some kept for everyone else.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use sigverify_pipeline::SourceAddress;

use super::{Limits, Peer, Refusal};

/// What per-peer limits count by. Anyone can make keys, so an unstaked peer is known by its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConnectionTableKey {
    Pubkey([u8; 32]),
    Ip(SourceAddress),
}

impl ConnectionTableKey {
    pub fn of(peer: &Peer) -> Self {
        match peer.weight {
            Some(_) => Self::Pubkey(peer.key),
            None => Self::Ip(SourceAddress::new(peer.address.ip())),
        }
    }
}

/// A connection's slot. The connection may be on another thread than the one that evicts it.
#[derive(Debug)]
pub struct ConnectionEntry {
    key: ConnectionTableKey,
    weight: u32,
    /// When it last brought a transaction, on the state's clock.
    pub last_used: AtomicU64,
    pub evicted: AtomicBool,
}

#[derive(Default)]
pub struct ConnectionTable {
    pub staked: Vec<Arc<ConnectionEntry>>,
    pub unstaked: Vec<Arc<ConnectionEntry>>,
    held: HashMap<ConnectionTableKey, usize>,
}

impl ConnectionTable {
    pub fn take(
        &mut self,
        peer: &Peer,
        limits: &Limits,
        now: u64,
    ) -> Result<Arc<ConnectionEntry>, Refusal> {
        let (key, weight) = (ConnectionTableKey::of(peer), peer.weight.unwrap_or(0));
        let most = match peer.weight {
            Some(_) => limits.connections_per_staked_peer,
            None => limits.connections_per_unstaked_peer,
        };
        if self.held.get(&key).is_some_and(|&held| held >= most) {
            return Err(Refusal::PeerConnections);
        }
        let row = if weight > 0 && self.make_staked_room(weight, limits.staked_connections) {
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
        row.push(Arc::clone(&entry));
        *self.held.entry(key).or_default() += 1;
        Ok(entry)
    }

    /// When the slots are full, evicts the lowest stake per connection, if the newcomer has more.
    fn make_staked_room(&mut self, weight: u32, slots: usize) -> bool {
        self.staked.len() < slots || {
            let claim = |entry: &&Arc<ConnectionEntry>| entry.weight / self.held[&entry.key] as u32;
            let weakest = self.staked.iter().min_by_key(claim);
            self.evict(weakest.filter(|entry| claim(entry) < weight).cloned())
        }
    }

    /// When the slots are full, evicts the idlest connection of the peer that has the most.
    fn make_unstaked_room(&mut self, slots: usize) -> bool {
        self.unstaked.len() < slots || {
            let claim = |entry: &&Arc<ConnectionEntry>| {
                (
                    Reverse(self.held[&entry.key]),
                    entry.last_used.load(Relaxed),
                )
            };
            self.evict(self.unstaked.iter().min_by_key(claim).cloned())
        }
    }

    fn evict(&mut self, entry: Option<Arc<ConnectionEntry>>) -> bool {
        let Some(entry) = entry else { return false };
        entry.evicted.store(true, Relaxed);
        self.leave(&entry);
        true
    }

    pub fn leave(&mut self, entry: &Arc<ConnectionEntry>) {
        for row in [&mut self.staked, &mut self.unstaked] {
            if let Some(index) = row.iter().position(|other| Arc::ptr_eq(entry, other)) {
                row.swap_remove(index);
                if let Some(held @ 2..) = self.held.remove(&entry.key) {
                    self.held.insert(entry.key, held - 1);
                }
            }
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
            self.0.take(&peer, &self.1, self.2)
        }
    }

    fn evicted<const N: usize>(entries: &[Result<Arc<ConnectionEntry>, Refusal>; N]) -> [bool; N] {
        (entries.each_ref()).map(|entry| entry.as_ref().unwrap().evicted.load(Relaxed))
    }

    #[test]
    fn more_stake_displaces_less_but_never_takes_the_reserved_slots_by_right() {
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
    fn the_greediest_and_then_the_idlest_give_way() {
        let mut fixture = Fixture::new(0, 3);
        let entries =
            ["10.0.0.1", "10.0.0.2", "10.0.0.2", "10.0.0.3"].map(|at| fixture.enter(at, 0));
        assert_eq!(evicted(&entries), [false, true, false, false]);
        entries[0].as_ref().unwrap().last_used.store(100, Relaxed);
        fixture.enter("10.0.0.4", 0).unwrap();
        assert_eq!(evicted(&entries), [false, true, true, false]);
    }

    #[test]
    fn an_ipv6_network_is_one_peer() {
        let mut fixture = Fixture::new(0, 10);
        let first = fixture.enter("2001:db8::1", 0).unwrap();
        fixture.enter("2001:db8::2", 0).unwrap();
        let third = fixture.enter("2001:db8::3", 0);
        assert_eq!(third.err(), Some(Refusal::PeerConnections));
        fixture.enter("2001:db8:0:1::1", 0).unwrap();
        fixture.0.leave(&first);
        fixture.enter("2001:db8::3", 0).unwrap();
    }
}
