//! The one place where bytes become text, what counts as a space in text that people paste, and
//! what is safe to print.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Room for the longest file that is read whole, a list of over a million hot keys.
const MAX_FILE: usize = 64 << 20;

/// Turns `bytes` into valid UTF-8. They are UTF-8, unless a byte-order mark says UTF-16.
/// An invalid sequence becomes U+FFFD, so that one in a comment does no harm.
pub fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .strip_bom(true)
        .build_with_buffer(bytes, vec![0; 64 << 10])
        .expect("the buffer holds a character")
}

/// Reads a whole file through [`decode`]. The error does not name the path.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    let mut file = File::open(path)?.take(MAX_FILE as u64 + 1);
    decode(&mut file).read_to_string(&mut text)?;
    let problem = if text.contains('\0') {
        "not text, or UTF-16 without a byte-order mark; save it as UTF-8".into()
    } else if file.limit() == 0 {
        format!("larger than {} MiB; is it the right file?", MAX_FILE >> 20)
    } else {
        return Ok(text);
    };
    Err(io::Error::new(ErrorKind::InvalidData, problem))
}

/// Whether `c` shows nothing. Besides white space, that covers zero-width characters, the
/// byte-order mark that `cat` leaves between two files, and the end-of-file mark of DOS.
pub fn is_space(c: char) -> bool {
    c.is_whitespace()
        || matches!(
            c,
            '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' | '\x1a'
        )
}

/// `text` with only the spaces and line ends that TOML and YAML know. Every other character keeps
/// its byte offset, so a caller can take quoted strings from the original.
pub fn plain_spacing(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for (offset, c) in text.char_indices() {
        match c {
            '\r' if !text[offset..].starts_with("\r\n") => plain.push('\n'),
            '\r' | '\n' | '\t' => plain.push(c),
            _ if is_space(c) => plain.push_str(&"   "[..c.len_utf8()]),
            _ => plain.push(c),
        }
    }
    plain
}

/// The value on a line of a list, without a comment, or the spaces, quotes and separators around it.
pub fn bare_value(line: &str) -> &str {
    // The language after a Markdown fence would pass for a short value.
    if line.len() < 20 && line.trim_start().starts_with("```") {
        return "";
    }
    let value = &line[..memchr::memchr(b'#', line.as_bytes()).unwrap_or(line.len())];
    let value = value.trim_matches(|c| {
        is_space(c) || matches!(c, '"' | '\'' | '`' | '“' | '”' | '‘' | '’' | ',' | ';')
    });
    // Python prints bytes as b'...'.
    value.strip_prefix("b'").unwrap_or(value)
}

/// Text from outside, with whatever could steer a terminal written as an escape.
pub fn printable(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> io::Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        read_text(file.path())
    }

    #[test]
    fn a_byte_order_mark_is_honoured_and_nothing_else_changes() {
        let text = "a\u{a0}=\t\"é\u{200b}\"\r\n\r# 😀\n";
        let marked = format!("\u{feff}{text}");
        for form in [
            text.as_bytes().to_vec(),
            marked.as_bytes().to_vec(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ] {
            assert_eq!(read(&form).unwrap(), text);
        }
        assert_eq!(read(b"\xff\xfe").unwrap(), "");
    }

    #[test]
    fn other_files_are_refused_with_the_cause() {
        let unmarked = read(b"a\0=\0b\0").unwrap_err();
        assert!(unmarked.to_string().contains("without a byte-order mark"));
        let huge = read(&vec![b'#'; MAX_FILE + 1]).unwrap_err();
        assert!(huge.to_string().contains("larger than 64 MiB"));
    }
}
