//! Keeping an RPC URL, which may hold a token, out of everything that is printed.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

pub(crate) const HIDDEN: &str = "(hidden)";

#[derive(Clone, PartialEq, Deserialize)]
#[serde(transparent)]
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(HIDDEN)
    }
}

/// The rest of `line`, from where a web address begins.
pub(crate) fn find_url(line: &str) -> Option<&str> {
    let lowercase = line.to_ascii_lowercase();
    let starts = ["http:", "https:", "ws:/", "wss:/"].map(|scheme| lowercase.find(scheme));
    Some(&line[starts.into_iter().flatten().min()?..])
}

/// Cuts each line off where a web address begins, for errors that quote the file.
pub(crate) fn hide_urls(text: &str) -> String {
    let hide = |line: &str| match find_url(line) {
        Some(url) => line.replace(url, HIDDEN),
        None => line.to_owned(),
    };
    text.lines().map(hide).collect::<Vec<_>>().join("\n")
}
