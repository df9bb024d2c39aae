//! JSON-RPC over HTTP or HTTPS, within a provider's limits.
//!
//! Providers put tokens in any part of a URL, and servers may echo them. So no
//! error here quotes the URL or the reply.

use std::io::{BufReader, ErrorKind, Read};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use ureq::http::{Response, StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body, Error};

use crate::limits::Limits;
use crate::lock;

const METHOD_NOT_FOUND: i64 = -32601;
const NODE_UNHEALTHY: i64 = -32005;

/// Some providers report their rate limit with one of these codes, inside HTTP status 200.
const RATE_LIMITED: [i64; 2] = [429, -32429];

/// Mainnet's lists of vote accounts and of nodes take a few MiB at most.
const MAX_REPLY: u64 = 16 << 20;

#[derive(Deserialize)]
struct Reply<T> {
    result: Option<T>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
struct Failure {
    code: i64,
}

/// An error of [`Rpc::call`] that a caller may want to tell from the rest, by downcasting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The endpoint does not know this method, or bars it.
    NotServed(String),
    /// It wants fewer calls, or did so a moment ago.
    RateLimited,
    /// The node says that it has fallen behind its cluster.
    Unhealthy,
    /// It has another objection to the request.
    Other(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotServed(text) | Self::Other(text) => f.write_str(text),
            Self::RateLimited => f.write_str("it asks for fewer calls (429 or Retry-After)"),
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
    limits: Arc<Mutex<Limits>>,
    patience: Duration,
}

impl Rpc {
    /// How long a command that runs once should wait for a rate limit to lift.
    pub const COMMAND_PATIENCE: Duration = Duration::from_secs(120);

    /// Connects to nothing yet. HTTPS trusts the host's certificate authorities,
    /// or those in `SSL_CERT_FILE` or `SSL_CERT_DIR`.
    pub fn new(url: &str, timeout: Duration) -> anyhow::Result<Self> {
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
            // The URL may hold a token, which must reach no proxy and no other host.
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false);
        Ok(Self {
            limits: Limits::of(&uri),
            uri,
            agent: config.build().into(),
            patience: Duration::ZERO,
        })
    }

    /// Lets each call wait up to this long for a rate limit to lift. Without this, a call that is
    /// rate-limited fails at once.
    pub fn patient(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// The result of any method that only reads. A null result is an error.
    pub fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> anyhow::Result<T> {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let (call, start) = (call.to_string(), Instant::now());
        loop {
            let wait = lock(&self.limits).wait(Instant::now());
            if let Some(wait) = wait {
                ensure!(start.elapsed() + wait < self.patience, Refusal::RateLimited);
                thread::sleep(wait);
                continue;
            }
            let mut response = self.post(&call).map_err(describe)?;
            let result = read(method, &mut response);
            let retry_after = response.headers().get("retry-after");
            let retry_after = retry_after.and_then(|value| value.to_str().ok());
            let is_limited = refusal(&result) == Some(&Refusal::RateLimited);
            if result.is_ok() {
                lock(&self.limits).note_answer();
            } else if is_limited || retry_after.is_some() {
                lock(&self.limits).back_off(retry_after, Instant::now());
                continue;
            }
            return result;
        }
    }

    /// The most keys for one [`Self::accounts`], as far as the endpoint has shown.
    pub fn max_keys(&self) -> usize {
        lock(&self.limits).max_keys(Instant::now())
    }

    /// The result of `getMultipleAccounts`. A refusal lowers [`Self::max_keys`].
    pub fn accounts<T: DeserializeOwned>(
        &self,
        keys: &[[u8; 32]],
        options: Value,
    ) -> anyhow::Result<T> {
        let names: Vec<_> = keys
            .iter()
            .map(|key| bs58::encode(key).into_string())
            .collect();
        let result = self.call("getMultipleAccounts", json!([names, options]));
        if result.is_ok() {
            lock(&self.limits).note_keys_taken(keys.len());
        } else if let Some(Refusal::NotServed(_) | Refusal::Other(_)) = refusal(&result)
            && keys.len() > 1
        {
            lock(&self.limits).note_keys_refused(keys.len(), Instant::now());
        }
        result
    }

    /// A server may close a kept connection just as we send, so a request that fails in that way is
    /// tried once more.
    fn post(&self, call: &str) -> Result<Response<Body>, Error> {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        let request = || {
            let request = self.agent.post(&self.uri).content_type("application/json");
            match basic_credentials(&self.uri) {
                Some(user) => request.header("Authorization", format!("Basic {user}")),
                None => request,
            }
        };
        let closed = [
            BrokenPipe,
            ConnectionAborted,
            ConnectionReset,
            UnexpectedEof,
        ];
        match request().send(call) {
            Err(Error::Io(error)) if closed.contains(&error.kind()) => {
                // The other kept connections have probably been closed too, so the retry uses a new
                // one.
                let on_a_new_connection = request().config().max_idle_age(Duration::ZERO);
                on_a_new_connection.build().send(call)
            }
            result => result,
        }
    }
}

fn refusal<T>(result: &anyhow::Result<T>) -> Option<&Refusal> {
    result.as_ref().err()?.downcast_ref()
}

fn read<T: DeserializeOwned>(method: &str, response: &mut Response<Body>) -> anyhow::Result<T> {
    let status = response.status();
    let text = || format!("HTTP status {status}");
    match status {
        StatusCode::TOO_MANY_REQUESTS => bail!(Refusal::RateLimited),
        StatusCode::FORBIDDEN => bail!(not_served(text(), method)),
        _ if status.is_client_error() => bail!(Refusal::Other(text())),
        _ => ensure!(status.is_success(), text()),
    }
    let body = response.body_mut().with_config().limit(MAX_REPLY);
    result_of(method, BufReader::new(body.reader()))
}

fn not_served(sign: String, method: &str) -> Refusal {
    Refusal::NotServed(format!("{sign}: it does not serve {method}"))
}

/// The URL's user and password, as RFC 7617 sends them. ureq would not percent-decode them.
fn basic_credentials(uri: &Uri) -> Option<String> {
    let (user_info, _) = uri.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
    let joined = format!("{user}:{password}");
    Some(BASE64_STANDARD.encode(percent_decode_str(&joined).collect::<Vec<_>>()))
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

pub(crate) fn result_of<T: DeserializeOwned>(method: &str, body: impl Read) -> anyhow::Result<T> {
    let reply: Option<Reply<T>> = match serde_json::from_reader(body) {
        Err(error) if error.is_io() => return Err(describe(std::io::Error::from(error).into())),
        reply => reply.ok(),
    };
    match reply.map(|reply| (reply.result, reply.error)) {
        Some((_, Some(Failure { code }))) => match code {
            METHOD_NOT_FOUND => bail!(not_served(format!("JSON-RPC error {code}"), method)),
            NODE_UNHEALTHY => bail!(Refusal::Unhealthy),
            _ if RATE_LIMITED.contains(&code) => bail!(Refusal::RateLimited),
            _ => bail!(Refusal::Other(format!("JSON-RPC error {code}"))),
        },
        Some((Some(result), None)) => Ok(result),
        _ => bail!("the reply is not a result of {method}"),
    }
}
