//! The JSON-RPC methods that the feed calls, and the layouts of the accounts that it reads.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use sigverify_chain::{Account, NonceState};
use sigverify_stakes::{Refusal, Rpc};

use crate::{Cause, Problem};

const RECENT_BLOCKHASHES: &str = "SysvarRecentB1ockHashes11111111111111111111";
const ACCOUNTS: &str = "getMultipleAccounts";
const SYSTEM_PROGRAM: &str = "11111111111111111111111111111111";

/// The sysvar holds a count, and then each hash with its fee rate, newest first.
const SYSVAR_ENTRY_SIZE: usize = 40;
const MAX_SYSVAR_ENTRIES: usize = 150;

/// A nonce account holds these two words, the authority, the value and a fee rate.
const CURRENT_AND_INITIALISED: [u8; 8] = [1, 0, 0, 0, 1, 0, 0, 0];
const NONCE_SIZE: usize = 80;

pub(crate) const PROCESSED: &str = "processed";
pub(crate) const FINALIZED: &str = "finalized";

/// A block's last 150 blockhashes, newest first.
pub(crate) type RecentHashes = Vec<[u8; 32]>;

/// The calls that a feed has made.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallCounts {
    /// The calls that were answered, if only to say that the method is not served.
    pub ok: u64,
    /// The calls that failed.
    pub failed: u64,
}

#[derive(Deserialize)]
struct AtSlot<T> {
    context: Context,
    value: T,
}

#[derive(Deserialize)]
struct Context {
    slot: u64,
}

#[derive(Deserialize)]
struct Identity {
    identity: String,
}

#[derive(Deserialize)]
struct RawAccount {
    lamports: u64,
    owner: String,
    data: (String, IgnoredAny),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct EpochInfo {
    pub absolute_slot: u64,
    pub slot_index: u64,
    pub slots_in_epoch: u64,
}

pub(crate) struct Node {
    rpc: Rpc,
    ok: AtomicU64,
    failed: AtomicU64,
}

impl Node {
    pub(crate) fn new(rpc: Rpc) -> Self {
        Self {
            rpc,
            ok: AtomicU64::new(0),
            failed: AtomicU64::new(0),
        }
    }

    pub(crate) fn counts(&self) -> CallCounts {
        CallCounts {
            ok: self.ok.load(Relaxed),
            failed: self.failed.load(Relaxed),
        }
    }

    /// Calls a method, and returns `None` if the node does not serve it.
    fn call_if_served<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> Result<Option<T>, Problem> {
        self.count(method, self.rpc.call(method, params))
    }

    fn count<T>(&self, method: &str, result: anyhow::Result<T>) -> Result<Option<T>, Problem> {
        let result = match result {
            Err(error) if matches!(error.downcast_ref(), Some(Refusal::NotServed(_))) => Ok(None),
            result => result.map(Some),
        };
        let calls = if result.is_ok() {
            &self.ok
        } else {
            &self.failed
        };
        calls.fetch_add(1, Relaxed);
        result.map_err(|error| Problem::of_call(method, &error))
    }

    fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T, Problem> {
        let result = self.call_if_served(method, params)?;
        result.ok_or_else(|| not_served(method))
    }

    pub(crate) fn max_keys(&self) -> usize {
        self.rpc.max_keys()
    }

    pub(crate) fn slot(&self) -> Result<u64, Problem> {
        self.call("getSlot", json!([{"commitment": PROCESSED}]))
    }

    pub(crate) fn genesis_hash(&self) -> Result<Option<[u8; 32]>, Problem> {
        let text: Option<String> = self.call_if_served("getGenesisHash", json!([]))?;
        text.map(|text| from_base58(&text).ok_or_else(|| nonsense("genesis hash")))
            .transpose()
    }

    pub(crate) fn identity(&self) -> Option<[u8; 32]> {
        let reply: Identity = self.call("getIdentity", json!([])).ok()?;
        from_base58(&reply.identity)
    }

    pub(crate) fn check_health(&self) -> Result<(), Problem> {
        self.call_if_served::<IgnoredAny>("getHealth", json!([]))
            .map(drop)
    }

    /// The latest slot of which the node has received any part. Some providers bar the method.
    pub(crate) fn latest_shred_slot(&self) -> Result<Option<u64>, Problem> {
        self.call_if_served("getMaxShredInsertSlot", json!([]))
    }

    pub(crate) fn rent_minimum(&self) -> Result<Option<u64>, Problem> {
        self.call_if_served("getMinimumBalanceForRentExemption", json!([0]))
    }

    pub(crate) fn epoch_info(&self) -> Result<EpochInfo, Problem> {
        self.call("getEpochInfo", json!([{"commitment": PROCESSED}]))
    }

    /// A validator's leader slots in the epoch that starts at `first_slot`.
    pub(crate) fn leader_slots(
        &self,
        leader: &[u8; 32],
        first_slot: u64,
    ) -> Result<Vec<u64>, Problem> {
        let identity = base58(leader);
        let params = json!([first_slot, {"identity": identity, "commitment": PROCESSED}]);
        let mut schedule: HashMap<String, Vec<u32>> = self.call("getLeaderSchedule", params)?;
        let indexes = schedule.remove(&identity).unwrap_or_default();
        Ok(indexes
            .into_iter()
            .map(|index| first_slot.saturating_add(index.into()))
            .collect())
    }

    /// A block's slot and its hashes; `None` with the minimal API.
    pub(crate) fn blockhashes(
        &self,
        commitment: &str,
    ) -> Result<Option<(u64, RecentHashes)>, Problem> {
        let options = json!({"commitment": commitment, "encoding": "base64"});
        let params = json!([[RECENT_BLOCKHASHES], options]);
        let parse = |reply: AtSlot<[Option<RawAccount>; 1]>| {
            let data = reply.value[0].as_ref()?.data()?;
            let (count, entries) = data.split_first_chunk()?;
            let count = usize::try_from(u64::from_le_bytes(*count)).ok()?;
            let entries = entries.as_chunks::<SYSVAR_ENTRY_SIZE>().0.get(..count)?;
            let hashes = entries.iter().filter_map(|entry| entry.first_chunk());
            (1..=MAX_SYSVAR_ENTRIES)
                .contains(&count)
                .then(|| (reply.context.slot, hashes.copied().collect()))
        };
        let reply = self.call_if_served(ACCOUNTS, params)?;
        reply
            .map(|reply| parse(reply).ok_or_else(|| nonsense("list of blockhashes")))
            .transpose()
    }

    /// The accounts, with the slot at which they were read.
    pub(crate) fn accounts(&self, keys: &[[u8; 32]]) -> Result<(u64, Vec<Account>), Problem> {
        // An account may hold megabytes, so only its start is asked for. One byte more than a nonce
        // account has is enough to tell the two apart.
        let slice = json!({"offset": 0, "length": NONCE_SIZE + 1});
        let options = json!({"commitment": PROCESSED, "encoding": "base64", "dataSlice": slice});
        let reply = self.count(ACCOUNTS, self.rpc.accounts(keys, options))?;
        let reply: AtSlot<Vec<Option<RawAccount>>> = reply.ok_or_else(|| not_served(ACCOUNTS))?;
        let accounts = reply.value.iter().map(|account| {
            account
                .as_ref()
                .map_or(Some(Account::default()), RawAccount::parse)
        });
        accounts
            .collect::<Option<Vec<_>>>()
            .filter(|accounts| accounts.len() == keys.len())
            .map(|accounts| (reply.context.slot, accounts))
            .ok_or_else(|| nonsense("list of accounts"))
    }

    /// An account's balance, which is all that the minimal API tells of it.
    pub(crate) fn balance(&self, key: &[u8; 32]) -> Result<(u64, Vec<Account>), Problem> {
        let params = json!([base58(key), {"commitment": PROCESSED}]);
        let reply: AtSlot<u64> = self.call("getBalance", params)?;
        let mut account = Account::default();
        account.lamports = reply.value;
        Ok((reply.context.slot, vec![account]))
    }
}

impl RawAccount {
    fn data(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(&self.data.0).ok()
    }

    /// Only a system account without data, or a nonce account, may pay fees.
    fn parse(&self) -> Option<Account> {
        let (data, mut account) = (self.data()?, Account::default());
        if self.owner == SYSTEM_PROGRAM {
            let nonce = data.strip_prefix(&CURRENT_AND_INITIALISED);
            if let Some((&[authority, value], _)) = nonce.map(<[u8]>::as_chunks)
                && data.len() == NONCE_SIZE
            {
                account.nonce = Some(NonceState { authority, value });
            }
        }
        if self.owner == SYSTEM_PROGRAM && (data.is_empty() || account.nonce.is_some()) {
            account.lamports = self.lamports;
        } else {
            account.is_unusable = true;
        }
        Some(account)
    }
}

pub(crate) fn base58(key: &[u8; 32]) -> String {
    bs58::encode(key).into_string()
}

fn from_base58(text: &str) -> Option<[u8; 32]> {
    bs58::decode(text).into_vec().ok()?.try_into().ok()
}

fn not_served(method: &str) -> Problem {
    Problem::new(Cause::Failing, format!("it does not serve {method}"))
}

fn nonsense(what: &str) -> Problem {
    Problem::new(Cause::Failing, format!("it gave a malformed {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_is_unusable_if_it_exists_and_may_not_pay() {
        let mock = sigverify_testkit::Node::start();
        mock.state().fund([2; 32], 5);
        mock.state().set_nonce([3; 32], [7; 32], [8; 32]);
        let mut long_nonce = mock.state().accounts[&[3; 32]].clone();
        long_nonce.2.resize(10 << 20, 0);
        let others = [([4; 32], ([9; 32], 5, vec![])), ([5; 32], long_nonce)];
        mock.state().accounts.extend(others);
        let node = Node::new(crate::Settings::new(mock.url()).unwrap().rpc);
        let (_, accounts) = node.accounts(&[1, 2, 3, 4, 5].map(|n| [n; 32])).unwrap();
        let unusable: Vec<_> = accounts.iter().map(|account| account.is_unusable).collect();
        assert_eq!(unusable, [false, false, false, true, true]);
        assert!(mock.state().bytes_sent < 1000);
    }
}
