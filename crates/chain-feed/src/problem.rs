//! What is wrong with a node.

use std::fmt;

use sigverify_stakes::Refusal;

/// The kind of a [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A call failed, or its reply made no sense.
    Failing,
    /// The endpoint wants fewer calls.
    RateLimited,
    /// The node's slot has stopped advancing, or a reply is from an earlier slot.
    Stale,
    /// The node is behind its cluster.
    Lagging,
    /// The node has another genesis hash.
    OtherCluster,
}

impl Cause {
    /// Every cause.
    pub const ALL: &[Self] = &[
        Self::Failing,
        Self::RateLimited,
        Self::Stale,
        Self::Lagging,
        Self::OtherCluster,
    ];

    /// Its name in metrics and logs.
    pub fn label(self) -> &'static str {
        match self {
            Self::Failing => "failing",
            Self::RateLimited => "rate_limited",
            Self::Stale => "stale",
            Self::Lagging => "lagging",
            Self::OtherCluster => "other_cluster",
        }
    }
}

/// What a poll or a look-up found wrong with the node. Its text quotes neither the URL nor a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    cause: Cause,
    text: String,
}

impl Problem {
    pub(crate) fn new(cause: Cause, text: impl Into<String>) -> Self {
        let text = text.into();
        Self { cause, text }
    }

    pub(crate) fn of_call(method: &str, error: &anyhow::Error) -> Self {
        let cause = match error.downcast_ref() {
            Some(Refusal::RateLimited) => Cause::RateLimited,
            Some(Refusal::Unhealthy) => Cause::Lagging,
            _ => Cause::Failing,
        };
        Self::new(cause, format!("{method}: {error:#}"))
    }

    /// Its kind.
    pub fn cause(&self) -> Cause {
        self.cause
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Problem {}
