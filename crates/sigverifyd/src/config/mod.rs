//! What the user asks for, in the configuration file and on the command line.

pub mod count;
pub mod options;
pub mod url;
