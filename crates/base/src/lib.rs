//! What the pipeline and the transports both use, so that neither depends on the other.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod account;
mod address;
mod counter;
mod rate;
mod scheduler;
mod send_status;
mod time;

pub use account::Account;
pub use address::SourceAddress;
pub use counter::{Counter, Metric};
pub use rate::{Rate, RateLimiter};
pub use scheduler::{Backing, Rank, Scheduler, Source};
pub use send_status::SendStatus;
pub use time::{Clock, Nanos, SECOND, nanos};
