//! What the pipeline and the transports both use, so that neither depends on the other.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod account;
mod address;
mod counter;
mod labelled;
mod limits;
mod rate;
mod scheduler;
mod send_status;
mod table;
mod time;

pub use account::{Account, Slot};
pub use address::SourceAddress;
pub use counter::{Counter, Metric};
pub use limits::Limits;
pub use rate::{Rate, RateLimiter};
pub use scheduler::{Backing, Rank, Scheduler, Source};
pub use send_status::SendStatus;
pub use table::{Table, Word};
pub use time::{Clock, Nanos, SECOND, nanos};
