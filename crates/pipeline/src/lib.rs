//! The packet pipeline of sigverifyd, without sockets or a clock.
//!
//! ```text
//!  Intake                                                       Worker            Outlet
//!  rules → parse → chain rules → repeats → fair queue ─batches→ verify ─parcels→ fair queue → Transport
//! ```
//!
//! An [`Intake`], a [`Worker`] and an [`Outlet`] are each driven by one thread, through calls that
//! never block, so one thread may drive several. They share no lock, and allocate only when they
//! are made, when the [`Policy`] changes, or to order a backlog of mixed priorities. The same
//! scheduler decides who is served in every queue, and [`Intake::stream_credit`] slows each QUIC
//! sender to the rate at which it is served.
//!
//! Every packet given to an intake ends in exactly one [`Outcome`].

#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod activity;
mod arrival;
mod backlog;
mod batch;
mod buffer;
mod chain_filter;
mod charger;
mod config;
mod copy;
mod counters;
mod credit;
mod destination;
mod doubtful_rate;
mod established;
mod handoff;
mod histogram;
mod intake;
mod intake_queue;
mod listeners;
mod memory;
mod outcome;
mod outlet;
mod packet;
mod parking;
mod pipeline;
mod policy;
mod pool;
mod range_map;
mod rejection;
mod repeats;
mod router;
mod rules;
mod senders;
mod settlement;
mod shared;
mod worker;

pub use activity::{Activity, Ledger, SenderStats, SignatureRecord, Verdict};
pub use arrival::{Arrival, Identity};
pub use config::Config;
pub use counters::{Count, Gauge, Key, Of, SenderClass, Snapshot, Stage};
pub use credit::Connection;
pub use destination::{Destination, DestinationCounters, DestinationFigures};
pub use histogram::Latencies;
pub use intake::Intake;
pub use listeners::Listeners;
pub use outcome::{ChainAction, Outcome, RefusalReason, ShedReason};
pub use outlet::{Outlet, Transport};
pub use pipeline::{Control, Pipeline};
pub use policy::{Policy, Route};
pub use rejection::{RejectObserver, Rejection};
pub use rules::{SourceRules, Treatment};
pub use sigverify_base::{Clock, Nanos, SourceAddress};
pub use worker::{Verify, Worker};
