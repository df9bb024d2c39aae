//! A progress line on standard error, if that is a terminal.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// Work that ends sooner shows nothing.
const DELAY: Duration = Duration::from_millis(300);

/// Clears its line when dropped.
pub(crate) struct Progress {
    bar: ProgressBar,
    visible_from: Instant,
}

impl Progress {
    /// Counts bytes of input.
    pub(crate) fn bytes(total: Option<u64>) -> Self {
        Self::new(total, "{bytes}", "{total_bytes}")
    }

    /// Counts packets.
    pub(crate) fn packets(total: Option<u64>) -> Self {
        Self::new(total, "{human_pos}", "{human_len} packets")
    }

    fn new(total: Option<u64>, done: &str, all: &str) -> Self {
        let template = match total {
            Some(_) => format!("{{bar:30}} {done} of {all}, {{eta}} left  {{wide_msg}}"),
            None => format!("{{spinner}} {done} in {{elapsed}}  {{wide_msg}}"),
        };
        let style = ProgressStyle::with_template(&template).expect("the template is valid");
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::stderr());
        Self {
            bar: bar.with_style(style).with_finish(ProgressFinish::AndClear),
            visible_from: Instant::now() + DELAY,
        }
    }

    pub(crate) fn set(&self, position: u64) {
        if Instant::now() >= self.visible_from {
            self.bar.set_position(position);
        }
    }

    pub(crate) fn message(&self, message: String) {
        if Instant::now() >= self.visible_from {
            self.bar.set_message(message);
        }
    }
}
