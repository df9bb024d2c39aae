//! From what the user wrote to what the daemon runs, in three steps:
//!
//! 1. The file and the [`Flags`] are parsed into a [`Config`].
//! 2. [`Config::validate`] checks it without looking at the host, and gives [`Settings`].
//! 3. [`Settings::resolve`] looks up names, reads files and probes the host, and gives a [`Plan`].
//!
//! No step logs or starts anything, so `run`, `check` and a reload share them.

mod agave;
pub(crate) mod capture_file;
mod chain;
mod changes;
mod choices;
pub(crate) mod count;
mod file;
mod flags;
mod host;
mod hot_keys;
mod limits;
pub(crate) mod options;
mod public_key;
mod rate_limit;
mod rejects;
mod resolve;
mod routes;
mod secret;
mod sources;
pub(crate) mod stakes;
mod table;
mod toml_text;
pub(crate) mod url;
mod validate;
mod warnings;

pub(crate) use agave::AgaveVersion;
pub(crate) use choices::{IoChoice, LogFormat, LogLevel};
pub(crate) use file::{Config, Cores, HotKeys, Log, size};
pub(crate) use flags::Flags;
pub(crate) use host::{Host, open_files};
pub(crate) use public_key::PublicKey;
pub(crate) use rate_limit::RateLimit;
pub(crate) use rejects::RejectSettings;
pub(crate) use resolve::{Plan, Problem, Reloadable, Topic};
pub(crate) use secret::{HIDDEN, find_url};
pub(crate) use validate::Settings;
