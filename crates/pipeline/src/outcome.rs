//! How a packet can end, and why.

use sigverify_base::labelled;
use sigverify_chain::Reason;
use sigverify_transaction::Malformed;

labelled! {
    /// How a packet ended.
    Outcome {
        /// Sent to at least one destination.
        Forwarded = "forwarded",
        /// Not a transaction.
        Malformed = "malformed",
        /// A copy of a recent packet.
        Duplicate = "duplicate",
        /// At least one signature failed.
        BadSignature = "bad_signature",
        /// Dropped by a source rule or a chain rule.
        Refused = "refused",
        /// Dropped unverified, for lack of capacity.
        Shed = "shed",
        /// Valid, but no destination sent it.
        SendFailed = "send_failed",
    }
}

labelled! {
    /// Why a source rule refused a packet. Chain rules have a [`Reason`] instead.
    RefusalReason {
        /// A rule refuses its address.
        Source = "source",
        /// Its sender was above the rate that a rule gives it.
        Rate = "rate",
    }
}

labelled! {
    /// Why a packet was shed.
    ShedReason {
        /// The pool was full.
        QueueFull = "queue_full",
        /// It had waited too long.
        Expired = "expired",
    }
}

labelled! {
    /// What became of a transaction that failed a chain rule.
    ChainAction {
        /// Its outcome is [`Outcome::Refused`].
        Refused = "refused",
        /// It went on only because of [`Policy::forward_invalid`](crate::Policy::forward_invalid).
        WouldRefuse = "would_refuse",
        /// It went on within the doubtful rate.
        Passed = "passed",
        /// It went on because its doubt was only that something is unknown.
        Cleared = "cleared",
    }
}

/// Why an intake or a worker does not pass a packet on.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    Malformed(Malformed),
    Repeat,
    BadSignature,
    Source(RefusalReason),
    Chain(Reason),
    Shed(ShedReason),
}

impl Cause {
    pub(crate) fn outcome(self) -> Outcome {
        match self {
            Self::Malformed(_) => Outcome::Malformed,
            Self::Repeat => Outcome::Duplicate,
            Self::BadSignature => Outcome::BadSignature,
            Self::Source(_) | Self::Chain(_) => Outcome::Refused,
            Self::Shed(_) => Outcome::Shed,
        }
    }
}
