//! Holding a setting to its range, with an error that names the key.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use humantime::format_duration;

use super::size;

pub(crate) fn size_in(
    key: &str,
    value: ByteSize,
    range: RangeInclusive<usize>,
) -> anyhow::Result<usize> {
    let (least, most) = (size(*range.start()), size(*range.end()));
    ensure!(
        (least..=most).contains(&value),
        "{key} is {value}; it must be from {least} to {most}"
    );
    Ok(value.0 as usize)
}

pub(crate) fn time_in(
    key: &str,
    value: Duration,
    range: RangeInclusive<Duration>,
) -> anyhow::Result<Duration> {
    let [given, least, most] = [value, *range.start(), *range.end()].map(format_duration);
    ensure!(
        range.contains(&value),
        "{key} is {given}; it must be from {least} to {most}"
    );
    Ok(value)
}

pub(crate) fn count_in(key: &str, value: u32, range: RangeInclusive<u32>) -> anyhow::Result<u32> {
    let (least, most) = (range.start(), range.end());
    ensure!(
        range.contains(&value),
        "{key} is {value}; it must be from {least} to {most}"
    );
    Ok(value)
}
