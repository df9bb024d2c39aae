//! A cluster in virtual time, and a feed from one of its nodes.

use std::collections::HashMap;

use sigverify_chain::{Account, Blockhashes, Chain, NonceState, Snapshot};
use sigverify_pipeline::Nanos;

use crate::rig::MILLISECOND;
use crate::scenario::SECOND;

pub const RICH: u64 = u64::MAX;
pub const EXPIRED: [u8; 32] = [2; 32];

/// The cluster's slot when the clock starts.
const FIRST_SLOT: u64 = 1000;

/// A different key or hash for each `kind` and `number`.
pub fn key(kind: u8, number: u64) -> [u8; 32] {
    let mut key = [kind; 32];
    key[1..9].copy_from_slice(&number.to_le_bytes());
    key
}

/// Every key of this kind has always been funded.
pub const FUNDED: u8 = 0xf0;

/// What the node answers when it is asked for its highest shred.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shreds {
    Current,
    NotServed,
    /// They reach it as late as its blocks do, so it seems to be current.
    Late,
}

pub struct Node {
    pub slot_time: Nanos,
    pub lag: u64,
    pub shreds: Shreds,
    pub is_stalled: bool,
    pub answers_polls: bool,
    pub answers_lookups: bool,
    pub is_leader_slot_near: Option<bool>,
    pub keys_asked: Vec<[u8; 32]>,
    /// Each account's states, with the first slot of each.
    accounts: HashMap<[u8; 32], Vec<(u64, Account)>>,
    slot: u64,
    advanced_at: Nanos,
    shreds_seen: Vec<(u64, Nanos)>,
    next_poll: Nanos,
    next_lookup: Nanos,
}

pub fn balance(lamports: u64) -> Account {
    let mut account = Account::default();
    account.lamports = lamports;
    account
}

pub fn nonce_account(authority: [u8; 32], value: [u8; 32]) -> Account {
    let mut account = balance(1);
    account.nonce = Some(NonceState { authority, value });
    account
}

impl Node {
    pub fn healthy() -> Self {
        Self {
            slot_time: 400 * MILLISECOND,
            lag: 0,
            shreds: Shreds::Current,
            is_stalled: false,
            answers_polls: true,
            answers_lookups: true,
            is_leader_slot_near: None,
            keys_asked: Vec::new(),
            accounts: HashMap::new(),
            slot: 0,
            advanced_at: 0,
            shreds_seen: Vec::new(),
            next_poll: 0,
            next_lookup: 0,
        }
    }

    /// The cluster's last complete slot.
    pub fn tip(&self, now: Nanos) -> u64 {
        FIRST_SLOT + now / self.slot_time
    }

    pub fn blockhash(&self, age: u64, now: Nanos) -> [u8; 32] {
        key(1, self.tip(now) - age)
    }

    /// Changes an account from `slot` on.
    pub fn set(&mut self, key: [u8; 32], slot: u64, account: Account) {
        self.accounts.entry(key).or_default().push((slot, account));
    }

    /// Polls and looks up as often as the real feed does.
    pub fn feed(&mut self, chain: &Chain, now: Nanos) {
        if now >= self.next_poll && self.answers_polls {
            self.next_poll = now + 300 * MILLISECOND;
            chain.publish(self.poll(now));
        }
        if now >= self.next_lookup {
            self.next_lookup = now + 50 * MILLISECOND;
            for key in chain.lookups().take(100) {
                if self.answers_lookups {
                    self.keys_asked.push(key);
                    chain.set_account(&key, &self.account(&key), now);
                }
            }
        }
    }

    fn account(&self, key: &[u8; 32]) -> Account {
        let mut states = self.accounts.get(key).into_iter().flatten();
        let state = states.rfind(|(slot, _)| *slot <= self.slot);
        state.map_or(balance(RICH * u64::from(key[0] == FUNDED)), |state| state.1)
    }

    fn poll(&mut self, now: Nanos) -> Snapshot {
        if !self.is_stalled && self.tip(now) - self.lag > self.slot {
            (self.slot, self.advanced_at) = (self.tip(now) - self.lag, now);
        }
        // Shreds arrive while their slot is still being made.
        let shred = 1 + if self.shreds == Shreds::Late {
            self.slot
        } else {
            self.tip(now)
        };
        if self.shreds_seen.last().is_none_or(|last| shred > last.0) {
            self.shreds_seen.push((shred, now));
        }
        let replayed = self.shreds_seen.iter().rfind(|seen| seen.0 <= self.slot);
        let recent: Vec<_> = (0..=150).map(|age| key(1, self.slot - age)).collect();
        let mut snapshot = Snapshot::default();
        snapshot.valid_until = self.advanced_at + 5 * SECOND;
        snapshot.blockhashes = Some(Blockhashes::new(&recent, [&EXPIRED]));
        snapshot.slot_time = self.slot_time;
        snapshot.is_leader_slot_near = self.is_leader_slot_near;
        snapshot.caught_up =
            (self.shreds != Shreds::NotServed).then(|| replayed.map_or(0, |seen| seen.1));
        snapshot
    }
}
