//! The settings that are one of a few words.

use clap::ValueEnum;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use sigverify_pipeline::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum IoChoice {
    /// io_uring where it works, otherwise recvmmsg.
    Auto,
    /// io_uring.
    Uring,
    /// recvmmsg.
    Mmsg,
    /// AF_XDP, ahead of the kernel's network stack and firewall; needs privileges.
    Xdp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RejectKind {
    Malformed,
    BadSignature,
    Duplicate,
    Refused,
    Shed,
}

impl From<RejectKind> for Outcome {
    fn from(kind: RejectKind) -> Self {
        match kind {
            RejectKind::Malformed => Self::Malformed,
            RejectKind::BadSignature => Self::BadSignature,
            RejectKind::Duplicate => Self::Duplicate,
            RejectKind::Refused => Self::Refused,
            RejectKind::Shed => Self::Shed,
        }
    }
}

/// Reads a word, or a list of words, as flags are read: in any case.
pub(crate) fn in_any_case<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<T, D::Error> {
    let lowercase = Value::deserialize(from)?.to_string().to_ascii_lowercase();
    lowercase
        .parse::<Value>()
        .and_then(T::deserialize)
        .map_err(Error::custom)
}
