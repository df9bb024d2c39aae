//! Asking a running daemon or validator how it is, for the commands that do.

pub mod admin;
pub mod flags;
pub mod node;
pub mod ports;
pub mod scraper;
