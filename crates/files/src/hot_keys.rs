//! The hot-key file: a base58 public key a line, the most important first.

use std::io;
use std::path::Path;

use crate::{bare_value, plain_spacing, read_text};

/// The keys in the file's order. The error names the file and the line.
pub fn read(path: &Path) -> io::Result<Vec<[u8; 32]>> {
    let keys = read_text(path).and_then(|text| parse(&text));
    keys.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

fn parse(text: &str) -> io::Result<Vec<[u8; 32]>> {
    let mut keys = Vec::new();
    for (number, line) in (1..).zip(plain_spacing(text).lines().map(bare_value)) {
        let mut key = [0; 32];
        let why = match five8::decode_32(line, &mut key) {
            _ if line.is_empty() => continue,
            Ok(()) => {
                keys.push(key);
                continue;
            }
            Err(five8::DecodeError::InvalidChar(_)) => "not base58",
            Err(_) => "not 32 bytes",
        };
        let message = format!("line {number}: {why}; expected one base58 public key a line");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(keys)
}

/// The text of a hot-key file.
pub fn text(keys: impl IntoIterator<Item = [u8; 32]>) -> String {
    let mut text = String::new();
    for key in keys {
        let mut letters = [0; five8::BASE58_ENCODED_32_MAX_LEN];
        let length = five8::encode_32(&key, &mut letters).into();
        text.extend(letters[..length].iter().copied().map(char::from));
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(byte: u8) -> String {
        bs58::encode([byte; 32]).into_string()
    }

    #[test]
    fn comments_quotes_and_line_ends_make_no_difference() {
        let (a, b, c) = (key(9), key(0), key(255));
        let keys = [[9; 32], [0; 32], [255; 32]];
        let decorated = format!("# hot\r {a} # first\r\n\n\u{feff}\"{b}\",\n{c}");
        assert_eq!(parse(&decorated).unwrap(), keys);
        assert_eq!(text(keys), format!("{a}\n{b}\n{c}\n"));
    }

    #[test]
    fn a_bad_key_is_named_by_its_line() {
        for (line, words) in [
            ("3Bxs", "line 3: not 32 bytes"),
            (&"z".repeat(44), "line 3: not 32 bytes"),
            (&"2".repeat(1 << 20), "line 3: not 32 bytes"),
            ("30", "line 3: not base58"),
            ("é", "line 3: not base58"),
        ] {
            let error = parse(&format!("{}\r\n\r\n{line}\r\n", key(1))).unwrap_err();
            assert!(error.to_string().starts_with(words), "{error}");
        }
    }

    #[test]
    fn every_character_is_a_digit_or_is_refused() {
        for c in (' '..='\u{17f}').filter(|&c| c != '#') {
            let line = format!("{}{c}2", &key(9)[..41]);
            let expected = bs58::decode(&line).into_vec().ok();
            assert_eq!(parse(&line).ok().map(|keys| keys.concat()), expected);
        }
    }
}
