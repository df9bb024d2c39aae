//! Stakes from `getVoteAccounts`.

use std::fmt;

use anyhow::{bail, ensure};
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;

use crate::{Lamports, Rpc, parse_key};

const VOTE_ACCOUNTS: &str = "getVoteAccounts";

/// Mainnet has a few thousand staked nodes at most. This many take under 3 MiB.
const MAX_NODES: usize = 50_000;

#[derive(Deserialize)]
struct Accounts {
    current: AccountList,
    #[serde(default)]
    delinquent: AccountList,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Account {
    node_pubkey: String,
    activated_stake: u64,
}

/// A list of vote accounts, added up by node as it arrives, so that it is never held whole.
#[derive(Default)]
struct AccountList {
    stakes: Lamports,
    /// The reason to refuse the reply. It is not raised as a serde error, because those may quote
    /// the reply and so are never shown.
    problem: Option<&'static str>,
}

impl AccountList {
    fn add(&mut self, node: [u8; 32], stake: u64) {
        if stake == 0 {
            return;
        }
        if self.stakes.len() == MAX_NODES && !self.stakes.contains_key(&node) {
            self.problem = Some("the reply lists more staked nodes than any cluster has");
            return;
        }
        let total = self.stakes.entry(node).or_default();
        *total = total.saturating_add(stake);
    }
}

impl<'de> Deserialize<'de> for AccountList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for AccountList {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of vote accounts")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut accounts: A) -> Result<Self, A::Error> {
        while let Some(account) = accounts.next_element::<Account>()? {
            match parse_key(&account.node_pubkey) {
                Some(node) => self.add(node, account.activated_stake),
                None => self.problem = Some("the reply has a malformed key"),
            }
        }
        Ok(self)
    }
}

impl Rpc {
    /// Each node's activated stake, over all its vote accounts. A reply
    /// without any stake is an error.
    pub fn fetch(&self) -> anyhow::Result<Lamports> {
        add_up(self.call(VOTE_ACCOUNTS, json!([]))?)
    }
}

fn add_up(accounts: Accounts) -> anyhow::Result<Lamports> {
    let Accounts {
        current: mut all,
        delinquent,
    } = accounts;
    for (node, stake) in delinquent.stakes {
        all.add(node, stake);
    }
    if let Some(problem) = all.problem.or(delinquent.problem) {
        bail!(problem);
    }
    ensure!(!all.stakes.is_empty(), "the reply lists no stake");
    Ok(all.stakes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rpc::result_of;

    fn parse(body: &[u8]) -> anyhow::Result<Lamports> {
        add_up(result_of(VOTE_ACCOUNTS, body)?)
    }

    #[test]
    fn a_nodes_vote_accounts_add_up_whether_current_or_delinquent() {
        let account = |node: u8, stake: u64| {
            let node = bs58::encode([node; 32]).into_string();
            json!({"nodePubkey": node, "activatedStake": stake, "commission": 5})
        };
        let reply = json!({"result": {
            "current": [account(1, 10), account(2, 20), account(1, 1), account(3, 0)],
            "delinquent": [account(2, 2)],
        }});
        let expected = Lamports::from([([1; 32], 11), ([2; 32], 22)]);
        assert_eq!(parse(reply.to_string().as_bytes()).unwrap(), expected);
    }

    #[test]
    fn the_number_of_nodes_is_bounded() {
        let mut list = AccountList::default();
        for number in 0..=MAX_NODES {
            assert_eq!(list.problem, None);
            let mut node = [0; 32];
            node[..8].copy_from_slice(&(number as u64).to_le_bytes());
            list.add(node, 1);
        }
        assert!(list.problem.is_some() && list.stakes.len() == MAX_NODES);
    }

    #[test]
    fn a_bad_reply_is_an_error_that_does_not_quote_it() {
        for reply in [
            "",
            "<html>SECRET",
            r#"{"result": "SECRET"}"#,
            r#"{"error": {"code": -32000, "message": "bad key SECRET"}}"#,
            r#"{"result": {"current": [], "delinquent": []}}"#,
            r#"{"result": {"current": [{"nodePubkey": "SECRET", "activatedStake": 1}]}}"#,
        ] {
            let error = format!("{:#}", parse(reply.as_bytes()).unwrap_err());
            assert!(!error.contains("SECRET"), "{error}");
        }
    }
}
