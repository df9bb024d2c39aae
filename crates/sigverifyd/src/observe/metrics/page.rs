//! Writing figures that are already known, without registering them first.

use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter as Counter;
use prometheus_client::metrics::gauge::ConstGauge;

pub(crate) struct Page<'a>(pub(super) DescriptorEncoder<'a>);

pub(crate) fn gauge(value: u64) -> ConstGauge {
    ConstGauge::new(value as i64)
}

impl Page<'_> {
    pub(crate) fn single(
        &mut self,
        name: &str,
        help: &str,
        metric: impl EncodeMetric,
    ) -> fmt::Result {
        metric.encode(
            self.0
                .encode_descriptor(name, help, None, metric.metric_type())?,
        )
    }

    pub(crate) fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.single(name, help, Counter::new(value))
    }

    pub(crate) fn gauge(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.single(name, help, gauge(value))
    }

    /// Each series is its values for `labels`, and its figure.
    pub(crate) fn family<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&str; N],
        series: impl IntoIterator<Item = ([impl ToString; N], impl EncodeMetric)>,
    ) -> fmt::Result {
        let mut series = series.into_iter().peekable();
        let Some((_, first)) = series.peek() else {
            return Ok(());
        };
        let mut family = self
            .0
            .encode_descriptor(name, help, None, first.metric_type())?;
        for (values, metric) in series {
            let labels: Vec<_> = labels
                .into_iter()
                .zip(values.map(|value| value.to_string()))
                .collect();
            metric.encode(family.encode_family(&labels)?)?;
        }
        Ok(())
    }
}
