//! Sending transactions to one TPU.

mod address_check;
mod demand;
mod options;
mod packer;
mod padding;
mod pool;
mod send_queue;
mod session;
mod status;
mod throttle;

pub use options::ClientOptions;
pub use pool::Pool;
pub use status::{ClientStats, PoolStatus};
