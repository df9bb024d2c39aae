//! The text of the configuration file, as the TOML parser takes it.

use std::path::Path;

use anyhow::ensure;
use sigverify_files::{plain_spacing, read_text};

/// Settings copied from a web page have no-break spaces, which TOML allows only in strings and
/// comments. Between tokens they become plain spaces. A string stays exactly as it was written.
pub(super) fn read(path: &Path) -> anyhow::Result<String> {
    let written = read_text(path)?;
    let plain = plain_spacing(&written);
    let mut text = String::new();
    for token in toml_parser::Source::new(&plain).lex() {
        let span = token.span().start()..token.span().end();
        if token.kind().encoding().is_none() {
            text += &plain[span];
            continue;
        }
        let string = &written[span];
        ensure!(
            !string.contains(char::REPLACEMENT_CHARACTER),
            "line {}: a string is not valid UTF-8; save the file as UTF-8",
            1 + text.matches('\n').count()
        );
        text += string;
    }
    Ok(text)
}
