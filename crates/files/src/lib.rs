//! Reading text files, and replacing them safely.
#![forbid(unsafe_code)]

pub mod hot_keys;
mod replace;
mod text;

pub use replace::replace;
pub use text::{bare_value, decode, is_space, plain_spacing, printable, read_text};
