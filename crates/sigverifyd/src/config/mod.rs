//! From what the user wrote to what the daemon runs, in three steps:
//!
//! 1. The file and the [`Flags`] are parsed into a [`Config`].
//! 2. [`Config::validate`] checks it without looking at the host, and gives [`Settings`].
//! 3. [`Settings::resolve`] looks up names, reads files and probes the host, and gives a [`Plan`].
//!
//! No step logs or starts anything, so `run`, `check` and a reload share them.

mod agave;
pub mod capture_file;
mod chain;
mod changes;
mod choices;
pub mod count;
mod file;
mod flags;
mod host;
mod hot_keys;
mod limits;
pub mod options;
mod public_key;
mod ranges;
mod rate_limit;
mod rejects;
mod resolve;
mod routes;
mod secret;
mod sources;
pub mod stakes;
pub mod url;
mod validate;
mod warnings;

pub use agave::AgaveVersion;
pub use choices::{IoChoice, LogFormat, LogLevel};
pub use file::{Config, HotKeys, Log, size};
pub use flags::Flags;
pub use host::{Host, open_files};
pub use public_key::PublicKey;
pub use rate_limit::RateLimit;
pub use rejects::RejectSettings;
pub use resolve::{Plan, Problem, Reloadable, Topic};
pub use secret::{HIDDEN, find_url};
pub use validate::Settings;
