//! Asking a running daemon or validator how it is, for the commands that do.

pub(crate) mod admin;
pub(crate) mod flags;
pub(crate) mod node;
pub(crate) mod ports;
pub(crate) mod scraper;
