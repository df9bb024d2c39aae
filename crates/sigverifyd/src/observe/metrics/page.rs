//! Writing figures that are already known, without registering them first.

use std::fmt;
use std::time::Duration;

use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

/// Writes metrics to a [`Page`], one for each row. A row has the help as its documentation, then
/// `Counter` or `Gauge`, the name, any labels in brackets, and a [`Value`]. With labels it has
/// series instead, each of which is its values for the labels, and a `Value`.
macro_rules! export {
    ($page:ident: $(#[doc = $help:literal] $kind:ident $name:ident $([$($label:ident),+])? = $value:expr;)+) => {$(
        let (labels, series) = export!(@series $([$($label),+])? $value);
        let kind = prometheus_client::metrics::MetricType::$kind;
        $page.family(kind, stringify!($name), $help.trim_ascii(), labels, series)?;
    )+};
    (@series [$($label:ident),+] $series:expr) => { ([$(stringify!($label)),+], $series) };
    (@series $value:expr) => { ([], [([""; 0], $value)]) };
}
pub(super) use export;

/// The figure of one series.
pub(super) trait Value {
    /// `None` leaves the series out.
    fn number(self) -> Option<Number>;
}

pub(super) enum Number {
    Whole(u64),
    Seconds(f64),
}

impl Value for u64 {
    fn number(self) -> Option<Number> {
        Some(Number::Whole(self))
    }
}

impl Value for bool {
    fn number(self) -> Option<Number> {
        u64::from(self).number()
    }
}

impl Value for Duration {
    fn number(self) -> Option<Number> {
        Some(Number::Seconds(self.as_secs_f64()))
    }
}

impl<T: Value> Value for Option<T> {
    fn number(self) -> Option<Number> {
        self?.number()
    }
}

impl Number {
    fn encode(&self, kind: MetricType, to: &mut MetricEncoder) -> fmt::Result {
        match (kind, self) {
            (MetricType::Gauge, Self::Whole(value)) => to.encode_gauge(&value.cast_signed()),
            (MetricType::Gauge, Self::Seconds(value)) => to.encode_gauge(value),
            (_, Self::Whole(value)) => to.encode_counter::<NoLabelSet, _, u64>(value, None),
            (_, Self::Seconds(value)) => to.encode_counter::<NoLabelSet, _, u64>(value, None),
        }
    }
}

pub(super) struct Page<'a>(pub DescriptorEncoder<'a>);

impl Page<'_> {
    /// Writes one metric, unless it has no series.
    pub(super) fn family<const N: usize>(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        labels: [&str; N],
        series: impl IntoIterator<Item = ([impl ToString; N], impl Value)>,
    ) -> fmt::Result {
        let series = series.into_iter();
        let numbers = series.filter_map(|(values, value)| Some((values, value.number()?)));
        let mut numbers = numbers.peekable();
        if numbers.peek().is_none() {
            return Ok(());
        }
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        for (values, number) in numbers {
            let values = values.map(|value| value.to_string());
            let labels: Vec<_> = labels.into_iter().zip(values).collect();
            if labels.is_empty() {
                number.encode(kind, &mut family)?;
            } else {
                number.encode(kind, &mut family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}
