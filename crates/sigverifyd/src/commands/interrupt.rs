//! Letting SIGINT and SIGTERM end a command with its summary.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Whether the user has asked the command to stop.
#[derive(Clone)]
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// The longest that a command should sleep between two calls of `is_raised`.
    pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(100);

    /// Catches the first signal. A second one ends the process at once, in case
    /// it is stuck on a pipe.
    pub(crate) fn catch() -> anyhow::Result<Self> {
        Self::catch_these(&[SIGINT, SIGTERM])
    }

    pub(crate) fn catch_these(signals: &[i32]) -> anyhow::Result<Self> {
        let raised = Arc::default();
        for &signal in signals {
            flag::register_conditional_default(signal, Arc::clone(&raised))
                .and_then(|_| flag::register(signal, Arc::clone(&raised)))
                .context("cannot catch signals")?;
        }
        Ok(Self(raised))
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
