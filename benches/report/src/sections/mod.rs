//! The generated blocks of the docs. Each is `None` if the results lack what it shows.

mod chain;
mod daemon;
mod inside_agave;
mod model;
mod overview;
mod quic;
mod schemes;
mod sweeps;
mod verifier;
mod xdp;

use crate::draw::Plot;
use crate::results::Results;

/// What a link carries beside a datagram's payload: the UDP and IPv4 headers, and Ethernet with
/// its preamble and gap.
const FRAMING_BYTES: f64 = 8.0 + 20.0 + 38.0;

type Generate = fn(&Results) -> Option<Section>;

/// By the name in their markers, which is also that of their image.
pub const SECTIONS: &[(&str, Generate)] = &[
    ("headline", overview::headline),
    ("machine", overview::machine),
    ("eclipse", overview::eclipse),
    ("verifier-simd", verifier::simd),
    ("verifier-peers", verifier::peers),
    ("verifier-builds", verifier::builds),
    ("phases", verifier::phases),
    ("single", verifier::single),
    ("one-call", verifier::one_call),
    ("large-batches", sweeps::large_batches),
    ("lanes", sweeps::lanes),
    ("batch-latency", sweeps::latency),
    ("message-size", sweeps::message_size),
    ("threads", sweeps::threads),
    ("sustained", sweeps::sustained),
    ("table-size", sweeps::table_size),
    ("hot-keys", sweeps::hot_keys),
    ("schemes", schemes::table),
    ("udp-throughput", daemon::throughput),
    ("signatures", daemon::signatures),
    ("chain", chain::rules),
    ("udp-latency", daemon::latency),
    ("offered-load", daemon::offered_load),
    ("stages", daemon::stages),
    ("soak", daemon::soak),
    ("xdp", xdp::costs),
    ("xdp-model", model::from_cpu_time),
    ("quic", quic::table),
    ("quic-through", quic::through),
    ("inside-agave", inside_agave::table),
];

pub struct Section {
    pub plot: Option<Plot>,
    /// Markdown, which follows the plot.
    pub text: Option<String>,
}

impl Section {
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            plot: None,
            text: Some(text.into()),
        }
    }

    fn plot(plot: Plot) -> Self {
        Self {
            plot: Some(plot),
            text: None,
        }
    }

    fn and(self, text: Option<String>) -> Self {
        Self { text, ..self }
    }
}
