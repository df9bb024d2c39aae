//! JSON-RPC over HTTP or HTTPS, and `getVoteAccounts` in particular.
//!
//! Providers put tokens in any part of a URL, and servers may echo them. So no
//! error here quotes the URL or the reply.

use std::fmt;
use std::io::{BufReader, Read};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use ureq::http::{StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Error};

use crate::{Lamports, parse_key};

const VOTE_ACCOUNTS: &str = "getVoteAccounts";

const METHOD_NOT_FOUND: i64 = -32601;
const NODE_UNHEALTHY: i64 = -32005;

/// Mainnet's lists of vote accounts and of nodes take a few MiB at most.
const MAX_REPLY: u64 = 16 << 20;

/// Mainnet has a few thousand staked nodes at most. This many take under 3 MiB.
const MAX_NODES: usize = 50_000;

#[derive(Deserialize)]
struct Reply<T> {
    result: Option<T>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
struct Failure {
    code: i64,
}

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
    /// The reason to refuse the reply. A serde error could not be shown, as it may quote it.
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

/// An error of [`Rpc::call`] that a caller may want to tell from the rest, by downcasting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The endpoint does not serve this method.
    NotServed(String),
    /// It wants fewer calls.
    RateLimited,
    /// The node says that it has fallen behind its cluster.
    Unhealthy,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotServed(method) => {
                write!(
                    f,
                    "JSON-RPC error {METHOD_NOT_FOUND}: it does not serve {method}"
                )
            }
            Self::RateLimited => write!(f, "HTTP status {}", StatusCode::TOO_MANY_REQUESTS),
            Self::Unhealthy => write!(f, "JSON-RPC error {NODE_UNHEALTHY}: the node is behind"),
        }
    }
}

impl std::error::Error for Refusal {}

/// A JSON-RPC endpoint.
#[derive(Clone)]
pub struct Rpc {
    uri: Uri,
    agent: Agent,
}

impl Rpc {
    /// Connects to nothing yet. HTTPS trusts the host's certificate authorities,
    /// or those in `SSL_CERT_FILE` or `SSL_CERT_DIR`.
    pub fn new(url: &str, timeout: Duration) -> anyhow::Result<Self> {
        Self::with_idle_connections(url, timeout, 0)
    }

    /// Like [`Self::new`], for frequent calls: it keeps up to `idle` connections open between them.
    pub fn with_idle_connections(
        url: &str,
        timeout: Duration,
        idle: usize,
    ) -> anyhow::Result<Self> {
        let uri = url.trim().parse::<Uri>().ok().filter(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri.host().is_some_and(|host| !host.is_empty())
        });
        let uri = uri.context("it must be an http:// or https:// URL")?;
        let mut roots = Vec::new();
        if uri.scheme_str() == Some("https") {
            let found = rustls_native_certs::load_native_certs().certs;
            roots.extend(
                found
                    .iter()
                    .map(|der| Certificate::from_der(der).to_owned()),
            );
            ensure!(
                !roots.is_empty(),
                "this host trusts no certificate authority; install ca-certificates, or set SSL_CERT_FILE"
            );
        }
        #[allow(deprecated, reason = "stakes are public, and ring builds anywhere")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&roots))
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(timeout))
            // The token goes to the host that was named, and to no other.
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(idle)
            .http_status_as_error(false);
        let agent = config.build().into();
        Ok(Self { uri, agent })
    }

    /// Each node's activated stake, over all its vote accounts. Blocks, for the
    /// timeout at most. A reply without any stake is an error.
    pub fn fetch(&self) -> anyhow::Result<Lamports> {
        add_up(self.call(VOTE_ACCOUNTS, json!([]))?)
    }

    /// The result of any method. Blocks, for the timeout at most. A null result is an error.
    pub fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> anyhow::Result<T> {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let mut request = self.agent.post(&self.uri).content_type("application/json");
        if let Some(credentials) = basic_credentials(&self.uri) {
            request = request.header("Authorization", format!("Basic {credentials}"));
        }
        let mut response = request.send(call.to_string()).map_err(describe)?;
        let status = response.status();
        ensure!(
            status != StatusCode::TOO_MANY_REQUESTS,
            Refusal::RateLimited
        );
        ensure!(status.is_success(), "HTTP status {status}");
        let body = response.body_mut().with_config().limit(MAX_REPLY);
        result_of(method, BufReader::new(body.reader()))
    }
}

/// The URL's user and password, as RFC 7617 sends them. ureq would not percent-decode them.
fn basic_credentials(uri: &Uri) -> Option<String> {
    let (user_info, _) = uri.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
    let joined = format!("{user}:{password}");
    Some(BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&joined))))
}

fn describe(error: Error) -> anyhow::Error {
    let tls_error = |error: &std::io::Error| error.get_ref()?.downcast_ref().cloned();
    match error {
        Error::Timeout(_) => anyhow!("no answer in time"),
        Error::HostNotFound => anyhow!("its host name has no address"),
        Error::BodyExceedsLimit(_) => anyhow!("the reply is over {} MiB", MAX_REPLY >> 20),
        Error::Io(error) => match tls_error(&error) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                anyhow!(
                    "its certificate is expired, for another name, or from an unknown authority"
                )
            }
            _ => error.into(),
        },
        _ => anyhow!("the exchange broke the rules of HTTP or TLS"),
    }
}

fn result_of<T: DeserializeOwned>(method: &str, body: impl Read) -> anyhow::Result<T> {
    let reply: Option<Reply<T>> = match serde_json::from_reader(body) {
        Err(error) if error.is_io() => return Err(describe(std::io::Error::from(error).into())),
        reply => reply.ok(),
    };
    match reply.map(|reply| (reply.result, reply.error)) {
        Some((_, Some(Failure { code }))) => match code {
            METHOD_NOT_FOUND => bail!(Refusal::NotServed(method.into())),
            NODE_UNHEALTHY => bail!(Refusal::Unhealthy),
            _ => bail!("JSON-RPC error {code}"),
        },
        Some((Some(result), None)) => Ok(result),
        _ => bail!("the reply is not a result of {method}"),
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
