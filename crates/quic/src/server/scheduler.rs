//! The order in which connections are granted more streams.
//!
//! It matters when the server's own thread is what limits the traffic. The
//! unstaked then get a fifth, in equal parts, and the staked share the rest by weight.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::Peer;
use super::connection_table::ConnectionTableKey;

const STAKED_PER_UNSTAKED: i64 = 4;

#[derive(Default)]
pub struct Scheduler {
    staked: Tier,
    unstaked: Tier,
    /// How many streams the staked have had beyond their share.
    staked_lead: i64,
}

/// Start-time fair queueing among senders.
#[derive(Default)]
struct Tier {
    /// The virtual time of each turn, its connection and its streams.
    waiting: BinaryHeap<Reverse<(u128, usize, u32)>>,
    next_turn: HashMap<ConnectionTableKey, u128>,
    now: u128,
}

impl Scheduler {
    pub fn is_empty(&self) -> bool {
        self.staked.waiting.is_empty() && self.unstaked.waiting.is_empty()
    }

    pub fn push(&mut self, connection: usize, peer: &Peer, streams: u32) {
        let tier = match peer.weight {
            Some(_) => &mut self.staked,
            None => &mut self.unstaked,
        };
        let next_turn = tier
            .next_turn
            .entry(ConnectionTableKey::of(peer))
            .or_default();
        let turn = tier.now.max(*next_turn);
        let stride = u32::MAX / peer.weight.unwrap_or(1);
        *next_turn = turn + u128::from(streams) * u128::from(stride);
        tier.waiting.push(Reverse((turn, connection, streams)));
    }

    pub fn pop(&mut self) -> Option<usize> {
        let (tier, lead) = match (self.staked.waiting.len(), self.unstaked.waiting.len()) {
            (_, 0) => (&mut self.staked, 0),
            (0, _) => (&mut self.unstaked, 0),
            _ if self.staked_lead > 0 => (&mut self.unstaked, -STAKED_PER_UNSTAKED),
            _ => (&mut self.staked, 1),
        };
        let Reverse((turn, connection, streams)) = tier.waiting.pop()?;
        tier.now = turn;
        self.staked_lead += lead * i64::from(streams);
        Some(connection)
    }

    /// Forgets the senders that nobody is waiting behind.
    pub fn tidy(&mut self) {
        for tier in [&mut self.staked, &mut self.unstaked] {
            let contested = !tier.waiting.is_empty();
            (tier.next_turn).retain(|_, turn| contested && *turn > tier.now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_follow_stake_and_not_the_number_of_connections() {
        // Two staked senders, the smaller with three connections, and forty unstaked ones.
        let senders = [(1, 300), (2, 100), (2, 100), (2, 100)];
        let senders = senders.into_iter().chain((3..43).map(|id| (id, 0)));
        let peers = Vec::from_iter(senders.map(|(id, weight)| Peer {
            address: ([10, 0, 0, id], 1).into(),
            key: [id; 32],
            weight: (weight > 0).then_some(weight),
        }));
        let (mut scheduler, mut served) = (Scheduler::default(), vec![0; peers.len()]);
        for (connection, peer) in peers.iter().enumerate() {
            scheduler.push(connection, peer, 64);
        }
        for _ in 0..10_000 {
            let connection = scheduler.pop().unwrap();
            served[connection] += 1;
            scheduler.push(connection, &peers[connection], 64);
            scheduler.tidy();
        }
        let shares =
            [0..1, 1..4, 4..44].map(|range| (served[range].iter().sum::<u32>() + 50) / 100);
        assert_eq!(shares, [60, 20, 20]);
        assert!(served[4..].iter().all(|&turns| turns == 50));
    }
}
