//! The releases of Agave, as far as they treat senders differently.

use std::fmt;
use std::num::NonZeroU32;

use anyhow::Context;
use serde::Deserialize;
use serde_json::json;
use sigverify_stakes::Rpc;

/// The major and the minor number of a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AgaveVersion(u32, u32);

impl AgaveVersion {
    /// This version stands in for a version that is not known, since its limits are the lowest.
    pub(crate) const OLDEST_KNOWN: Self = Self(4, 2);
    pub(crate) const NEWEST_KNOWN: Self = Self(4, 4);

    /// Reads the start of a version such as `4.5.0-alpha.4`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split('.').map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??))
    }

    /// The version of the node that serves `rpc`.
    pub(crate) fn fetch(rpc: &Rpc) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(rename = "solana-core")]
            version: String,
        }

        let reply: Reply = rpc.call("getVersion", json!([]))?;
        Self::parse(&reply.version).context("the reply to getVersion has a malformed version")
    }

    /// The transactions a second that this version takes from each unstaked address.
    pub(crate) fn unstaked_rate(self) -> NonZeroU32 {
        let rate = if self < Self(4, 4) { 200 } else { 400 };
        NonZeroU32::new(rate).expect("neither rate is zero")
    }

    /// Its default for `--tpu-max-unstaked-connections`.
    pub(crate) fn unstaked_connections(self) -> u32 {
        if self < Self(4, 4) { 2000 } else { 3000 }
    }
}

impl fmt::Display for AgaveVersion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
