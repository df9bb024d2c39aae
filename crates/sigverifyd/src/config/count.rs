//! Counts and rates as people write them, in flags and in the configuration file alike:
//! `500`, `1_000`, `50k`, `1.5M` or `2G`, in either case and optionally followed by `/s`.
//!
//! The suffixes are decimal. The result may be any number type, such as `u16`, `f64`,
//! `NonZero<u32>` or `Option<u64>`; a value that the type cannot hold is refused.

use std::fmt;

use serde::de::{DeserializeOwned, Deserializer, Error, Visitor};
use serde_json::Value;

const EXPECTED: &str = "a number such as 500, 50k or 1.5M";

/// For clap: `value_parser = count::parse::<u64>`.
pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let number = number(text).ok_or_else(|| format!("expected {EXPECTED}"))?;
    T::deserialize(number).map_err(|error| error.to_string())
}

/// For clap: a count from 1 to `MOST`.
pub(crate) fn up_to<const MOST: u16>(text: &str) -> Result<u16, String> {
    let count = parse(text).ok().filter(|count| (1..=MOST).contains(count));
    count.ok_or_else(|| format!("expected a number from 1 to {MOST}"))
}

/// For serde: `deserialize_with = "count::deserialize"`. Takes a number or a string.
pub(crate) fn deserialize<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<T, D::Error> {
    T::deserialize(from.deserialize_any(NumberOrText)?).map_err(Error::custom)
}

fn number(text: &str) -> Option<Value> {
    let text = text.trim().to_ascii_lowercase().replace('_', "");
    let text = text.strip_suffix("/s").unwrap_or(&text);
    if let Ok(whole) = text.parse::<u64>() {
        return Some(whole.into());
    }
    // A suffix becomes an exponent, which is exact. Multiplying is not: 1.1 * 1000.0 is no whole
    // number.
    let scientific = text
        .replace('k', "e3")
        .replace('m', "e6")
        .replace('g', "e9");
    let number: f64 = scientific.parse().ok()?;
    // Up to 2^53, an `f64` holds every whole number.
    let in_range = (0.0..=2_f64.powi(53)).contains(&number);
    in_range.then(|| match number.fract() {
        0.0 => (number as u64).into(),
        _ => number.into(),
    })
}

struct NumberOrText;

impl Visitor<'_> for NumberOrText {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        number(text).ok_or_else(|| E::invalid_value(serde::de::Unexpected::Str(text), &self))
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZero;

    use super::*;

    #[derive(serde::Deserialize)]
    struct File {
        #[serde(deserialize_with = "deserialize")]
        rate: Option<u32>,
    }

    fn in_file(value: &str) -> Result<Option<u32>, toml::de::Error> {
        toml::from_str(&format!("rate = {value}")).map(|file: File| file.rate)
    }

    #[test]
    fn a_flag_and_a_key_mean_the_same() {
        for (text, count) in [
            ("500", 500),
            ("1_000", 1000),
            ("50k", 50_000),
            ("1.1K", 1100),
            ("1.5M/s", 1_500_000),
            ("2g", 2_000_000_000),
        ] {
            assert_eq!(parse(text), Ok(count));
            assert_eq!(in_file(&format!("'{text}'")), Ok(Some(count)));
        }
        assert_eq!(in_file("7"), Ok(Some(7)));
        assert_eq!(in_file("1e3"), Ok(Some(1000)));
        assert_eq!(parse("0.5"), Ok(0.5));
        assert_eq!(parse(&u64::MAX.to_string()), Ok(u64::MAX));
    }

    #[test]
    fn what_the_type_cannot_hold_is_refused() {
        for text in ["", "k", "-1", "1.5", "5G", "1kk", "1KiB", "nan", "inf"] {
            assert!(parse::<u32>(text).is_err(), "{text}");
            assert!(in_file(&format!("'{text}'")).is_err(), "{text}");
        }
        assert!(in_file("-1").is_err());
        assert!(parse::<NonZero<u32>>("0k").is_err());
    }
}
