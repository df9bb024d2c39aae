//! Puts `sigverify-ed25519` inside the verify stage of Agave's TPU.
//!
//! Agave's worker takes one batch a turn, and its QUIC server makes batches of
//! one packet, so a verifier in that place would never fill its lanes. The
//! patches in `deploy/agave` therefore wrap the three steps of the worker's
//! turn in closures, which make a [`Stage`]. This crate calls the first step
//! for each batch that is waiting, verifies them together, and calls the last
//! step for each. Repeats, the priority floor and the counters thus remain
//! Agave's own code, and batches leave in the shape in which they came.
//!
//! It depends on none of Agave's crates, so it is the same for every version.

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod sample;
mod settings;
#[cfg(test)]
mod tests;
mod turn;
mod worker;

pub use worker::Worker;

/// Agave's default log filter hides the crates whose names it doesn't know.
const LOG_TARGET: &str = "solana_core::sigverify";

/// Agave's code for a batch of packets, `B`.
pub struct Stage<'a, B> {
    /// Counts a batch, and discards repeats and packets below the priority
    /// floor. It leaves the batch in its second argument, unless that is
    /// dropped whole. False tells the worker to stop.
    pub admit: &'a dyn Fn(B, &mut Option<B>) -> bool,
    /// Agave's verifier. It also returns the microseconds that it took.
    pub verify: &'a dyn Fn(B) -> (B, u64),
    /// Counts a verified batch and that time, and passes the batch on. False
    /// tells the worker to stop.
    pub send: &'a dyn Fn(B, u64) -> bool,
    /// The number of packets in a batch.
    pub len: fn(&B) -> usize,
    /// A packet's bytes, or `None` if it is discarded or unreadable.
    pub data: fn(&B, usize) -> Option<&[u8]>,
    /// Marks a packet as discarded.
    pub discard: fn(&mut B, usize),
    /// Whether the cluster accepts v1 transactions.
    pub accepts_v1: bool,
}

/// The channel of ordinary transactions, as one worker sees it.
pub struct Backlog<'a, B> {
    /// The worker whose turn it is.
    pub worker: &'a Worker,
    /// Takes a batch if one is waiting. It must not block.
    pub take: &'a dyn Fn() -> Option<B>,
    /// Whether the workers' other channels hold votes.
    pub votes_are_waiting: bool,
}

impl<B> Stage<'_, B> {
    /// Runs a worker's turn, which begins with `batch`. Votes come without a
    /// `backlog`, and stay on Agave's code. False tells the worker to stop.
    pub fn run(&self, batch: B, backlog: Option<Backlog<'_, B>>) -> bool {
        if let Some(backlog) = backlog
            && let Some(mut state) = backlog.worker.state()
        {
            return turn::run(self, &mut state, batch, &backlog);
        }
        let mut admitted = None;
        (self.admit)(batch, &mut admitted)
            && admitted.is_none_or(|batch| {
                let (batch, micros) = (self.verify)(batch);
                (self.send)(batch, micros)
            })
    }
}
